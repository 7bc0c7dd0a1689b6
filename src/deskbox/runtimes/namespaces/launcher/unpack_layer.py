"""The job that unpacks a layer. It writes through an overlay, so the kernel records deletions in its own way."""

import contextlib
import os
import posixpath
import shutil
import stat
import sys
import tarfile
from pathlib import PurePosixPath
from typing import IO, BinaryIO, cast

from ....guest.shared import mount_calls
from ....images.archives import READ_ERRORS, open_tar
from ...confinement import CAPABILITIES
from ...snapshots import SpaceGuard
from . import kernel, users
from .host_view import HostViews
from .jobs import JobResult, Message, enter_own_mounts
from .overlay import mount_overlay

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_XATTR_PREFIX = "SCHILY.xattr."


def unpack(request: Message, fds: list[int]) -> JobResult:
    """Unpacks a layer into `root` in the request's folder. `fds` has the blob, and any user namespace."""
    blob, *namespaces = fds
    if request["privileged"]:
        namespaces = [users.privileged_namespace(request["uids"], request["gids"])]
    else:
        mount_calls.setns(namespaces.pop())
    enter_own_mounts()
    id_map = namespaces[0] if namespaces else None
    views = HostViews(f"{request['folder']}/views", id_map, request["skeleton"])
    os.chdir(request["folder"])
    owner = (request["uids"][0][1], request["gids"][0][1]) if request["privileged"] else (0, 0)
    _make_layers(request["trees"], owner)
    mount_overlay(request["lower"] or ["nothing"], "root", "work", "merged", plain=True)
    for tree in request["trees"]:
        _mount_over_machine(tree, views)
    os.chdir("merged")
    for namespace in namespaces:
        mount_calls.setns(namespace)
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
    os.chroot(".")
    kernel.limit_capabilities(CAPABILITIES.values())
    # From here on an import would run the image's code.
    sys.path.clear()
    sys.meta_path.clear()
    with open(blob, "rb") as file:
        _extract(file, has_owners=len(request["uids"]) > 1 or request["privileged"])
    return {}, []


def _make_layers(trees: list[Message], owner: tuple[int, int]) -> None:
    """Makes a layer for the root, and one for each of the host image's trees on the machine's folders."""
    for name in ("work", "merged", "nothing", *(f"{tree['name']}-work" for tree in trees)):
        os.mkdir(name)
    folders, layers = {"root"}, {"/": "root"}
    for tree in trees:  # outer ones first
        # The mount point is in the new layer, where it covers any symlink that the layers below have on its way.
        path = PurePosixPath(tree["at"])
        outer = next(parent for parent in path.parents if str(parent) in layers)
        mount_point = layers[str(outer)] / path.relative_to(outer)
        folders |= {tree["name"], str(mount_point), *map(str, mount_point.parents[:-1])}
        layers[tree["at"]] = tree["name"]
    for folder in sorted(folders):
        os.mkdir(folder)
        os.chown(folder, *owner)


def _mount_over_machine(tree: Message, views: HostViews) -> None:
    name, at, lower = tree["name"], tree["at"], [*filter(os.path.isdir, tree["lower"])]
    try:
        mount_overlay([*lower, *views.layers(name, at)], name, f"{name}-work", f"merged{at}", plain=True)
    except OSError:  # boxes then go without the machine's folder too
        mount_overlay(lower or ["nothing"], name, f"{name}-work", f"merged{at}", plain=True)


def _extract(blob: BinaryIO, has_owners: bool) -> None:
    """Unpacks a layer and applies its whiteouts. Paths need no check, as chroot keeps them inside the image."""
    written: set[str] = set()
    folders: list[tuple[str, tarfile.TarInfo]] = []
    space = SpaceGuard("/")  # a layer that is larger than the disk must not take the last of it from the boxes
    try:
        with open_tar(blob) as tar:
            for member in tar:
                space.reserve(member.size + 4096)
                path = _absolute(member.name)
                folder, name = posixpath.split(path)
                if name == _OPAQUE:
                    _clear_opaque_folder(folder, written)
                elif name.startswith(_WHITEOUT):
                    if name.removeprefix(_WHITEOUT) not in ("", ".", ".."):
                        _remove(posixpath.join(folder, name.removeprefix(_WHITEOUT)))
                elif name and not (member.ischr() or member.isblk()):
                    _create(tar, member, path, has_owners)
                    if member.isdir():
                        folders.append((path, member))
                    while path != "/" and path not in written:
                        written.add(path)
                        path = posixpath.dirname(path)
    except (*READ_ERRORS, ValueError, OverflowError) as error:
        raise RuntimeError(f"a layer is damaged ({error})") from None
    except OSError as error:
        raise RuntimeError(f"{error.filename or 'a layer'}: {error.strerror or error}") from None
    for path, member in folders:  # last, as creating a folder's entries changes its time
        with contextlib.suppress(OSError, OverflowError, ValueError):
            os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


def _absolute(name: str) -> str:
    return "/" + posixpath.normpath(f"/{name}").lstrip("/")


def _create(tar: tarfile.TarFile, member: tarfile.TarInfo, path: str, has_owners: bool) -> None:
    if not os.path.isdir(parent := posixpath.dirname(path)):
        os.makedirs(os.path.realpath(parent), 0o755, exist_ok=True)
    if not (member.isdir() and _is_folder(path)):
        _remove(path)
        if member.isdir():
            os.mkdir(path, 0o700)
        elif member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk():
            os.link(_absolute(member.linkname), path, follow_symlinks=False)
            return
        elif member.isfifo():
            os.mkfifo(path, 0o600)
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), file, 1 << 20)
    if has_owners:
        with contextlib.suppress(OSError, OverflowError):  # an id beyond the box's stays root's
            os.lchown(path, member.uid, member.gid)
    for key, value in member.pax_headers.items():
        if key.startswith(f"{_XATTR_PREFIX}user."):
            with contextlib.suppress(OSError):  # the overlay refuses its own attributes, and space may be short
                os.setxattr(path, key.removeprefix(_XATTR_PREFIX), os.fsencode(value), follow_symlinks=False)
    if not member.issym():
        os.chmod(path, stat.S_IMODE(member.mode))
    with contextlib.suppress(OverflowError, ValueError):
        os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except IsADirectoryError:
        shutil.rmtree(path)


def _clear_opaque_folder(folder: str, written: set[str]) -> None:
    """Removes what lower layers put in a folder. This layer's entries stay, as they may precede its opaque marker."""
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        path = posixpath.join(folder, name)
        if path not in written:
            _remove(path)
        elif _is_folder(path):
            _clear_opaque_folder(path, written)
