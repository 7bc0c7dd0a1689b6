"""Making a box's copy of a folder, or of its guarded paths, and keeping it in step by a three-way comparison.

A path that the box has left as it is in the base follows the person's version. One that the box has changed is held,
unless the person's change to it can be merged in.
"""

import contextlib
import errno
import os
import sqlite3
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from ...base.errors import DeskboxError
from ..files import writer
from ..files.folder import VANISHED, Folder, parents
from ..files.watch import EVERYTHING
from ..git.divergence import CommittedChange
from ..git.stashes import Origin
from . import stashed
from .base import Base
from .merger import Merger
from .pair import NO_SPACE, Inflow, Pair, Pending
from .sides import BoxSide, Found, Guard, HostSide, is_as_in_base, state_of
from .tracker import Tracker, has_ancestor, mapped_inodes, outermost
from .withheld import Withheld, restore_folders

_MAX_UNSEEN_PATHS = 100_000
_MAX_NAMED = 10
_LEFT_OUT = {
    "unreadable": "which the server's user may not read",
    "closed": "which the folder's owner may not read",
    "blocked": "which the server's user may not replace in the box's copy",
    NO_SPACE: "for which the disk has no room",
}


class FollowingCopy:
    """The base class of `PrivateCopy`."""

    def __init__(
        self,
        source: str,
        state: Path,
        on_change: Callable[[], None],
        protections: Guard,
        *,
        is_whole: bool,
        follows: bool,
    ) -> None:
        self._source, self._state, self._guard = source, Path(os.path.realpath(state)), protections
        self._is_whole, self._follows = is_whole, follows
        self.root = self._state / "files"
        """The copy. If it is not whole, it holds the guarded paths, each at its own path."""
        self._journal = self._state / "apply.json"
        self._merger = Merger(self._state / "bases")
        self._withheld = Withheld(self._merger)
        self._host = Tracker(on_change)
        self._box = Tracker(lambda: on_change() if self._held else None)
        self._base: Base | None = None
        self._guarded: dict[str, str] | None = None
        """The guarded paths as of the last refresh."""
        self._held: set[str] = set()
        """The paths at which the person's version could not flow in."""
        self._unseen: set[str] = {EVERYTHING}
        """Where the box has written since its side was last scanned."""
        self._candidates: set[str] = set()
        """The paths that may be pending."""
        self._known: dict[str, Found] = {}
        self._not_copied: dict[str, str] = {}
        self._is_unread = True

    def close(self) -> None:
        self._host.watch.close()
        self._box.watch.close()
        if self._base:
            self._base.close()
            self._base = None

    @property
    def has_changes(self) -> bool:
        """Whether `refresh` has work."""
        if self._guarded is None or not self._follows:
            return self._guarded is None
        if self.has_new_guards or (self._host.tops and self._host.watch.has_changes):
            return True
        return self.has_stale_withheld or (bool(self._held) and self._box.watch.has_changes)

    @property
    def has_new_guards(self) -> bool:
        return self._guarded != self._guard.guarded

    @property
    def has_stale_withheld(self) -> bool:
        return bool(self._withheld.stale)

    @property
    def has_news(self) -> bool:
        """Whether the box may have written to the copy since `mark_read`."""
        return bool(self._box.tops) and (self._is_unread or bool(self._unseen) or self._box.watch.has_changes)

    def mark_read(self) -> None:
        self._is_unread = False

    def written_while_hidden(self) -> list[str]:
        """Returns the hidden paths that the box has put something in, which is never pending."""
        found: list[str] = []
        for path in (path for path, kind in self._guard.guarded.items() if kind == "hidden"):
            with contextlib.suppress(OSError), Folder(self.root) as copy:
                if (info := copy.stat(path)) and stat.S_ISDIR(info.st_mode):
                    with copy.opened(path) as fd:
                        self._box.watch.add(path, fd)
                        found += [path] if os.listdir(fd) else ()
                elif info and stat.S_ISREG(info.st_mode) and info.st_size:
                    found.append(path)
        return found

    def left_out(self) -> list[str]:
        """Returns a phrase for each path that could not be copied or compared."""
        closed = (self._host.closed | self._box.closed) - {EVERYTHING}
        reasons = self._not_copied | dict.fromkeys((f"{path}/" for path in closed), "unreadable")
        reasons |= {path: "unreadable" for path, found in self._known.items() if not found.is_readable}
        phrases = [f"{path}, {_LEFT_OUT[reason]}" for path, reason in sorted(reasons.items())]
        more = len(phrases) - _MAX_NAMED
        return phrases[:_MAX_NAMED] + ([f"{more:,} more such paths"] if more > 0 else [])

    def withhold(self, changes: Mapping[str, CommittedChange]) -> None:
        """Names the person's committed changes that the box's git lacks, which the next refresh keeps from the box."""
        self._withheld.assign(changes)

    def unstash(self, origins: Mapping[str, Origin]) -> None:
        """Brings in the person's edits again that the box has stashed."""
        if origins and self._follows:
            with self._opened() as pair:
                paths = stashed.reset_bases(pair, self._merger, origins)
                self._withheld.forget(paths)
                self._flow_in(pair, paths, is_new=False)

    def refresh(self) -> None:
        """Creates the copy, or brings in the person's changes."""
        with self._opened() as pair:
            self._refresh(pair)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Pair]:
        with contextlib.ExitStack() as stack:
            try:
                source = stack.enter_context(Folder(self._source))
            except OSError as error:
                if error.errno not in VANISHED:
                    raise
                raise DeskboxError("mount_replaced", f"The folder {self._source} is gone. Put it back.") from None
            writer.finish(source, self._journal)
            try:
                base = self._base = self._base or self._create(source)
                host = HostSide(source, self._guard)
                box = BoxSide(stack.enter_context(Folder(self.root)), self._guard, host, self._known)
                staging = stack.enter_context(Folder(self._state))
                pair = Pair(base, host, box, staging, {} if self._is_whole else self._guard.guarded)
                stack.callback(pair.forget_open_folders)
                with base.batch():
                    yield pair
            except BaseException as error:
                # What the watches had reported is lost, so the next call looks at everything.
                self._guarded, self._unseen = None, {EVERYTHING}
                self._withheld.stale.update(self._withheld.changes)
                if isinstance(error, sqlite3.Error):
                    raise OSError(errno.ENOSPC if "full" in str(error) else errno.EIO, str(error)) from error
                raise

    def _create(self, source: Folder) -> Base:
        self._state.mkdir(parents=True, exist_ok=True)
        with Folder(self._state) as state:
            for name in os.listdir(state.fd):
                if name.startswith(writer.STAGING_PREFIX):
                    state.remove(name)
            base = Base(self._state / "base.db")
            if not base.is_complete:
                self.root.mkdir(exist_ok=True)
                source.give_to_owner(self.root.name, state.fd)
                self.root.chmod(source.info.st_mode & 0o3777 | stat.S_IRWXU)
        return base

    def _refresh(self, pair: Pair, *, is_thorough: bool = False) -> None:
        base, guarded, is_new = pair.base, dict(self._guard.guarded), not pair.base.is_complete
        changed = self._host.watch.take()
        if self._guarded is None:
            changed |= {EVERYTHING, *guarded, *base.secrets()}
        else:
            changed |= {path for path, _ in guarded.items() ^ self._guarded.items()}
        if self._guarded != guarded:
            self._set_tops(pair, guarded)
        retried = self._take_box_events()
        if is_new or self._follows:
            changed |= self._host.generated | self._held if is_thorough else retried
            self._flow_in(pair, self._host.scan(pair.host, base, changed), is_new=is_new)
        if is_new:
            self._save_tops(pair)
            if not self._follows:
                self._host.watch.close()
        if self._held and EVERYTHING in self._unseen and not self._box.watch.is_blind:
            self._scan_box(pair)  # from then on, its watch says when a held path is free
        self._guarded = guarded

    def _set_tops(self, pair: Pair, guarded: Mapping[str, str]) -> None:
        """Decides which paths the copy holds. One that is no longer guarded stays, as a box may have it mounted."""
        tops = {EVERYTHING}
        if not self._is_whole:
            earlier = (path for path in pair.base.tops if pair.base.get(path) or pair.box.folder.stat(path))
            tops = set(outermost({*guarded, *earlier}))
        self._unseen |= tops - set(self._box.tops)
        self._host.tops = self._box.tops = tops
        self._is_unread = True
        if pair.base.is_complete:
            self._save_tops(pair)

    def _save_tops(self, pair: Pair) -> None:
        # A hidden path has no pending changes, and may be too large to copy once it is no longer hidden.
        pair.base.complete([path for path in self._box.tops if not pair.box.is_hidden(path)])

    def _take_box_events(self) -> set[str]:
        """Notes where the box has written, and returns the held paths that this may have set free."""
        events = self._box.watch.take()
        for path in events:
            self._known.pop(path, None)
        self._unseen |= events
        self._is_unread |= bool(events)
        if len(self._unseen) > _MAX_UNSEEN_PATHS:
            self._unseen = {EVERYTHING}
        near = events.union(*map(parents, events)) if self._held else events
        return {path for path in self._held if path in near or has_ancestor(path, events)}

    def _flow_in(self, pair: Pair, paths: Collection[str], *, is_new: bool) -> None:
        inflows: dict[str, Inflow] = {}
        linked = []
        conflicts: list[Pending] = []
        paths = paths if is_new else self._follow_withheld(pair, paths)
        for path in sorted(paths):
            self._held.discard(path)
            self._not_copied.pop(path, None)
            with contextlib.suppress(PermissionError):
                if inflow := self._compare(pair, path, inflows, conflicts, is_new=is_new):
                    inflows[path] = inflow
                elif path not in self._held and (info := pair.host.stat(path)) and info.st_nlink > 1:
                    linked.append((path, info))
        # A new name for a file is made along with its other names.
        written = {each.host.st_ino for each in inflows.values() if each.host}
        for path, info in linked:
            if info.st_ino in written and (row := pair.base.get(path)):
                box = pair.box.look(path, row, is_fresh=True)
                if box and box.state == row.state:
                    inflows[path] = Inflow(path, info, box.info)
        refused = pair.bring_in(list(inflows.values()))
        self._held.update(refused)
        self._keep_bases(pair, {path: each.host for path, each in inflows.items()}, refused)
        self._held.difference_update(self._merger.merge(pair, conflicts) if self._is_whole else ())
        closed = (path for path, info, _ in inflows.values() if info and pair.host.is_closed_to_owner(info))
        self._not_copied |= dict.fromkeys(closed, "closed")
        for path, reason in refused.items():
            # A folder that still holds a file of the box's is no failure.
            if reason in _LEFT_OUT and not ((old := inflows[path].box) and stat.S_ISDIR(old.st_mode)):
                self._not_copied[path] = reason
        if is_new and NO_SPACE in refused.values():
            problem = f"The disk that holds DESKBOX_HOME has no room for the box's copy of {self._source}."
            raise DeskboxError("disk_full", f"{problem} Free some space, or leave large folders out with hide_paths.")

    def _follow_withheld(self, pair: Pair, paths: Collection[str]) -> Collection[str]:
        """Handles the paths that are withheld, and returns those that get the person's version as it is."""
        withheld = self._withheld
        if not (withheld.changes or withheld.stale):
            return paths
        found = withheld.take_stale(pair).union(paths)
        own = found.intersection(withheld.changes)
        folders = withheld.folders.intersection(parent for path in found - own for parent in parents(path))
        restore_folders(pair, folders)
        blocked = withheld.follow(pair, own)
        self._held = (self._held - own).union(blocked)
        self._candidates |= own
        return (found - own) | folders

    def _keep_bases(self, pair: Pair, files: Mapping[str, os.stat_result | None], failed: Collection[str]) -> None:
        if self._is_whole and self._follows:
            self._merger.keep_bases(pair, (each for each in files.items() if each[0] not in failed))

    def _compare(
        self, pair: Pair, path: str, earlier: Mapping[str, Inflow], conflicts: list[Pending], *, is_new: bool
    ) -> Inflow | None:
        """Returns the inflow for a path that the person may have changed, if the box has not changed it."""
        base, info = pair.base.get(path), pair.host.stat(path)
        if base is None and (info is None or pair.box.stat(path) is None):
            if info and not self._has_folder_for(pair, path, earlier):
                self._held.add(path)
                return None
            return info and Inflow(path, info, None)
        host = pair.host.look(path)
        if is_as_in_base(host, base):
            if host and base and host.stamp != base.host:
                pair.base.put(path, base._replace(host=host.stamp))
            return None
        box = pair.box.look(path, base, is_fresh=path not in self._candidates)
        if box and state_of(box) == state_of(base):
            box = pair.box.look(path, base, is_fresh=True)  # it is about to be replaced
        if host and not host.is_readable:
            self._not_copied[path] = "unreadable"
        elif state_of(box) == state_of(host):
            pair.agree(path, host, box)
        elif state_of(box) == state_of(base) or is_new:
            return Inflow(path, host and host.info, box and box.info)
        else:
            self._held.add(path)
            self._candidates.add(path)
            conflicts.append(Pending(path, base, host, box, True))
        return None

    def _has_folder_for(self, pair: Pair, path: str, inflows: Mapping[str, Inflow]) -> bool:
        parent = path.rpartition("/")[0]
        if not parent or path in self._host.tops:
            return True
        info = inflows[parent].host if parent in inflows else pair.box.folder.stat(parent)
        return bool(info and stat.S_ISDIR(info.st_mode))

    def _scan_box(self, pair: Pair) -> None:
        unseen, self._unseen = self._unseen, set()
        if self._box.tops:
            mapped = mapped_inodes(pair.box.folder.info.st_dev)
            # A file that is mounted by itself is written through another path than the one that is watched.
            unsure = {*pair.mount_sources}.union(*pair.base.names_of(mapped, "box").values())
            for path in unsure | {path for path, found in self._known.items() if found.info.st_ino in mapped}:
                self._known.pop(path, None)
            self._candidates |= self._box.scan(pair.box, pair.base, unseen | unsure | self._box.generated)
