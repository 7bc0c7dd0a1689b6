"""The conversation with a running box's guest: connecting, connecting again, and believing nothing unchecked."""

import asyncio
from collections.abc import Callable

from ..base.errors import DeskboxError
from ..guest.shared import protocol
from ..runtimes import Instance
from ..transport import Fields, Link

_GREETING_TIMEOUT = 60


class Guest:
    def __init__(self, instance: Instance, settings: Fields, on_violation: Callable[[str], None]) -> None:
        self._instance = instance
        self.settings = settings
        """Others put here reach the guest before the next request, which also suits a paused box."""
        self._told: Fields | None = None
        self._on_violation = on_violation
        self.home = "/"
        """The user's, once there has been a link."""
        self._link: Link | None = None
        self._connecting = asyncio.Lock()

    async def link(self) -> Link:
        """Raises OSError, LinkLostError or Refusal when the guest does not answer as it should."""
        if self._link is None or self._link.closed or self._told is not self.settings:
            async with self._connecting:
                if self._link is None or self._link.closed:
                    self._link = await self._connect()
                if self._told is not self.settings:
                    await self._greet(self._link)
        return self._link

    def close(self) -> None:
        if self._link:
            self._link.close()

    async def _connect(self) -> Link:
        link = await Link.over(await self._instance.connect(), self._lost)
        try:
            await self._greet(link)
        except BaseException:
            link.close()
            raise
        return link

    async def _greet(self, link: Link) -> None:
        settings = self.settings
        with link.open("hello", {"protocol": protocol.VERSION, **settings}, _GREETING_TIMEOUT) as channel:
            answer, _ = await channel.result()
        if answer.get("protocol") != protocol.VERSION:
            raise DeskboxError("guest_failed", "The box was started by another release. Stop it and start it again.")
        if isinstance(home := answer.get("home"), str) and home.startswith("/") and home.isprintable():
            self.home = home
        self._told = settings

    def _lost(self, link: Link) -> None:
        if link.violation:
            self._on_violation(link.violation)
