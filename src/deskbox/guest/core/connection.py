"""The guest's end of a connection: turns frames into calls, with flow control per call."""

from __future__ import annotations

import errno
import os
import sys

from ..shared import protocol
from ..shared.protocol import GuestError, ProtocolError
from . import loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any

    from .users import User

    Fields = dict[str, Any]
    Handler = Callable[["Call", Any], Awaitable[Fields]]
    """A handler takes the call and its arguments, which it annotates with their type from `shared.requests`."""

_CODES = {
    errno.ENOENT: "not_found",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "not_directory",
    errno.ENOTEMPTY: "not_empty",
    errno.EEXIST: "exists",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.ENOSPC: "no_space",
    errno.EDQUOT: "no_space",
    errno.ENAMETOOLONG: "invalid",
    errno.ELOOP: "invalid",
    errno.EINVAL: "invalid",
}
_MAX_CONTROL_FRAME = 16 << 10
# For a buffer of 128 KiB malloc would map and unmap memory at each read.
_READ_SIZE = 96 << 10


def describe(error: BaseException) -> Fields:
    """The ERROR message for an exception."""
    if isinstance(error, GuestError):
        return {"code": error.code, "message": str(error)}
    if isinstance(error, OSError):
        return {"code": _CODES.get(error.errno or 0, "failed"), "message": error.strerror or str(error)}
    if isinstance(error, (ValueError, OverflowError)):
        return {"code": "invalid", "message": str(error)}
    if isinstance(error, loop.Cancelled):
        return {"code": "cancelled", "message": "cancelled"}
    sys.excepthook(type(error), error, error.__traceback__)
    return {"code": "failed", "message": repr(error)}


class Call:
    """One request, with the byte streams that belong to it."""

    def __init__(self, connection: Connection, channel: int) -> None:
        self.connection = connection
        self.channel = channel
        self.user: User | None = None
        """The user that the request runs as, if that is not the box's own."""
        self.blob = b""
        """Bytes that travel with the reply."""
        self.changed = loop.Condition()
        self.inbox: list[bytes] = []
        self.inbox_bytes = 0
        self.inbox_ended = False
        self.unacknowledged = 0
        self.has_sent = False

    def can_send(self) -> bool:
        return self.unacknowledged <= protocol.WINDOW - protocol.CHUNK

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), protocol.CHUNK):
            chunk = data[start : start + protocol.CHUNK]
            await self.changed.until(self.can_send)
            self.unacknowledged += len(chunk)
            self.has_sent = True
            self.connection.send(protocol.DATA, self.channel, chunk, bulk=True)

    def end(self) -> None:
        """Tells the server that we have sent everything, while it may send more."""
        self.connection.send(protocol.END, self.channel, bulk=True)

    async def receive(self) -> bytes:
        """Returns the next bytes from the server, or b"" at the end of its stream."""
        await self.changed.until(lambda: self.inbox or self.inbox_ended)
        data, self.inbox, self.inbox_bytes = b"".join(self.inbox), [], 0  # a lone piece is not copied
        if data:
            self.connection.send(protocol.CREDIT, self.channel, protocol.COUNT.pack(len(data)))
        return data


class Connection:
    def __init__(self, fd: int, handlers: dict[str, Handler]) -> None:
        self.closed = False
        self.on_close: set[Callable[[], None]] = set()
        self._fd = fd
        self._handlers = handlers
        self._parser = protocol.FrameParser()
        self._calls: dict[int, tuple[Call, loop.Task]] = {}
        self._last_channel = 0
        self._control: list[bytes] = []
        self._bulk: list[bytes] = []
        self._unsent = memoryview(b"")
        os.set_blocking(fd, False)
        loop.on_readable(fd, self._read)

    def send(self, kind: int, channel: int, payload: bytes = b"", *, bulk: bool = False) -> None:
        if not self.closed:
            (self._bulk if bulk else self._control).append(protocol.frame(kind, channel, payload))
            self._flush()

    def _flush(self) -> None:
        try:
            while self._unsent or self._control or self._bulk:
                if not self._unsent:
                    self._unsent = memoryview((self._control or self._bulk).pop(0))
                self._unsent = self._unsent[os.write(self._fd, self._unsent) :]
        except BlockingIOError:
            loop.on_writable(self._fd, self._flush)
        except OSError:
            self._close()
        else:
            self._unsent = memoryview(b"")
            loop.on_writable(self._fd, None)

    def _read(self) -> None:
        try:
            data = os.read(self._fd, _READ_SIZE)
            for frame in self._parser.feed(data):
                self._dispatch(*frame)
        except BlockingIOError:
            return
        except (OSError, ProtocolError):
            data = b""
        if not data:
            self._close()

    def _dispatch(self, kind: int, channel: int, payload: bytes) -> None:
        if kind == protocol.REQUEST:
            if channel <= self._last_channel:
                raise ProtocolError("a request number was used twice")
            self._last_channel = channel
            call = Call(self, channel)
            self._calls[channel] = call, loop.Task(self._answer(call, protocol.unpack_message(payload)[0]))
            return
        if channel not in self._calls:  # it crossed our reply on the wire
            return
        call, task = self._calls[channel]
        if kind == protocol.DATA and payload and call.inbox_bytes + len(payload) <= protocol.WINDOW:
            call.inbox.append(payload)
            call.inbox_bytes += len(payload)
        elif kind == protocol.END:
            call.inbox_ended = True
        elif kind == protocol.CREDIT:
            call.unacknowledged -= protocol.unpack_credit(payload, call.unacknowledged)
        elif kind == protocol.CANCEL:
            task.cancel()
        else:
            raise ProtocolError("a frame out of place")
        call.changed.notify()

    async def _answer(self, call: Call, args: Fields) -> None:
        try:
            handler = self._handlers.get(args.get("op", ""))
            if handler is None:
                raise GuestError("unsupported", f"this guest does not know {args.get('op')!r}")
            if args.get("user"):
                from . import run_as

                call.user = run_as.find_other_user(args["user"])
            work = handler(call, args)
            fields = await (run_as.RunAs(call.user, work) if call.user else work)
            kind, payload = protocol.REPLY, protocol.pack_message(fields, call.blob)
            if len(payload) > protocol.MAX_PAYLOAD:
                raise GuestError("too_large", "the answer is too large; ask for less")
        except (Exception, loop.Cancelled) as error:
            kind, payload = protocol.ERROR, protocol.pack_message(describe(error))
        del self._calls[call.channel]
        # An answer must not overtake its own data.
        self.send(kind, call.channel, payload, bulk=call.has_sent or len(payload) > _MAX_CONTROL_FRAME)

    def _close(self) -> None:
        if self.closed:
            return
        self.closed = True
        loop.close(self._fd)
        for _, task in self._calls.values():
            task.cancel()
        for callback in list(self.on_close):
            callback()
