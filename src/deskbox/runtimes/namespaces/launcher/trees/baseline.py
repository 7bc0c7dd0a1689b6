"""The state of a host folder when a box's view of each path in it was taken. A change since then is a conflict."""

import os
import stat
from pathlib import Path

from .....base.state_file import StateFile
from .stack import Entry

Stamp = list[int] | None

_FORMAT = 1


def stamp(info: os.stat_result | None) -> Stamp:
    """Returns the metadata that shows a path's change. A folder has only its mode, as each entry has its own stamp."""
    if info is None:
        return None
    if stat.S_ISDIR(info.st_mode):
        return [info.st_mode]
    return [info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns]


def scan(host: Entry) -> dict[str, Stamp]:
    """Returns the stamp of every path in a host folder, without entering other file systems."""
    found, pending = {}, [host]
    while pending:
        try:
            entries = pending.pop().visible().values()
        except PermissionError:
            continue
        found.update({entry.path: stamp(entry.info) for entry in entries})
        pending += [entry for entry in entries if entry.is_folder and entry.info.st_dev == host.info.st_dev]
    return found


class Baseline:
    """The stored stamps of one mount for review."""

    def __init__(self, path: str) -> None:
        self._file = StateFile(Path(path), _FORMAT)
        stored = self._file.read() or {}
        self.stamps: dict[str, Stamp] = stored.get("stamps", {})
        self.applied: dict[str, str] = stored.get("applied", {})
        """The version of each path that was written to the host, which is not proposed until it changes again."""

    def save(self) -> None:
        self._file.write({"stamps": self.stamps, "applied": self.applied})
