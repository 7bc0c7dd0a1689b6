"""Deciding what an undo does to each path, and what it must leave alone."""

import dataclasses
import itertools
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..changes import Committed, GitChange
from ..files.folder import is_under, join, parents
from . import versions
from .committed import LAG_SECONDS, last_committed
from .journal import Journal
from .merge import Merges
from .versions import REASONS, Revision, Version

CHANGED_SINCE_SHOWN = "it changed after the list was made"
IN_BACKGROUND = "(background) "
"""How a checkpoint's label starts if the request that it names had ended, and something was still running."""

# Even `git status` writes these, which is no use of a repository.
_INDEX = (".git/index", ".git/index.lock")
_NEW_FOLDER = Version(stat.S_IFDIR | 0o755)


@dataclasses.dataclass(frozen=True)
class Scope:
    box: str | None
    """Whose changes to take back. None means everyone's."""
    since: int
    until: int
    """A path that changed after this checkpoint is left alone."""
    under: Sequence[str] = ()
    is_out_of_reach: Callable[[str], bool] = lambda _: False
    """Whether a box cannot write a path, so that a change there is the person's even if the box was at work."""
    repositories: Sequence[str] = ()
    """The person's `.git` folders. One that began as a box's is recorded as files, which no undo may touch now."""
    committed: Mapping[str, Sequence[Committed]] = dataclasses.field(default_factory=dict)
    """What the person has committed after `since`, by path. No undo of a box's changes goes back behind that."""


def spans(revisions: Sequence[Revision], box: str | None) -> list[tuple[Version, Version]]:
    """Returns the versions before and after each unbroken series of a box's changes that left a difference."""
    found: list[tuple[Version, Version]] = []
    was_own = False
    for previous, revision in itertools.pairwise(revisions):
        if is_own := box is None or box in revision.boxes:
            found.append((found.pop()[0] if was_own else previous.version, revision.version))
        was_own = is_own
    return [(before, after) for before, after in found if not before.same_as(after)]


def take_out(own: Sequence[tuple[Version, Version]], now: Version, merges: Merges) -> tuple[Version, bool]:
    """Takes spans out of a version, the last first. Returns the result, and whether it is free of them all."""
    for index in reversed(range(len(own))):
        before, after = own[index]
        if now.same_as(own[0][0]):
            break
        if now.same_as(after):
            now = before
        elif not now.same_as(before):
            if (merged := merges.without(now, before, after)) is None:
                return now, False
            now = merged
    return now, True


class Planner:
    """Works out `targets`, `kept`, `lost` and `notes`, each by path, as of the checkpoint `latest`."""

    def __init__(self, journal: Journal, merges: Merges, scope: Scope) -> None:
        self._journal, self.merges, self.scope = journal, merges, scope
        self.latest = journal.latest
        self._histories = journal.revisions(scope.since)
        self._histories.setdefault("", [Revision(scope.since, frozenset(), journal.last(b"", scope.since)[1])])
        self.targets: dict[str, Version] = {}
        self.kept: dict[str, str] = {}
        self.lost: dict[str, str] = {}
        self.notes: dict[str, str] = {}
        self._has_lost_files = False
        query = "SELECT number FROM checkpoints WHERE number > ? AND label GLOB ?"
        self._in_background = {number for (number,) in journal.execute(query, (scope.since, f"{IN_BACKGROUND}*"))}
        self._times = dict(journal.execute("SELECT number, time FROM checkpoints WHERE number > ?", (scope.since,)))
        self._committed_folders: set[str] = set()
        for path, revisions in self._histories.items():
            if path:
                self._decide(path, self._after_commits(path, revisions))
        self._keep_committed_folders()
        self._keep_what_cannot_come_back()
        self._keep_repositories_whole()
        self._keep_folders_in_use()
        self._make_way()

    def now(self, path: str) -> Version:
        revisions = self._histories.get(path)
        return revisions[-1].version if revisions else self._journal.last(os.fsencode(path))[1]

    @property
    def has_sign_of_person(self) -> bool:
        """Whether the person was at work before the box's last change, so that some of its changes may be theirs."""
        box, authors = self.scope.box, self._journal.boxes_by_checkpoint(self.scope.since)
        last = max((self._times[number] for number, boxes in authors.items() if box in boxes), default=0)
        times = [self._times[number] for number, boxes in authors.items() if not boxes]
        times += (commits[0].time - LAG_SECONDS for commits in self.scope.committed.values())
        return any(time <= last for time in times)

    def _after_commits(self, path: str, revisions: list[Revision]) -> list[Revision]:
        """Returns a path's history from the version that the person last committed."""
        scope = self.scope
        commits = scope.committed.get(path, ()) if scope.box else ()
        if not (start := last_committed(self._journal, revisions, commits, self._times)):
            return revisions
        self._committed_folders.update(parents(path))
        is_chosen = not scope.under or is_under(path, scope.under)
        if is_chosen and spans(revisions, scope.box) and not spans(revisions[start:], scope.box):
            self.kept[path] = "you have committed this change"
        return revisions[start:]

    def _keep_committed_folders(self) -> None:
        """Git records no folders, so those that came or went with committed files belong to the commit."""
        for path in self._committed_folders & self.targets.keys():
            if self.targets[path].exists != self.now(path).exists:
                del self.targets[path]
                self.notes.pop(path, None)

    def _decide(self, path: str, revisions: list[Revision]) -> None:
        scope, now = self.scope, revisions[-1].version
        if not (own := spans(revisions, scope.box)):
            return
        if path.endswith(_INDEX):
            own = spans(revisions, None) or own
        if ".git" in path and is_under(path, scope.repositories):
            if path in scope.repositories and not own[0][0].exists and not scope.under:
                self.kept[path] = "it is your git repository now, so it is not removed"
            return
        if own[0][0].withheld in (versions.LARGE, versions.NO_ROOM, versions.UNREADABLE, versions.CROWDED):
            self._has_lost_files = True
        if scope.under and not is_under(path, scope.under):
            return
        if revisions[-1].checkpoint > scope.until:
            self.kept[path] = CHANGED_SINCE_SHOWN
            return
        if scope.box and scope.is_out_of_reach(path):
            self.kept[path] = "it is protected, and the box has only a copy of it"
            return
        target, is_complete = take_out(own, now, self.merges)
        others = [each.boxes for each in revisions[1:] if scope.box and scope.box not in each.boxes]
        who = "you" if not others or not others[-1] else "another box"
        if not is_complete:
            self.kept[path] = f"{who} changed it afterwards"
        if target.same_as(now):
            return
        if target.withheld:
            if not (target.withheld == now.withheld == versions.GENERATED and path.endswith("__pycache__")):
                self.lost[path] = REASONS[target.withheld]
            return
        self.targets[path] = target
        if not is_complete:
            del self.kept[path]
            self.notes[path] = f"it goes back to the version that {who} saved, which may hold earlier work of the box's"
        elif scope.box and not target.same_as(own[0][0]):
            self.notes[path] = f"the changes that {who} made in it stay"
        elif scope.box and any(scope.box in each.boxes and len(each.boxes) > 1 for each in revisions):
            self.notes[path] = "another box was at work too, and may have made this change"
        elif scope.box and any(each.checkpoint in self._in_background for each in revisions[1:]):
            self.notes[path] = "only a background process ran then, so this may be your change"

    def _keep(self, path: str, reason: str) -> None:
        del self.targets[path]
        self.notes.pop(path, None)
        self.kept[path] = reason

    def _keep_what_cannot_come_back(self) -> None:
        """What has no stored content may be the only copy of something, moved or packed."""
        unseen = {
            path
            for path, revisions in self._histories.items()
            if any(each.version.is_folder and each.version.withheld for each in revisions[:-1] or revisions)
            and revisions[0].version.exists
        }
        for path, target in list(self.targets.items()):
            now = self.now(path)
            if (
                unseen
                and not target.exists
                and (top := next((x for x in ["", *parents(path)] if x in unseen), None)) is not None
            ):
                self._keep(path, f"{top or 'the folder'} was not recorded in full, so this may be older than the run")
            elif not now.withheld or now.withheld == versions.SPECIAL:
                continue
            elif now.withheld == versions.GENERATED and not self._has_lost_files:
                self.notes[path] = "it is not stored, so a second undo cannot bring it back"
            elif now.withheld == versions.GENERATED:
                self._keep(path, "it is not stored, and may hold a file that cannot be restored")
            elif target.exists and not now.is_folder and now.withheld != versions.REPOSITORY:
                self.notes[path] = f"a second undo cannot bring back what is there now, as {REASONS[now.withheld]}"
            elif target.is_folder and now.is_folder:
                self.notes[path] = f"what is in it was not seen, as {REASONS[now.withheld]}: undo again with this --to"
            else:
                self._keep(path, f"it could not be brought back, as {REASONS[now.withheld]}")

    def _keep_repositories_whole(self) -> None:
        """Half of a repository that a box made is of no use, and the person may have committed to it."""
        box, touched = self.scope.box, set()
        for path, revisions in self._histories.items():
            if top := _repository_of(path):
                is_foreign = box and not path.endswith(_INDEX) and any(box not in each.boxes for each in revisions[1:])
                is_partly_chosen = self.scope.under and not is_under(top, self.scope.under)
                is_there = self.now(top).exists
                if is_partly_chosen or (is_there and (is_foreign or path in self.kept)):
                    touched.add(top)
        for path in [*self.targets, *self.kept] if touched else ():
            if (top := _repository_of(path)) in touched:
                for found in (self.targets, self.kept, self.notes):
                    found.pop(path, None)
                self.kept[top] = "a repository is undone only as a whole, and only if nobody else has used it"

    def _keep_folders_in_use(self) -> None:
        for path in sorted(self.targets, reverse=True):  # what is in a folder comes before it
            if self.now(path).is_folder and not self.targets[path].is_folder:
                inside = (join(path, name) for name in self._journal.names_in(path))
                if any(self.targets.get(each, _NEW_FOLDER).exists for each in inside):
                    self._keep(path, "something in it stays")

    def _make_way(self) -> None:
        """Brings back the folders that the restored paths need."""
        is_usable: dict[str, bool] = {}
        for path in sorted(path for path, target in self.targets.items() if target.exists):
            for parent in parents(path):
                if parent not in is_usable:
                    if not self.targets.get(parent, self.now(parent)).exists:
                        self.targets[parent] = next(self._past_folders(parent), _NEW_FOLDER)
                        if self.targets[parent].same_as(self.now(parent)):
                            del self.targets[parent]
                    final = self.targets.get(parent, self.now(parent))
                    is_usable[parent] = final.is_folder and final.withheld != versions.GENERATED
                if not is_usable[parent]:
                    self._keep(path, f"{parent} is in the way")
                    break

    def _past_folders(self, path: str) -> Iterator[Version]:
        past = (each.version for each in reversed(self._histories.get(path, ())))
        return (version for version in past if version.is_folder and not version.withheld)


def _repository_of(path: str) -> str:
    """Returns the `.git` that a path is or lies in, or else an empty string."""
    start, found, _ = f"/{path}/".partition("/.git/")
    return f"{start}/.git"[1:] if found else ""


def net_git_changes(changes: Sequence[GitChange]) -> list[GitChange]:
    """Returns one change for each value. It reaches back no further than the last change that somebody else made."""
    net: dict[tuple[str, str, str], GitChange] = {}
    for change in changes:
        earlier = net.get(key := (change.repository, change.kind, change.name))
        net[key] = dataclasses.replace(change, old=earlier.old) if earlier and earlier.new == change.old else change
    return [change for change in net.values() if change.old != change.new]
