# Generated from ../aio/control.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for handing a box over."""

from .. import models
from .resource import Resource


class Control(Resource):
    """Who controls a box: the agent, or a person who has taken over."""

    def get(self, *, wait: float = 0) -> models.Handover:
        """Returns who has control, after waiting up to `wait` seconds for the agent to have it back."""
        return self._model(models.Handover, "GET …/control", wait=wait, _wait=wait)

    def ask(self, message: str, *, terminal: str | None = None) -> models.HelpRequest:
        """Asks a person for help. The result's `url` is the page to send them to."""
        return self._model(models.HelpRequest, "POST …/control/ask", message=message, terminal=terminal)

    def withdraw(self) -> models.Handover:
        """Withdraws the request for help, unless a person has taken over already."""
        return self._model(models.Handover, "DELETE …/control/ask")

    def take(self, person: str | None = None) -> models.Handover:
        """Takes control, so that agents cannot change the box until it is released. Owner only."""
        return self._model(models.Handover, "POST …/control/take", person=person)

    def release(self, note: str | None = None, *, person: str | None = None) -> models.Handover:
        """Gives control back, with a note for the agent. Owner only."""
        return self._model(models.Handover, "POST …/control/release", note=note, person=person)
