"""Applying a layer to the root of this process, which the caller has confined to the image."""

import contextlib
import errno
import os
import posixpath
import shutil
import stat
import tarfile
from typing import IO, BinaryIO, cast

from .archives import DAMAGE, open_tar

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_ATTRIBUTE = "SCHILY.xattr."
# A layer that unpacks to more than the disk holds must not take the last of it from the boxes.
_SPARE_BYTES = 256 << 20
_CHECK_EVERY = 16 << 20


def apply(blob: BinaryIO, has_owners: bool) -> None:
    """No path is checked for leading out: the kernel sees to that, for links too."""
    written: set[str] = set()
    folders: list[tuple[str, tarfile.TarInfo]] = []
    unchecked = _CHECK_EVERY
    try:
        with open_tar(blob) as tar:
            for member in tar:
                if (unchecked := unchecked + member.size + 4096) >= _CHECK_EVERY:
                    _require_room(member.size)
                    unchecked = 0
                path = _absolute(member.name)
                folder, name = posixpath.split(path)
                if name == _OPAQUE:
                    _empty(folder, written)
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
    except (*DAMAGE, ValueError, OverflowError) as error:
        raise RuntimeError(f"a layer is damaged ({error})") from None
    except OSError as error:
        raise RuntimeError(f"{error.filename or 'a layer'}: {error.strerror or error}") from None
    for path, member in folders:  # last, as making what is in a folder changes its time
        with contextlib.suppress(OSError, OverflowError, ValueError):
            os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


def _absolute(name: str) -> str:
    return "/" + posixpath.normpath(f"/{name}").lstrip("/")


def _require_room(size: int) -> None:
    usage = shutil.disk_usage("/")
    if usage.free - size < min(_SPARE_BYTES, usage.total // 20):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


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
        if key.startswith(f"{_ATTRIBUTE}user."):
            with contextlib.suppress(OSError):  # the overlay refuses its own, and not every disk has room
                os.setxattr(path, key.removeprefix(_ATTRIBUTE), os.fsencode(value), follow_symlinks=False)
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


def _empty(folder: str, written: set[str]) -> None:
    """Of what lower layers put there. This layer's own entries may come before its marker."""
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        path = posixpath.join(folder, name)
        if path not in written:
            _remove(path)
        elif _is_folder(path):
            _empty(path, written)
