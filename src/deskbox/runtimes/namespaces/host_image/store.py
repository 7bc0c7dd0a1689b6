"""The builds of the host image: one for each user that boxes run as, made again when the machine's packages change."""

import asyncio
import logging
import os
from pathlib import Path

from ....base.home import Home
from ....base.settings import Settings
from ....base.state_file import disk_errors
from ....base.tasks import BackgroundTasks
from ....guest.shared.inodes import closing
from ... import build_cache
from ...local import builds_in_use
from ..ids import Ids
from ..launcher.jobs import JobResult, Message
from ..launcher_client import Launcher, LaunchError
from ..owners import NO_SWAP, Owner, Swap
from . import contents, dpkg
from .image import Carried, HostImage

# Below this, /usr/local holds only the insides of what is installed there, which can be very many folders.
_LOCAL_DEPTH = 4
_USR_DEPTH = 64

log = logging.getLogger("deskbox")


class HostImages:
    def __init__(self, home: Home, settings: Settings, ids: Ids, launcher: Launcher) -> None:
        self._cache, self._boxes = home.path / "host-images", home.boxes
        self._settings, self._ids, self._launcher = settings, ids, launcher
        self._built: dict[Owner, HostImage] = {}
        self._skeletons: dict[Swap, tuple[str, int]] = {}
        self._lock, self._skeleton_lock = asyncio.Lock(), asyncio.Lock()
        self._tasks = BackgroundTasks()
        self._has_id_maps = False

    async def open(self) -> None:
        self.carried = await asyncio.to_thread(Carried.find, self._settings)
        image = await self.get(Owner())
        if self._ids.privileged:
            try:
                await self._launcher.run_job("probe_id_mapped_layers", {"sources": image.trees})
                self._has_id_maps = True
            except LaunchError as error:  # before Linux 5.19, or on a file system without them
                log.info("The machine's files will belong to nobody in boxes, as /usr cannot be id-mapped (%s).", error)

    async def close(self) -> None:
        await self._tasks.close()
        while self._skeletons:
            os.close(self._skeletons.popitem()[1][1])

    async def get(self, owner: Owner) -> HostImage:
        if (image := self._built.get(owner)) and image.is_current():
            return image
        async with self._lock:
            image = await asyncio.to_thread(HostImage.plan, self._cache, self._settings, self.carried, self._ids, owner)
            if not image.folder.exists():
                try:
                    await self._build(image)
                except OSError:  # on a full disk, the new build fits only in the place of the old ones
                    with disk_errors():
                        await self._delete(await self._set_aside_unused())
                        await self._build(image)
                # While the earlier build is still known, as a box may be starting on it.
                self._tasks.spawn(self._delete(await self._set_aside_unused(image.folder)), quiet=True)
            self._built[owner] = image
            return image

    async def run_job(self, image: HostImage | None, job: str, request: Message, fds: list[int]) -> JobResult:
        """Runs a job that stacks layers on `image`, if there is one. Without id-mapped mounts, it gets a skeleton."""
        if image is None or self._has_id_maps:
            return await self._launcher.run_job_as_root(job, request, fds)
        with closing(os.dup(await self._skeleton(image))) as skeleton:  # another start may replace the original
            return await self._launcher.run_job_as_root(job, request | {"has_skeleton": True}, [skeleton, *fds])

    async def _skeleton(self, image: HostImage) -> int:
        swap = image.owner.swap
        async with self._skeleton_lock:
            if swap not in self._skeletons or self._skeletons[swap][0] != image.stamp:
                depths = {"local": _LOCAL_DEPTH, "usr": _USR_DEPTH if dpkg.is_present() else 0}
                sources = {name: (contents.TREES[name], depth) for name, depth in depths.items()}
                request = {"sources": sources, "owner": self._ids.outside((0, 0), swap)}
                _, (namespace,) = await self._launcher.run_job_as_root("make_skeleton", request)
                if swap in self._skeletons:
                    os.close(self._skeletons[swap][1])
                self._skeletons[swap] = image.stamp, namespace
            return self._skeletons[swap][1]

    async def _build(self, image: HostImage) -> None:
        staging, owner = image.folder.with_suffix(".draft"), image.owner
        await self._delete([staging] if staging.exists() else [])
        staging.mkdir(parents=True)
        await asyncio.to_thread(image.build, staging)
        if self._ids.privileged or owner.swap != NO_SWAP:
            await self._launcher.chown(self._ids.outside((0, 0), owner.swap), list(staging.iterdir()))
        if owner.uid:
            await self._launcher.chown(self._ids.outside(owner.ids, owner.swap), image.folders_of_user(staging))
        staging.rename(image.folder)

    async def _set_aside_unused(self, *keep_too: Path) -> list[Path]:
        built = (*keep_too, *(image.folder for image in self._built.values()))
        keep = {*await asyncio.to_thread(builds_in_use, self._boxes), *map(str, built)}
        return build_cache.set_aside(self._cache, keep)

    async def _delete(self, folders: list[Path]) -> None:
        if folders:
            await self._launcher.run("rm", "-rf", "--", *map(str, folders), check=False)
