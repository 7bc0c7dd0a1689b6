"""Malformed and oversized HTTP requests."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest

from ..support.beds import DEADLINE
from ..support.server import ok

ENDLESS = 64 << 20
CHUNKED = b"POST /v1/boxes HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"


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
