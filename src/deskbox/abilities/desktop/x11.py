"""The few requests of the X11 protocol that we need, over a tunnel.

Xlib's Python bindings block, and believe the lengths that a server sends. Ours is in the box, so it is hostile.
"""

import collections
import contextlib
import struct
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from ...base.errors import DeskboxError
from ...base.run_clock import RunClock
from ...transport import Stream

TIMEOUT = 20
KEY_DOWN, KEY_UP, BUTTON_DOWN, BUTTON_UP, MOTION = range(2, 7)
CONFIGURE_NOTIFY, CLIENT_MESSAGE = 22, 33

_ERROR, _REPLY = 0, 1
_SUBSTRUCTURE_NOTIFY, _SUBSTRUCTURE_REDIRECT, _PROPERTY_CHANGE = 1 << 19, 1 << 20, 1 << 22
_MAX_REPLY_SIZE = 256 << 10
_MAX_PROPERTY_SIZE = 4096
_POLL_INTERVAL = 0.05

_Found = TypeVar("_Found")


class RequestError(Exception):
    """The server refused a request, as it does when a window has just gone."""


class Rectangle(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Pointer(NamedTuple):
    x: int
    y: int
    state: int
    """The bits of the modifiers and buttons that are down."""


def failure(what: str) -> DeskboxError:
    advice = "If it goes on, restart it (the action restart, or DELETE desktop), which closes its programs."
    return DeskboxError("desktop_failed", f"The desktop {what}. Try again. {advice}")


class Connection:
    """A connection to the X server, for one task at a time. A short reply raises struct.error."""

    def __init__(self, stream: Stream, clock: RunClock) -> None:
        self._reader, self._writer = stream
        self._clock = clock
        self._sequence = self._xtest = 0
        self._atoms: dict[str, int] = {}
        self.events: collections.deque[bytes] = collections.deque(maxlen=1024)
        self.root = self.own_window = 0
        self.keycodes = range(0)

    async def handshake(self, cookie: bytes) -> None:
        self._writer.write(struct.pack("<cxHHHHxx20s16s", b"l", 11, 0, 18, 16, b"MIT-MAGIC-COOKIE-1", cookie))
        async with self._clock.timeout(TIMEOUT):
            accepted, words = struct.unpack("<B5xH", await self._reader.readexactly(8))
            setup = await self._reader.readexactly(4 * words)
        if accepted != 1:
            raise failure("refused the connection")
        self.own_window, vendor, formats, first, last = struct.unpack_from("<4xI8xH3xB4xBB", setup)
        (self.root,) = struct.unpack_from("<I", setup, 32 + vendor + -vendor % 4 + 8 * formats)
        self.keycodes = range(first, last + 1)
        self._send(2, 0, struct.pack("<III", self.root, 1 << 11, _SUBSTRUCTURE_NOTIFY | _PROPERTY_CHANGE))
        self._send(1, 0, struct.pack("<IIhhHHHHII", self.own_window, self.root, 0, 0, 1, 1, 0, 2, 0, 0))
        self._xtest = (await self._request(98, 0, struct.pack("<Hxx", 5) + b"XTEST"))[9]

    def close(self) -> None:
        self._writer.transport.abort()

    async def sync(self) -> None:
        """Returns once the server has carried out all that was sent."""
        await self._request(43)

    async def until(self, check: Callable[[], Awaitable[_Found]], seconds: float) -> _Found:
        """Polls `check`, as not every change has an event. Returns its first true result, or its last."""
        clock = self._clock.now
        deadline = clock() + seconds
        while not (found := await check()) and clock() < deadline:
            with contextlib.suppress(TimeoutError):
                async with self._clock.timeout(_POLL_INTERVAL):
                    await self._packet()
        return found

    async def atom(self, name: str) -> int:
        if name not in self._atoms:
            reply = await self._request(16, 0, struct.pack("<Hxx", len(name)) + name.encode())
            (self._atoms[name],) = struct.unpack_from("<I", reply, 8)
        return self._atoms[name]

    async def get_property(self, window: int, name: str) -> bytes:
        query = struct.pack("<5I", window, await self.atom(name), 0, 0, _MAX_PROPERTY_SIZE // 4)
        reply = await self._request(20, 0, query)
        bits, count = struct.unpack_from("<xB14xI", reply)
        return reply[32 : 32 + min(count * bits // 8, _MAX_PROPERTY_SIZE)]

    async def numbers(self, window: int, name: str) -> list[int]:
        data = await self.get_property(window, name)
        return list(struct.unpack_from(f"<{len(data) // 4}I", data))

    async def set_property(self, window: int, name: str, data: bytes) -> None:
        self._send(18, 0, struct.pack("<IIIB3xI", window, await self.atom(name), 31, 8, len(data)) + data)

    async def send_client_message(self, window: int, kind: str, *values: int, directly: bool = False) -> None:
        """Sends a message about a window to the window manager, or `directly` to its program."""
        event = struct.pack(f"<BBxxII{len(values)}I", CLIENT_MESSAGE, 32, window, await self.atom(kind), *values)
        target = (window, 0) if directly else (self.root, _SUBSTRUCTURE_NOTIFY | _SUBSTRUCTURE_REDIRECT)
        self._send(25, 0, struct.pack("<II32s", *target, event))

    def move_own_window(self) -> None:
        """Requests a move of our window, which the window manager performs only after all earlier requests."""
        self._send(12, 0, struct.pack("<IHxxI", self.own_window, 1, 1 + self._sequence % 30_000))

    async def size(self, window: int) -> tuple[int, int]:
        width, height = struct.unpack_from("<HH", await self._request(14, 0, struct.pack("<I", window)), 16)
        return width, height

    async def place(self, window: int) -> Rectangle:
        x, y = struct.unpack_from("<hh", await self._request(40, 0, struct.pack("<IIhh", window, self.root, 0, 0)), 12)
        return Rectangle(x, y, *await self.size(window))

    async def parent(self, window: int) -> int:
        return int.from_bytes((await self._request(15, 0, struct.pack("<I", window)))[12:16], "little")

    async def pointer(self) -> Pointer:
        return Pointer(*struct.unpack_from("<hh4xH", await self._request(38, 0, struct.pack("<I", self.root)), 16))

    async def keys_down(self) -> list[int]:
        bits = int.from_bytes((await self._request(44))[8:40], "little")
        return [code for code in self.keycodes if bits >> code & 1]

    async def selection_owner(self, name: str) -> int:
        return int.from_bytes((await self._request(23, 0, struct.pack("<I", await self.atom(name))))[8:12], "little")

    async def pixels(self, area: Rectangle) -> memoryview:
        """Returns an area's pixels, four bytes each: blue, green, red and padding."""
        size = 4 * area.width * area.height
        reply = await self._request(73, 2, struct.pack("<IhhHHI", self.root, *area, 0xFFFFFFFF), size)
        if len(reply) != 32 + size:
            raise failure("sent a picture of the wrong size")
        return memoryview(reply)[32:]

    async def keymap(self) -> dict[int, tuple[int, ...]]:
        """Returns each key's symbols: plain, with Shift, and so on."""
        reply = await self._request(101, 0, struct.pack("<BBxx", self.keycodes.start, len(self.keycodes)))
        row = struct.Struct(f"<{reply[1]}I")
        return {code: row.unpack_from(reply, 32 + row.size * index) for index, code in enumerate(self.keycodes)}

    def map_key(self, code: int, symbol: int) -> None:
        # Given once, a capital would be made the shifted half of a pair.
        self._send(100, 1, struct.pack("<BBxxII", code, 2, symbol, symbol))

    def fake(self, kind: int, detail: int = 0, at: tuple[int, int] = (0, 0), after_ms: int = 0) -> None:
        self._send(self._xtest, 2, struct.pack("<BBxxII8xhh8x", kind, detail, after_ms, self.root, *at))

    def _send(self, opcode: int, detail: int, body: bytes) -> None:
        body += bytes(-len(body) % 4)
        self._sequence = (self._sequence + 1) & 0xFFFF
        self._writer.write(struct.pack("<BBH", opcode, detail, 1 + len(body) // 4) + body)

    async def _request(self, opcode: int, detail: int = 0, body: bytes = b"", max_size: int = _MAX_REPLY_SIZE) -> bytes:
        self._send(opcode, detail, body)
        async with self._clock.timeout(TIMEOUT):
            while True:
                head = await self._packet()
                kind, sequence, words = struct.unpack_from("<BxHI", head)
                if kind == _ERROR and sequence == self._sequence:
                    raise RequestError
                if kind == _REPLY:
                    if sequence != self._sequence or 4 * words > max_size:
                        raise failure("sent an answer that makes no sense")
                    return head + await self._reader.readexactly(4 * words)

    async def _packet(self) -> bytes:
        packet = await self._reader.readexactly(32)
        if packet[0] & 0x7F in (CONFIGURE_NOTIFY, CLIENT_MESSAGE):
            self.events.append(packet)
        return packet
