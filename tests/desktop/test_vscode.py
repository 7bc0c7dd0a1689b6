"""VS Code, in real Chromium."""

import re

import pytest

from ..support import conda
from ..support.beds import eventually
from ..support.previews import chromium, get
from ..support.server import SYSTEM_PATH, Server, ok, refused

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def prefixed_server(tmp_path_factory):
    prefix = conda.program("code-server").parents[1]
    flags, env = (f"--host-folder={prefix}", "--base-path=/lab"), {"PATH": f"{prefix}/bin:{SYSTEM_PATH}"}
    server = Server(tmp_path_factory.mktemp("editor"), *flags, env=env).start()
    yield server
    server.close()
    assert "Traceback" not in server.log, server.log


async def test_a_file_is_opened_changed_and_saved_in_the_dashboard(prefixed_server, tmp_path):
    # With no network, nothing in it can try the world outside.
    box = prefixed_server.create(
        network="none", mounts=[{"source": str(tmp_path), "target": "/my work"}], workspace="/my work"
    )
    box.upload("greeting.txt", b"hello from the workspace\n")
    url = ok(box.post("/vscode"))["url"]
    assert url.startswith(f"http://vscode-{box.id}.localhost:")
    # Playwright turns off the storage that an ordinary Chromium gives to frames.
    async with chromium("--disable-features=") as browser:
        page = await browser.new_page()
        await page.goto(
            ok(prefixed_server.owner.post("/v1/sessions/links", json={"view": f"/boxes/{box.name}/vscode"}))["url"]
        )
        editor = page.frame_locator("iframe")
        await editor.get_by_role("treeitem", name="greeting.txt").click()
        await editor.locator(".view-line", has_text=re.compile(r"hello\sfrom\sthe\sworkspace")).click()
        await page.keyboard.press("Control+End")
        await page.keyboard.insert_text("and from the browser")
        await page.keyboard.press("Control+s")
        eventually(lambda: box.download("greeting.txt") == b"hello from the workspace\nand from the browser")
    assert '"telemetry.telemetryLevel": "off"' in box.output("cat ~/.local/share/deskbox-vscode/User/settings.json")
    assert ok(box.get("/ports")) == {"ports": []}


def test_it_starts_again_when_it_has_died_and_refuses_another_origin(prefixed_server):
    box = prefixed_server.create(network="none")
    token = ok(prefixed_server.owner.post("/v1/tokens", json={"box": box.id}))["token"]
    host, path = prefixed_server.client(token).get("/vscode/").headers["location"].removeprefix("http://").split("/", 1)
    address = prefixed_server.url.removesuffix("/lab")
    (process,) = (each for each in box.processes() if each["id"].startswith("service-vscode"))
    box.output(f"kill -9 {process['pid']}")
    box.finish(process)
    assert get(f"{address}/{path}healthz", headers={"Host": host}).status_code == 200

    entered = get(f"{address}/{path}", headers={"Host": host, "Sec-Fetch-Mode": "navigate"})
    headers = {"Host": host, "Cookie": entered.headers["set-cookie"].partition(";")[0]}
    assert get(f"{address}/healthz", headers=headers | {"Origin": f"http://{host}"}).status_code == 200
    refused(get(f"{address}/healthz", headers=headers | {"Origin": "http://other.test"}), 403, "forbidden")


def test_with_no_token_the_way_is_through_the_dashboard(prefixed_server):
    assert prefixed_server.client(None).get("/vscode/").headers["location"] == "/lab/#/boxes/default/vscode"
    assert prefixed_server.default.state == "stopped"


def test_a_box_without_vscode_gives_install_instructions(server):
    box = server.create(env={"PATH": "/bin"})
    if box.succeeds("command -v code-server"):
        pytest.skip("this machine has code-server")
    assert "conda-forge code-server" in refused(box.post("/vscode"), 501, "missing_program")
