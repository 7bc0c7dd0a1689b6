"""Reading git's index format (gitformat-index), at a cost that follows what changed since the last time."""

import stat
import struct
from typing import NamedTuple

_HEADER = struct.Struct(">4sII")
_STAT_BYTES, _MODE_AT = 40, 24
_EXTENDED, _SKIP_WORKTREE, _INTENT_TO_ADD = 0x4000, 0x4000, 0x2000
_GITLINK = 0o160000
_RUN_LENGTH = 128
_KEY_BYTES = 64


class Entries(NamedTuple):
    listing: bytes
    has_conflicts: bool = False
    gitlinks: tuple[bytes, ...] = ()
    """The paths of the submodules that git looks into."""


class _Run(NamedTuple):
    """Consecutive entries. Most are byte for byte the same in the next version of the file."""

    raw: bytes
    length: int
    entries: Entries


class IndexReader:
    def __init__(self, id_bytes: int) -> None:
        self._id_bytes = id_bytes
        self._runs: dict[bytes, _Run] = {}

    def read(self, data: bytes) -> Entries | None:
        """Returns None if the index is damaged, or is split, sparse or of version 4."""
        try:
            signature, version, left = _HEADER.unpack_from(data)
            if signature != b"DIRC" or version not in (2, 3):
                return None
            runs, at = [], _HEADER.size
            while left:
                run = self._known_run(data, at, left) or self._parse_run(data, at, left)
                runs.append(run)
                at, left = at + len(run.raw), left - run.length
            while at < len(data) - self._id_bytes:
                if not data[at : at + 1].isupper():  # an extension that a reader must understand
                    return None
                at += 8 + int.from_bytes(data[at + 4 : at + 8])
        except (ValueError, struct.error):
            return None
        self._runs = {run.raw[:_KEY_BYTES]: run for run in runs}
        return Entries(
            b"".join(run.entries.listing for run in runs),
            any(run.entries.has_conflicts for run in runs),
            tuple(path for run in runs for path in run.entries.gitlinks),
        )

    def _known_run(self, data: bytes, at: int, left: int) -> _Run | None:
        run = self._runs.get(data[at : at + _KEY_BYTES])
        return run if run and run.length <= left and data.startswith(run.raw, at) else None

    def _parse_run(self, data: bytes, start: int, left: int) -> _Run:
        fields = struct.Struct(f">{_MODE_AT}xI{_STAT_BYTES - _MODE_AT - 4}x{self._id_bytes}sHH")
        records: list[bytes] = []
        gitlinks, has_conflicts, at = [], False, start
        while len(records) < min(left, _RUN_LENGTH) and not (
            records and self._known_run(data, at, left - len(records))
        ):
            mode, name, flags, more_flags = fields.unpack_from(data, at)
            path_at, more_flags = (at + fields.size, more_flags) if flags & _EXTENDED else (at + fields.size - 2, 0)
            path = data[path_at : data.index(0, path_at)]
            at += (path_at - at + len(path) + 8) & ~7
            if stat.S_ISREG(mode):
                mode = 0o100755 if mode & stat.S_IXUSR else 0o100644
            elif mode not in (stat.S_IFLNK, _GITLINK):  # git would make a submodule of some other modes
                raise ValueError(mode)
            tag = b"N" if more_flags & _INTENT_TO_ADD else b"S" if more_flags & _SKIP_WORKTREE else b"H"
            records.append(b"%s %o %s\t%s\0" % (tag, mode, name.hex().encode(), path))
            has_conflicts |= bool(flags & 0x3000)
            if mode == _GITLINK and tag != b"S":
                gitlinks.append(path)
        return _Run(data[start:at], len(records), Entries(b"".join(records), has_conflicts, tuple(gitlinks)))
