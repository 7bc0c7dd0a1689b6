"""The runs that a person has begun in a box. Each is one step for `diff` and `undo`, however long it takes."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.state_file import StateFile, StateFileError
from ...projects.checkpoints.journal import RUN_GAP_SECONDS
from ...projects.mounted import MountedFolder

_FORMAT, _MAX_RUNS = 1, 64


@dataclasses.dataclass
class Run:
    began_at: float
    checkpoints: dict[str, int]
    """The latest of each folder's at that time, by the folder's path in the box."""
    is_over: bool = False
    """Whether its program has ended, although nobody has asked for its summary."""


class Runs:
    """Runs that overlap are one step together, as nothing tells their changes apart."""

    def __init__(self, box_id: str, file: Path, folders: Callable[[], Sequence[MountedFolder]]) -> None:
        self._box_id, self._file, self._folders = box_id, StateFile(file, _FORMAT), folders
        self._idle_since: float | None = -math.inf
        self._is_new = True
        self._has_ended = False

    @functools.cached_property
    def _open(self) -> dict[str, Run]:
        with contextlib.suppress(OSError, StateFileError):
            return self._file.load(lambda fields: {name: Run(**run) for name, run in fields["runs"].items()}) or {}
        return {}

    @property
    def unfinished(self) -> dict[str, Run]:
        return {name: run for name, run in self._open.items() if not run.is_over}

    def find(self, name: str) -> Run | None:
        return self._open.get(name)

    async def begin(self, name: str, now: float, running: Collection[str]) -> None:
        """`running` names the earlier runs that still go on. The folders must be up to date."""
        if name not in running:
            marks = {}
            for folder in self._folders():
                if folder.history:
                    marks[folder.mount.target] = await folder.run(functools.partial(self._mark, folder, not running))
            self._open.pop(name, None)
            self._open[name] = Run(now, marks)
            if len(self._open) > _MAX_RUNS:
                del self._open[min(self._open, key=running.__contains__)]
        self._idle_since, self._has_ended = None, False
        self._save()

    async def end(self, name: str, running: Collection[str], *, has_changes: bool) -> None:
        if (run := self._open.pop(name, None)) and not running:
            for folder in () if has_changes else self._folders():
                if (history := folder.history) and (since := run.checkpoints.get(folder.mount.target)) is not None:
                    await folder.run(functools.partial(history.drop_runs, self._box_id, since))
            self._has_ended = True
            if self._idle_since is not None:  # nothing is left running
                await self.before_request()
        self._save()

    async def before_request(self) -> None:
        """Until the box is used again, whatever an ended run has left running still adds to that run."""
        if self._has_ended:
            self._has_ended = False
            for folder in self._folders():
                if folder.history:
                    with contextlib.suppress(DeskboxError):  # on a full disk, the request may be what makes room
                        await folder.run(functools.partial(folder.history.begin_run, self._box_id))

    def set_active(self, is_active: bool) -> None:
        """A run whose window was closed is never ended, so it stops taking in changes after a long silence."""
        now, since = time.monotonic(), None if is_active and self._is_new else self._idle_since
        self._is_new = False
        if not is_active:
            self._idle_since = now if since is None else since
        elif since is None or now - since < RUN_GAP_SECONDS:
            self._idle_since = None
        for folder in self._folders():
            if history := folder.history:
                history.set_lasting(self._box_id, bool(self.unfinished) and self._idle_since is None)

    def _mark(self, folder: MountedFolder, is_alone: bool) -> int:
        assert folder.history is not None
        if is_alone:
            folder.history.begin_run(self._box_id)
        return folder.history.latest

    def _save(self) -> None:
        self.set_active(self._idle_since is None)
        with contextlib.suppress(OSError):  # the run goes on, and only a later server lacks its summary
            self._file.write({"runs": {name: vars(run) for name, run in self._open.items()}}, durable=False)
