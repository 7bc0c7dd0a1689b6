# Generated from ../aio/timeline.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for a box's timeline."""

from collections.abc import Generator

from .. import models
from ..options import AnyPath
from .resource import LONG_POLL_SECONDS, Resource


class Timeline(Resource):
    """A box's audit log: what was done in it, and by whom. `kinds` selects events, such as `command` or `file`."""

    def page(
        self,
        *kinds: str,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
        wait: float = 0,
    ) -> models.TimelinePage:
        """Returns a page of events: the newest, or those `after` or `before` a sequence number (`seq`)."""
        route = "GET …/timeline"
        return self._model(
            models.TimelinePage, route, kind=kinds, after=after, before=before, limit=limit, wait=wait, _wait=wait
        )

    def events(self, *kinds: str, after: int = 0, follow: bool = False) -> Generator[models.Event]:
        """Yields each event, oldest first. With `follow`, it also yields those to come, until the box is deleted."""
        while True:
            page = self.page(*kinds, after=after, wait=LONG_POLL_SECONDS if follow else 0)
            for event in page.events:
                after = event.seq
                yield event
            if not page.more and (page.deleted or not follow):
                return

    def export(self, target: AnyPath, *kinds: str) -> None:
        """Writes the timeline to a local file, as JSON Lines."""
        self._download(target, "GET …/timeline/export", kind=kinds)
