"""The E2B API and a box's browser."""

# ruff: noqa: F811

from e2b import Sandbox

from ..support.beds import need_programs
from ..support.e2b import box_of, e2b_env, point_at, sandbox, visit  # noqa: F401
from ..support.server import ok


def test_a_public_sandbox_does_not_expose_its_browser(e2b_env):
    need_programs("chromium")
    sandbox = Sandbox.create(network={"allow_public_traffic": True})
    box = box_of(e2b_env, sandbox)
    ok(e2b_env.owner.get(f"{box.path}/cdp/json/version"))
    (browser,) = box.processes()
    port = (
        ok(box.get(f"/processes/{browser['id']}/output"))["stdout"]["data"]
        .partition("ws://127.0.0.1:")[2]
        .partition("/")[0]
    )
    assert visit(e2b_env, sandbox, int(port), "/json/version").status_code == 401
