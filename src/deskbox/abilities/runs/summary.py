"""Beginning a run, and ending it with a summary."""

import collections
import functools
import posixpath
import shlex
from collections.abc import Sequence
from typing import Literal

from ...auth.principal import Principal
from ...base.phrases import abbreviate
from ...box.box import Box
from ...box.projects.runs import Run
from ...box.traffic import Denial
from ...guest.shared import names
from ...projects.changes import FileChange, GitChange
from ...projects.diffs.entries import Rules, arrange
from ...projects.diffs.git_notes import describe
from ...projects.diffs.patch import is_folder
from ...projects.files.folder import is_under
from ...projects.git import commits
from ...projects.git.repositories import git_errors
from ...projects.mounted import MountedFolder
from ...state.spec import Documented
from ..shell import processes
from ..terminal.registry import Terminals
from .wording import CommitInfo, commit_lines, count

_MAX_LISTED, _MAX_NAMED = 100, 5
# How far a box's clock may lag, and how long a run's program may take to start.
_CLOCK_SKEW, _START_SECONDS = 1, 60


class ChangedFile(Documented):
    path: str
    """Relative to the workspace, if it is in there. A generated folder stands for all that it holds."""
    change: Literal["added", "modified", "deleted"]
    runs_unasked: bool


class RunSummary(Documented):
    files: list[ChangedFile] = []
    """The first of the files that the run changed, starting with those that the host runs unasked."""
    file_count: int = 0
    commits: list[CommitInfo] = []
    """The newest of the run's commits. A branch's box reports them when it is finished instead."""
    commit_count: int = 0
    reached: list[str] = []
    denied: list[Denial] = []
    waiting: list[ChangedFile] = []
    """The first of the changes that wait for `deskbox apply`."""
    waiting_count: int = 0
    lines: list[str] = []
    """All of it for a person, with the next steps. It is empty if nothing happened."""


class BegunRun(Documented):
    earlier_lines: list[str]
    """The summary of an earlier run of this name, if that is over and nobody has asked for its summary."""


async def begin(principal: Principal, box: Box, name: str) -> BegunRun:
    principal.require_owner("begin a run")
    await box.folders.sync()
    going_on, lines = await running(box), []
    if name not in going_on and (earlier := box.folders.runs.find(name)):
        lines = (await _report_on(box, earlier)).summary(is_last=False).lines
    await box.folders.runs.begin(name, box.clock.now(), going_on)
    return BegunRun(earlier_lines=lines)


async def end(principal: Principal, box: Box, name: str) -> RunSummary:
    principal.require_owner("end a run")
    if (run := box.folders.runs.find(name)) is None:
        return RunSummary()
    await box.folders.settle(has_input_ended=True)
    await box.folders.sync()
    report = await _report_on(box, run)
    await box.folders.runs.end(name, await running(box, but=name), has_changes=report.can_be_undone)
    return report.summary(is_last=True)


async def _report_on(box: Box, run: Run) -> "_Report":
    report = _Report(box, run)
    for folder in box.folders.mounted:
        if not (folder.mount.read_only or folder.is_gone):
            await folder.run(functools.partial(report.add, folder))
    return report


async def running(box: Box, but: str | None = None) -> set[str]:
    """Returns the runs that are still going on. One whose window was closed may have ended without a word."""
    runs = {name: run for name, run in box.folders.runs.unfinished.items() if name != but}
    found = set()
    if runs and box.state == "running":
        terminals = {each.name: each.is_live for each in (await Terminals.of(box)).all()}
        commands = await processes.list_all(box, background=True) if runs.keys() - terminals.keys() else []
        newest = max((each.started_at for each in commands if each.running), default=0)
        found = {name for name, run in runs.items() if terminals.get(name, newest >= run.began_at - _CLOCK_SKEW)}
    for name in runs.keys() - found if box.state != "paused" else ():
        runs[name].is_over = box.clock.now() > runs[name].began_at + _START_SECONDS
    return found


class _Report:
    def __init__(self, box: Box, run: Run) -> None:
        self._box, self._run = box, run
        self._files: list[ChangedFile] = []
        self._waiting: list[ChangedFile] = []
        self._commits: list[commits.Commit] = []
        self._git: list[str] = []
        self._lost: list[str] = []
        self._is_review = self._has_git_waiting = self._can_restore = self.can_be_undone = False
        self._flag = f" -b {box.name}" if box.record.project_id else ""

    def add(self, folder: MountedFolder) -> None:
        """Call it through `MountedFolder.run`."""
        box_id, since = self._box.record.id, self._run.checkpoints.get(folder.mount.target)
        if (history := folder.history) and since is not None and history.latest > since:
            since = max(since, history.oldest)
            files = [each for each in history.changes(since, box_id) if not is_under(each.path, folder.hidden)]
            git = history.git_changes(since, box_id)
            self.can_be_undone |= bool(files or git)
            lost = history.plan(box_id, since).lost if any(each.old and each.old.withheld for each in files) else {}
            self._lost += (
                self._shown(folder, each.path) + "/" * is_folder(each.old) for each in files if each.path in lost
            )
            self._can_restore |= bool(git) or any(each.path not in lost for each in files)
            self._files += self._listed(folder, files)
            self._add_git(folder, [] if folder.mount.branch else git)
        if folder.mount.awaits_apply:
            self._is_review = True
            self._waiting += self._listed(folder, folder.copy.pending())
            git = folder.repositories.pending() if folder.repositories else []
            self._has_git_waiting |= any(each.kind != "index" for each in git)
            self._add_git(folder, git)
        elif folder.held_back_at >= self._run.began_at:
            self._waiting += self._listed(folder, folder.copy.pending())

    def _listed(self, folder: MountedFolder, changes: Sequence[FileChange]) -> list[ChangedFile]:
        guard = folder.protections
        rules = Rules(hazard=guard.hazard, is_protected=guard.is_protected, generated_names={".git"})
        found = []
        for entry in arrange(changes, rules) if changes else ():
            old, new = entry.change.old, entry.change.new
            if entry.folded or not all(is_folder(side) for side in (old, new) if side):
                found.append(
                    ChangedFile(
                        path=self._shown(folder, entry.change.path) + "/" * bool(entry.folded),
                        change="modified" if old and new else "added" if new else "deleted",
                        runs_unasked=bool(entry.hazard and entry.hazard.runs_automatically),
                    )
                )
        return found

    def _shown(self, folder: MountedFolder, path: str) -> str:
        return names.spell(posixpath.join(folder.mount.target, path).removeprefix(f"{self._box.workspace}/"))

    def _add_git(self, folder: MountedFolder, changes: Sequence[GitChange]) -> None:
        for name, repository in folder.repositories.by_name.items() if folder.repositories and changes else ():
            own = [each for each in changes if each.repository == name and each.kind != "index"]
            own = [each for each in own if not each.name.startswith("refs/remotes/")]
            moved = [each for each in own if each.kind == "head" or each.name.startswith("refs/heads/")]
            sides, changed = repository.sides, {each.name for each in own}
            known = [
                value
                for key, value in sides.machine_values.items()
                if key.name.startswith("refs/heads/") and key.name not in changed
            ]
            with git_errors("list the run's commits"):
                tips, olds = [each.new for each in moved], [each.old for each in moved]
                sides.quarantine.collect()
                found = commits.between(sides.quarantine.git, tips, [*known, *olds])
            self._commits += found
            # Commits that were added to a branch say it all, unless they took the place of others.
            is_plain = bool(found) and not commits.between(sides.quarantine.git, olds, [*known, *tips])
            rest = [each for each in own if not (is_plain and each in moved and each.kind == "ref" and each.new)]
            self._git += [] if folder.mount.awaits_apply else map(names.spell, describe(rest))

    def summary(self, *, is_last: bool) -> RunSummary:
        """`is_last` says that this is the run that `diff` and `undo` mean."""
        traffic, began_at = self._box.traffic, self._run.began_at
        files, waiting = (sorted(each, key=lambda file: not file.runs_unasked) for each in (self._files, self._waiting))
        result = RunSummary(
            files=files[:_MAX_LISTED],
            file_count=len(files),
            commits=[CommitInfo.of(each) for each in self._commits[:_MAX_LISTED]],
            commit_count=len(self._commits),
            reached=traffic.reached_since(began_at),
            denied=[each for each in traffic.denials if each.last_at >= began_at],
            waiting=waiting[:_MAX_LISTED],
            waiting_count=len(waiting),
        )
        result.lines = [*self._file_lines(files), *self._git_lines(result), *self._network_lines(result)]
        result.lines += self._next_steps(waiting, is_last)
        return result

    def _file_lines(self, files: Sequence[ChangedFile]) -> list[str]:
        if not files:
            return []
        counts = collections.Counter(each.change for each in files)
        kinds = ", ".join(f"{counts[kind]:,} {kind}" for kind in ("added", "modified", "deleted") if counts[kind])
        lines = [f"{count(len(files), 'file')} changed ({kinds}): {_paths(files)}"]
        # A branch's files are not on the machine, and its own summary names those that come back.
        if not self._box.record.project_id and (unasked := [each for each in files if each.runs_unasked]):
            lines.append(f"Read now, as your machine runs them unasked: {_paths(unasked)}")
        return lines

    def _git_lines(self, result: RunSummary) -> list[str]:
        title = f"{count(result.commit_count, 'commit')}{' in the box' * self._is_review}:"
        lines = [title, *commit_lines(result.commits, result.commit_count)] if result.commits else []
        return lines + ([f"In git: {abbreviate(self._git)}"] if self._git else [])

    def _network_lines(self, result: RunSummary) -> list[str]:
        lines = [f"Reached: {abbreviate(result.reached, _MAX_NAMED)}"] if result.reached else []
        if denied := list(dict.fromkeys(each.host for each in result.denied)):
            lines.append(f"Denied: {abbreviate(denied, _MAX_NAMED)}")
        if rules := [each.rule for each in result.denied if each.rule and each.host in denied[:_MAX_NAMED]]:
            lines.append(f"  To allow: deskbox network allow{self._flag} {shlex.join(dict.fromkeys(rules))}")
        return lines

    def _next_steps(self, waiting: Sequence[ChangedFile], is_last: bool) -> list[str]:
        lines, flag = [], self._flag
        if self._is_review and (waiting or self._has_git_waiting):
            flag, unasked = f" -b {self._box.name}", [each for each in waiting if each.runs_unasked]
            lines.append(f"Waiting for review: {_paths(waiting) or 'changes in git'}")
            lines += [f"  These also need --trust: {_paths(unasked)}"] if unasked else []
            lines.append(f"See them with `deskbox diff{flag}`, then `deskbox apply{flag}` or `deskbox discard{flag}`.")
        elif waiting:
            lines.append(f"Waiting for trust: {_paths(waiting)}")
            lines.append(f"  Read them with `deskbox diff{flag}`, then `deskbox apply --trust{flag}`.")
        if self._lost:
            lines.append(
                f"Undo cannot restore these, as checkpoints leave them out: {abbreviate(self._lost, _MAX_NAMED)}"
            )
        if self._can_restore and is_last:
            what = "the rest" if self._lost else "them"
            lines.append(f"`deskbox diff{flag}` shows the run's changes, and `deskbox undo{flag}` takes {what} back.")
        return lines


def _paths(files: Sequence[ChangedFile]) -> str:
    return abbreviate([each.path for each in files], _MAX_NAMED)
