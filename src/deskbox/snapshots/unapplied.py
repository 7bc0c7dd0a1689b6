"""Work that exists only in a box's private copies, and that deleting the box or a mount would lose."""

import logging
import os
import shlex
from collections.abc import Collection

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..projects.branch_record import BranchRecord
from ..projects.mounted import MountedFolder
from ..state.spec import MountSpec
from .snapshots import Snapshots

log = logging.getLogger("deskbox")


async def with_unapplied_work(box: Box, mounts: Collection[MountSpec]) -> list[MountSpec]:
    """Returns those of these mounts in which work waits. Raises `mount_replaced` if that cannot be told."""
    if box.record.image_id is None or all(mount.read_only for mount in mounts):
        return []
    if gone := next((mount for mount in mounts if mount.review and not os.path.isdir(mount.source)), None):
        problem = f"{gone.source} is gone, so the changes that wait for review cannot be listed."
        raise DeskboxError("mount_replaced", f"{problem} Put it back, or pass --discard.")
    waiting = []
    for folder in await box.folders.open():
        mount = next((each for each in mounts if (each.target or each.source) == folder.mount.target), None)
        if mount and not mount.read_only and os.path.isdir(mount.source):
            box.folders.add_notices(await folder.exchange(lambda: box.folders.is_active))
            waiting += [mount] if await _has_work(folder) else []
    return waiting


async def _has_work(folder: MountedFolder) -> bool:
    repositories = folder.repositories if folder.mount.review else None
    if folder.mount.branch:
        await folder.checkpoint()
    return await folder.run(lambda: _has_files(folder) or bool(repositories and repositories.has_work()))


def _has_files(folder: MountedFolder) -> bool:
    """Only git in the box can tell what is committed, so whatever has changed since it last did counts as work."""
    if not (folder.mount.branch and (history := folder.history)):
        return folder.copy.has_work()
    clean_at = BranchRecord.load(folder.state).clean_at
    if clean_at is None or not history.oldest <= clean_at <= history.latest:
        return True
    return any(not change.is_generated for change in history.changes(clean_at, None))


async def require_none(box: Box) -> None:
    if waiting := await with_unapplied_work(box, box.record.spec.mounts):
        if branch := waiting[0].branch:
            problem = f"Box {box.name!r} may have work that the branch {branch} lacks."
            command = shlex.join(["deskbox", "run", "--branch", branch, "--", "true"])
            advice = f"`{command}` brings it back, or says what is in the way. --discard deletes it with the box."
            raise DeskboxError("in_use", f"{problem} {advice}")
        problem = f"Box {box.name!r} has changes to {waiting[0].source} that have not been applied."
        advice = f"`deskbox diff -b {box.name}` shows them. Apply them, or delete the box with --discard."
        raise DeskboxError("in_use", f"{problem} {advice}")


async def keep(snapshots: Snapshots, box: Box, by: Principal | None) -> None:
    """Saves the unapplied work of a box that is about to be deleted. The caller must hold the box's lock."""
    if not box.record.spec.mounts or box.record.deleting:
        return
    try:
        if not (waiting := await with_unapplied_work(box, box.record.spec.mounts)):
            return
        if by:
            snapshots.require_space(by, box)
        snapshot = await snapshots.take_locked(box, by, "discard")
        way_back = f"`deskbox create --snapshot {snapshot.id} -v {waiting[0].source}:{waiting[0].target}:review`"
        notice = f"The box had changes that were not applied. {way_back} brings them back."
    except Exception as error:  # the box must go all the same, as that may be what frees the disk
        log.warning("Box %r is deleted with its unapplied changes: %s", box.name, error)
        notice = f"Changes that were not applied could not be kept, and are deleted with the box. {error}"
    box.timeline.record(box.record, by, "project", notice=notice)
