"""The changes that a box has made in its private copy: listing, applying, discarding, saving and restoring them.

A path that the box has changed is pending until it is applied or discarded, and is a conflict if the person's change to
it cannot be merged in.
"""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..changes import FileChange, FileVersion
from ..files.folder import Folder, is_under, parents
from ..files.generated import is_generated_in
from ..files.watch import EVERYTHING
from . import outflow, saved
from .base import Row
from .following import FollowingCopy
from .pair import Checkout, Inflow, Pair, Pending
from .sides import Found, is_as_in_base, state_of
from .tracker import has_ancestor, outermost


class PrivateCopy(FollowingCopy):
    def pending(self, under: Sequence[str] = ()) -> list[FileChange]:
        with self._opened() as pair:
            changes = (self._withheld.proposal(pair, change) for change in self._pending(pair, under))
            return [outflow.describe(pair, change) for change in changes]

    def has_work(self) -> bool:
        """Returns whether anything is pending that a tool could not make again."""
        self._unseen = {EVERYTHING}  # no watch reports a write through a hard link that has gone since
        with self._opened() as pair:
            paths = [change.path for change in self._pending(pair)]
        return any(not has_ancestor(f"{path}/", self._box.generated) for path in paths)

    def apply(self, versions: Mapping[str, str], *, overwrite: bool) -> dict[str, str]:
        """Writes these versions of pending changes to the person's folder. Returns the refused paths, and why."""
        with self._opened() as pair:
            own, refused = self._as_seen(pair, versions)
            changes = [self._withheld.proposal(pair, each) for each in own]
            merged = {each.path: each.box for each, new in zip(own, changes, strict=True) if new is not each}
            conflicts = {each.path: "changed_on_host" for each in changes if each.is_conflict and not overwrite}
            changes = [each for each in changes if each.path not in conflicts]
            failed = outflow.apply(pair, changes, self._journal, self._box.generated)
            for path in merged.keys() - failed.keys():  # the box still lacks the person's part
                pair.base.put(path, (box := merged[path]) and Row(box.state))
            self._keep_bases(pair, {each.path: each.box and each.box.info for each in changes}, failed)
            return refused | conflicts | failed

    def discard(self, versions: Mapping[str, str]) -> dict[str, str]:
        """Gives the box the person's version in place of these. Returns the refused paths, and why."""
        with self._opened() as pair:
            changes, refused = self._as_seen(pair, versions, box_alone=True)
            return refused | self._discard(pair, changes)

    def check_out(self, checkouts: Sequence[Checkout], *, dry_run: bool) -> list[str]:
        with self._opened() as pair:
            return pair.check_out(checkouts, dry_run=dry_run)

    def save(self, folder: Path, previous: Path | None) -> int:
        """Saves the pending changes, sharing content with an earlier folder. Returns the bytes that this added."""
        with self._opened() as pair:
            return saved.save(pair, self._pending(pair), folder, previous)

    def restore(self, folder: Path | None) -> list[str]:
        """Makes the pending changes those that were saved in `folder`, or drops them all. Returns those that stay."""
        wanted, self._unseen = saved.load(folder), {EVERYTHING}
        with self._opened() as pair:
            if others := [change for change in self._pending(pair) if change.path not in wanted]:
                self._discard(pair, others)
            if folder and wanted:
                with Folder(os.path.realpath(folder)) as files:
                    self._put_back(pair, wanted, files)
            # What stood in the way of some of them has gone by now.
            others = [change for change in self._pending(pair) if change.path not in wanted and not change.is_conflict]
            needed = {parent for path, each in wanted.items() if each.state for parent in parents(path)}
            return sorted(outermost(self._discard(pair, [change for change in others if change.path not in needed])))

    def adopt(self, files: Path, deleted: Sequence[str], stamps: Mapping[str, Sequence[int] | None]) -> None:
        """Makes the content of `files` and the `deleted` paths pending. `stamps` are the person's from before them."""
        with self._opened() as pair, Folder(os.path.realpath(files)) as folder:
            self._refresh(pair)
            self._put_back(pair, saved.from_plain_folder(pair, folder, deleted, stamps), folder)

    def changes_since(self, folder: Path | None, under: Sequence[str] = ()) -> list[FileChange]:
        """Returns what the box has changed since its pending changes were saved in `folder`."""
        then = {path: each for path, each in saved.load(folder).items() if not under or is_under(path, under)}
        with self._opened() as pair:
            now = {change.path: change for change in self._pending(pair, under)}
            changes = [outflow.describe(pair, change) for path, change in now.items() if path not in then]
            for path, each in then.items():
                found = pair.box.look(path, each.base)
                if folder and state_of(found) != each.state:
                    new = found and outflow.file_version(str(self.root), path, found, self._guard)
                    changes.append(FileChange(path=path, old=self._saved_version(folder, path, each), new=new))
        return [FileChange(path=c.path, old=c.old, new=c.new) for c in sorted(changes, key=lambda change: change.path)]

    def _saved_version(self, folder: Path, path: str, each: saved.Saved) -> FileVersion | None:
        if each.state is None:
            return None
        found = Found(each.state, (folder / each.file).stat(), None if each.link is None else os.fsencode(each.link))
        return outflow.file_version(os.path.realpath(folder), path, found, self._guard, each.file)

    def _pending(self, pair: Pair, under: Sequence[str] = ()) -> list[Pending]:
        self._refresh(pair, is_thorough=True)
        self._scan_box(pair)
        found: dict[str, Pending] = {}
        for path in sorted(self._candidates | self._held):
            with contextlib.suppress(PermissionError):
                if change := self._examine(pair, path):
                    found[path] = change
                else:
                    self._candidates.discard(path)
                    self._known.pop(path, None)
        # The folders of the box's files are changes too, if the person has deleted or replaced them.
        folders = {each.path.rpartition("/")[0] for each in found.values() if each.box} - {EVERYTHING}
        for path in folders.union(*map(parents, folders)) - found.keys():
            with contextlib.suppress(PermissionError):
                if path in self._box.tops or has_ancestor(path, self._box.tops):
                    host = pair.host.look(path)
                    if not (host and host.is_folder):
                        base = pair.base.get(path)
                        found[path] = Pending(path, base, host, pair.box.look(path, base), host is not None)
        return [found[path] for path in sorted(found) if not under or is_under(path, under)]

    def _examine(self, pair: Pair, path: str) -> Pending | None:
        if pair.box.is_masked(path) or pair.box.is_hidden(path):
            return None
        base = pair.base.get(path)
        box = pair.box.look(path, base)
        # A new file of the person's in a folder that the box has deleted is a conflict.
        is_displaced = base is None and path in self._held and not self._has_folder_for(pair, path, {})
        is_withheld = path in self._withheld.changes
        if state_of(box) == state_of(base) and (is_withheld or not is_displaced):
            return None
        if box is None and path in self._withheld.folders:  # the box cannot mean to delete what it has not seen
            return None
        host = pair.host.look(path)
        if state_of(box) == state_of(host):
            if not is_withheld:  # an aborted merge brings the base back
                pair.agree(path, host, box)
            return None
        if base and box and base.box == box.stamp:  # it was written through a mapping, which the next scan must find
            pair.base.put(path, base._replace(box=b""))
        # Only the person's side says what is generated, or the box could do away with any conflict.
        is_conflict = not (is_as_in_base(host, base) or any(is_generated_in(self._source, x) for x in parents(path)))
        return Pending(path, base, host, box, is_conflict)

    def _as_seen(
        self, pair: Pair, versions: Mapping[str, str], *, box_alone: bool = False
    ) -> tuple[list[Pending], dict[str, str]]:
        """Returns the pending changes that still have these versions, and the reason for each other path."""
        now = {change.path: change for change in self._pending(pair)}
        changes, refused = [], {}
        for path, version in versions.items():
            if path not in now:
                refused[path] = "changed_in_box"
                continue
            shown = outflow.version_of(self._withheld.proposal(pair, now[path]))
            if reason := outflow.difference(shown, version, box_alone=box_alone):
                refused[path] = reason
            else:
                changes.append(now[path])
        return changes, refused

    def _discard(self, pair: Pair, changes: Sequence[Pending]) -> dict[str, str]:
        inflows, refused = {}, {}
        for path, base, host, box, _ in changes:
            if state_of(now := pair.box.look(path, base, is_fresh=True)) == state_of(box):
                inflows[path] = Inflow(path, host and host.info, now and now.info)
            else:
                refused[path] = "changed_in_box"
        for path in {parent for each in inflows.values() if each.host for parent in parents(each.path)}:
            if path not in inflows and pair.box.stat(path) is None and has_ancestor(path, self._box.tops):
                inflows[path] = Inflow(path, pair.host.stat(path), None)
        # To the writer, the box's copy is the host.
        in_box = {"changed_on_host": "changed_in_box", "open_on_host": "open_in_box"}
        failed = pair.bring_in([inflows[path] for path in sorted(inflows)])
        self._held -= inflows.keys() - failed.keys()
        if withheld := inflows.keys() & self._withheld.changes.keys():
            self._withheld.forget(withheld)
            self._withheld.follow(pair, withheld, are_discarded=True)
            self._flow_in(pair, withheld, is_new=False)
        # Such a folder stays for the files that the box's commit has in it.
        failed = {path: reason for path, reason in failed.items() if path not in self._withheld.folders}
        return refused | {path: in_box.get(reason, reason) for path, reason in failed.items()}

    def _put_back(self, pair: Pair, wanted: Mapping[str, saved.Saved], files: Folder) -> None:
        if outside := [path for path in wanted if not has_ancestor(f"{path}/", self._box.tops)]:
            self._host.tops = self._box.tops = set(outermost({*self._box.tops, *outside}))
            self._save_tops(pair)
        paths = saved.put_back(pair, wanted, files)
        self._withheld.forget(paths)
        self._candidates |= paths
        self._unseen |= paths
        if self._follows:
            self._flow_in(pair, self._host.scan(pair.host, pair.base, paths), is_new=False)
