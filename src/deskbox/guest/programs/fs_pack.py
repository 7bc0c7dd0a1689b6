"""Writes files as an image layer, which is a tar archive in which a name that starts with `.wh.` is a deletion."""

import os
import stat
import tarfile
from collections.abc import Callable, Iterator

_READ_SIZE = 1 << 20
_CAPABILITY = "security.capability"
_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
    stat.S_IFCHR: tarfile.CHRTYPE,
    stat.S_IFBLK: tarfile.BLKTYPE,
}


class Packer:
    """Headers are made by hand, as tarfile would look up owners' names, with libraries that the image chooses."""

    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted = is_wanted
        self._first_names: dict[tuple[int, int], str] = {}

    def pack(self, items: list[list[str]]) -> Iterator[bytes]:
        """Yields the layer. Each item is a path, and `deleted`, `entry`, or `tree` for all that is below it too."""
        pending = items[::-1]
        while pending:
            path, kind = pending.pop()
            if kind == "deleted":
                folder, _, name = path.rpartition("/")
                yield _encoded(tarfile.TarInfo(f"{folder}/.wh.{name}"[1:]))
                continue
            info = os.lstat(path)
            if stat.S_IFMT(info.st_mode) in _TYPES:
                yield from self._entry(path, info)
            if kind == "tree" and stat.S_ISDIR(info.st_mode):
                below = (f"{path}/{name}" for name in sorted(os.listdir(path), reverse=True))
                pending += ([each, kind] for each in below if self._is_wanted(each))
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _entry(self, path: str, info: os.stat_result) -> Iterator[bytes]:
        header = tarfile.TarInfo(path[1:])
        header.type, header.mode = _TYPES[stat.S_IFMT(info.st_mode)], stat.S_IMODE(info.st_mode)
        header.uid, header.gid, header.mtime = info.st_uid, info.st_gid, int(info.st_mtime)
        if header.issym():
            header.linkname = os.readlink(path)
        elif header.ischr() or header.isblk():
            header.devmajor, header.devminor = os.major(info.st_rdev), os.minor(info.st_rdev)
        elif header.isreg():
            first = self._first_names.setdefault((info.st_dev, info.st_ino), path) if info.st_nlink > 1 else path
            if first == path:
                header.size = info.st_size
            else:
                header.type, header.linkname = tarfile.LNKTYPE, first[1:]
            if value := capability(path, info):
                header.pax_headers = {f"SCHILY.xattr.{_CAPABILITY}": value.decode(errors="surrogateescape")}
        yield _encoded(header)
        if header.size:
            yield from _content(path, header.size)


def capability(path: str, info: os.stat_result) -> bytes:
    """Returns a program's file capabilities, the one extended attribute that every engine keeps."""
    try:
        return os.getxattr(path, _CAPABILITY) if stat.S_ISREG(info.st_mode) and info.st_mode & 0o111 else b""
    except OSError:
        return b""


def _encoded(header: tarfile.TarInfo) -> bytes:
    return header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _content(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        for offset in range(0, size, _READ_SIZE):
            length = min(_READ_SIZE, size - offset)
            yield file.read(length).ljust(length, b"\0")  # a file in a volume can shrink meanwhile
    yield bytes(-size % tarfile.BLOCKSIZE)
