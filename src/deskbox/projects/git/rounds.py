"""When to exchange a repository's changes again, and which of its notices are new."""

import contextlib
import time
from collections.abc import Iterator

from .command import GitError
from .locks import BusyError
from .sides import Sides

MAX_NOTICES = 8
_RETRY_SECONDS = 2


class Rounds:
    def __init__(self, name: str, sides: Sides) -> None:
        self._sides = sides
        self.prefix = f"In the repository {name}: " if name else ""
        self.retry_at: float | None = 0
        self.notices: list[str] = []
        self.new_delays: list[str] = []
        """Both collect what the current round has to say."""
        self.delays: list[str] = []
        """A notice for each thing that kept changes from crossing in the last round."""
        self._told: set[str] = set()

    @property
    def is_due(self) -> bool:
        return self.retry_at is not None and time.monotonic() >= self.retry_at

    def retry_now(self) -> None:
        self.retry_at = 0

    def forget_notices(self) -> None:
        self._told.clear()

    @contextlib.contextmanager
    def next(self, said: list[str]) -> Iterator[None]:
        """Turns failures into delays, and adds to `said` the notices that were not given in the last round."""
        self.retry_at, self._sides.awaits_lock, self.new_delays = None, False, []
        try:
            yield
        except BusyError as error:
            self.wait_for(str(error))
        except (GitError, OSError) as error:
            self.retry_at = time.monotonic() + _RETRY_SECONDS
            reason = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else error
            self.new_delays.append(f"Git's changes cannot cross between the box and the machine for now ({reason}).")
        notices, self.notices = list(dict.fromkeys(self.notices)), []
        new, self._told = [notice for notice in notices if notice not in self._told], set(notices)
        said += self.worded(new)
        self.delays = self.worded(list(dict.fromkeys(self.new_delays)))

    def worded(self, notices: list[str]) -> list[str]:
        """Returns the first few notices and a count of the rest, each with the repository's name."""
        if (more := len(notices) - MAX_NOTICES) > 0:
            notices = [*notices[:MAX_NOTICES], f"The same goes for {more} more of git's refs or settings."]
        return [self.prefix + notice for notice in notices]

    def wait_for(self, obstacle: str) -> None:
        """Has the exchange tried again: at once if a value has changed under it, and otherwise when a lock goes."""
        self._sides.awaits_lock, self.retry_at = True, 0
        if ".lock" in obstacle:
            self.retry_at = time.monotonic() + _RETRY_SECONDS
            self.new_delays.append(
                f"Git's changes cross between the box and the machine once a lock is gone ({obstacle})."
            )
