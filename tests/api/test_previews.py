"""Previews, and the listing of ports."""

import os
import subprocess
import time
from urllib.parse import urlsplit

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from ..support.beds import DEADLINE, eventually
from ..support.previews import get, link, serve_site, websocket
from ..support.server import ok, refused, text_of

pytestmark = pytest.mark.anyio

NAVIGATION = {"Sec-Fetch-Mode": "navigate", "Sec-Fetch-Site": "none", "Accept": "text/html"}


def at_origin(box, port, path="/", **headers):
    """What a browser sends to the preview's own name."""
    address = urlsplit(box.server.url)
    host = f"{port}-{box.id}.localhost:{address.port}"
    return get(f"http://{address.netloc}{path}", headers={"Host": host, **headers})


def cookie_for(box, port, url):
    return at_origin(box, port, urlsplit(url).path, **NAVIGATION).headers["set-cookie"].partition(";")[0]


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_server_that_accepts_only_localhost_is_reached_by_the_link_as_it_stands(box, address):
    port = serve_site(box, address)
    url = link(box, port)
    assert "Hello from the box" in get(url).text
    assert "Hello from the box" in subprocess.check_output(["curl", "-sS", "--noproxy", "*", url], text=True)
    assert ok(get(url + "about/a%2Fb//c/?x=%20&y="))["path"] == "/about/a%2Fb//c/?x=%20&y="
    with websocket(url, subprotocols=["chat"], origin=url.partition("/.deskbox")[0]) as echo:
        for message in ("žluť", os.urandom(3 << 20)):
            echo.send(message)
            assert echo.recv(DEADLINE) == message
        echo.close(4321, "done")
        assert (echo.subprotocol, echo.protocol.close_rcvd.code) == ("chat", 4321)


def test_bodies_stream_intact_over_a_reused_tunnel(box):
    url, large = link(box, serve_site(box)), os.urandom(5 << 20)
    with httpx2.Client(base_url=url, trust_env=False, timeout=DEADLINE) as client:
        eventually(lambda: ok(client.get("about"))["peer"] == ok(client.get("about"))["peer"])
        assert client.post("echo", content=large).content == large
        assert client.put("echo", content=iter([large, b"end"])).content == large + b"end"
        assert int(client.head("").headers["content-length"]) > 0
        with client.stream("GET", "stream") as response:
            lines = response.iter_lines()
            assert next(lines) == "one"
            client.get("release")
            assert list(lines) == ["two"]
        with client.stream("GET", "raw", params={"text": "HTTP/1.0 200 OK\r\n\r\n", "again": "x"}) as endless:
            next(endless.iter_bytes())
        client.get("abandoned")
        early = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.0 404 No\r\n\r\nto the end"
        response = client.get("raw", params={"text": early})
        assert (response.status_code, response.text) == (404, "to the end")


def test_redirects_and_cookies_lead_back_to_the_preview(box):
    port = serve_site(box)
    url = link(box, port)
    for given, wanted in (("/a", f"{urlsplit(url).path}a"), (f"http://localhost:{port}/a", f"{url}a")):
        assert get(url, params={"Location": given}).headers["location"] == wanted
    assert get(url, params={"Location": "http://localhost:1/a"}).headers["location"] == "http://localhost:1/a"
    assert get(url, params={"Set-Cookie": "a=1; Domain=localhost; Path=/"}).headers["set-cookie"] == "a=1; Path=/"
    assert "set-cookie" not in get(url, params={"Set-Cookie": f"deskbox-preview-{port}-{box.id}=x"}).headers


def test_a_dead_or_unruly_program_gets_an_answer_that_names_the_cause(box):
    dead = link(box, 4999)
    assert "Nothing listens on port 4999" in refused(get(dead), 502, "not_listening")
    page = get(dead, headers={"Accept": "text/html"})
    assert (page.status_code, "<p>Nothing listens on port 4999" in page.text) == (502, True)
    with pytest.raises(InvalidStatus, match="502"):
        websocket(dead)
    url = link(box, serve_site(box))
    for sent, cause in (
        ({}, "closed the connection"),
        ({"text": "SSH-2.0-OpenSSH\r\n"}, "deskbox forward"),
        ({"text": "HTTP/1.1 200 OK\r\nA: ", "again": "a"}, "KiB of headers"),
        ({"text": "HTTP/1.1 200 OK\r\n", "again": "A: b\r\n"}, "KiB of headers"),
        ({"again": "HTTP/1.1 100 Continue\r\n\r\n"}, "KiB of headers"),
        ({"text": "HTTP/1.1 999 Odd\r\n\r\n"}, "status 999"),
        ({"text": "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"}, "unasked"),
    ):
        assert cause in refused(get(url + "raw", params=sent), 502, "service_failed")
    for sent in (
        {"text": "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort"},
        {"text": "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nTrailer: ", "again": "a"},
    ):
        with pytest.raises(httpx2.RemoteProtocolError):
            get(url + "raw", params=sent)
    assert get(url).status_code == 200
    ok(box.post("/pause"))
    refused(get(url), 409, "box_paused")
    ok(box.post("/stop"))
    refused(get(url), 409, "box_stopped")
    for body in ({"port": 0}, {"port": 65536}, {"port": 80, "share_seconds": 0}, {}):
        refused(box.post("/ports", **body), 422, "invalid_request")


def test_a_preview_is_private_and_its_program_gets_no_credential(server, box):
    other, port = server.create(), serve_site(box)
    url, token = link(box, port), server.agent_token
    cookie, foreign = cookie_for(box, port, url), cookie_for(other, port, link(other, port))
    assert "private" in refused(at_origin(box, port), 401, "unauthorized")
    refused(get(url.replace(f"/{port}-", f"/{port + 1}-")), 401, "unauthorized")
    refused(at_origin(other, port, urlsplit(url).path), 401, "unauthorized")
    refused(at_origin(box, port, Cookie=foreign.replace(other.id, box.id, 1)), 401, "unauthorized")
    others_token = ok(server.owner.post("/v1/tokens", json={"box": other.id}))["token"]
    refused(at_origin(box, port, Authorization=f"Bearer {others_token}"), 403, "forbidden")
    assert "Hello from the box" in at_origin(box, port, "/v1/boxes", Authorization=f"Bearer {token}").text

    own = {"Cookie": f"a=1; {cookie}; {foreign}; b=2", "Authorization": "Bearer the-programs-own"}
    headers = ok(at_origin(box, port, "/about", **own))["headers"]
    assert (headers["cookie"], headers["authorization"]) == ("a=1; b=2", "Bearer the-programs-own")
    with websocket(url, subprotocols=["deskbox.token.abc", "chat"]):
        seen = get(url + "seen", headers={"Referer": url}).text
    assert [secret for secret in (token, "deskbox", "~") if secret in seen] == []


def test_a_link_ends_with_its_time_its_token_or_its_box(server):
    box = server.create(name="shop")
    port = serve_site(box)
    made = ok(server.owner.post("/v1/tokens", json={"box": box.id}))
    revoked = ok(server.client(made["token"]).post("/v1/ports", json={"port": port, "share_seconds": 600}))["url"]
    cookie = cookie_for(box, port, revoked)
    with websocket(revoked) as echo:
        ok(server.owner.delete(f"/v1/tokens/{made['id']}"))
        with pytest.raises(ConnectionClosed):
            echo.recv(DEADLINE)
    assert "revoked" in refused(get(revoked), 401, "unauthorized")
    assert "revoked" in refused(at_origin(box, port, Cookie=cookie), 401, "unauthorized")

    brief = ok(box.post("/ports", port=port, share_seconds=2))
    cookie = cookie_for(box, port, brief["url"])
    with websocket(brief["url"]) as echo, pytest.raises(ConnectionClosed):
        echo.recv(DEADLINE)
    eventually(lambda: time.time() >= brief["expires_at"])
    assert "expired" in refused(get(brief["url"]), 401, "unauthorized")
    assert "expired" in refused(at_origin(box, port, Cookie=cookie), 401, "unauthorized")

    url = link(box, port)
    ok(box.request("DELETE"))
    serve_site(server.create(name="shop"), port=port)
    assert "deleted" in refused(get(url), 404, "box_not_found")


async def test_an_agent_lists_ports_and_opens_one(server, box):
    port = serve_site(box)
    async with server.mcp() as agent:
        (tool,) = (tool for tool in (await agent.list_tools()).tools if tool.name == "OpenPreview")
        assert len(tool.model_dump_json(by_alias=True, exclude_none=True)) <= 450
        assert text_of(await agent.call_tool("OpenPreview", {"box": box.id})) == f"{port} python3"
        said = text_of(await agent.call_tool("OpenPreview", {"box": box.id, "port": port, "shareSeconds": 600}))
    assert get(said.split()[0]).status_code == 200
    assert ok(server.default.get("/ports")) == {"ports": []}
    assert server.default.state == "stopped"
