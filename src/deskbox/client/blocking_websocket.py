"""A WebSocket for a `select` loop. Importing the `websockets` package would take a fifth of `deskbox run`'s time."""

import binascii
import json
import os
import struct
from typing import Any

from .rest import RestClient

_TEXT, _BINARY, _CLOSE, _PING, _PONG = 1, 2, 8, 9, 10
_FINAL = _MASKED = 0x80
# No less than a TLS record, or `select` would not know of the rest of one.
_READ_BYTES = 64 << 10


class BlockingWebSocket:
    """Binary messages are bytes, and text messages are JSON objects. A broken connection raises OSError."""

    def __init__(self, client: RestClient, path: str) -> None:
        key = binascii.b2a_base64(os.urandom(16), newline=False).decode()
        headers = {"Upgrade": "websocket", "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": key}
        self._socket = client.upgrade(path, {}, headers)
        self._received = bytearray()
        self._kind, self._message = _BINARY, b""

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, message: bytes | dict[str, Any]) -> None:
        if isinstance(message, bytes):
            self._send_frame(_BINARY, message)
        else:
            self._send_frame(_TEXT, json.dumps(message).encode())

    def receive(self) -> list[bytes | dict[str, Any]]:
        """Reads from the connection once, and returns the messages that this completes."""
        if not (data := self._socket.recv(_READ_BYTES)):
            raise ConnectionResetError
        self._received += data
        messages: list[bytes | dict[str, Any]] = []
        while frame := self._take_frame():
            first, payload = frame
            if (kind := first & 0x0F) == _PING:
                self._send_frame(_PONG, payload)
            elif kind < _CLOSE:  # after a close frame, the server ends the connection
                self._kind, self._message = kind or self._kind, self._message + payload
                if first & _FINAL:
                    messages.append(json.loads(self._message) if self._kind == _TEXT else self._message)
                    self._message = b""
        return messages

    def _take_frame(self) -> tuple[int, bytes] | None:
        received = self._received
        if len(received) < 2:
            return None
        start = {126: 4, 127: 10}.get(received[1], 2)
        end = start + int.from_bytes(received[2:start] if start > 2 else received[1:2])
        if len(received) < end:
            return None
        frame = received[0], bytes(received[start:end])
        del received[:end]
        return frame

    def _send_frame(self, kind: int, payload: bytes) -> None:
        length, mask = len(payload), os.urandom(4)
        if length < 126:
            header = struct.pack("!BB", _FINAL | kind, _MASKED | length)
        elif length < 1 << 16:
            header = struct.pack("!BBH", _FINAL | kind, _MASKED | 126, length)
        else:
            header = struct.pack("!BBQ", _FINAL | kind, _MASKED | 127, length)
        masked = int.from_bytes(payload) ^ int.from_bytes((mask * (length // 4 + 1))[:length])
        self._socket.sendall(header + mask + masked.to_bytes(length))
