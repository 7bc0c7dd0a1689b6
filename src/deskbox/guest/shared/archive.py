"""Directories as tar streams. The CLI also unpacks onto the host with this, so an archive is not trusted."""

from __future__ import annotations

import contextlib
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO

from .protocol import CHUNK, GuestError
from .staging import NEW_TEMP_PREFIX, Uninterrupted, UnnamedFile, temp_name

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def pack(folder: str, stream: IO[bytes]) -> int:
    """Writes the content of `folder`, and returns the number of entries. Symlinks are not followed."""
    with tarfile.open(fileobj=stream, mode="w|", bufsize=CHUNK, format=tarfile.PAX_FORMAT) as archive:
        archive.copybufsize = CHUNK  # type: ignore[attr-defined]
        for name in sorted(os.listdir(folder)):
            archive.add(os.path.join(folder, name), name, filter=lambda member: None if member.isdev() else member)
        return len(archive.getmembers())


def unpack(stream: IO[bytes], folder: str) -> int:
    """Unpacks a tar stream, compressed or not, into `folder`, and returns the number of entries.

    No symlink below `folder` is followed, so nothing lands outside it. Owners and set-id bits are dropped.
    """
    os.makedirs(folder, exist_ok=True)
    top = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    count = 0
    try:
        with tarfile.open(fileobj=stream, mode="r|*", tarinfo=_StrictHeader) as archive:
            for member in archive:
                if _parts(member.name) and not member.isdev():
                    _extract(archive, member, top)
                    count += 1
    except (tarfile.TarError, EOFError, zlib.error) as error:
        message = f"it is not a complete tar archive ({error}); {count} entries were unpacked"
        raise GuestError("invalid", message) from None
    finally:
        os.close(top)
    return count


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> _StrictHeader:
        # tarfile accepts a stream that is cut off between two entries as complete.
        if len(buf) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it ends early")
        return super().frombuf(buf, encoding, errors)


def _parts(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise GuestError("invalid", f"the archive's entry {name!r} points outside the directory")
    return parts


@contextlib.contextmanager
def _folder(top: int, parts: list[str]) -> Iterator[int]:
    fd = os.dup(top)
    try:
        for part in parts:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, 0o755, dir_fd=fd)
            try:
                inner = os.open(part, _FOLDER, dir_fd=fd)
            except NotADirectoryError:
                raise GuestError("invalid", f"{'/'.join(parts)!r} leads through a symlink or a file") from None
            os.close(fd)
            fd = inner
        yield fd
    finally:
        os.close(fd)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, top: int) -> None:
    *parents, name = _parts(member.name)
    if member.isdir():
        with _folder(top, [*parents, name]) as fd:
            os.fchmod(fd, member.mode & 0o777 | 0o700)
        return

    def set_metadata(fd: int) -> None:
        os.fchmod(fd, member.mode & 0o777)
        os.utime(fd, (member.mtime, member.mtime))

    with _folder(top, parents) as fd:
        if member.issym():
            with _renamed_to(name, fd) as temp:
                os.symlink(member.linkname, temp, dir_fd=fd)
        elif member.islnk():
            *source_parents, source = _parts(member.linkname)
            with _folder(top, source_parents) as source_fd, _renamed_to(name, fd) as temp:
                os.link(source, temp, src_dir_fd=source_fd, dst_dir_fd=fd, follow_symlinks=False)
        elif content := archive.extractfile(member):
            with UnnamedFile(".", fd) as staged:
                with open(staged.fd, "wb", closefd=False) as file:
                    shutil.copyfileobj(content, file, CHUNK)
                with _renamed_to(name, fd) as temp:
                    staged.save_as(temp, set_metadata, fd)


@contextlib.contextmanager
def _renamed_to(name: str, folder: int) -> Iterator[str]:
    """Yields a temporary name for the block to create, which then replaces `name`."""
    temp = temp_name(NEW_TEMP_PREFIX)
    with Uninterrupted():
        try:
            yield temp
            os.rename(temp, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temp, dir_fd=folder)
