"""A snapshot's part in a box's project folders: a checkpoint of each live one, and the changes that wait in each."""

import asyncio
import contextlib
import functools
import shutil
from collections.abc import Collection, Container
from pathlib import Path
from typing import NamedTuple

from ..base.errors import DeskboxError
from ..box.box import Box
from ..guest.shared import names
from ..projects.histories import Histories
from ..projects.mounted import MountedFolder, in_thread, state_name
from ..runtimes import Mount
from ..runtimes.box_config import PROJECTS_FOLDER
from ..state.records import Snapshot
from . import undo


class SavedFolders(NamedTuple):
    size_bytes: int
    left_out: list[str]


class FolderSnapshots:
    def __init__(self, home: Path, histories: Histories) -> None:
        self._folder, self._histories = home / PROJECTS_FOLDER / "snapshots", histories

    def saved(self, snapshot_id: str, mount: Mount) -> Path | None:
        """Returns the folder to which `MountedFolder.save` wrote, if the snapshot's box had this mount."""
        path = self._folder / snapshot_id / state_name(mount)
        return path if path.is_dir() else None

    async def take(self, box: Box, snapshot_id: str, previous: Snapshot | None, *, verify: bool) -> SavedFolders:
        """With `verify`, every file is looked at, which also finds what no watch reports."""
        await box.folders.sync()  # the bulk of the work, before the box is frozen
        writable, size = _writable(box), 0
        left_out = [f"{each.mount.target}, whose folder is gone" for each in box.folders.mounted if each.is_gone]
        async with box.frozen() if writable else contextlib.nullcontext():
            await box.folders.exchange()
            for folder in writable:
                target = self._folder / snapshot_id / state_name(folder.mount)
                earlier = self.saved(previous.id, folder.mount) if previous else None
                size += await folder.run(functools.partial(folder.save, snapshot_id, target, earlier, verify=verify))
        for folder in writable:
            phrases = await folder.run(folder.copy.left_out)
            if folder.history:
                phrases += await folder.run(functools.partial(folder.history.left_out, folder.hidden))
            left_out += [f"in {folder.mount.target}, {names.spell(each)}" for each in phrases]
        return SavedFolders(size, left_out)

    async def roll_back(self, box: Box, snapshot: Snapshot) -> list[str]:
        """Takes back a stopped box's changes since the snapshot. Returns what stays as it is."""
        await box.folders.sync()
        checkpoints: dict[MountedFolder, int] = {}
        remarks = []
        for folder in _writable(box):
            restore = functools.partial(folder.restore, self.saved(snapshot.id, folder.mount))
            staying = [] if folder.mount.branch else await folder.run(restore)  # its checkpoints cover all of its copy
            remarks += [
                f"{folder.mount.target}/{path}, which the server's user may not change" for path in staying[:10]
            ]
            if folder.history:
                number = await folder.run(functools.partial(folder.history.pinned, snapshot.id))
                if number is not None:
                    checkpoints[folder] = number
                elif (remark := f"the mounted folder {folder.mount.target}") not in snapshot.left_out:
                    remarks.append(remark)
        await box.folders.adopt_old_reviews()
        return [*remarks, *await undo.take_back(box, checkpoints)]

    async def populate(self, box: Box, snapshot: Snapshot) -> None:
        """Gives a new box's private copies what the snapshot's box had in the same folders."""
        await box.folders.exchange()
        for folder in (folder for folder in box.folders.mounted if folder.mount.review):
            live = Mount(source=folder.mount.source, target=folder.mount.target)
            if saved := self.saved(snapshot.id, folder.mount) or self.saved(snapshot.id, live):
                await folder.run(functools.partial(folder.restore, saved))
            if folder.mount.source in snapshot.folders:
                await folder.run(functools.partial(folder.rewind_copy, snapshot.id))
        await box.folders.adopt_old_reviews()

    async def remove(self, snapshot_id: str, sources: Collection[str]) -> None:
        def remove() -> None:
            shutil.rmtree(self._folder / snapshot_id, ignore_errors=True)
            for source in sources:
                with self._histories.borrowed(source) as shared:
                    shared.history.unpin(snapshot_id)

        if sources or (self._folder / snapshot_id).exists():
            with contextlib.suppress(DeskboxError):  # the next sweep does it
                await in_thread(remove)

    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        for path in self._folder.glob("*"):
            if path.name not in snapshot_ids:
                await self.remove(path.name, ())

    async def trim_daily(self, snapshot_ids: Container[str]) -> None:
        while True:
            await in_thread(lambda: self._histories.sweep(snapshot_ids))
            await asyncio.sleep(86400)


def _writable(box: Box) -> list[MountedFolder]:
    return [folder for folder in box.folders.mounted if not (folder.mount.read_only or folder.is_gone)]
