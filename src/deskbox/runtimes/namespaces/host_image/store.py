"""The builds of the host image: one for each user that boxes run as, made again when the machine's packages change."""

import asyncio
import os
from pathlib import Path

from ....base.home import Home
from ....base.settings import Settings
from ....base.state_file import disk_errors
from ... import build_cache
from ...local import builds_in_use
from ..ids import Ids
from ..launcher_client import Launcher, LaunchError
from ..owners import NO_SWAP, Owner
from . import dpkg, skeleton
from .image import Carried, HostImage


class HostImages:
    def __init__(self, home: Home, settings: Settings, ids: Ids, launcher: Launcher) -> None:
        self._cache, self._boxes = home.path / "host-images", home.boxes
        self._settings, self._ids, self._launcher = settings, ids, launcher
        self._built: dict[Owner, HostImage] = {}
        self._lock = asyncio.Lock()
        self._has_id_maps = False

    async def open(self) -> None:
        self.carried = await asyncio.to_thread(Carried.find, self._settings)
        if self._ids.privileged:
            try:
                folders = list(filter(os.path.isdir, skeleton.TREES.values()))
                await self._launcher.run_job("probe_id_mapped_layer", {"folders": folders})
                self._has_id_maps = True
            except LaunchError:  # before Linux 5.19, or on a file system without them
                pass
        await self.get(Owner())

    async def get(self, owner: Owner) -> HostImage:
        if (image := self._built.get(owner)) and image.stamp == dpkg.machine_stamp():
            return image
        async with self._lock:
            image = await asyncio.to_thread(self._plan, owner)
            if not image.folder.exists():
                try:
                    await self._build(image)
                except OSError:  # on a full disk, the new build fits only in the place of the old ones
                    await self._prune()
                    with disk_errors():
                        await self._build(image)
                await self._prune(
                    image.folder
                )  # while the earlier build is still known, as a box may be starting on it
            self._built[owner] = image
            return image

    def _plan(self, owner: Owner) -> HostImage:
        return HostImage.plan(self._cache, self._settings, self.carried, self._ids, owner, self._has_id_maps)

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

    async def _prune(self, *keep_too: Path) -> None:
        built = (*keep_too, *(image.folder for image in self._built.values()))
        keep = {*await asyncio.to_thread(builds_in_use, self._boxes), *map(str, built)}
        await self._delete(build_cache.set_aside(self._cache, keep) if os.path.isdir(self._cache) else [])

    async def _delete(self, folders: list[Path]) -> None:
        if folders:
            await self._launcher.run("rm", "-rf", "--", *map(str, folders), check=False)
