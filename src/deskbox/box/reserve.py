"""The reserve: the last part of each disk, which boxes together cannot take.

It goes by the disk's free space alone, so it covers every way of writing. When a disk is down to its reserve, the boxes
that can write to it are paused, which loses nothing, and they resume once there is room.
"""

import asyncio
import contextlib
import logging
import os
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import IO, Protocol

from ..auth import calls
from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings import Settings
from ..base.tasks import BackgroundTasks
from ..runtimes import Instance, Runtime

_MAX_DEFAULT_RESERVE = 2 << 30
_MIN_SLACK = 4 << 20
# A disk is checked about as often as a writer this fast could reach the reserve.
_BYTES_PER_SECOND = 4 << 30
_MIN_INTERVAL, _MAX_INTERVAL = 0.05, 1.0

log = logging.getLogger("deskbox")


class Tenant(Protocol):
    """The part of a box that the reserve uses."""

    @property
    def state(self) -> str: ...

    @property
    def instance(self) -> Instance | None: ...

    @property
    def waits_for_disk(self) -> bool: ...

    async def wait_for_disk(self, reason: str | None) -> None: ...

    async def stop(self, reason: str | None = None, *, graceful: bool = True) -> None: ...


class _Disk:
    """One file system. Its amounts are in bytes, and an inode counts as its share of the disk's size."""

    def __init__(self, folder: Path, reserve_mb: int | None, home: Home | None) -> None:
        """`home` is given if it is on this disk."""
        self.mount_point = next(path for path in (folder, *folder.parents) if os.path.ismount(path))
        self.boxes: set[Tenant] = set()
        self.jobs: set[asyncio.Timeout] = set()
        self.watcher: asyncio.Task[None] | None = None
        self.is_short = False
        """Whether its boxes were paused, and it has not been back above its reserve since."""
        self._home = home
        self._held: IO[bytes] | None = None
        self._held_bytes = 0
        self._held_lock = threading.Lock()
        disk = os.statvfs(self.mount_point)
        default = min(_MAX_DEFAULT_RESERVE, disk.f_blocks * disk.f_frsize // 10)
        self.reserve = default if reserve_mb is None else reserve_mb << 20
        self.slack = max(_MIN_SLACK, self.reserve // 16)
        self.floor = self.floor_for(self._available([]))
        """What must stay available. It is less than the reserve on a disk that has less, so that boxes still start."""

    async def available(self) -> int:
        instances = [box.instance for box in self.boxes if box.instance]
        return await asyncio.to_thread(self._available, instances)  # the disk may be on a network

    def _available(self, instances: Sequence[Instance]) -> int:
        with self._held_lock:
            disk = os.statvfs(self.mount_point)
            space = disk.f_bavail * disk.f_frsize + self._held_bytes
        if self._home:  # both will be taken from this disk, whatever the boxes do next
            space -= self._home.ballast.missing_bytes() + sum(each.unflushed_bytes() for each in instances)
        return min(space, disk.f_favail * disk.f_blocks * disk.f_frsize // disk.f_files) if disk.f_files else space

    def floor_for(self, available: int) -> int:
        return min(self.reserve, available - max(_MIN_SLACK, min(self.slack, available // 2)))

    def has_room(self, available: int) -> bool:
        return available >= (self.reserve + self.slack if self.is_short else max(self.floor, 0))

    def hold(self) -> None:
        """Allocates half of the reserve, because one `fallocate` in a box can take a whole disk between two checks."""
        with self._held_lock, contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            if sys.platform == "linux" and self._home and self._held is None:
                file = on_failure.enter_context(tempfile.TemporaryFile(dir=self._home.path))
                os.posix_fallocate(file.fileno(), 0, self.reserve // 2)
                self._held, self._held_bytes = file, os.fstat(file.fileno()).st_blocks * 512
                on_failure.pop_all()

    def release(self) -> None:
        if self._held:
            with self._held_lock:
                self._held.close()
                self._held, self._held_bytes = None, 0

    def shortage(self) -> DeskboxError:
        problem = f"The disk at {self.mount_point} is down to its reserve ({self.reserve >> 20} MB, or as many inodes)."
        advice = "The owner can delete files, boxes or snapshots, or lower DESKBOX_DISK_RESERVE_MB."
        return DeskboxError("disk_full", f"{problem} {advice}")


class Reserve:
    def __init__(self, settings: Settings, tasks: BackgroundTasks) -> None:
        self._reserve_mb, self._home, self._tasks = settings.disk_reserve_mb, Home(settings.home), tasks
        self._disks: dict[int, _Disk] = {}

    async def admit(self, folders: Iterable[Path], *, is_owner: bool = False) -> None:
        """Raises unless there is room to write to `folders`. The owner can always run a box, to delete its files."""
        self._home.ballast.make_room(urgent=is_owner)
        for disk in await self._disks_of(folders):
            available = await disk.available()
            if is_owner:
                disk.floor = disk.floor_for(available)
            elif not disk.has_room(available):
                raise disk.shortage()

    async def add(self, box: Tenant, folders: Iterable[Path]) -> None:
        for disk in await self._disks_of(folders):
            disk.boxes.add(box)
            await self._recover(disk, await disk.available())
            self._watch(disk)

    def discard(self, box: Tenant) -> None:
        for disk in self._disks.values():
            disk.boxes.discard(box)

    @contextlib.asynccontextmanager
    async def guarding(self, runtime: Runtime) -> AsyncIterator[None]:
        """Runs a job that writes much, such as a snapshot or a pull, and cancels it before boxes have to be paused."""
        folders = [self._home.path, *runtime.capabilities.storage]
        await self.admit(folders)
        disks, job = await self._disks_of(folders), asyncio.timeout(None)
        try:
            async with job:
                for disk in disks:
                    disk.jobs.add(job)
                    self._watch(disk)
                yield
            await self.admit(folders)  # a short job ends between two checks
        except TimeoutError:
            if job.expired():
                raise next(disk for disk in disks if job not in disk.jobs).shortage() from None
            raise
        finally:
            for disk in disks:
                disk.jobs.discard(job)

    async def _disks_of(self, folders: Iterable[Path]) -> list[_Disk]:
        def find() -> list[_Disk]:
            found = {}
            for folder in folders:
                with contextlib.suppress(OSError):  # it is gone, or is inside an engine's virtual machine
                    if (device := folder.stat().st_dev) not in self._disks:
                        home = self._home if device == self._home.path.stat().st_dev else None
                        self._disks.setdefault(device, _Disk(folder.resolve(), self._reserve_mb, home))
                    found[device] = self._disks[device]
            return [disk for disk in found.values() if disk.reserve]

        return await asyncio.to_thread(find)

    def _watch(self, disk: _Disk) -> None:
        async def watch() -> None:
            try:
                while disk.boxes or disk.jobs:
                    interval = await self._check(disk)
                    await asyncio.sleep(interval)
            finally:
                disk.release()

        if disk.watcher is None or disk.watcher.done():
            with calls.unaudited():
                disk.watcher = self._tasks.spawn(watch(), is_long=True)

    async def _check(self, disk: _Disk) -> float:
        """Acts on the disk's free space, and returns the seconds until the next check."""
        available = await disk.available()
        running = [box for box in disk.boxes if box.state == "running"]
        while available < disk.floor + disk.slack // 2 and disk.jobs:
            if not (job := disk.jobs.pop()).expired():
                job.reschedule(0)
        # With no floor left there is nothing to save, and the owner has started a box to copy or delete files.
        if available < disk.floor and disk.floor > 0 and running:
            await self._halt(disk, running)
        else:
            await self._recover(disk, available)
        if not (running or disk.jobs):
            return _MAX_INTERVAL
        return min(max((available - disk.floor) / _BYTES_PER_SECOND, _MIN_INTERVAL), _MAX_INTERVAL)

    async def _halt(self, disk: _Disk, boxes: Sequence[Tenant]) -> None:
        """Pauses the boxes. One that the owner let run again is stopped, or its writer would go on at each resume."""
        was_short, disk.is_short = disk.is_short, True
        log.warning("Boxes are %s. %s", "stopped" if was_short else "paused", disk.shortage())
        reason = f"the disk at {disk.mount_point} kept filling below its reserve (delete some files)"

        async def halt(box: Tenant) -> None:
            if not was_short:
                with contextlib.suppress(DeskboxError):
                    await box.wait_for_disk(f"the disk at {disk.mount_point} is nearly full")
                    return
            with contextlib.suppress(DeskboxError):  # the next check tries again
                await box.stop(reason, graceful=False)

        await asyncio.gather(*map(halt, boxes))
        disk.release()

    async def _recover(self, disk: _Disk, available: int) -> None:
        """Raises the floor as space is freed. Above the reserve, it holds half of that again and resumes the boxes."""
        disk.floor = max(disk.floor, disk.floor_for(available))
        if available >= disk.reserve + disk.slack:
            disk.is_short = False
            await asyncio.to_thread(disk.hold)
            for box in disk.boxes:
                if box.waits_for_disk:  # it is refused while another of its disks is short
                    with calls.unaudited():
                        self._tasks.spawn(box.wait_for_disk(None), quiet=True)
