"""A pool of keep-alive connections to previews' ports."""

import asyncio
from collections import Counter

from ...abilities import tunnels, vscode
from ...base.errors import DeskboxError
from ...box.box import Box
from ...transport import MAX_CHANNELS, Stream
from .keys import EDITOR, Target

# Less than servers commonly allow, so that they do not close one as we reuse it.
_IDLE_TIMEOUT = 1.5
_MAX_IDLE_CONNECTIONS = 32
# Preview traffic must leave channels free for the box's commands.
_MAX_CONNECTIONS_PER_BOX = MAX_CHANNELS // 4


class ConnectionPool:
    def __init__(self) -> None:
        self._idle: dict[Target, list[tuple[float, Stream]]] = {}
        self._open_counts: Counter[str] = Counter()

    def reuse(self, target: Target) -> Stream | None:
        idle = self._idle.get(target)
        while idle:
            reader, writer = stream = idle.pop()[1]
            if not (reader.at_eof() or writer.is_closing()):
                return stream
            self.close(target, stream)
        return None

    async def connect(self, box: Box, target: Target) -> Stream:
        """Opens a connection, which the caller must later pass to `release` or `close`."""
        if self._open_counts[target.box_id] >= _MAX_CONNECTIONS_PER_BOX:
            problem = f"Box {box.name!r} has {_MAX_CONNECTIONS_PER_BOX} preview connections open."
            raise DeskboxError("too_many_connections", f"{problem} Close some, then try again.")
        self._open_counts[target.box_id] += 1
        try:
            return await (vscode.connect(box) if target.port == EDITOR else tunnels.connect(box, int(target.port)))
        except BaseException:
            self._decrement(target)
            raise

    def release(self, target: Target, stream: Stream) -> None:
        loop = asyncio.get_running_loop()
        if target not in self._idle:
            self._idle[target] = []
            loop.call_later(_IDLE_TIMEOUT, self._expire, target)
        if len(self._idle[target]) < _MAX_IDLE_CONNECTIONS:
            self._idle[target].append((loop.time() + _IDLE_TIMEOUT, stream))
        else:
            self.close(target, stream, gracefully=True)

    def close(self, target: Target, stream: Stream, *, gracefully: bool = False) -> None:
        """Closes a connection. A reset makes many servers log an error, so `gracefully` lets the server close first."""
        self._decrement(target)
        transport = stream[1].transport
        if gracefully:
            transport.close()
            asyncio.get_running_loop().call_later(_IDLE_TIMEOUT, transport.abort)
        else:
            transport.abort()

    def _decrement(self, target: Target) -> None:
        self._open_counts[target.box_id] -= 1
        if not self._open_counts[target.box_id]:
            del self._open_counts[target.box_id]

    def _expire(self, target: Target) -> None:
        loop, idle = asyncio.get_running_loop(), self._idle[target]
        while idle and idle[0][0] <= loop.time() + 0.01:
            self.close(target, idle.pop(0)[1], gracefully=True)
        if idle:
            loop.call_at(idle[0][0], self._expire, target)
        else:
            del self._idle[target]
