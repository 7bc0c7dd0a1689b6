"""Taking over what a box's other users, such as its root, made in its private copies."""

import functools
import os
from collections.abc import Sequence

from ..projects.files.folder import Folder, is_under
from ..projects.mounted import MountedFolder
from ..runtimes import Runtime


async def reclaim(runtime: Runtime, folders: Sequence[MountedFolder], under: Sequence[str] = ()) -> None:
    """Lets an ordinary user's server read and delete the changes that wait, at these paths of the box or at any."""
    for folder in (folder for folder in folders if os.geteuid() and not folder.mount.read_only):
        if names := await folder.run(functools.partial(_foreign_entries, folder, under or [""])):
            await runtime.reclaim(folder.copy.root, names)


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
