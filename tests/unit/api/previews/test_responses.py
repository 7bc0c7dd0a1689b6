"""Parsing the HTTP responses of a program in a box."""

import asyncio

import pytest

from deskbox.api.previews.responses import BadResponseError, ResponseReader

OK = b"HTTP/1.1 200 OK\r\n"


class Connection:
    def __init__(self, data, chunk_bytes):
        self._chunks = (data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes))

    async def read(self, limit):
        return next(self._chunks, b"")


def parse(data, chunk_bytes=1 << 20, *, is_head_request=False):
    async def read():
        response = ResponseReader(Connection(data, chunk_bytes), is_head_request=is_head_request)
        await response.read_head()
        body = await response.read_body()
        while not response.is_complete:
            body += await response.read_body()
        return response.status, body, response.is_reusable

    return asyncio.run(read())


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1000])
@pytest.mark.parametrize(
    ("data", "is_reusable"),
    [
        (OK + b"Content-Length: 5\r\n\r\nhello", True),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n", True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 5\r\n\r\nhello", True),
        (OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", False),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", False),
    ],
)
def test_each_framing_gives_the_body_however_it_arrives(data, is_reusable, chunk_bytes):
    assert parse(data, chunk_bytes) == (200, b"hello", is_reusable)


def test_some_responses_have_no_body_whatever_their_length():
    assert parse(OK + b"Content-Length: 5\r\n\r\n", is_head_request=True)[:2] == (200, b"")
    assert parse(b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n")[:2] == (304, b"")


def test_bytes_after_the_response_make_the_connection_unusable():
    assert parse(OK + b"Content-Length: 1\r\n\r\na" + OK + b"Content-Length: 1\r\n\r\nb") == (200, b"a", False)


def test_the_bytes_after_an_upgrade_are_kept():
    head = b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
    assert parse(head + b"frame") == (101, b"frame", False)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param(b"", "closed the connection", id="nothing"),
        pytest.param(OK + b"Content-Length: 5\r\n\r\nhe", "closed the connection", id="short body"),
        pytest.param(b"SSH-2.0-OpenSSH\r\n", "does not answer in HTTP", id="another protocol"),
        pytest.param(b"HTTP/1.1 799 Odd\r\n\r\n", "status 799", id="unknown status"),
        pytest.param(OK + b"X: " + b"a" * (65 << 10), "64 KiB", id="endless header"),
        pytest.param(OK + b"X: a\r\n" * 20_000 + b"\r\n", "64 KiB", id="many headers"),
    ],
)
def test_an_invalid_response_is_reported(data, message):
    with pytest.raises(BadResponseError, match=message):
        parse(data)
