"""The mounts that protect a box's project folders: making them at its start, and keeping them while it runs."""

import asyncio
import contextlib
import dataclasses
import functools
import operator
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.state_file import StateFile, StateFileError
from ...projects.covers import PlacedCovers
from ...projects.histories import Histories
from ...projects.mounted import in_thread
from ...runtimes import BoxConfig, Instance, Mount, mount_protection
from ...runtimes.box_config import PROJECTS_FOLDER
from ...state.spec import DEFAULT_BOX
from ..announcement import Announcement
from .folders import BoxFolders, FolderOwner

_FILE_NAME, _FORMAT = "mounts.json", 1


class MountOwner(FolderOwner, Protocol):
    announcement: Announcement

    def held(self) -> contextlib.AbstractAsyncContextManager[None]: ...

    def stopped(self, *, graceful: bool = False) -> contextlib.AbstractAsyncContextManager[None]: ...

    async def exclusively(self, work: Callable[[], Awaitable[None]]) -> None: ...

    async def stop_locked(self, reason: str) -> None: ...


class FolderMounts:
    def __init__(self, box: MountOwner, histories: Histories) -> None:
        self.folders = BoxFolders(box, histories, self._guard_soon)
        self._box = box
        self._placed = PlacedCovers()
        self._started_with: list[list[Any]] | None = None
        """What of the mounts can change only at a start. None if they were made by a release that had no covers."""
        self._guarding: asyncio.Task[None] | None = None
        self._is_guard_due = self._is_pausing = False
        self._satisfied: list[list[Mount]] = []
        """The folders' mounts when the idle box was last found to have them all. Comparing that is quick."""

    @property
    def _wanted(self) -> list[Mount]:
        """All of the box's mounts, with each project folder's protections."""
        config, folders = self._box.defaults.base_config(self._box.record), self.folders.mounted
        # The owner's own mounts come last, and so win over the view of the repository around a subfolder.
        added = [dataclasses.replace(mount, is_auxiliary=True) for folder in folders for mount in folder.mounts[1:]]
        own = [*config.mounts, *(mount for folder in folders for mount in folder.mounts[:1])]
        by_target = {mount.target: mount for mount in (*added, *own)}
        volumes = {volume.target for volume in config.volumes}
        return [mount for target, mount in by_target.items() if target not in volumes]

    @property
    def _file(self) -> StateFile:
        return StateFile(self.folders.state_folder / _FILE_NAME, _FORMAT)

    async def start(self, config: BoxConfig, start: Callable[[BoxConfig], Awaitable[Instance]]) -> Instance:
        """Calls `start` with a configuration in which each project folder has its protections."""
        try:
            return await start(await self._complete(config))
        except DeskboxError:
            self.folders.set_running(False)
            await self.folders.end_run()
            raise

    async def _complete(self, config: BoxConfig) -> BoxConfig:
        if not (config.mounts and (await self._box.runtime()).capabilities.review):
            return config
        mount_protection.checked_targets(config)  # before the folders are searched or copied in vain
        await self.folders.open()
        await self.folders.end_run()
        await self.folders.adopt_old_reviews()
        self.folders.set_running(True)
        await self.folders.exchange()
        protected = [folder.mount for folder in self.folders.mounted if not folder.is_gone]
        for mount in (mount for mount in config.mounts if not (mount.read_only or mount in protected)):
            problem = f"{mount.source}, which box {config.name!r} mounts, is gone or has become a symlink."
            raise DeskboxError("mount_replaced", f"{problem} Put it back.")
        if not protected:
            return config
        wanted = self._wanted
        self._place(await self._find_places(wanted))
        self._started_with = list(map(_fixed_part, wanted))
        await in_thread(lambda: self._file.write({"box": config.name, "mounts": self._started_with}, durable=False))
        return dataclasses.replace(config, mounts=tuple(wanted))

    def started(self) -> None:
        self.folders.follow()
        self._guard_soon()

    async def recover(self) -> None:
        """Takes over the folders of a box that an earlier server left running."""
        if self._box.instance is None:
            await self.folders.end_run()
        elif await self.folders.open():
            with contextlib.suppress(StateFileError):
                self._started_with = self._file.load(lambda fields: fields["mounts"])
            self.started()

    async def stopped(self) -> None:
        self._place(PlacedCovers())
        await self.folders.stopped()

    async def close(self) -> None:
        self._place(PlacedCovers())
        await self.folders.close()

    async def before_use(self) -> None:
        """Brings the running box's view of its folders up to date, with every protection in place."""
        if not await self.folders.open():
            return
        await self.folders.exchange()
        layouts = [folder.mounts for folder in self.folders.mounted]
        if len(layouts) != len(self._satisfied) or not all(map(operator.is_, layouts, self._satisfied)):
            if self._needs_covers() or self._needs_restart():
                self._guard_soon()
            elif not self.folders.is_active:
                self._satisfied = layouts
        if self._guarding:
            await asyncio.shield(self._guarding)

    def _needs_covers(self) -> bool:
        return self._placed.any_dropped or self._placed.lacks_any(self._wanted)

    def _needs_restart(self) -> bool:
        """Whether the box lacks a mount. Covers protect what it is for meanwhile, so running work may end first."""
        if self._started_with is None:
            return True
        if self.folders.is_active:
            return False
        awaited = any(folder.protections.awaits_restart for folder in self.folders.mounted)
        return awaited or any(_fixed_part(each) not in self._started_with for each in self._wanted)

    def _guard_soon(self) -> None:
        self._is_guard_due = True
        if self._box.instance and self.folders.mounted and not (self._guarding or self._box.tasks.closing):
            self._guarding = self._box.tasks.spawn(self._guard_while_due())

    async def _guard_while_due(self) -> None:
        box = self._box
        try:
            while self._is_guard_due and (instance := box.instance):
                self._is_guard_due = False
                problem = None
                try:
                    is_covered = await self._cover(instance)
                except DeskboxError as error:
                    is_covered, problem = False, error.message.rstrip(".")
                if not is_covered or self._needs_restart():
                    await box.exclusively(functools.partial(self._restart, instance, is_covered, problem))
        finally:
            self._guarding = None

    async def _cover(self, instance: Instance) -> bool:
        """Puts the missing covers in place. Returns False if only a new start can."""
        if not (self._is_pausing or self._placed.any_dropped):
            await self.folders.exchange(with_git=False)
            if not self._needs_covers():
                return True
        self._is_pausing = False
        async with self._box.held():  # until the cover is back, the box could read what lies under it
            await self.folders.exchange(with_git=False)
            wanted, started_with = self._wanted, self._started_with
            placed = await self._find_places(wanted)
            if self._box.instance is not instance:
                placed.close()
                return True
            self._place(placed)
            if instance.replaced_folder():  # its next use restarts it
                return True
            return bool(started_with) and await instance.add_covers(
                [each for each in wanted if _fixed_part(each) in (started_with or ())]
            )

    async def _restart(self, instance: Instance, is_covered: bool, problem: str | None) -> None:
        box = self._box
        if box.instance is not instance or instance.replaced_folder() or box.tasks.closing:
            return
        if problem:
            await box.stop_locked(f"its mounted folder could not be protected ({problem})")
        elif box.state == "paused" and not is_covered:
            await box.stop_locked("a protected file in its mounted folder was replaced")
        elif box.state == "running" and (not is_covered or self._needs_restart()):
            async with box.stopped(graceful=is_covered):
                pass
            if box.guest:
                box.announcement.restarted("changed a protected file or a repository in its mounted folder")

    async def _find_places(self, mounts: list[Mount]) -> PlacedCovers:
        loop = asyncio.get_running_loop()

        def on_drop() -> None:
            # A development server reloads a saved file within moments, so this does not wait for the event loop.
            if (instance := self._box.instance) and self.folders.mounted and not self._box.tasks.closing:
                instance.begin_pause()
                loop.call_soon_threadsafe(self._finish_pause)

        return await in_thread(lambda: PlacedCovers(mounts, on_drop))

    def _finish_pause(self) -> None:
        self._is_pausing = True
        self._guard_soon()

    def _place(self, placed: PlacedCovers) -> None:
        self._placed.close()
        self._placed = placed


def folders_mounted_in(home: Home) -> set[Path]:
    """Returns both ends of each writable mount that a home's boxes last started with. It needs no server.

    The default box is left out, as it has its folder only under a server that was started there.
    """
    found: set[Path] = set()
    for file in home.boxes.glob(f"*/{PROJECTS_FOLDER}/{_FILE_NAME}"):
        with contextlib.suppress(StateFileError):
            fields = StateFile(file, _FORMAT).read() or {}
            mounts = fields["mounts"] if fields.get("box", DEFAULT_BOX) != DEFAULT_BOX else ()
            found.update(Path(os.path.realpath(end)) for mount in mounts if not mount[2] for end in mount[:2])
    return found


def _fixed_part(mount: Mount) -> list[Any]:
    """Returns what only a start can change. The runtime itself watches for the owner's mounts to be replaced."""
    identity = mount_protection.identity_of(mount.source) if mount.is_auxiliary else None
    return [mount.source, mount.target, mount.read_only, *(identity or ())]
