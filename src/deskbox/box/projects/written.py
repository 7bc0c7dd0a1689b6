"""What a box has written in its project folders: the space that it takes, and the part that other users own."""

import contextlib
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from ...base.errors import DeskboxError
from ...projects.files.folder import Folder, is_under
from ...projects.mounted import MountedFolder
from ...projects.private.tracker import outermost
from ...runtimes import Runtime


async def added_bytes(folders: Sequence[MountedFolder]) -> int:
    """Returns the space that the box's changes take. What it only has a copy of is not its doing."""

    def measure(folder: MountedFolder) -> int:
        total = 0
        with Folder(folder.copy.root) as copy:
            for change in folder.copy.pending():
                with contextlib.suppress(PermissionError):
                    total += info.st_blocks * 512 if (info := copy.stat(change.path)) else 0
        return total

    total = 0
    for folder in (folder for folder in folders if folder.mount.review and folder.mounts):
        with contextlib.suppress(DeskboxError):  # such as a folder that is gone
            total += await folder.run(functools.partial(measure, folder))
    return total


async def reclaim(runtime: Runtime, folders: Sequence[MountedFolder], under: Sequence[str] = ()) -> None:
    """Lets an ordinary user's server read and delete the changes that wait, at these paths of the box or at any."""
    for folder in (folder for folder in folders if os.geteuid() and not folder.mount.read_only):
        if names := await folder.run(functools.partial(_foreign_entries, folder, under or [""])):
            await runtime.reclaim(folder.copy.root, names)


async def reclaim_live(runtime: Runtime, folder: MountedFolder, box_id: str, since: int | None) -> None:
    """Lets an ordinary user's server undo what a frozen box's `sudo` made after a checkpoint, or in its last run."""

    def foreign_paths() -> list[str]:
        assert folder.history is not None
        start = folder.history.last_run(box_id) if since is None else since
        found = set()
        with Folder(folder.checkpointed) as top:
            for change in folder.history.changes(start, box_id) if start is not None else ():
                with contextlib.suppress(PermissionError):  # then its folder is foreign
                    if not change.old and (info := top.stat(change.path)) and info.st_uid != os.geteuid():
                        found.add(change.path)
        return outermost(found)

    if os.geteuid() and folder.history and (paths := await folder.run(foreign_paths)):
        await runtime.reclaim(Path(folder.checkpointed), paths)


def _foreign_entries(folder: MountedFolder, under: Sequence[str]) -> set[str]:
    """Returns the names at the top of the copy, as the box could put a symlink on the way to anything deeper."""
    names: set[str] = set()
    with Folder(folder.copy.root) as copy:
        for change in folder.copy.pending():
            name = change.path.partition("/")[0]
            if name not in names and is_under(f"{folder.mount.target}/{change.path}", [p.rstrip("/") for p in under]):
                try:
                    owners = {
                        info.st_uid for path in (change.path, os.path.dirname(change.path)) if (info := copy.stat(path))
                    }
                except PermissionError:
                    owners = {-1}
                if owners - {os.geteuid()}:
                    names.add(name)
    return names
