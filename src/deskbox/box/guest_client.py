"""The connection to a running box's guest: the handshake, and reconnecting when it is lost."""

import asyncio
from collections.abc import Callable

from ..base.errors import DeskboxError
from ..guest.shared import protocol
from ..guest.shared.requests import HELLO, Hello
from ..runtimes import Instance
from ..transport import Link


class Guest:
    def __init__(self, instance: Instance, settings: Hello, on_violation: Callable[[str], None]) -> None:
        self._instance = instance
        self.settings = settings
        """New settings that are assigned here are sent before the next request, which also suits a paused box."""
        self._sent_settings: Hello | None = None
        self._on_violation = on_violation
        self.home = "/"
        """The user's home directory, known after the first handshake."""
        self._link: Link | None = None
        self._connect_lock = asyncio.Lock()

    async def link(self) -> Link:
        """Returns the connection. Raises OSError, LinkLostError or the guest's error if the handshake fails."""
        if self._link is None or self._link.closed or self._sent_settings is not self.settings:
            async with self._connect_lock:
                if self._link is None or self._link.closed:
                    self._link = await self._connect()
                if self._sent_settings is not self.settings:
                    await self._handshake(self._link)
        return self._link

    def close(self) -> None:
        if self._link:
            self._link.close()

    async def _connect(self) -> Link:
        link = await Link.over(await self._instance.connect(), self._on_link_lost)
        try:
            await self._handshake(link)
        except BaseException:
            link.close()
            raise
        return link

    async def _handshake(self, link: Link) -> None:
        settings = self.settings
        answer = await link.ask(HELLO(**settings))
        if answer.get("protocol") != protocol.VERSION:
            raise DeskboxError("guest_failed", "The box was started by another release. Stop it and start it again.")
        if isinstance(home := answer.get("home"), str) and home.startswith("/") and home.isprintable():
            self.home = home
        self._sent_settings = settings

    def _on_link_lost(self, link: Link) -> None:
        if link.violation:
            self._on_violation(link.violation)
