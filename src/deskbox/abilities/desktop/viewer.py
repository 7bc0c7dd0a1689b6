"""A VNC viewer's connection to the desktop. An agent's input is dropped while a person has control."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...box.audit import record_raw_input
from ...box.box import Box
from ...transport import Stream
from . import service
from .rfb import Message, Splitter

_READ_SIZE = 256 << 10
_MAX_HELD_KEYS = 256


class Viewer:
    def __init__(self, box: Box, principal: Principal, person: str, read_only: bool, stream: Stream) -> None:
        self._box = box
        self._principal = principal
        self._person = person
        self._read_only = read_only
        self._reader, self._writer = stream
        self._splitter = Splitter()
        self._held: dict[bytes, bytes] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def attached(cls, box: Box, principal: Principal, person: str, read_only: bool) -> AsyncIterator["Viewer"]:
        viewer = cls(box, principal, person, read_only, await service.vnc(box))
        watch = asyncio.create_task(viewer._release_on_takeover())
        try:
            yield viewer
        finally:
            watch.cancel()
            viewer._release_all()
            viewer._writer.close()

    async def receive(self) -> bytes:
        """Returns the next bytes from the VNC server, or none once the desktop has ended."""
        try:
            return await self._reader.read(_READ_SIZE)
        except ConnectionError:
            return b""

    async def send(self, data: bytes) -> None:
        for message in self._splitter.feed(data):
            if not message.is_input:
                self._writer.write(message.data)
            elif self._may_act():
                await self._act(message)
        with contextlib.suppress(ConnectionError):  # `receive` reports it
            await self._writer.drain()

    async def _act(self, message: Message) -> None:
        if message.control and message.undo:
            if len(self._held) >= _MAX_HELD_KEYS:
                self._release_all()
            if self._principal.role == "owner" and self._box.control.handover.state == "asked":
                await self._box.control.take(self._principal, self._person)
            await record_raw_input(self._box, self._principal, "desktop", action="input")
            self._held[message.control] = message.undo
        elif message.control:
            self._held.pop(message.control, None)
        with self._box.in_use():
            self._writer.write(message.data)

    def _may_act(self) -> bool:
        try:
            self._box.control.require(self._principal)
        except DeskboxError:
            return False
        return not self._read_only

    async def _release_on_takeover(self) -> None:
        """Releases held keys when a person takes control. A key whose release is dropped would keep repeating."""
        while await self._box.control.changes.until(lambda: self._held and not self._may_act()):
            self._release_all()

    def _release_all(self) -> None:
        self._writer.write(b"".join(self._held.values()))
        self._held.clear()
