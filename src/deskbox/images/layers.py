"""Unpacking a layer into the root of this process, which the caller has confined to the image with chroot."""

import contextlib
import errno
import os
import posixpath
import shutil
import stat
import tarfile
from typing import IO, BinaryIO, cast

from .archives import READ_ERRORS, open_tar

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_XATTR_PREFIX = "SCHILY.xattr."
# A layer that unpacks to more than the disk holds must not take the last of it from the boxes.
_MIN_FREE_BYTES = 256 << 20
_CHECK_INTERVAL_BYTES = 16 << 20


def apply(blob: BinaryIO, has_owners: bool) -> None:
    """Unpacks a layer and applies its whiteouts. Paths need no check, as the kernel keeps them inside the root."""
    written: set[str] = set()
    folders: list[tuple[str, tarfile.TarInfo]] = []
    unchecked = _CHECK_INTERVAL_BYTES
    try:
        with open_tar(blob) as tar:
            for member in tar:
                if (unchecked := unchecked + member.size + 4096) >= _CHECK_INTERVAL_BYTES:
                    _require_free_space(member.size)
                    unchecked = 0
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


def _require_free_space(size: int) -> None:
    usage = shutil.disk_usage("/")
    if usage.free - size < min(_MIN_FREE_BYTES, usage.total // 20):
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
