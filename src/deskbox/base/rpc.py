"""The wire format between the server and its worker processes, and the worker's end of the socket.

A message is a 4-byte length, then a JSON object, then optionally a NUL and raw bytes. This framing must not change:
the egress worker outlives its server, so a new release talks to an old worker.

A request has `id`, `op` and `args`. Its reply has the same `id`, and either `result` or `code` and `detail`. A message
with no `id` is an event. The server's end is `workers.RpcClient`.

Workers start often, so this module does not import asyncio.
"""

import json
import socket
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from ..guest.shared.protocol import COUNT, ProtocolError

if TYPE_CHECKING:
    from asyncio import StreamReader

Fields = dict[str, Any]
Message = tuple[Fields, bytes]

CANCEL = "cancel"
"""The `op` that withdraws the earlier request with the same `id`. It gets no reply."""

MAX_SIZE = (1 << 32) - 1


def encode(fields: Fields, blob: bytes = b"", max_size: int = MAX_SIZE) -> bytes:
    payload = json.dumps(fields, allow_nan=False).encode() + (b"\0" + blob if blob else b"")
    return COUNT.pack(_checked_size(len(payload), max_size)) + payload


def result_reply(request: Fields, result: object) -> Fields:
    return {"id": request["id"], "result": result}


def error_reply(request: Fields, code: str | None, detail: str) -> Fields:
    return {"id": request["id"], "code": code, "detail": detail}


async def read(reader: "StreamReader", max_size: int = MAX_SIZE) -> Message:
    """Reads one message from a stream. Raises EOFError if the peer has disconnected."""
    (size,) = COUNT.unpack(await reader.readexactly(COUNT.size))
    return _decode(await reader.readexactly(_checked_size(size, max_size)))


def receive(channel: socket.socket, prefix: bytes = b"") -> Message:
    """Reads one message from a blocking socket. Raises EOFError if the peer has disconnected.

    `prefix` is the part of its length that the caller has read already.
    """
    (size,) = COUNT.unpack(prefix + _receive_exactly(channel, COUNT.size - len(prefix)))
    return _decode(_receive_exactly(channel, size))


def server_socket() -> socket.socket:
    """Returns a worker's socket to the server, whose descriptor is the worker's last argument."""
    return socket.socket(fileno=int(sys.argv[-1]))


def requests(channel: socket.socket) -> Iterator[Message]:
    """Yields the server's requests from a blocking socket, until the server disconnects."""
    try:
        while True:
            yield receive(channel)
    except (EOFError, OSError):
        return


def _decode(payload: bytes) -> Message:
    text, _, blob = payload.partition(b"\0")
    try:
        fields = json.loads(text.decode("ascii"), parse_constant=_reject_constant)
    except (ValueError, RecursionError) as error:
        raise ProtocolError("a message that is not JSON") from error
    if not isinstance(fields, dict):
        raise ProtocolError("a message that is not a JSON object")
    return fields, blob


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _checked_size(size: int, max_size: int) -> int:
    if size > max_size:
        raise ProtocolError("a message that is too large")
    return size


def _receive_exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data
