"""The E2B API on each runtime that has images."""

from e2b import Sandbox

from ..support.e2b import WHO, e2b_env, point_at, sandbox  # noqa: F401
from ..support.server import ok


def test_an_image_gets_the_user_on_each_runtime(image_server, monkeypatch):
    point_at(monkeypatch, image_server)
    ok(image_server.owner.put("/v1/templates/debian", json={"image": "debian:test"}))
    try:
        sandbox = Sandbox.create("debian")
    finally:
        ok(image_server.owner.delete("/v1/templates/debian"))
    assert sandbox.pause()
    assert sandbox.connect().commands.run(WHO).stdout == "user user /home/user user 644 0 bash\n"
    assert sandbox.get_metrics()[0].disk_used > 0
