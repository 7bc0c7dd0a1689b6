"""Messages between the server and the worker: a length, a JSON object, and bytes beside it."""

import asyncio
from typing import Any

from ....guest.shared.protocol import COUNT, ProtocolError, pack_message, unpack_message
from ...text import ellipsize

LARGEST_FILE = 50 << 20
"""The limit on all the files of one upload, which is Playwright's, and on a screenshot or PDF."""

Fields = dict[str, Any]

_LARGEST_MESSAGE = LARGEST_FILE + (4 << 20)
_SLOWEST_KEY = 0.05


def send(writer: asyncio.StreamWriter, fields: Fields, blob: bytes = b"") -> None:
    message = pack_message(fields, blob)
    if len(message) > _LARGEST_MESSAGE:
        raise ProtocolError("a message that is too large")
    if not writer.is_closing():
        writer.write(COUNT.pack(len(message)) + message)


async def receive(reader: asyncio.StreamReader) -> tuple[Fields, bytes]:
    (size,) = COUNT.unpack(await reader.readexactly(COUNT.size))
    if size > _LARGEST_MESSAGE:
        raise ProtocolError("a message that is too large")
    return unpack_message(await reader.readexactly(size))


def typing_time(args: Fields) -> float:
    """Returns the seconds that an action gets for typing, on top of its timeout."""
    return len(args["text"]) * _SLOWEST_KEY if args.get("action") in ("type", "press") else 0


def clip(text: str, most: int) -> str:
    """Shortens a page's text, which can be of any length, and replaces its lone surrogates."""
    return ellipsize(text, most).encode(errors="replace").decode()
