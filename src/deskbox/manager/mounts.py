"""Adding mounts to a box that exists, and removing them. A runtime mounts only at a start, so the box restarts."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import PurePosixPath

from pydantic import Field

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box import errors, info
from ..box.box import Box
from ..box.mounts import remove_writable_mounts_from_path
from ..guest.shared import names
from ..guest.shared.protocol import GuestError
from ..guest.shared.requests import FILE_DESCRIBE, FILE_LIST
from ..runtimes import Mount, mount_protection
from ..snapshots.unapplied import with_unapplied_work
from ..state.spec import DEFAULT_BOX, AbsolutePath, Documented, MountSpec, StrictModel
from ..transport import Link
from .leases import resume_if_lapsed
from .manager import BoxManager

_MAX_MOUNTS = 64
# The others cannot move a folder, or would refuse only after the box had been stopped.
_RUNTIMES = ("namespaces", "docker")


class MountChange(StrictModel):
    add: list[MountSpec] = Field(default=[], max_length=_MAX_MOUNTS)
    remove: list[AbsolutePath] = Field(default=[], max_length=_MAX_MOUNTS)
    """The targets of the mounts to remove. They go first, so one request can replace a mount."""
    workspace: AbsolutePath | None = None
    """The target of the mount to work in from now on. If its mount is removed, the box works in its own folder."""
    discard: bool = False
    """Remove a review mount even if changes wait in it. A snapshot keeps them."""


class MountsChanged(Documented):
    box: info.BoxInfo
    restarted: bool
    """Whether the box was running, and so was restarted. Its files are kept, and its processes were terminated."""
    notes: list[str]
    """What else follows from the change."""


async def change_mounts(boxes: BoxManager, principal: Principal, box: Box, change: MountChange) -> MountsChanged:
    """Changes the box's mounts. If any part of that fails, the box keeps the mounts that it had."""
    principal.require_owner("change a box's mounts")
    box.control.require(principal)
    if box.record.runtime not in _RUNTIMES:
        raise DeskboxError("unsupported", f"The {box.record.runtime} runtime cannot change mounts. Use `deskbox cp`.")
    await resume_if_lapsed(principal, box)
    await box.exclusively(_Change(boxes, principal, box, change).check)
    await boxes.snapshots.require_started(box)
    result = await box.exclusively(_Change(boxes, principal, box, change).apply, by=principal)
    await box.confirm_saved()
    return result


class _Change:
    """One change of mounts. Its methods expect the box's lock."""

    def __init__(self, boxes: BoxManager, by: Principal, box: Box, request: MountChange) -> None:
        self._boxes, self._by, self._box, self._request = boxes, by, box, request
        self._notes: list[str] = []

    async def check(self) -> None:
        """Works out the box's new spec, and raises DeskboxError if the box could not have it."""
        box, request = self._box, self._request
        if not (request.add or request.remove):
            raise DeskboxError("invalid_request", "Name a mount to add or to remove.")
        if box.state == "paused":
            raise errors.cannot_restart_paused(box.record)
        self._old = old = box.record.spec
        targets = [mount.target for mount in old.mounts]
        if missing := next((target for target in request.remove if target not in targets), None):
            listed = f"Its mounts are at {', '.join(map(str, targets))}" if targets else "It has none"
            raise DeskboxError("not_found", f"Box {box.name!r} has no mount at {missing}. {listed}.")
        self._removed = [mount for mount in old.mounts if mount.target in request.remove]
        self._kept = [mount for mount in old.mounts if mount.target not in request.remove]
        # Only the new sources are resolved, as a box may have been able to redirect the others since they were.
        only_new = old.model_copy(update={"mounts": request.add, "workspace": None})
        self._added = box.defaults.with_checked_mounts(
            only_new, [each.record for each in self._boxes.list(self._by)]
        ).mounts
        mounts = [*self._kept, *self._added]
        self._new = old.model_copy(update={"mounts": mounts, "workspace": self._workspace(mounts)})
        self._check_mounts(mounts)
        box.defaults.config(dataclasses.replace(box.record, spec=self._new), (await box.runtime()).capabilities)

    def _check_mounts(self, mounts: Sequence[MountSpec]) -> None:
        name = self._box.name
        if len(mounts) > _MAX_MOUNTS:
            raise DeskboxError("too_large", f"A box can have {_MAX_MOUNTS} mounts. Remove one first.")
        for mount in self._added:
            if any(mount.target == kept.target for kept in self._kept):
                raise DeskboxError("already_exists", f"Box {name!r} has a mount at {mount.target}. Unmount it first.")
            if mount_protection.is_reserved(_target(mount)):
                raise DeskboxError("invalid_request", f"A box needs its own {mount.target}. Mount it somewhere else.")
        for mount in self._kept if self._added or self._box.instance else ():
            if not os.path.exists(mount.source):
                problem = f"{mount.source}, which box {name!r} mounts, is gone, so the box could not start."
                raise DeskboxError("mount_replaced", f"{problem} Put it back, or unmount {mount.target} too.")

    def _workspace(self, mounts: Sequence[MountSpec]) -> str | None:
        old, asked = self._old.workspace, self._request.workspace
        if self._box.name == DEFAULT_BOX and (old in self._request.remove or asked not in (None, old)):
            advice = "Start the server with another --root, or create a box."
            raise DeskboxError("unsupported", f"The default box works in the server's folder. {advice}")
        folders = [mount.target for mount in mounts if not os.path.isfile(mount.source)]
        if asked and asked not in folders:
            raise DeskboxError("invalid_request", "workspace must be the target of a mounted folder, or be left out.")
        return asked or (old if old in folders else None)

    async def apply(self) -> MountsChanged:
        await self.check()
        box, was_running = self._box, self._box.instance is not None
        await self._unapplied()
        await self._check_targets()
        async with box.stopped(graceful=True):
            # Programs may have saved more as they ended.
            if discarded := await self._unapplied():
                snapshot = await self._boxes.snapshots.take_locked(box, self._by, "discard")
                way_back = f"To get them back, mount it as it was and roll back to snapshot {snapshot.id}."
                self._notes += [
                    f"The changes that waited in {_target(each)} are discarded. {way_back}" for each in discarded
                ]
            await self._switch(was_running)
        self._record(was_running)
        if box.guest:
            box.announcement.restarted("changed its mounts")
        for mount in self._dropped:
            if os.path.isdir(mount.source):  # otherwise no snapshot could keep its changes
                await box.folders.forget(_as_mount(mount))
        return MountsChanged(box=info.describe(box), restarted=was_running, notes=[*self._notes, *self._consequences()])

    async def _switch(self, start: bool) -> None:
        """Gives the stopped box its new spec, and takes that back unless the box starts with it."""
        box = self._box
        await box.change_record(not self._added, spec=self._new)
        try:
            remove_writable_mounts_from_path(box.record)
            if start:
                await box.start_locked()
            elif self._added:
                async with box.trial_run(self._new):
                    pass
        except Exception:
            box.enforce(spec=self._old)
            raise

    async def _check_targets(self) -> None:
        """Refuses a target at which a start would move one of the box's files aside to make room for the mount."""
        if not self._added:
            return
        box, kept = self._box, self._old.model_copy(update={"mounts": self._kept, "workspace": None})
        async with contextlib.AsyncExitStack() as stack:
            link = await (box.background_link() if box.instance else stack.enter_async_context(box.trial_run(kept)))
            for mount in self._added:
                with contextlib.suppress(GuestError):  # the rest of the path does not exist yet
                    await self._check_target(link, mount)

    async def _check_target(self, link: Link, mount: MountSpec) -> None:
        target, is_folder = PurePosixPath(_target(mount)), os.path.isdir(mount.source)
        for path in (*reversed(target.parents[:-1]), target):
            if str(path) in self._request.remove:  # the box still shows the old mount there
                return
            entry = await link.ask(FILE_DESCRIBE(path=names.spell(str(path)), root=None, user="0"))
            kind = "symlink" if entry.get("link") else "folder" if entry.get("type") == "dir" else "file"
            if kind != ("folder" if is_folder or path != target else "file"):
                problem = f"Cannot mount {mount.source} at {target}: in the box, {path} is a {kind}."
                raise DeskboxError("invalid_request", f"{problem} Choose another target, or move that.")
        listing = FILE_LIST(path=names.spell(str(target)), root=None, user="0", offset=0, limit=0)
        if (await link.ask(listing)).get("total") if is_folder else entry.get("size"):
            self._notes.append(f"What the box had at {target} is hidden until you unmount it.")

    async def _unapplied(self) -> list[MountSpec]:
        """Returns the removed mounts in which changes wait. Without `discard`, such a mount is an error."""
        box, gone = self._box, [mount for mount in self._dropped if not os.path.isdir(mount.source)]
        mounts = [mount for mount in self._dropped if not (self._request.discard and mount in gone)]
        waiting = await with_unapplied_work(box, mounts)
        if waiting and not self._request.discard:
            problem = f"Changes wait for review in {waiting[0].target}."
            advice = f"Run `deskbox apply -b {box.name}` first, or unmount with --discard."
            raise DeskboxError("in_use", f"{problem} {advice}")
        return waiting

    @property
    def _dropped(self) -> list[MountSpec]:
        return [mount for mount in self._removed if _as_mount(mount) not in map(_as_mount, self._added)]

    def _record(self, restarted: bool) -> None:
        box = self._box
        for action, mounts in (("unmount", self._removed), ("mount", self._added)):
            for mount in mounts:
                box.timeline.record(box.record, self._by, "box", action=action, **vars(mount), restarted=restarted)

    def _consequences(self) -> list[str]:
        box, notes = self._box, []
        if self._new.workspace != self._old.workspace:
            notes.append(f"Commands now start in {box.workspace}.")
        if self._added and (box.record.spec.shared or box.name == DEFAULT_BOX):
            notes.append("Every agent token can use this box, and so what it mounts.")
        elif self._added and box.record.made_by != "owner":
            notes.append("An agent created this box, and can use what it mounts.")
        return notes


def _as_mount(mount: MountSpec) -> Mount:
    return Mount(source=mount.source, target=_target(mount), read_only=mount.read_only, review=mount.review)


def _target(mount: MountSpec) -> str:
    return mount.target or mount.source
