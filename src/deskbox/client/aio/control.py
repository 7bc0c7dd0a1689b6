"""The SDK's methods for handing a box over."""

from .. import models
from .resource import AsyncResource


class AsyncControl(AsyncResource):
    """Who controls a box: the agent, or a person who has taken over."""

    async def get(self, *, wait: float = 0) -> models.Handover:
        """Returns who has control, after waiting up to `wait` seconds for the agent to have it back."""
        return await self._model(models.Handover, "GET …/control", wait=wait, _wait=wait)

    async def ask(self, message: str, *, terminal: str | None = None) -> models.HelpRequest:
        """Asks a person for help. The result's `url` is the page to send them to."""
        return await self._model(models.HelpRequest, "POST …/control/ask", message=message, terminal=terminal)

    async def withdraw(self) -> models.Handover:
        """Withdraws the request for help, unless a person has taken over already."""
        return await self._model(models.Handover, "DELETE …/control/ask")

    async def take(self, person: str | None = None) -> models.Handover:
        """Takes control, so that agents cannot change the box until it is released. Owner only."""
        return await self._model(models.Handover, "POST …/control/take", person=person)

    async def release(self, note: str | None = None, *, person: str | None = None) -> models.Handover:
        """Gives control back, with a note for the agent. Owner only."""
        return await self._model(models.Handover, "POST …/control/release", note=note, person=person)
