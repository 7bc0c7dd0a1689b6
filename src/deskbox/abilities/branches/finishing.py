"""Bringing a branch box's work back at the end of a run, and saying what came."""

import functools
import os
import shlex

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.phrases import abbreviate
from ...box.box import Box
from ...guest.shared import names
from ...projects.branch_record import BranchRecord
from ...projects.git import commits
from ...projects.git.branch_repository import BranchRepository
from ...projects.git.repositories import git_errors
from ...projects.mounted import MountedFolder, in_thread
from ...state.spec import BRANCH_LABEL, Documented
from ..runs.summary import running
from ..runs.wording import CommitInfo, commit_lines, count
from . import checkout
from .opening import lock_of, repository_of

_LEFTOVER_MESSAGE = "Commit what the run left uncommitted"
_MAX_LISTED, _MAX_NAMED = 100, 5


class FinishedBranch(Documented):
    branch: str
    commits: list[CommitInfo]
    """The newest of the commits that came back since the last such call."""
    commit_count: int
    protected: list[str]
    """The files in those commits that the host runs unasked, once they are checked out."""
    lines: list[str]
    """All of it for a person, with whatever stayed in the box and the next steps."""


async def finish(principal: Principal, box: Box) -> FinishedBranch:
    principal.require_owner("bring a branch's work back")
    if not (box.record.project_id and (branch := box.record.spec.labels.get(BRANCH_LABEL))):
        raise DeskboxError("invalid_request", f"Box {box.name!r} is not a branch's. Use `deskbox run --branch NAME`.")

    async def work() -> FinishedBranch:
        async with lock_of(box.name):
            folder, repository = await repository_of(box)
            assert isinstance(repository, BranchRepository)
            record = await in_thread(functools.partial(BranchRecord.load, folder.state))
            left = await _commit_the_rest(box, folder, repository, record, branch)
            await box.folders.sync()
            return await folder.run(functools.partial(_report, box.name, folder, repository, record, left))

    return await box.tasks.run_shielded(work())


async def _commit_the_rest(
    box: Box, folder: MountedFolder, repository: BranchRepository, record: BranchRecord, branch: str
) -> checkout.Outcome:
    """Returns why uncommitted changes may still be in the box. The output names the box's own repositories."""
    assert folder.repositories is not None
    latest = await folder.run(lambda: folder.history.latest if folder.history else None)
    if not record.is_checked_out:
        return checkout.Outcome("the branch was never checked out there")
    if operation := await folder.run(lambda: repository.operation):
        return checkout.Outcome(f"a {operation} is in progress there")
    if await running(box):
        return checkout.Outcome(None if latest and latest == record.clean_at else "another run is still at work there")
    left = await checkout.run(box, checkout.COMMIT_THE_REST, branch, _LEFTOVER_MESSAGE, folder.repositories.by_name)
    if left.problem or left.output:
        return left
    # What a background process wrote since `latest` may have missed the commit.
    await box.folders.sync()
    record.clean_at = await folder.run(functools.partial(_last_without_writes, folder, latest))
    return left


def _last_without_writes(folder: MountedFolder, since: int | None) -> int | None:
    if not (since and (history := folder.history)):
        return None
    return since if history.changes(since, None) else history.latest


def _report(
    box: str, folder: MountedFolder, repository: BranchRepository, record: BranchRecord, left: checkout.Outcome
) -> FinishedBranch:
    assert folder.repositories is not None
    branch, state, sides = str(folder.mount.branch), repository.state, repository.sides
    is_back = state.box in (state.agreed, state.machine)
    ids, found, protected, kept = [], [], [], dict[str, str | None]()
    with git_errors("bring the box's work back"):
        if state.box != record.reported or not is_back:
            sides.quarantine.collect()
            own = f"refs/heads/{branch}"
            others = [value for key, value in sides.machine_values.items() if key.name != own or not is_back]
            git, known = sides.quarantine.git, [record.reported, *others]
            ids, found = commits.all_ids(git, [state.box], known), commits.between(git, [state.box], known)
            written = commits.paths_written(git, ids) if ids else set()
            unasked = {path for path, link in written if _runs_unasked(folder, sides.location.top, path, link)}
            protected = sorted(map(names.spell, unasked))
        for name, each in folder.repositories.by_name.items():
            assert isinstance(each, BranchRepository)
            place = f" in {name}" if each is not repository else ""
            kept |= {what + place: ref for what, ref in each.keep_other_work().items()}
    listed = [CommitInfo.of(each) for each in found[:_MAX_LISTED]]
    lines, quoted = [], shlex.quote(branch)
    if found:
        lines += [f"{count(len(ids), 'commit')} {'came back on' if is_back else 'for'} {branch}:"]
        lines += commit_lines(listed, len(ids))
    if protected:
        lines.append(
            f"Read before you check out, as your machine runs them unasked: {abbreviate(protected, _MAX_NAMED)}"
        )
    if not is_back:
        way = f"On {branch}, take them with: git merge {shlex.quote(state.kept_as)}" if state.kept_as else ""
        lines.append(f"{branch} lacks the box's commits, as {state.obstacle}. {way or 'They are only in the box.'}")
    elif found:
        lines += [
            f"See them: git diff HEAD...{quoted}",
            f"Merge them: git merge {quoted}",
            f"Drop them: git branch -D {quoted} && deskbox rm {box}",
        ]
    lines += [
        f"The box also has commits on {what}, " + (f"kept as {ref}." if ref else "which your git refused.")
        for what, ref in list(kept.items())[:_MAX_NAMED]
    ]
    if len(kept) > _MAX_NAMED:
        lines.append(f"`git for-each-ref refs/deskbox/{box}` lists the other {len(kept) - _MAX_NAMED:,}.")
    way_back = f"`{checkout.run_command(branch)}` opens a shell there."
    if left.output:
        nested = abbreviate(left.output.splitlines(), _MAX_NAMED)
        lines.append(f"These repositories stay in the box, as a commit cannot hold their files: {nested}. {way_back}")
    if left.problem:
        lines.append(f"Any uncommitted changes stay in the box, as {left.problem}. {way_back}")
    if is_back:
        record.reported = state.box
    record.save(folder.state)
    return FinishedBranch(
        branch=branch,
        commits=listed,
        commit_count=len(ids),
        protected=protected[:_MAX_LISTED],
        lines=list(map(names.spell_typed, lines)),
    )


def _runs_unasked(folder: MountedFolder, top: str, path: str, link: str | None) -> bool:
    inner = os.path.relpath(f"{top}/{path}", folder.mount.source)
    hazard = folder.protections.hazard(path if inner.startswith("../") else inner, link)
    return bool(hazard and hazard.runs_automatically)
