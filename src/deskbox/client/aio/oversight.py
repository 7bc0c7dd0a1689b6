"""Watching and steering a box: its ports, hand-over, network, review and timeline."""

import time
from collections.abc import AsyncGenerator, Sequence

from .. import models
from ..exceptions import TimedOutError
from ..options import AnyPath, NetworkMode
from ..primitives import async_sleep
from .resource import SLOW, AsyncPart, save

_POLL_SECONDS = 30


class AsyncPorts(AsyncPart):
    async def url(self, port: int) -> str:
        """A private link to a port of the box, for a browser or any HTTP client. Nothing need listen there yet."""
        return (await self._one(models.Preview, "POST …/ports", port=port)).url

    async def share(self, port: int, seconds: float) -> models.Preview:
        """A link to hand to others. It, and all access gained by it, ends after `seconds`."""
        return await self._one(models.Preview, "POST …/ports", port=port, share_seconds=seconds)

    async def wait(self, port: int, timeout: float = 30) -> None:
        """Until a program in the box listens there. Raises TimedOutError."""
        deadline, pause = time.monotonic() + timeout, 0.01
        while not any(found.port == port for found in await self.list()):
            if time.monotonic() >= deadline:
                message = f"Nothing listens on port {port} after {timeout:g} s. Read the program's output."
                raise TimedOutError("timeout", message)
            await async_sleep(pause := min(2 * pause, 0.5))

    async def list(self) -> list[models.Port]:
        """The TCP ports that the box's programs listen on."""
        return await self._many(models.Port, "ports", "GET …/ports")


class AsyncControl(AsyncPart):
    """Handing the box between an agent and a person."""

    async def get(self, *, wait: float = 0) -> models.Handover:
        """Who has control, after waiting up to `wait` seconds for the agent to have it back."""
        return await self._one(models.Handover, "GET …/control", wait=wait, _wait=wait)

    async def ask(self, message: str, *, terminal: str | None = None) -> models.HelpRequest:
        """Asks a person for help. The answer's `url` is the page to send them to."""
        return await self._one(models.HelpRequest, "POST …/control/ask", message=message, terminal=terminal)

    async def withdraw(self) -> models.Handover:
        """Stops asking, unless a person has taken over already."""
        return await self._one(models.Handover, "DELETE …/control/ask")

    async def take(self, person: str | None = None) -> models.Handover:
        """Refuses agents' input until control is released. For the owner."""
        return await self._one(models.Handover, "POST …/control/take", person=person)

    async def release(self, note: str | None = None, *, person: str | None = None) -> models.Handover:
        """Gives control back, with a note for the agent. For the owner."""
        return await self._one(models.Handover, "POST …/control/release", note=note, person=person)


class AsyncNetwork(AsyncPart):
    async def get(self) -> models.NetworkInfo:
        """What the box may reach, and what it was denied."""
        return await self._one(models.NetworkInfo, "GET …/network")

    async def set(
        self, mode: NetworkMode | None = None, *, allow: Sequence[str] | None = None, ssh_agent: bool | None = None
    ) -> models.NetworkInfo:
        """Changes what is given, at once. `allow` is the whole list. Only the owner loosens."""
        return await self._one(models.NetworkInfo, "PUT …/network", mode=mode, allow=allow, ssh_agent=ssh_agent)

    async def allow(self, rule: str) -> models.NetworkInfo:
        """Adds one rule. For the owner."""
        return await self._one(models.NetworkInfo, "POST …/network/allow", rule=rule)

    async def disallow(self, rule: str) -> models.NetworkInfo:
        """Removes one rule."""
        return await self._one(models.NetworkInfo, "DELETE …/network/allow", rule=rule)


class AsyncReview(AsyncPart):
    """The changes that wait in folders that were mounted with `review`."""

    async def pending(self, *paths: str, patch: bool = False, limit: int | None = None) -> models.PendingChanges:
        return await self._one(models.PendingChanges, "GET …/review", path=paths, patch=patch, limit=limit, _wait=SLOW)

    async def apply(
        self,
        *paths: str,
        seen: Sequence[models.ProposedChange] | None = None,
        overwrite: bool = False,
        trust: bool = False,
    ) -> models.Applied:
        """Writes them to the machine's folder: all, those under `paths`, or just those `seen`. For the owner.

        `overwrite` includes files that changed on the machine, and `trust` those that it would run unasked.
        """
        versions = None if seen is None else {change.path: change.version for change in seen}
        return await self._one(
            models.Applied,
            "POST …/review/apply",
            paths=paths,
            seen=versions,
            overwrite=overwrite,
            trust=trust,
            _wait=SLOW,
        )

    async def discard(self, *paths: str) -> str:
        """Drops them, and restarts the box. Returns the snapshot that has them."""
        return (await self._one(models.Discarded, "POST …/review/discard", paths=paths, _wait=SLOW)).previous


class AsyncTimeline(AsyncPart):
    """What was done in a box, and by whom."""

    async def page(
        self,
        *kinds: str,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
        wait: float = 0,
    ) -> models.TimelinePage:
        """The newest events, or those `after` or `before` a `seq`."""
        return await self._one(
            models.TimelinePage,
            "GET …/timeline",
            kind=kinds,
            after=after,
            before=before,
            limit=limit,
            wait=wait,
            _wait=wait,
        )

    async def events(self, *kinds: str, after: int = 0, follow: bool = False) -> AsyncGenerator[models.Event]:
        """Each event, oldest first. With `follow`, also those to come, until the box is deleted."""
        while True:
            page = await self.page(*kinds, after=after, wait=_POLL_SECONDS if follow else 0)
            for event in page.events:
                after = event.seq
                yield event
            if not page.more and (page.deleted or not follow):
                return

    async def export(self, target: AnyPath, *kinds: str) -> None:
        """Writes it to a file of this machine, as JSON Lines."""
        async with self._open("GET …/timeline/export", kind=kinds) as response:
            await save(response, target)
