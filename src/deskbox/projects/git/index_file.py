"""Reading and patching git's index format (gitformat-index), at a cost that follows what changed."""

import os
import stat
import struct
from collections.abc import Mapping
from typing import NamedTuple

from .values import Move

_HEADER = struct.Struct(">4sII")
_STAT_BYTES, _MODE_AT = 40, 24
_EXTENDED, _SKIP_WORKTREE, _INTENT_TO_ADD = 0x4000, 0x4000, 0x2000
_GITLINK = 0o160000
_RUN_LENGTH = 128
_KEY_BYTES = 64
_FILES = ("H 100644 ", "H 100755 ")


class Entries(NamedTuple):
    listing: bytes
    has_conflicts: bool = False
    gitlinks: tuple[bytes, ...] = ()
    """The paths of the submodules that git looks into."""
    end: int = 0
    """Where the extensions begin, if that is known."""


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
            end = at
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
            end,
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


def with_new_content(data: bytes, end: int, moves: Mapping[str, Move], id_bytes: int) -> bytearray | None:
    """Returns the index, less its checksum, with other content for files that it has. None if more than that changes.

    `end` is where its extensions begin. Git finds no times in the new entries, and so compares those files again.
    """
    extension = data[end:-id_bytes]
    if extension and extension[:8] != b"TREE" + (len(extension) - 8).to_bytes(4):
        return None
    patched, folders = bytearray(memoryview(data)[:end]), set()
    for name, (old, new) in moves.items():
        path = os.fsencode(name)
        if not (old and new and old.startswith(_FILES) and new.startswith(_FILES) and len(path) < 256):
            return None
        at = data.find(bytes.fromhex(old.split()[2]) + len(path).to_bytes(2) + path + b"\0", _STAT_BYTES, end)
        if at < 0:
            return None
        info = (bytes(_MODE_AT) + int(new.split()[1], 8).to_bytes(4)).ljust(_STAT_BYTES, b"\0")
        patched[at - _STAT_BYTES : at + id_bytes] = info + bytes.fromhex(new.split()[2])
        folders |= {tuple(path.split(b"/")[:depth]) for depth in range(path.count(b"/") + 1)}
    if extension:
        try:
            trees = _without_trees(extension[8:], folders, id_bytes)
        except ValueError:
            return None
        patched += b"TREE" + len(trees).to_bytes(4) + trees
    return patched


def _without_trees(cache: bytes, folders: set[tuple[bytes, ...]], id_bytes: int) -> bytes:
    """Returns the cache of trees with these folders marked as changed."""
    pieces: list[bytes] = []
    at = 0
    pending: list[tuple[tuple[bytes, ...] | None, int]] = [((), 1)]  # a changed folder or None, and its unread children
    while pending:
        parent, left = pending.pop()
        if left > 1:
            pending.append((parent, left - 1))
        name_end = cache.index(0, at)
        line_end = cache.index(b"\n", name_end)
        name, (entries, children) = cache[at:name_end], map(int, cache[name_end + 1 : line_end].split(b" "))
        folder = None if parent is None else (*parent, name) if at else ()
        end = line_end + 1 + (id_bytes if entries >= 0 else 0)
        pieces.append(b"%s\0-1 %d\n" % (name, children) if folder in folders else cache[at:end])
        if children > 0:
            pending.append((folder if folder in folders else None, children))
        at = end
    return b"".join(pieces)
