"""Finding or creating the box of a branch, and bringing it up to date for a run."""

import asyncio
import contextlib
import functools
import os
import re
import weakref
from collections.abc import AsyncIterator

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...box import info
from ...box.box import Box
from ...manager import branch_settings, forks
from ...manager.manager import BoxManager
from ...projects.branch_record import BranchRecord
from ...projects.git.branch_repository import BranchRepository
from ...projects.git.repository import Repository
from ...projects.git.values import Key, commit_of, is_object_id, require_branch_name, short
from ...projects.histories import key_of
from ...projects.mounted import MountedFolder, in_thread
from ...state.spec import BRANCH_LABEL, BoxSpec, Documented
from ..runs.summary import running
from . import checkout

_LOCKS = weakref.WeakValueDictionary[str, asyncio.Lock]()


class OpenedBranch(Documented):
    box: info.BoxInfo
    created: bool
    notes: list[str]
    """What the person should know before the run."""


def lock_of(box_name: str) -> asyncio.Lock:
    return _LOCKS.setdefault(box_name, asyncio.Lock())


async def open_branch(boxes: BoxManager, principal: Principal, project: Box, branch: str) -> OpenedBranch:
    principal.require_owner("give a branch a box")
    require_branch_name(branch)
    if BRANCH_LABEL in project.record.spec.labels:
        raise DeskboxError("invalid_request", f"Box {project.name!r} is a branch's. Name the project's own box.")
    name = _box_name(project.record.spec, branch)

    async def work() -> OpenedBranch:
        async with lock_of(name):
            if box := next((each for each in boxes.list(principal) if each.name == name), None):
                created, notes = False, await _reopen(principal, project, box, branch)
            else:
                created, (box, notes) = True, await _create(boxes, principal, project, name, branch)
            return OpenedBranch(box=info.describe(box), created=created, notes=notes)

    return await boxes.tasks.run_shielded(work())


def _box_name(project: BoxSpec, branch: str) -> str:
    """It follows from the folder, so that a branch keeps its one box when the project's is replaced."""
    source = next((mount.source for mount in project.mounts if mount.target == project.workspace), "")
    words = (re.sub(r"[^A-Za-z0-9]+", "-", each).strip("-") for each in (os.path.basename(source)[:16], branch[-24:]))
    return "-".join([*filter(None, words), key_of(source, branch)[:6]])


async def repository_of(box: Box) -> tuple[MountedFolder, Repository]:
    """Returns a box's workspace and the repository that holds it, both up to date."""
    await box.folders.sync()
    folder = next((each for each in box.folders.mounted if each.mount.target == box.record.spec.workspace), None)
    if folder is None or folder.mount.read_only or folder.is_gone:
        problem = f"Box {box.name!r} does not work in a folder of this machine's."
        raise DeskboxError("invalid_request", f"{problem} A branch needs a project with a git repository.")
    if folder.repositories is None:
        raise DeskboxError("unsupported", "A branch needs a git of the box's own. Turn DESKBOX_WRITABLE_GIT off.")
    if (repository := folder.repositories.outermost) is None:
        problem = f"{folder.mount.source} is in no git repository of yours, so it cannot have a branch."
        raise DeskboxError("invalid_request", f"{problem} Run `git init` and commit, or use --review.")
    return folder, repository


async def _create(
    boxes: BoxManager, principal: Principal, project: Box, name: str, branch: str
) -> tuple[Box, list[str]]:
    folder, repository = await repository_of(project)
    await folder.run(functools.partial(_require_free, repository, branch))
    overrides = branch_settings.initial(project.record, branch) | {"name": name}
    [box], _ = await forks.fork(boxes, principal, project, 1, None, None, overrides=overrides)
    try:
        await branch_settings.remember(box, branch_settings.inheritable(box.record))
        await _check_out(box, branch)
        await branch_settings.follow(project, box, by=principal, may_restart=True)  # they may have changed meanwhile
    except DeskboxError:
        with contextlib.suppress(DeskboxError):
            await box.delete()
        raise
    volumes = [volume for volume in project.record.volumes if not volume.read_only]
    return box, [f"The box of {branch} does not share the volume {each.name} at {each.target}." for each in volumes]


def _require_free(repository: Repository, branch: str) -> None:
    machine, ref = repository.sides.machine, f"refs/heads/{branch}"
    _start_of(repository, branch)
    if machine.is_in_use(ref):
        place = machine.elsewhere.get(ref, machine.location.top)
        problem = f"{branch} is checked out in {place}, where it could not take the box's commits."
        raise DeskboxError("in_use", f"{problem} Choose another name, or switch to another branch there.")
    for other in (key.name for key in machine.values if key.kind == "ref"):
        if other.startswith(f"{ref}/") or ref.startswith(f"{other}/"):
            problem = f"Git cannot have a branch {branch} beside {short(other)}."
            raise DeskboxError("already_exists", f"{problem} Choose another name.")


def _start_of(repository: Repository, branch: str) -> str:
    """Returns the commit of the branch, or else of the only remote branch of that name, or else the person's."""
    values = repository.sides.machine_values
    remote = [
        value
        for key, value in values.items()
        if key.name.startswith("refs/remotes/") and key.name.split("/", 3)[3:] == [branch]
    ]
    start = values.get(Key("ref", f"refs/heads/{branch}")) or (remote[0] if len(remote) == 1 else commit_of(values))
    if not (start and is_object_id(start)):
        problem = f"{repository.sides.location.top} has no commit for a branch to start from."
        raise DeskboxError("invalid_request", f"{problem} Make a first commit, or use --review.")
    return start


async def _check_out(box: Box, branch: str) -> None:
    folder, repository = await repository_of(box)
    start = await folder.run(functools.partial(_start_of, repository, branch))
    async with _as_persons_change(box, folder):
        if problem := (await checkout.run(box, checkout.CHECK_OUT, branch, start)).problem:
            raise DeskboxError("cannot_run", f"Cannot check out {branch} in its box: {problem}.")

    def save() -> None:
        clean_at = folder.history.latest if folder.history else None
        BranchRecord(True, start, clean_at).save(folder.state)

    await folder.run(save)


@contextlib.asynccontextmanager
async def _as_persons_change(box: Box, folder: MountedFolder) -> AsyncIterator[None]:
    history = folder.history
    before = await folder.run(lambda: history.latest if history else 0)
    try:
        yield
    finally:
        await box.folders.sync()
        if history:
            await folder.run(functools.partial(history.disown, box.record.id, before))


async def _reopen(principal: Principal, project: Box, box: Box, branch: str) -> list[str]:
    spec = box.record.spec
    if box.record.project_id is None or spec.labels.get(BRANCH_LABEL) != branch:
        raise DeskboxError("already_exists", f"The box {box.name} is not this branch's. Run: deskbox rm {box.name}")
    is_at_work = bool(await running(box))
    notes = await branch_settings.follow(project, box, by=principal, may_restart=not box.folders.is_active)
    folder, repository = await repository_of(box)
    assert isinstance(repository, BranchRepository)
    record = await in_thread(functools.partial(BranchRecord.load, folder.state))
    if not record.is_checked_out:  # the server ended while it made the box
        await _check_out(box, branch)
    elif not is_at_work:
        notes += await _follow_person(box, folder, repository, record, branch)
    return notes


async def _follow_person(
    box: Box, folder: MountedFolder, repository: BranchRepository, record: BranchRecord, branch: str
) -> list[str]:
    """Moves the box to where the person has put the branch, unless the box has commits that this would drop."""
    state = await folder.run(lambda: repository.state)
    if state.obstacle:
        return [f"{branch} lacks some of the box's commits, as {state.obstacle}."]
    if state.box is None or state.box != state.agreed or (state.box == state.machine and state.is_checked_out):
        return []
    start = await folder.run(functools.partial(_start_of, repository, branch))
    async with _as_persons_change(box, folder):
        was_clean = await folder.run(lambda: bool(folder.history and folder.history.latest == record.clean_at))
        if problem := (await checkout.run(box, checkout.MOVE_TO, branch, start)).problem:
            return [f"The box could not follow your {branch} to {start[:7]}: {problem}."]

    def save() -> None:
        record.reported = start
        record.clean_at = folder.history.latest if folder.history and was_clean else record.clean_at
        record.save(folder.state)

    await folder.run(save)
    return [] if state.machine else [f"You have deleted {branch}, so it starts anew from {start[:7]}."]
