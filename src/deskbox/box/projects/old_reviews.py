"""Taking over the changes that an earlier release's runtime kept for review."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...projects.files import writer
from ...projects.files.content import copy_content
from ...projects.files.folder import Folder, join
from ...projects.mounted import MountedFolder
from ...runtimes import BoxConfig, OldReview, Runtime

_PREFIX = "before-upgrade"
_MAX_REFS_BYTES = 64 << 20
_OBJECT = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/[\w-]+\.(pack|idx))")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REF = re.compile(r"refs/(heads|tags)/(.+)|(?:refs/)?(stash|HEAD)")


async def adopt(runtime: Runtime, box: BoxConfig, folders: Sequence[MountedFolder]) -> list[str]:
    """Makes such changes pending in the box's private copies, if it is stopped and has any. Returns the notices."""
    notices = []
    for folder in (folder for folder in folders if folder.mount.review):
        if old := await runtime.export_old_review(box, folder.mount):
            notices += await folder.exchange(lambda: False)
            notices += await folder.run(functools.partial(_adopt, folder, old, box.folder / f"git-{_PREFIX}" / old.id))
            await runtime.drop_old_review(box, folder.mount)
    return notices


def _adopt(folder: MountedFolder, old: OldReview, kept: Path) -> list[str]:
    folder.copy.adopt(old.files, old.deleted, old.stamps)
    notices, own = [], {cover.path: cover.source for cover in folder.mounts[0].covers}
    with Folder(old.files) as files, Folder(folder.mount.source) as source:
        for dot_git in (path for path in folder.protections.dot_gits if files.stat(path)):
            refs = _hand_over(files, source, dot_git, own[dot_git]) if os.path.isdir(own.get(dot_git, "")) else []
            (kept / dot_git).parent.mkdir(parents=True, exist_ok=True)
            with Folder(kept) as top, files.parent(dot_git) as (parent, name):
                top.remove(dot_git)
                os.rename(name, kept / dot_git, src_dir_fd=parent)
            commits = f"Its commits are at {', '.join(refs[:10])}{', ...' * (len(refs) > 10)}. " if refs else ""
            notices.append(
                f"Before Deskbox was upgraded, this box had changed {folder.mount.target}/{dot_git}, which is no "
                f"longer applied as files. {commits}Its changes to files still wait for review. What it wrote in "
                f"{dot_git} is kept on the machine, in {kept / dot_git}."
            )
    return notices


def _hand_over(files: Folder, source: Folder, dot_git: str, own: str) -> list[str]:
    """Gives the box's own git directory the old objects, and the refs that differ under new names, which it returns.

    Under their own names, they could take a branch back to before what the person has committed since.
    """

    def fill(path: str, fd: int) -> None:
        with files.open(f"{dot_git}/{path}") as file:
            copy_content(file.fileno(), fd, os.fstat(file.fileno()).st_size)

    objects = [path for path in _files(files, dot_git, "objects") if _OBJECT.fullmatch(path)]
    edits = [writer.Edit(path, None, writer.Content(0o100444, functools.partial(fill, path))) for path in objects]
    names, theirs = [], _refs(source, dot_git)
    with Folder(own) as git:
        writer.write(git, edits, None)
        for name, value in sorted(_refs(files, dot_git).items()):
            if (match := _REF.fullmatch(name)) and value != theirs.get(name):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):  # no valid name
                    new_name = f"{_PREFIX}/{match[2] or match[3].replace('HEAD', 'detached')}"
                    git.write(f"refs/{match[1] or 'heads'}/{new_name}", f"{value}\n".encode())
                    names.append(new_name)
    return names


def _refs(folder: Folder, dot_git: str) -> dict[str, str]:
    """Reads refs without git, which would act on the settings that the box has written beside them."""

    def read(path: str) -> str:
        with contextlib.suppress(OSError):
            return os.fsdecode(folder.read(f"{dot_git}/{path}", _MAX_REFS_BYTES) or b"").strip()
        return ""

    found = {name: value for value, _, name in (line.partition(" ") for line in read("packed-refs").splitlines())}
    found |= {path: read(path) for path in ("HEAD", *_files(folder, dot_git, "refs"))}
    return {name: value for name, value in found.items() if _OBJECT_ID.fullmatch(value)}


def _files(folder: Folder, dot_git: str, start: str) -> Iterator[str]:
    for listing in folder.walk(f"{dot_git}/{start}"):
        names = (name for name, entry in listing.entries.items() if entry.is_file(follow_symlinks=False))
        yield from (join(listing.path, name).removeprefix(f"{dot_git}/") for name in names)
