"""Applying or discarding what waits for the person: a review mount's changes, and a live mount's guarded paths."""

import contextlib
import functools
import posixpath
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.phrases import abbreviate
from ..box.box import Box
from ..box.projects.written import reclaim
from ..guest.shared import names
from ..projects.changes import FileChange, GitChange
from ..projects.checkpoints.versions import GENERATED, REASONS
from ..projects.diffs import git_notes
from ..projects.diffs.entries import Rules, hazard_of, with_placeholders
from ..projects.diffs.patch import is_folder
from ..projects.files.folder import is_under, parents
from ..projects.git.repositories import Repositories
from ..projects.histories import SharedHistory
from ..projects.mounted import MountedFolder
from ..projects.private.selection import Selection, parts_of_repositories, select, with_new_folders
from ..state.spec import Documented
from .listing import paths_in
from .snapshots import Snapshots

Versions = Mapping[str, str]
"""The version of each change that a person has seen, by path."""

_REASONS = {
    "changed_on_host": "it changed on this machine meanwhile. Merge by hand, or use overwrite",
    "changed_on_host_again": "it changed on this machine since you looked. Look again",
    "changed_in_box": "the box changed it since you looked. Look again",
    "git_changed": "the repository changed since you looked. Look again",
    "git_refused": "git did not take all of it. The notes say why",
    "open_on_host": "a program on this machine has it open for writing. Apply again when that has finished",
    "open_in_box": "a program in the box has it open for writing. End that program, or stop the box",
    "blocked": "a symlink, a mount or another file is in the way, or its folder is closed to you",
    "unsupported": "it is neither a file, a directory nor a symlink",
    "unreadable": "the server's user may not read it. Change its owner or its mode",
    "large_secret": "it is too large for a secret file. Copy it with `deskbox cp`",
    "no_space": "the disk that holds DESKBOX_HOME is full. Free some space",
    "partly_committed": "it has uncommitted changes on top of commits for a branch that you have left. "
    "Switch back, or have the box commit them",
    "with_refused_file": "its commits are for a branch that you have left, and a file of theirs was refused",
    "part_of_repository": "a new repository is applied whole, and some of it was refused or not chosen",
}
_BUSY = (_REASONS["open_in_box"], _REASONS["changed_in_box"])
_MAX_NAMED = 5
_GUARDED = "the box has only a private copy of it"


class FlaggedPath(BaseModel):
    path: str
    reason: str


class _Outcome(Documented):
    refused: list[FlaggedPath] = []
    unseen: int = 0
    """How many changes still wait under these paths because `seen` does not name them."""


class Applied(_Outcome):
    applied: list[str] = []
    hazards: list[FlaggedPath] = []
    """The applied files that the host could execute."""
    notes: list[str] = []
    """What happened in git, and how to undo the apply."""


class Discarded(_Outcome):
    previous: str
    """The snapshot of what was discarded."""
    discarded: int = 0
    """How many changes were discarded. A repository's count as one."""
    notes: list[str] = []
    """What happened in git, and which commits still have a discarded change."""


async def apply(
    principal: Principal, box: Box, paths: Sequence[str], seen: Versions | None, *, overwrite: bool, trust: bool
) -> Applied:
    """Applies the changes under `paths` to the host. With `seen`, only those paths, and only in those versions."""
    principal.require_owner("apply changes to this machine")

    async def work() -> Applied:
        result = Applied()
        chosen = await _choose(box, paths, seen, box_alone=False)
        for each in chosen:
            await each.folder.run(each.require_git_at_rest)
        for each in chosen:
            # A box that has the folder itself could reach the files that are on their way to a guarded path.
            async with box.frozen() if each.selection.files and each.is_live else contextlib.nullcontext():
                write = functools.partial(each.apply, box, result, overwrite=overwrite, trust=trust)
                await each.folder.run_with_history(write)
        box.timeline.record(box.record, principal, "apply", applied=len(result.applied), refused=len(result.refused))
        await box.folders.sync()
        return result

    return await box.exclusively(work)


async def discard(
    snapshots: Snapshots, principal: Principal, box: Box, paths: Sequence[str], seen: Versions | None
) -> Discarded:
    """Discards changes after taking a snapshot. With `seen`, only those paths, and only in those versions."""
    box.control.require(principal)
    snapshots.require_space(principal, box)
    await snapshots.require_started(box)

    async def attempt(chosen: Sequence[_Chosen]) -> Discarded:
        result = Discarded(previous=(await snapshots.take_locked(box, principal, "discard")).id)
        for each in chosen:
            await each.folder.run(functools.partial(each.discard, result))
        return result

    async def work() -> Discarded:
        result = await attempt(await _choose(box, paths, seen, box_alone=True))
        if seen is None and any(each.reason in _BUSY for each in result.refused):
            async with box.stopped():  # the caller wants them gone whatever they are, and a program keeps writing
                again = await attempt(await _choose(box, paths, None, box_alone=True, may_be_idle=True))
            result.discarded += again.discarded
            result.refused, result.notes = again.refused, list(dict.fromkeys(result.notes + again.notes))
        box.timeline.record(box.record, principal, "discard", paths=list(map(names.spell, paths_in(box, paths))))
        return result

    return await box.exclusively(work, by=principal)


async def _choose(
    box: Box, paths: Sequence[str], seen: Versions | None, *, box_alone: bool, may_be_idle: bool = False
) -> list["_Chosen"]:
    await box.folders.sync()
    folders = [folder for folder in box.folders.mounted if not (folder.mount.read_only or folder.mount.branch)]
    if not folders and (branch := next((each.mount.branch for each in box.folders.mounted if each.mount.branch), None)):
        problem = f"Box {box.name!r} works on the branch {branch}, so nothing waits for review."
        raise DeskboxError("invalid_request", f"{problem} Merge that branch, or run `deskbox undo -b {box.name}`.")
    if not folders:
        message = f"Box {box.name!r} has no folder under review. Use `serve --review`, or mount one with :review."
        raise DeskboxError("invalid_request", message)
    named = paths_in(box, paths)
    await reclaim(await box.runtime(), folders, named)
    parsed = seen and {names.parse(path): version for path, version in seen.items()}
    chosen = [await each.run(functools.partial(_Chosen, each, named, parsed, box_alone=box_alone)) for each in folders]
    idle = [path for path in named if not any(each.has_changes_at(path) for each in chosen)]
    if idle and not may_be_idle:
        message = f"No change is waiting at {names.spell(idle[0])}. `deskbox diff` lists those that are."
        raise DeskboxError("not_found", message)
    return chosen


def _is_folder(change: FileChange) -> bool:
    return is_folder(change.new or change.old)


class _Chosen:
    """The changes of one folder that a request means. Its methods block, and are for `MountedFolder.run`."""

    def __init__(self, folder: MountedFolder, named: Sequence[str], seen: Versions | None, *, box_alone: bool) -> None:
        self.folder, self.is_live, self._target = folder, not folder.mount.review, folder.mount.target
        guard = folder.protections
        self._rules = Rules(hazard=guard.hazard, is_secret=guard.is_secret, is_protected=guard.is_protected)
        self._repositories = None if self.is_live else folder.repositories
        self._pending = folder.copy.pending()
        git = self._repositories.pending() if self._repositories else []
        self._under = under = [self._inner(path) for path in named] or [""]
        versions = seen and {self._inner(path): version for path, version in seen.items()}
        self.selection: Selection = select(self._pending, git, under, versions, self._rules, box_alone=box_alone)

    def has_changes_at(self, path: str) -> bool:
        return self._inner(path) in self.selection.matched

    def require_git_at_rest(self) -> None:
        """Aborting a merge or a rebase would wipe what has been applied meanwhile, in the box too."""
        if (self.selection.files or self.selection.git) and self._repositories:
            for top in self._repositories.busy_on_machine():
                problem = f"Nothing was applied, as a merge, rebase or the like is in progress in {names.spell(top)}."
                raise DeskboxError("in_use", f"{problem} Finish or abort it (`git status` says how), and apply again.")

    def apply(self, box: Box, result: Applied, shared: SharedHistory | None, *, overwrite: bool, trust: bool) -> None:
        """Writes the changes as a run of the box's, which an undo can take back."""
        self._refuse_unfinished()
        elsewhere = self._set_aside_other_branches(trust=trust)
        carried: list[GitChange] = []
        count, recorded = len(result.applied), shared if self.selection.files or self.selection.git else None
        with recorded.applying(box.record.id, carried) if recorded else contextlib.nullcontext(0) as before:
            self._apply_files(result, overwrite=overwrite, trust=trust)
            self._apply_git(result, carried)
        for dot_git, changes in elsewhere.items():
            if self._outer(dot_git) in result.applied:  # the commits have them, and the box now follows the person
                self.folder.copy.discard({change.path: change.version for change in changes})
        if len(result.applied) == count:
            return
        if shared is None:
            result.notes.append("This apply cannot be undone, as DESKBOX_CHECKPOINTS_MB is 0.")
        elif shared.history.latest > before:
            reasons = shared.history.plan(box.record.id, before).lost.items()
            lost = [f"{names.spell(path)} ({why})" for path, why in reasons if why != REASONS[GENERATED]]
            but = f", except for {abbreviate(lost, _MAX_NAMED)}" if lost else ""
            result.notes.append(f"`deskbox undo -b {box.name}` takes this apply back in {self._target}{but}.")

    def _refuse_unfinished(self) -> None:
        """Half way through a merge or a rebase, files have conflict markers or lack the box's later commits."""
        if not (self._repositories and (busy := self._repositories.busy_in_box())):
            return
        selection, name_of = self.selection, self._repositories.name_of
        owners = {change.path: name_of(change.path) for change in selection.files}
        owners |= {each.path: each.changes[0].repository for each in selection.git}
        selection.refused |= {
            path: f"a {busy[name]} is in progress in the box. Have the box finish or abort it, and apply again"
            for path, name in owners.items()
            if name in busy
        }
        selection.files = [each for each in selection.files if each.path not in selection.refused]
        selection.git = [each for each in selection.git if each.path not in selection.refused]

    def _set_aside_other_branches(self, *, trust: bool) -> dict[str, list[FileChange]]:
        """Keeps the files of the box's commits out of a checkout of another branch. Returns them by their `.git`."""
        selection, found = self.selection, {}
        for proposal in list(selection.git):
            assert self._repositories is not None
            committed = self._repositories.committed_elsewhere(proposal.changes[0].repository)
            others = (each.path for each in self._pending if each.path not in committed and not _is_folder(each))
            folders = {parent for path in committed for parent in parents(path)}
            folders -= {parent for path in others for parent in parents(path)}
            own = [each for each in selection.files if each.path in committed]
            refused = {each.path: "partly_committed" for each in own if not committed[each.path]}
            refused |= {} if trust else self._untrusted(own)
            selection.files = [x for x in selection.files if x.path not in committed and x.path not in folders]
            if refused:
                selection.refused |= refused | {proposal.path: "with_refused_file"}
                selection.git.remove(proposal)
            elif committed:
                found[proposal.path] = [x for x in self._pending if committed.get(x.path, x.path in folders)]
        return found

    def _apply_files(self, result: Applied, *, overwrite: bool, trust: bool) -> None:
        changes = with_new_folders(self.selection.files, self._pending)
        refused = self.selection.refused | ({} if trust else self._untrusted(changes))
        trusted = [change for change in changes if change.path not in refused]
        for paths in parts_of_repositories(trusted, self._pending).values():
            refused |= dict.fromkeys(paths, "part_of_repository")
        hazards = {change.path: with_placeholders(change, hazard_of(change, self._rules)) for change in trusted}
        if versions := {change.path: change.version for change in trusted if change.path not in refused}:
            with self.folder.protections.applying(versions):
                refused |= self.folder.copy.apply(versions, overwrite=overwrite)
        done = [path for path in versions if path not in refused]
        result.applied += map(self._outer, done)
        result.hazards += self._flagged({path: hazard.reason for path in done if (hazard := hazards[path])})
        result.refused += self._flagged(refused)
        result.unseen += len(self.selection.unseen.difference(change.path for change in changes))

    def _untrusted(self, changes: Sequence[FileChange]) -> dict[str, str]:
        reasons = {}
        for change in changes:
            hazard = hazard_of(change, self._rules)
            if self.is_live or (hazard and hazard.runs_automatically):
                hazard = with_placeholders(change, hazard)
                reasons[change.path] = f"{hazard.reason if hazard else _GUARDED}. Read it, then use trust"
        return reasons

    def _apply_git(self, result: Applied, carried: list[GitChange]) -> None:
        for path, _, changes in self.selection.git if self._repositories else ():
            assert self._repositories is not None
            done = self._repositories.apply(changes, {each.path for each in self._pending})
            carried += done.carried
            notes = [*(f"in git: {each}." for each in git_notes.describe(done.carried)), *done.notices]
            result.notes += map(names.spell, notes)
            if set(changes).isdisjoint(self._repositories.pending()):
                result.applied.append(self._outer(path))
            else:
                result.refused += self._flagged({path: "git_refused"})

    def discard(self, result: Discarded) -> None:
        refused = self.folder.copy.discard({change.path: change.version for change in self.selection.files})
        if self._repositories:
            gone = {change.path for change in self.selection.files} - refused.keys()
            result.notes += map(names.spell, self._discard_git(self._repositories, gone))
        result.discarded += sum(each.path not in refused for each in self.selection.files) + len(self.selection.git)
        result.refused += self._flagged(self.selection.refused | refused)
        result.unseen += len(self.selection.unseen)

    def _discard_git(self, repositories: Repositories, gone: set[str]) -> list[str]:
        selection, notes = self.selection, []
        changes = [change for each in selection.git for change in each.changes]
        origins = repositories.stash_origins(changes)
        repositories.discard(changes)
        self.folder.copy.unstash(origins)
        chosen = {each.changes[0].repository for each in selection.git}
        for name in repositories.busy_in_box():
            # An operation can be in progress with no ref moved, and then no `.git` is listed that could be chosen.
            dot_git = posixpath.join(name, ".git")
            is_meant = "" in self._under or is_under(dot_git, self._under)
            is_left = dot_git in selection.refused or dot_git in selection.unseen
            is_left |= any(each.path not in gone and repositories.name_of(each.path) == name for each in self._pending)
            if name in chosen or (is_meant and not is_left):
                notes += repositories.discard_operation(name)
        return notes + repositories.discard_staged([path for path in gone if repositories.name_of(path) not in chosen])

    def _inner(self, path: str) -> str:
        """Returns a path of the box's relative to the folder. The folder's parents stand for all of it."""
        return (
            "" if is_under(self._target[1:], [path[1:]]) else posixpath.relpath(posixpath.join("/", path), self._target)
        )

    def _outer(self, path: str) -> str:
        return names.spell(posixpath.normpath(posixpath.join(self._target, path)))

    def _flagged(self, reasons: Mapping[str, str]) -> list[FlaggedPath]:
        return [
            FlaggedPath(path=self._outer(path), reason=_REASONS.get(why, why)) for path, why in sorted(reasons.items())
        ]
