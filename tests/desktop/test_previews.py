"""Previews in a real browser."""

import json
import socket
from urllib.parse import urlencode, urlsplit

import pytest

from ..support.previews import chromium, link, serve_site
from ..support.server import ok
from ..support.traefik import NAME, Traefik, resolve_to_loopback

pytestmark = pytest.mark.anyio

# Each request would be allowed by the other side's CORS headers, so only Deskbox can stop it.
PRY = """async ([api, other]) => {
  const tried = (url, options) => fetch(url, {credentials: "include", ...options}).then(r => r.status, () => "failed");
  const socket = (url) => new Promise((done) => Object.assign(
    new WebSocket(url.replace("http", "ws")), {onopen: () => done("open"), onerror: () => done("failed")}));
  const script = (src) => new Promise((done) => document.body.append(Object.assign(document.createElement("script"),
    {src, referrerPolicy: "no-referrer", onload: () => done("ran"), onerror: () => done("failed")})));
  const open = new URLSearchParams(
    {"Access-Control-Allow-Origin": location.origin, "Access-Control-Allow-Credentials": "true"});
  await tried(api + "/v1/boxes", {method: "POST", mode: "no-cors", body: "{}"});
  await tried(other + "/echo/pried", {method: "POST", mode: "no-cors", referrerPolicy: "no-referrer"});
  return {
    own: [await tried("/about"), await socket(location.origin + "/socket"), await script("/release")],
    api: [await tried(api + "/v1/boxes"), await socket(api + "/v1/terminals/main/attach")],
    other: [await tried(`${other}/about/pried?${open}`), await socket(other + "/socket/pried"),
      await script(other + "/release")],
    stored: [document.cookie, localStorage.length],
  };
}"""


@pytest.fixture(params=["localhost", "no-auth", "ports", "domain"])
def preview_setup(request, new_server, tmp_path, monkeypatch):
    """A server for each kind of origin, with a prefix. `ports` is plain HTTP, where a browser tells least."""
    resolve_to_loopback(monkeypatch)
    if request.param != "domain":
        flags = {"localhost": [], "no-auth": ["--no-auth"], "ports": [f"--allowed-host={NAME}"]}[request.param]
        server = new_server("--base-path=/lab", *flags).start()
        if request.param == "ports":
            server.url = server.url.replace("127.0.0.1", NAME)
            server.owner = server.client(server.owner_token)
        yield server
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        traefik = Traefik(tmp_path, listener)
        server = new_server(f"--public-url={traefik.origin}/lab", f"--preview-domain=p.{NAME}").start()
        backend = {"servers": [{"url": server.facts["local_url"].removesuffix("/lab")}]}
        routes = {
            "routers": {"all": {"rule": "PathPrefix(`/`)", "service": "all", "tls": {}}},
            "services": {"all": {"loadBalancer": backend}},
        }
        with traefik.running(), (tmp_path / "routes.yaml").open("r+") as file:
            text = json.dumps(json.load(file) | {"http": routes}, indent=1)
            file.seek(0)
            file.write(text)
            file.flush()
            traefik.wait_for(server.url)
            yield server


async def test_in_a_browser_a_page_can_use_neither_the_api_nor_another_preview(preview_setup):
    server, box = preview_setup, preview_setup.create()
    ports = serve_site(box), serve_site(box)
    async with chromium() as browser:
        home, page, other = [await browser.new_page() for _ in range(3)]
        await home.goto(f"{server.url}/v1/openapi.json")
        await home.evaluate("token => localStorage.token = token", server.owner_token)
        for tab, port in ((other, ports[1]), (page, ports[0])):
            await tab.goto(link(box, port) + "page?a=b#c")
            await tab.get_by_text("Hello from the box").wait_for()
        origin, elsewhere = (tab.url.removesuffix("/page?a=b#c") for tab in (page, other))
        assert len({urlsplit(url).netloc for url in (origin, elsewhere, server.url)}) == 3
        assert urlsplit(origin).path == ""
        await other.goto(f"{elsewhere}/?{urlencode({'Set-Cookie': 'session=plum; HttpOnly'})}")
        await other.reload()

        assert await page.evaluate(PRY, [server.url, elsewhere]) == {
            "own": [200, "open", "ran"],
            "api": ["failed", "failed"],
            "other": ["failed", "failed", "failed"],
            "stored": ["", 0],
        }
        assert len(ok(server.owner.get("/v1/boxes"))["boxes"]) == 2
        mine, theirs = [await tab.evaluate("fetch('/seen').then(r => r.text())") for tab in (page, other)]
        assert ("plum" in mine, "cookie: session=plum" in theirs, "pried" in theirs) == (False, True, False)
        assert "deskbox" not in mine + theirs

        await page.evaluate("url => { location = url }", f"{elsewhere}/next")
        await page.get_by_text("Another site sent you").wait_for()
        await page.get_by_role("link").click()
        await page.get_by_text("Hello from the box").wait_for()


async def test_a_frame_that_may_store_nothing_offers_a_new_tab(server, box):
    """As Playwright starts it, Chromium gives another site's frame no storage."""
    url = link(box, serve_site(box))
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(f"{server.url}/healthz")
        await page.set_content(f'<iframe src="{url}"></iframe>')
        async with browser.expect_page() as opened:
            await page.frame_locator("iframe").get_by_text("Open it in a new tab").click()
        await (await opened.value).get_by_text("Hello from the box").wait_for()
