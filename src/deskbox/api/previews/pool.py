"""Tunnels that are kept between requests."""

import asyncio
from collections import Counter

from ...abilities import tunnels, vscode
from ...base.errors import DeskboxError
from ...box.box import Box
from ...transport import MAX_CHANNELS, Stream
from .keys import EDITOR, Target

# Less than servers commonly allow, so that they do not close one as we reuse it.
_IDLE_SECONDS = 1.5
_MOST_IDLE = 32
# Visitors must leave room for the box's commands.
_MOST_PER_BOX = MAX_CHANNELS // 4


class Pool:
    def __init__(self) -> None:
        self._idle: dict[Target, list[tuple[float, Stream]]] = {}
        self._open: Counter[str] = Counter()

    def reuse(self, target: Target) -> Stream | None:
        idle = self._idle.get(target)
        while idle:
            reader, writer = stream = idle.pop()[1]
            if not (reader.at_eof() or writer.is_closing()):
                return stream
            self.drop(target, stream)
        return None

    async def connect(self, box: Box, target: Target) -> Stream:
        """It must come back to `keep` or `drop`."""
        if self._open[target.box_id] >= _MOST_PER_BOX:
            message = f"Box {box.name!r} has {_MOST_PER_BOX} preview connections open. Close some, then try again."
            raise DeskboxError("too_many_connections", message)
        self._open[target.box_id] += 1
        try:
            return await (vscode.connect(box) if target.port == EDITOR else tunnels.connect(box, int(target.port)))
        except BaseException:
            self._count_out(target)
            raise

    def keep(self, target: Target, stream: Stream) -> None:
        loop = asyncio.get_running_loop()
        if target not in self._idle:
            self._idle[target] = []
            loop.call_later(_IDLE_SECONDS, self._expire, target)
        if len(self._idle[target]) < _MOST_IDLE:
            self._idle[target].append((loop.time() + _IDLE_SECONDS, stream))
        else:
            self.drop(target, stream, gently=True)

    def drop(self, target: Target, stream: Stream, *, gently: bool = False) -> None:
        """A reset makes many servers log an error, so one that did no wrong gets a moment to close."""
        self._count_out(target)
        transport = stream[1].transport
        if gently:
            transport.close()
            asyncio.get_running_loop().call_later(_IDLE_SECONDS, transport.abort)
        else:
            transport.abort()

    def _count_out(self, target: Target) -> None:
        self._open[target.box_id] -= 1
        if not self._open[target.box_id]:
            del self._open[target.box_id]

    def _expire(self, target: Target) -> None:
        loop, idle = asyncio.get_running_loop(), self._idle[target]
        while idle and idle[0][0] <= loop.time() + 0.01:
            self.drop(target, idle.pop(0)[1], gently=True)
        if idle:
            loop.call_at(idle[0][0], self._expire, target)
        else:
            del self._idle[target]
