"""The server's record of the repositories that a box may have written. All boxes share it, and it outlives them.

Paths are absolute. Nothing here rests on a guest's word, apart from `Doubted.seems_persons`, which grants no trust.
"""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from ...base.state_file import StateFile
from ..files.folder import is_under, parents
from .identity import identify, is_unique
from .inventory import is_dot_git

# A repository that has left its place may have been moved to where a later box finds it.
_MAX_DEPARTED = 1000

_Record = TypeVar("_Record")


@dataclasses.dataclass
class Reach:
    """A folder that a box can write, or could without being watched. Any repository in it is doubted."""

    folder: str
    identity: str
    covered: list[str] = dataclasses.field(default_factory=list)
    """The identities of the exceptions. They were covered from the box's start, so it holds nothing of theirs open."""
    bare: list[str] = dataclasses.field(default_factory=list)
    """The identities of the person's bare repositories, which are neither covered nor defused."""

    def stored(self) -> dict[str, object]:
        return vars(self) | {"covered": list(self.covered)}

    def holds(self, way: Mapping[str, str]) -> bool:
        """Takes a path's `way_to`. A box keeps its folder when that is renamed."""
        if self.identity not in way or not (is_unique(self.identity) or way[self.identity] == self.folder):
            return False
        return way.keys().isdisjoint(self.covered)


def way_to(path: str) -> dict[str, str]:
    """Returns a path and its parents, by their identities."""
    return {identify(each): each for each in (*parents(path), path) if each}


@dataclasses.dataclass
class Doubted:
    path: str
    seems_persons: bool
    """Whether it is to become the person's as soon as no box can write it."""
    surrounds_guarded: bool
    """Whether it was put around paths of the person's that are run unasked."""


class Origins:
    """Hold a folder while you decide about what is in it."""

    def __init__(self, path: Path) -> None:
        self._file = StateFile(path, 1, "Delete it, and check the repositories that boxes have made in your folders.")
        self._stored = stored = self._file.read() or {}
        self._doubted = {identity: Doubted(**each) for identity, each in stored.get("doubted", {}).items()}
        self._running = {state: Reach(**each) for state, each in stored.get("running", {}).items()}
        """By the folder of the box's state."""
        self._unsearched = [Reach(**each) for each in stored.get("unsearched", ())]
        self._protected: dict[str, bool] = dict(stored.get("protected", {}))
        """What a box has had covered, and whether as a secret. A box can remove the signs by which it was found."""
        self.active: set[str] = set()
        """The state folders of the boxes in which something runs."""
        self.listeners: dict[Callable[[], None], str] = {}
        """Each is called when a repository in its folder may have become the person's."""
        self._held: list[str] = []
        self._lock = threading.Condition()

    @contextlib.contextmanager
    def holding(self, folder: str) -> Iterator[None]:
        """Waits until nobody holds this folder or one in or above it, and stores what the block changes."""
        with self._lock:
            self._lock.wait_for(lambda: not any(_overlap(folder, each) for each in self._held))
            self._held.append(folder)
        try:
            yield
        finally:
            with self._lock:
                self._held.remove(folder)
                self._lock.notify_all()
                self._save()

    def is_doubted(self, path: str, *, is_bare: bool = False) -> bool:
        """Returns whether a box may have written at this path, since it was last known to be the person's."""
        reaches = self._reaches(path)
        return bool(self.recorded_at(path)) or any(not (is_bare and identify(path) in each.bare) for each in reaches)

    def recorded_at(self, path: str) -> str | None:
        """Returns the outermost doubted git directory that this path is or lies in."""
        inside = (each for each in parents(path) if is_dot_git(each))
        return next((each for each in (*inside, path) if self.find(each)), None)

    def find(self, path: str) -> Doubted | None:
        found = self._doubted.get(identity := identify(path))
        return found if found and (is_unique(identity) or found.path == path) else None

    def writers(self, path: str) -> set[str]:
        """Returns the state folders of the running boxes that can write this path."""
        way = way_to(path)
        with self._lock:
            return {state for state, each in self._running.items() if each.holds(way) and os.path.isdir(state)}

    def doubt(self, identity: str, repository: Doubted) -> None:
        with self._lock:
            self._doubted[identity] = repository

    def trust(self, path: str) -> None:
        """Makes a repository the person's. It must have no `writers`, and must have been purged since."""
        with self._lock:
            self._doubted.pop(identity := identify(path), None)
            for reach in self._reaches(path):
                reach.covered.append(identity)
        self._wake(path)

    def protect(self, paths: Mapping[str, bool]) -> None:
        with self._lock:
            self._protected |= paths

    def protected_in(self, folder: str) -> dict[str, bool]:
        """Returns the paths relative to the folder."""
        with self._lock:
            inside = [each for each in self._protected.items() if each[0].startswith(f"{folder}/")]
        return {path[len(folder) + 1 :]: is_secret for path, is_secret in inside}

    def reach_of(self, state: str) -> Reach | None:
        return self._running.get(state)

    def start(self, state: str, reach: Reach) -> None:
        """Call this before a box starts. It raises OSError unless the next server will know of it."""
        with self._lock:
            self._running[state] = reach
            self._save(must=True)

    def stop(self, state: str, unsearched: Iterable[Reach]) -> None:
        """Call this when a box has stopped, and its repositories are recorded, apart from any in `unsearched`."""
        with self._lock:
            reach = self._running.pop(state, None)
            earlier = (each for each in self._unsearched if not (reach and each.identity == reach.identity))
            latest = {each.identity: each for each in (*earlier, *unsearched)}
            self._unsearched = list(_without_departed(latest, lambda each: each.folder).values())
            self._doubted = _without_departed(self._doubted, lambda each: each.path)
            self._protected = {path: each for path, each in self._protected.items() if os.path.lexists(path)}
        if reach:
            self._wake(reach.folder)

    def has_running(self, below: Path) -> bool:
        with self._lock:
            return any(is_under(state, [str(below)]) for state in self._running)

    def _reaches(self, path: str) -> list[Reach]:
        way = way_to(path)
        with self._lock:
            return [each for each in (*self._running.values(), *self._unsearched) if each.holds(way)]

    def _wake(self, path: str) -> None:
        for listener, folder in list(self.listeners.items()):
            if _overlap(folder, path):
                listener()

    def _save(self, *, must: bool = False) -> None:
        stored = {
            "doubted": {identity: dict(vars(each)) for identity, each in self._doubted.items()},
            "running": {state: each.stored() for state, each in self._running.items()},
            "protected": dict(self._protected),
            "unsearched": [each.stored() for each in self._unsearched],
        }
        if stored != self._stored:
            # What a full disk keeps on the file is a box that still runs, which doubts no less.
            with contextlib.nullcontext() if must else contextlib.suppress(OSError):
                self._file.path.parent.mkdir(parents=True, exist_ok=True)
                self._file.write(stored)
                self._stored = stored


def _without_departed(records: Mapping[str, _Record], path_of: Callable[[_Record], str]) -> dict[str, _Record]:
    departed = [identity for identity, each in records.items() if identify(path_of(each)) != identity]
    dropped = {*departed[:-_MAX_DEPARTED], *(each for each in departed if not is_unique(each))}
    return {identity: each for identity, each in records.items() if identity not in dropped}


def _overlap(one: str, other: str) -> bool:
    return is_under(one, [other]) or is_under(other, [one])
