import socket

import pytest

from deskbox.client.http_exchange import exchange

OK = b"HTTP/1.1 200 OK\r\n"


def answer(reply, body=None, target="/"):
    """Returns the response's body, and the request as it was sent."""
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(reply)
        theirs.shutdown(socket.SHUT_WR)
        with exchange(ours, "POST", target, {"Host": "h"}, body) as response:
            return response.read(), theirs.recv(1000)


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"Content-Length: 2\r\n\r\nhi",
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n",
        OK + b"\r\nhi",
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 2\r\n\r\nhi",
    ],
)
def test_a_body_is_read_however_it_is_framed(reply):
    assert answer(reply)[0] == b"hi"


@pytest.mark.parametrize(
    "reply",
    [b"", b"SSH-2.0\r\n", OK + b"Content-Length: 3\r\n\r\nhi", OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n"],
)
def test_a_response_that_breaks_off_is_an_error(reply):
    with pytest.raises(ConnectionError):
        answer(reply)


def test_an_empty_piece_does_not_end_an_upload():
    assert answer(OK + b"\r\n", iter([b"a", b"", b"b"]))[1].endswith(b"\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n")


def test_a_line_break_cannot_add_a_header():
    with pytest.raises(OSError, match="does not allow"):
        answer(OK + b"\r\n", target="/\r\nEvil: 1")
