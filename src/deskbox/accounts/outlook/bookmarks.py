"""The list that one caller last saw. Rows shift when mail arrives, and an index must not then mean another mail."""

import dataclasses
import time

_FRESH_SECONDS = 600


@dataclasses.dataclass
class Bookmarks:
    query: str | None = None
    """Indexes count its results, until the caller lists the inbox again."""
    ids: dict[int, str] = dataclasses.field(default_factory=dict)
    last_read: str | None = None
    fresh_until: float = 0

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self.fresh_until

    def start(self, ids: list[str], query: str | None = None) -> None:
        self.query = query
        self.ids = dict(enumerate(ids))
        self.fresh_until = time.monotonic() + _FRESH_SECONDS if ids else 0

    def remove(self, conversation: str) -> None:
        """Removes a conversation. Those after it move up, as they do on the page."""
        if gone := [index for index, each in self.ids.items() if each == conversation]:
            self.ids = {index - (index > gone[0]): each for index, each in self.ids.items() if each != conversation}
        if self.last_read == conversation:
            self.last_read = None
