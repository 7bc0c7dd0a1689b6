"""Keeping the person's commits and checkouts out of a copy whose git does not have them.

At such a path, the box follows the person's file less the committed change, which is then its base. That also takes
back what reached the box earlier, as an edit does before it is committed, and a checkout before HEAD moves.
A file that only git could write, such as one in Git LFS, stays as the box has it.
"""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..files.folder import parents, stamp_of
from ..files.writer import Content, Edit
from ..git import blobs
from ..git.divergence import CommittedChange
from ..git.merge_file import MAX_BYTES
from .base import Row, State, pack
from .merger import Merger
from .pair import Pair, Pending, fill_with
from .sides import Found, digest_of_bytes, mode_of, read_checked, state_of
from .versions import Version, as_files, is_version

_BATCH_FILES, _BATCH_BYTES = 1000, 32 << 20
_UMASK_BITS = 0o077


class _Handled(NamedTuple):
    host: bytes
    """The stamp of the person's file."""
    committed: str | None
    """The digest of the version in their commit."""


class Withheld:
    def __init__(self, merger: Merger) -> None:
        self._merger = merger
        self.changes: Mapping[str, CommittedChange] = {}
        self.folders: set[str] = set()
        """The folders that hold them."""
        self.stale: set[str] = set()
        """The paths whose change has come, gone or become another since the last `take_stale`."""
        self._handled: dict[str, _Handled] = {}

    def assign(self, changes: Mapping[str, CommittedChange]) -> None:
        if changes != self.changes:
            stale = {path for path in {*changes, *self.changes} if changes.get(path) != self.changes.get(path)}
            self.forget(stale.intersection(changes))
            self.changes, self.stale = changes, self.stale | stale
            self.folders = {parent for path in changes for parent in parents(path)}

    def forget(self, paths: Collection[str]) -> None:
        """Has `follow` look at these paths again, even if the person has not changed them."""
        for path in paths:
            self._handled.pop(path, None)

    def take_stale(self, pair: Pair) -> set[str]:
        """Returns the paths that must be compared again, with their folders."""
        stale, self.stale = self.stale, set()
        for path in stale.difference(self.changes):
            if handled := self._handled.pop(path, None):
                with contextlib.suppress(OSError):
                    _release(pair, path, handled)
        folders = {parent for path in stale for parent in parents(path)}
        restore_folders(pair, folders)
        return stale | folders

    def follow(self, pair: Pair, paths: Collection[str], *, are_discarded: bool = False) -> list[str]:
        """Brings these withheld paths up to date. Returns those at which the box's own change is in the way."""
        due = [path for path in sorted(paths) if not self._is_handled(pair, path)]
        self.forget(due)
        for path in due:
            if not self.changes[path].is_writable:
                with contextlib.suppress(OSError):
                    self._handled[path] = _Handled(pack(stamp_of(pair.host.stat(path))), None)
        for batch in self._batches([path for path in due if self.changes[path].is_writable]):
            content = blobs.read(blob for path in batch for blob in self.changes[path].blobs if blob)
            steps: list[tuple[Edit, Row | None]] = []
            for path in batch:
                with contextlib.suppress(OSError, KeyError):
                    steps += self._follow(pair, path, content, is_discarded=are_discarded)
            self._write(pair, steps)
        return [path for path in due if path not in self._handled]

    def proposal(self, pair: Pair, change: Pending) -> Pending:
        """Returns the box's change as it is shown and applied: on top of the person's, where the two can be merged."""
        path, base, host, box, is_conflict = change
        if path in self.changes and is_conflict and base and host and box:
            with contextlib.suppress(OSError):
                if merged := self._merger.merged(pair, path, base, host, box):
                    state = box.state._replace(mode=merged[0], digest=digest_of_bytes(merged[1]))
                    return Pending(path, base, host, Found(state, box.info, merged[1]), False)
        return change

    def _is_handled(self, pair: Pair, path: str) -> bool:
        with contextlib.suppress(OSError):
            return path in self._handled and self._handled[path].host == pack(stamp_of(pair.host.stat(path)))
        return False

    def _batches(self, paths: Sequence[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for path in paths:
            batch.append(path)
            size += sum(blob.size for blob in self.changes[path].blobs if blob)
            if len(batch) >= _BATCH_FILES or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    def _follow(
        self, pair: Pair, path: str, content: Mapping[str, bytes], *, is_discarded: bool
    ) -> list[tuple[Edit, Row | None]]:
        """Returns the edit that the box's copy needs, if any, with the base that it has afterwards."""
        base, host = pair.base.get(path), pair.host.look(path)
        box = pair.box.look(path, base, is_fresh=True)
        present = [each for each in (base, host, box) if each]
        old, new, own = as_files(self.changes[path].blobs, content, present)
        handled = _Handled(host.stamp if host else b"", new and new.state.digest)
        is_secret = any(each and each.secret for each in (base, host)) or pair.host.guard.is_secret(path)
        if is_secret or pair.box.is_masked(path) or any(stat.S_ISDIR(each.state.mode) for each in present):
            self._handled[path] = handled
            return []
        if is_version(host, new):
            wanted = old
        elif host is None or new is None:  # the person has deleted the file, or has an untracked one
            wanted = host and Version(host.state.mode, read_checked(pair.host.folder, path, host))
        elif (wanted := self._without_commit(pair, path, host, old, new)) is None:
            # The edit makes no sense without the commit, and arrives with it.
            if not is_version(base, new):
                self._handled[path] = handled
                return []
            wanted = old
        # Taking back an edit of the person's that the box has staged or committed would be a revert of it.
        if own != old and not is_version(base, old) and not is_discarded:
            if base and wanted and old and own and (both := self._with_adopted(pair, path, base, wanted, old, own)):
                wanted = both
            elif wanted == old and (is_version(base, own) or state_of(box) == state_of(base)):
                wanted = own
        steps = []
        if not is_version(base, wanted):
            row = wanted and Row(wanted.state._replace(attributes=base.state.attributes if base else ""))
            if is_version(box, wanted):
                pair.base.put(path, box and Row(box.state))
            elif state_of(box) == state_of(base):
                steps.append((_edit(path, box, wanted), row))
            elif base and box and wanted and (merged := self._merged(pair, path, base, box, wanted, old, new)):
                steps.append((_edit(path, box, merged), row))
            else:
                return []
        if wanted:
            self._merger.keep(path, wanted.data)
        self._handled[path] = handled
        return steps

    def _without_commit(
        self, pair: Pair, path: str, host: Found, old: Version | None, new: Version | None
    ) -> Version | None:
        """Returns the old version with the person's uncommitted edit, or None if the two do not go together."""
        if not (old and new and all(stat.S_ISREG(mode) for mode in (old.mode, new.mode, host.state.mode))):
            return None
        if max(host.info.st_size, len(old.data), len(new.data)) > MAX_BYTES:
            return None
        data = self._merger.merge_texts(read_checked(pair.host.folder, path, host), new.data, old.data)
        return None if data is None else Version(old.mode, data)

    def _with_adopted(
        self, pair: Pair, path: str, base: Row, wanted: Version, old: Version, own: Version
    ) -> Version | None:
        """Adds to `wanted` the changes from `old` that both the base and the box's index have."""
        if max(len(each.data) for each in (wanted, old, own)) > MAX_BYTES:
            return None
        merge, had = self._merger.merge_texts, self._merger.content_of(pair, path, base, own.data, wanted.data)
        if had is None or (both := merge(own.data, old.data, had)) is None:
            return None
        # Going from both sets of changes to the box's alone removes those of the person's that the box lacks.
        adopted = merge(had, both, own.data)
        data = None if adopted is None else merge(wanted.data, old.data, adopted)
        return None if data is None else Version(wanted.mode, data)

    def _merged(
        self, pair: Pair, path: str, base: Row, box: Found, wanted: Version, *known: Version | None
    ) -> Version | None:
        """Returns the box's own change on top of `wanted`."""
        if not all(stat.S_ISREG(mode) for mode in (base.state.mode, box.state.mode, wanted.mode)):
            return None
        if max(box.info.st_size, len(wanted.data)) > MAX_BYTES:
            return None
        ours = read_checked(pair.box.folder, path, box)
        original = self._merger.content_of(pair, path, base, *(each.data for each in known if each))
        data = None if original is None else self._merger.merge_texts(ours, original, wanted.data)
        mode = wanted.mode if box.state.mode == base.state.mode else box.state.mode
        return None if data is None else Version(mode, data)

    def _write(self, pair: Pair, steps: Sequence[tuple[Edit, Row | None]]) -> None:
        needed = {parent for edit, _ in steps if edit.new for parent in parents(edit.path)}
        missing = [path for path in needed if pair.box.folder.stat(path) is None]
        refused = pair.write_to_box([edit for edit, _ in steps]).refused
        self.forget(refused)
        for edit, row in steps:
            if edit.path not in refused:
                pair.base.put(edit.path, row)
        for path in missing:  # they are no more the box's change than the files in them
            if folder := pair.box.look(path, None):
                pair.base.put(path, Row(folder.state))
        pair.base.commit()


def _release(pair: Pair, path: str, handled: _Handled) -> None:
    """Makes the person's version the base if git has given it to the box, so that the rest of theirs can follow."""
    host, box = pair.host.look(path), pair.box.look(path, pair.base.get(path), is_fresh=True)
    if host and box and host.stamp == handled.host and box.state.digest in (handled.committed, host.state.digest):
        pair.base.put(path, Row(box.state))


def restore_folders(pair: Pair, folders: Collection[str]) -> None:
    """Lets these flow in again. Git deletes a folder that is empty without its withheld files, and makes it anew."""
    for path in folders:
        with contextlib.suppress(OSError):
            host, box = pair.host.stat(path), pair.box.stat(path)
            if host and not box:
                pair.base.put(path, None)
            elif host and box and 0 < host.st_mode ^ box.st_mode <= _UMASK_BITS and stat.S_ISDIR(box.st_mode):
                pair.base.put(path, Row(State(mode_of(box))))


def _edit(path: str, box: Found | None, version: Version | None) -> Edit:
    content = None
    if version and stat.S_ISLNK(version.mode):
        content = Content(version.mode, link=os.fsdecode(version.data))
    elif version:
        content = Content(version.mode, fill_with(version.data))
    return Edit(path, stamp_of(box and box.info), content, False)
