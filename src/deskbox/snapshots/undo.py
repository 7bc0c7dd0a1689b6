"""Taking back what a box wrote to a mounted folder, or what was applied there, and listing its checkpoints."""

import contextlib
import dataclasses
import functools
import math
import posixpath
import stat
from collections.abc import Container, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..box.projects.written import reclaim_live
from ..guest.shared import names
from ..projects.changes import Committed, FileChange, GitChange
from ..projects.checkpoints import summary
from ..projects.checkpoints.history import APPLY_LABEL, UNDO_LABEL, History, UndoPlan
from ..projects.checkpoints.summary import Outcome
from ..projects.checkpoints.versions import GENERATED, REASONS
from ..projects.diffs import git_notes
from ..projects.files.folder import is_under
from ..projects.histories import SharedHistory
from ..projects.mounted import MountedFolder
from ..projects.private.checked_out import follow_index
from ..state.spec import StrictModel, SystemText
from .listing import paths_in

_MAX_NUMBER = 1 << 60
_MAX_REMARKS = 10
_LOSSES = {REASONS[GENERATED]: "such folders are not stored, so install or build it again"}
_MAY_BE_YOURS = (
    "You worked here during this run. Whatever you changed while the box was busy is listed as the box's, so check the "
    "list. A second undo brings it back."
)


class UndoRequest(StrictModel):
    folder: SystemText | None = None
    """The mounted folder, as a path in the box. Default: the one that holds `paths`, or else the workspace."""
    paths: list[SystemText] = Field(default=[], max_length=10_000)
    """Only these paths, and what is below them. Git is then left as it is."""
    to: int | None = Field(default=None, ge=0, le=_MAX_NUMBER)
    """The checkpoint to go back to. Default: the one before the box's last run that changed any of `paths`."""
    everything: bool = False
    """Also take back your own changes and other boxes'. Owner only."""
    dry_run: bool = False
    """Only say what would be done."""
    seen: int | None = Field(default=None, ge=0, le=_MAX_NUMBER)
    """The `checkpoint` of a dry run. What has changed since then is left alone."""
    limit: int = Field(default=200, ge=1, le=200_000)
    """A list that would be longer than this is folded."""


class _Result(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class UndoEntry(_Result):
    path: str
    action: Literal["restore", "revert", "remove", "keep", "lose"]
    is_folder: bool
    paths: int
    """If this is over 1, the entry is folded, and stands for that many paths in the folder."""
    reason: str | None


class Undo(_Result):
    folder: str
    to: int | None
    """None if the box has no run to undo."""
    checkpoint: int
    """The latest checkpoint before the undo. To redo, undo to this one."""
    changes: list[UndoEntry]
    kept: list[UndoEntry]
    """What the box changed, and stays as it is."""
    lost: list[UndoEntry]
    """What cannot be restored."""
    git: list[str]
    """What the undo does in git."""
    git_kept: list[str]
    """What the box changed in git, and stays as it is."""
    notes: list[str]
    is_complete: bool
    """False if `lost` has anything but folders that can be made again."""


class CheckpointInfo(_Result):
    number: int
    created_at: float
    by: Literal["box", "other_box", "person"]
    """Whose changes it recorded."""
    label: str
    """The request that was last begun, for the owner only."""
    changed_paths: int
    git_changes: int


class Checkpoints(_Result):
    folder: str
    checkpoints: list[CheckpointInfo]
    last_run: int | None
    """The checkpoint that an undo goes back to by default."""
    left_out: list[str]


async def checkpoints(principal: Principal, box: Box, place: str | None, limit: int, before: int | None) -> Checkpoints:
    folder = await _find(principal, box, paths_in(box, [place] if place else []))
    await box.folders.sync()

    def listed(shared: SharedHistory | None) -> Checkpoints:
        history = _history_of(box, folder, shared, of_anyone=True)
        found = [
            CheckpointInfo(
                number=each.number,
                created_at=each.time,
                by="box" if box.record.id in each.boxes else "other_box" if each.boxes else "person",
                label=each.label if principal.role == "owner" else "",
                changed_paths=each.changed_paths,
                git_changes=each.git_changes,
            )
            for each in history.checkpoints(limit, before)
        ]
        last_run, left_out = history.last_run(box.record.id), history.left_out(folder.hidden)
        return Checkpoints(folder=folder.mount.target, checkpoints=found, last_run=last_run, left_out=left_out)

    return await folder.run_with_history(listed)


async def undo(principal: Principal, box: Box, request: UndoRequest) -> Undo:
    if not request.dry_run:
        box.control.require(principal)
    if request.everything:
        principal.require_owner("undo changes that the box did not make")
    paths = paths_in(box, request.paths)
    folder = await _find(principal, box, [*paths_in(box, [request.folder] if request.folder else []), *paths])
    under = [posixpath.relpath(path, folder.mount.target) for path in paths]

    def work(shared: SharedHistory | None) -> Undo:
        history = _history_of(box, folder, shared, of_anyone=request.everything)
        is_owner = principal.role == "owner"
        return _FolderUndo(box.record.id, folder, history, request, () if "." in under else under, is_owner).run()

    if request.dry_run:
        await box.folders.sync()
        return await folder.run_with_history(work)

    async def locked() -> Undo:
        must_stop = (await box.runtime()).capabilities.keeps_files_open and not folder.mount.awaits_apply
        stopped = box.stopped(graceful=True) if must_stop else contextlib.nullcontext()
        # What comes back is the box's, such as a repository that it made, and must not be trusted as the person's.
        async with stopped, box.folders.changing("", kind="undo"), box.frozen():
            await box.folders.sync()
            await reclaim_live(await box.runtime(), folder, box.record.id, request.to)
            await box.folders.sync()
            result = await folder.run_with_history(work)
        if must_stop and box.guest:
            box.announcement.restarted("undid its changes")
        if result.changes or result.git:
            facts = {"folder": result.folder, "to": result.to, "previous": result.checkpoint}
            paths = sum(entry.paths for entry in result.changes)
            box.timeline.record(box.record, principal, "undo", **facts, changed=paths, everything=request.everything)
        return result

    return await box.exclusively(locked, by=principal)


async def take_back(box: Box, checkpoints: Mapping[MountedFolder, int]) -> list[str]:
    """Undoes a stopped box's changes since these checkpoints. Returns what stays as it is."""
    remarks: list[str] = []
    async with box.folders.changing("", kind="undo"):
        for folder, number in checkpoints.items():
            assert folder.history is not None
            await reclaim_live(await box.runtime(), folder, box.record.id, number)
            await box.folders.sync()
            work = _FolderUndo(box.record.id, folder, folder.history, UndoRequest(to=number, limit=_MAX_REMARKS), ())
            result = await folder.run(functools.partial(work.run, with_copy=False))
            remarks += map(describe, (*result.lost, *result.kept))
            remarks += [f"in git, {phrase}" for phrase in result.git_kept]
            remarks += [note.rstrip(".") for note in result.notes]
    return remarks


def describe(entry: UndoEntry) -> str:
    name = f"{entry.paths:,} paths in {entry.path}" if entry.paths > 1 else entry.path
    return f"{name} ({entry.reason})" if entry.reason else name


@dataclasses.dataclass
class _FolderUndo:
    box_id: str
    folder: MountedFolder
    history: History
    request: UndoRequest
    under: Sequence[str]
    is_owner: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)
    git_kept: list[str] = dataclasses.field(default_factory=list)

    def run(self, *, with_copy: bool = True) -> Undo:
        """Call it through `MountedFolder.run`."""
        history, request = self.history, self.request
        latest = history.latest
        since = history.last_run(self.box_id, request.seen, self.under) if request.to is None else request.to
        plan = history.plan(
            self.box_id,
            latest if since is None else since,
            self.under,
            everything=request.everything,
            until=request.seen,
            is_out_of_reach=functools.partial(self._is_out_of_reach, since or 0),
            repositories=self.folder.protections.dot_gits if self.folder.repositories else (),
            committed=self._committed(since),
        )
        is_redo = since is not None and since < latest and history.is_undo(since)
        if request.to is None and is_redo:
            self.notes.append("The last run was an undo, so this redoes what it took back.")
        if plan.changes and self.folder.mount.writes_through and not is_redo and plan.planner.has_sign_of_person:
            self.notes.append(_MAY_BE_YOURS)
        if self.folder.has_real_git:
            self.notes.append("Git and its hooks stay as they are, as the box has the real .git.")
        self._end_operations(since if (plan.changes or plan.git) and not self.under else None)
        revert = functools.partial(self._revert, plan.kept)
        git = revert(plan.git) if request.dry_run and plan.git else []
        if not request.dry_run and (plan.changes or plan.git):
            undone = history.undo(self.box_id, plan, revert)
            plan, latest = undone.done, undone.previous
            git = list(plan.git)
        changes = {change.path: _outcome(change, plan.notes.get(change.path)) for change in plan.changes}
        if self.folder.mount.awaits_apply:
            if (changes or git) and not self.folder.mount.detached:
                self.notes.append("The box's copy follows your folder, so this undoes the changes there too.")
        elif with_copy and not self.folder.mount.branch:
            in_copy = Outcome("restore", "only the box's copy was deleted")
            followed = dict.fromkeys(
                self._follow_index(git, is_redo), Outcome("revert", "only the box's copy had changed")
            )
            changes = {change.path: in_copy for change in self._restore_in_copy(followed)} | followed | changes
        return self._result(plan, since, latest, changes, git)

    def _result(
        self, plan: UndoPlan, since: int | None, latest: int, changes: dict[str, Outcome], git: Sequence[GitChange]
    ) -> Undo:
        target, hidden = self.folder.mount.target, self.folder.hidden

        def entries(outcomes: Mapping[str, Outcome]) -> list[UndoEntry]:
            if hidden and not self.request.everything:
                outcomes = {path: outcome for path, outcome in outcomes.items() if not is_under(path, hidden)}
            return [
                UndoEntry(path=names.spell(f"{target}/{path}".rstrip("/")), paths=count, **outcome._asdict())
                for path, outcome, count in summary.fold(outcomes, self.request.limit)
            ]

        def with_reasons(action: str, reasons: Mapping[str, str]) -> list[UndoEntry]:
            return entries({path: Outcome(action, names.spell(why)) for path, why in reasons.items()})

        return Undo(
            folder=target,
            to=since,
            checkpoint=latest,
            changes=entries(changes),
            kept=with_reasons("keep", plan.kept),
            lost=with_reasons("lose", {path: _LOSSES.get(why, why) for path, why in plan.lost.items()}),
            git=list(map(names.spell, git_notes.describe(git, as_steps=True))),
            git_kept=list(map(names.spell, self.git_kept)),
            notes=list(map(names.spell, self.notes)),
            is_complete=all(why in _LOSSES for why in plan.lost.values()),
        )

    def _committed(self, since: int | None) -> dict[str, list[Committed]]:
        if since is None or self.folder.mount.branch or not (repositories := self.folder.repositories):
            return {}
        return repositories.committed_since(max((x.time for x in self.history.checkpoints(1, since + 1)), default=0))

    def _is_out_of_reach(self, since: int, path: str) -> bool:
        """What the owner has applied is for the owner alone to undo and to redo."""
        if self.folder.mount.branch:
            return False
        protections = self.folder.protections
        if protections.is_secret(path) and is_under(path, protections.guarded):
            return not (self.is_owner and self.history.labels(path, since) <= {APPLY_LABEL, UNDO_LABEL})
        return not self.is_owner and APPLY_LABEL in self.history.labels(path)

    def _end_operations(self, since: int | None) -> None:
        """Ends a merge or rebase that the box began after this checkpoint, as the files that it needs are going."""
        if (repositories := self.folder.repositories) and not self.folder.mount.awaits_apply:
            times = [math.inf] if since is None else [each.time for each in self.history.checkpoints(1, since + 1)]
            self.notes += repositories.end_operations(max(times, default=0), dry_run=self.request.dry_run)

    def _revert(self, kept: Container[str], changes: Sequence[GitChange]) -> list[GitChange]:
        if self.folder.repositories is None:
            return []
        result = self.folder.repositories.revert(changes, kept, dry_run=self.request.dry_run)
        self.git_kept += result.kept
        self.notes += result.notices
        return result.carried

    def _follow_index(self, git: Sequence[GitChange], is_redo: bool) -> list[str]:
        folder, dry_run = self.folder, self.request.dry_run
        source, guarded = folder.mount.source, folder.protections.guarded
        return follow_index(folder.copy, source, guarded, git, by="redo" if is_redo else "undo", dry_run=dry_run)

    def _restore_in_copy(self, but: Container[str]) -> list[FileChange]:
        """Gives the box back the protected files that it deleted, which were only its own copies."""
        pending = [change for change in self.folder.copy.pending(self.under) if change.path not in but]
        deleted = [change for change in pending if change.new is None]
        if len(pending) > len(deleted):
            self.notes.append(
                "Changes to protected files still wait for `deskbox apply`. `deskbox discard` drops them."
            )
        if self.request.dry_run or not deleted:
            return deleted
        refused = self.folder.copy.discard({change.path: change.version for change in deleted})
        return [change for change in deleted if change.path not in refused]


def _outcome(change: FileChange, note: str | None) -> Outcome:
    version = change.new or change.old
    action = "remove" if change.new is None else "restore" if change.old is None else "revert"
    return Outcome(action, note and names.spell(note), bool(version and stat.S_ISDIR(version.mode)))


async def _find(principal: Principal, box: Box, paths: Sequence[str]) -> MountedFolder:
    """Returns the one mounted folder that holds these paths, or else the workspace, or else the only one."""
    writable = [folder for folder in await box.folders.open() if not folder.mount.read_only]
    writable.sort(key=lambda folder: folder.mount.target, reverse=True)

    def holding(path: str) -> MountedFolder | None:
        return next((folder for folder in writable if is_under(path, [folder.mount.target])), None)

    if not writable:
        problem = f"Box {box.name!r} has no folder of this machine's with checkpoints."
        raise DeskboxError("invalid_request", f"{problem} For its own files, roll back to a snapshot.")
    found = {holding(path) for path in paths or [box.workspace]}
    if found == {None} and not paths and len(writable) == 1:
        found = {writable[0]}
    if len(found) > 1 or (folder := found.pop()) is None:
        targets = ", ".join(sorted(folder.mount.target for folder in writable))
        raise DeskboxError("invalid_request", f"An undo works in one mounted folder. Give paths in one of: {targets}.")
    if folder.mount.awaits_apply and principal.role != "owner":
        problem = f"Box {box.name!r} has a private copy of {folder.mount.target}, and only the owner can undo an apply."
        raise DeskboxError("invalid_request", f"{problem} To take back the box's changes, roll back to a snapshot.")
    return folder


def _history_of(box: Box, folder: MountedFolder, shared: SharedHistory | None, *, of_anyone: bool) -> History:
    """Returns the folder's checkpoints, up to date."""
    if shared is None:
        raise DeskboxError("unsupported", "Checkpoints are turned off. Set DESKBOX_CHECKPOINTS_MB above 0.")
    if folder.mount.awaits_apply:
        if not (shared.history.latest if of_anyone else shared.history.first(box.record.id)):
            problem = f"Box {box.name!r} has a private copy of {folder.mount.target}, and no apply of it is on record."
            raise DeskboxError("invalid_request", f"{problem} `deskbox discard` drops the box's changes.")
        shared.checkpoint()
    return shared.history
