"""Cutting the ties between a git directory that a box could write and the rest of the machine.

Git reads and writes through a symlink in its directory, and reads the objects of any folder that `alternates` names.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable

from ..files.folder import Folder, ignore_vanished, join
from ..files.watch import Watch
from .aside import SUFFIX, copy_file, is_box_only
from .harmless import Defuser, is_git_directory

REMOVED = f"symlinks{SUFFIX}"
"""The file in a git directory that lists the symlinks which were removed from it."""

ALTERNATES = "objects/info/alternates"
_MAX_BYTES = 1 << 20
_OBJECT_FOLDER = re.compile(r"(^|/)objects/([0-9a-f]{2}|pack)\Z")
_OBJECT = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.(pack|idx|promisor)")
_MOVED_HOOKS = re.compile(rf"hooks{re.escape(SUFFIX)}(-\d+)?")
_GITS_OWN = ("objects", "refs", "logs", "info", "lfs", "modules", "worktrees", "rebase-merge", "rebase-apply")


def remove_symlinks(folder: Folder, top: str, watch: Watch | None) -> bool:
    """Removes those that the machine could follow, and returns whether there were any.

    With a `watch`, the box still runs. The many folders of objects are then left for later.
    """
    links, closed = [], list[str]()
    is_bare = not top.lower().endswith(".git")
    for path, fd, entries in folder.walk(top, watch, closed):
        for name, entry in list(entries.items()):
            # Any folder can be made to look like a bare repository, and the person's symlinks in it must stay.
            is_other = is_bare and path == top and not (name in _GITS_OWN or name.endswith(("HEAD", "MSG", "index")))
            if is_other or (_MOVED_HOOKS.fullmatch(name) and is_git_directory(folder, path)):
                del entries[name]
            elif entry.is_symlink():
                with ignore_vanished():
                    links += [] if is_box_only(os.readlink(name, dir_fd=fd)) else [join(path, name)]
            elif watch and _OBJECT_FOLDER.search(join(path, name)) and is_git_directory(folder, os.path.dirname(path)):
                del entries[name]
    _remove(folder, top, links)
    _require_none(closed)
    return bool(links)


def purge(folder: Folder, top: str, defuser: Defuser) -> list[str]:
    """Leaves nothing by which a box could steer or reach a git directory. No box may be able to write it.

    Returns the paths that were moved or removed. Raises OSError if it cannot, and then nothing needed is missing.
    """
    directories, others, linked, closed = [], [], [], list[str]()
    for path, _, entries in folder.walk(top, None, closed):
        directories += [path] if path == top or ("HEAD" in entries and is_git_directory(folder, path)) else []
        for name, entry in entries.items():
            if join(path, name).lower().endswith("/info/alternates"):
                raise OSError(errno.EXDEV, f"it borrows objects through {join(path, name)}")
            if not (entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)):
                others.append(join(path, name))
            # Git links the objects of a local clone, and takes no orders from them.
            elif entry.is_file() and not _OBJECT_FOLDER.search(path) and entry.stat().st_nlink > 1:
                linked.append(join(path, name))
    _require_none(closed)
    foreign = [path for path in others if not (_is_link(folder, path) and is_box_only(folder.readlink(path)))]
    _remove(folder, top, foreign)
    for path in linked:
        copy_file(folder, path, folder, path)
    moved = []
    for path in directories:
        # A linked work tree's directory is defused with its repository, which lets it keep its `commondir`.
        if path == top or not (
            path.rpartition("/")[0].endswith("/worktrees") and path.rsplit("/", 2)[0] in directories
        ):
            moved += defuser.defuse(folder, path)[1]
        if _is_link(folder, hooks := join(path, "hooks")):
            folder.remove(hooks)  # or the person could install none
    for path in others:
        folder.remove(path)
    return [*moved, *foreign]


def dissociate(folder: Folder, git_directory: str, stores_at: Callable[[str], list[str]]) -> None:
    """Gives a clone a copy of the objects that it borrows by a path which only the box has, as it would have outside.

    `stores_at` returns the machine's folders that hold what the box finds at a path, if they are the project's.
    """
    file = join(git_directory, ALTERNATES)
    lines = os.fsdecode(folder.read(file, _MAX_BYTES) or b"").splitlines()
    found = {line: stores_at(os.path.normpath(line)) for line in lines}
    if not (stores := {store for each in found.values() for store in each}):
        return
    for store in stores:
        with Folder(store) as source:
            names = [join(each.path, name) for each in source.walk() for name in each.entries]
            for name in sorted(filter(_OBJECT.fullmatch, names), key=lambda name: name.endswith(".idx")):
                if not folder.stat(copy := join(git_directory, f"objects/{name}")):
                    # Not its parents too, or a repository that is being deleted would come back.
                    with contextlib.suppress(FileExistsError), folder.parent(os.path.dirname(copy)) as (fd, last):
                        os.mkdir(last, 0o755, dir_fd=fd)
                        folder.give_to_owner(last, fd)
                    copy_file(source, name, folder, copy)
    if others := [line for line in lines if not found[line]]:
        folder.write(file, os.fsencode("".join(f"{line}\n" for line in others)))
    else:
        folder.remove(file)


def _is_link(folder: Folder, path: str) -> bool:
    return bool((info := folder.stat(path)) and stat.S_ISLNK(info.st_mode))


def _remove(folder: Folder, top: str, paths: list[str]) -> None:
    # Under any other name in its folder, a symlink could still be a branch or that branch's log.
    lines = [f"{path} -> {folder.readlink(path)}\n" for path in paths if _is_link(folder, path)]
    for path in paths:
        folder.remove(path)
    if lines:
        with contextlib.suppress(OSError):
            earlier = folder.read(join(top, REMOVED), _MAX_BYTES) or b""
            folder.write(join(top, REMOVED), earlier + os.fsencode("".join(lines)))


def _require_none(closed: list[str]) -> None:
    if closed:
        raise PermissionError(errno.EACCES, f"{closed[0]} cannot be read")
