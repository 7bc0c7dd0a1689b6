"""Malformed and oversized HTTP requests."""

import http.client
import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from mcp import MCPError
from websockets.sync.client import connect as connect_websocket

from ..support.beds import DEADLINE
from ..support.server import TRANSPORTS, ok, refused, text_of

ENDLESS = 64 << 20
CHUNKED = b"POST /v1/boxes HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
JSON = {"Content-Type": "application/json"}
MANY = [[]] * 30_000
WAY_OUT = "PUT /v1/files/upload"


def connect(server):
    address = urlsplit(server.url)
    return socket.create_connection((address.hostname, address.port), DEADLINE)


@pytest.mark.parametrize(
    ("line", "status", "code", "advice"),
    [
        (b"GET /v1/files/read?path=two words HTTP/1.1", 400, "invalid_request", "percent-encode"),
        (b"\x16\x03\x01\x02\x00\x01", 400, "invalid_request", "scheme"),
        (b"GET /v1/files/read?path=" + b"x" * 70_000 + b" HTTP/1.1", 413, "too_large", "64 kB"),
    ],
    ids=["space", "tls", "long"],
)
def test_a_request_that_cannot_be_parsed_gets_an_error_like_any_other(server, line, status, code, advice):
    with connect(server) as connection:
        connection.sendall(line + b"\r\nHost: localhost\r\n\r\n")
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            error = json.load(response)
    assert (response.status, error["code"]) == (status, code)
    assert advice in error["detail"]


@pytest.mark.parametrize(
    "start", [b"GET /", b"GET / HTTP/1.1\r\nCookie: ", CHUNKED + b"0\r\nTrailer: "], ids=["url", "header", "trailer"]
)
def test_endless_request_headers_are_cut_off(server, start):
    with connect(server) as connection, pytest.raises(ConnectionError):
        connection.sendall(start + b"x" * ENDLESS)


def test_the_limit_is_for_each_request_and_not_for_the_connection(server):
    for _ in range(30):
        assert "boxes" in ok(server.agent.get("/v1/boxes", headers={"Cookie": "a=" + "x" * 60_000}))


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"cmd": "true", "extra": MANY}),
        json.dumps({"cmd": "true", "env": dict.fromkeys(map(str, range(30_000)), 1)}),
        json.dumps({"cmd": "true", "extra": {"k" * 2000: 1}}),
        json.dumps({"cmd": "true", "extra": [10**4000] * 200}),
        "[" * 100_000,
    ],
    ids=["elements", "errors", "key", "numbers", "depth"],
)
def test_json_that_is_costly_to_parse_is_refused_with_the_way_out(server, body):
    for content in (body, iter([body.encode()])):
        assert WAY_OUT in refused(
            server.agent.post("/v1/shell/execute", content=content, headers=JSON), 413, "too_large"
        )
    as_utf16 = server.agent.post("/v1/shell/execute", content=body.encode("utf-16"), headers=JSON)
    refused(as_utf16, 400, "invalid_request")


def test_only_a_files_content_may_be_huge(server):
    huge = "a/" * (3 << 20)
    assert WAY_OUT in refused(server.agent.post("/v1/files/mkdir", json={"path": huge}), 413, "too_large")
    (problem,) = refused(server.owner.post("/v1/network/allow", json={"rule": huge}), 422, "invalid_request")
    assert problem["type"] == "string_too_long"


def test_no_door_parses_it(server):
    body, as_form = json.dumps({"extra": MANY}).encode(), {"Content-Type": "multipart/form-data; boundary=b"}
    for path in ("/gmessages/api/send", "/v1/sends/snapshots/import", "/messages", "/v2/sandboxes"):
        assert WAY_OUT in server.agent.post(path, content=body, headers=as_form).text, path
    refused(server.client(None).post("/v1/sessions/redeem", json={"code": "x" * 40_000}), 413, "too_large")

    sandbox = ok(server.agent.post("/sandboxes", json={"templateID": "base"}))
    headers = {"E2b-Sandbox-Id": sandbox["sandboxID"], "X-Access-Token": sandbox["envdAccessToken"]}
    framed = {"Content-Type": "application/connect+json"}
    for path, content, more in (
        ("/filesystem.Filesystem/Stat", body, JSON),
        ("/process.Process/Start", struct.pack("!BI", 0, len(body)) + body, framed),
        ("/execute", body, framed | {"E2b-Sandbox-Port": "49999"}),
    ):
        assert WAY_OUT in server.client(None).post(path, content=content, headers=headers | more).text, path

    url, token = f"ws{server.url[4:]}/v1/terminals/main/attach", {"Authorization": f"Bearer {server.owner_token}"}
    with connect_websocket(url, additional_headers=token, proxy=None) as viewer:
        assert "Sec-WebSocket-Extensions" not in viewer.response.headers
        viewer.send(body.decode())
        assert any(WAY_OUT in str(message) for message in iter(lambda: viewer.recv(DEADLINE), None))


@pytest.mark.anyio
@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_an_mcp_client_is_told_the_way_out_and_can_go_on(server, transport):
    async with server.mcp(transport) as client:
        # The SDK's legacy SSE client only logs a refused POST. `test_no_door_parses_it` reads that refusal.
        for env in [json.dumps(MANY)] if transport == "sse" else [MANY, json.dumps(MANY)]:
            try:
                said = text_of(await client.call_tool("ExecCommand", {"command": "true", "env": env}))
            except MCPError as error:
                said = error.message
            assert WAY_OUT in said
        assert (await client.list_tools()).tools


def test_large_writes_of_any_text_still_work_and_take_turns(box):
    content = json.dumps([{"a": "\\"}] * 100_000)
    body = json.dumps({"path": "data.json", "content": content}).encode()

    def write(_):  # with no length declared, each counts as the largest body
        return ok(box.request("POST", "/files/write", content=iter([body]), headers=JSON))["bytes"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(4))) == [len(content)] * 4
    assert box.download("data.json").decode() == content
