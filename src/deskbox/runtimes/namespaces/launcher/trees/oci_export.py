"""Writing a stack of layers as one layer of an OCI image."""

import errno
import os
import shutil
import stat
import tarfile

from .....guest.shared.inodes import attributes
from ..users import IdMap
from .stack import Entry, join

_KINDS = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


class Packer:
    """Adds the entries of a stack of layers to a tar archive, with the ids that the box sees."""

    def __init__(self, tar: tarfile.TarFile, uids: IdMap, gids: IdMap, disk: str) -> None:
        self._tar, self._maps, self._disk = tar, (uids, gids), disk
        self._first_links: dict[tuple[int, int], str] = {}

    def pack(self, top: Entry, at: str, *, with_deletions: bool) -> None:
        pending = [top]
        while pending:
            entry = pending.pop()
            name = join(at, entry.path)
            if entry.is_whiteout:
                folder, _, last = name.rpartition("/")
                if with_deletions:
                    self._tar.addfile(tarfile.TarInfo(join(folder, f".wh.{last}")))
                continue
            if name.rpartition("/")[2].startswith(".wh."):
                raise RuntimeError(f"an image cannot hold a name like /{name[-200:]}. Rename it, and take another")
            if name and stat.S_IFMT(entry.info.st_mode) in _KINDS:
                self._add(entry, name)
            if entry.is_opaque and with_deletions:
                self._tar.addfile(tarfile.TarInfo(join(name, ".wh..wh..opq")))
            pending += [child for _, child in sorted(entry.children().items(), reverse=True)]

    def _add(self, entry: Entry, name: str) -> None:
        info, member = entry.info, tarfile.TarInfo(name)
        member.type, member.mode, member.mtime = _KINDS[stat.S_IFMT(info.st_mode)], info.st_mode & 0o7777, info.st_mtime
        member.uid, member.gid = map(_id_in_box, (info.st_uid, info.st_gid), self._maps)
        if member.isreg() and (first := self._first_links.setdefault((info.st_dev, info.st_ino), name)) != name:
            member.type, member.linkname = tarfile.LNKTYPE, first
        elif member.issym():
            member.linkname = entry.symlink_target()
        if not (member.isreg() or member.isdir()):
            return self._tar.addfile(member)
        with entry.layer.opened(entry.path, os.O_RDONLY) as fd:
            own = {name: value for name, value in attributes(fd).items() if name.startswith("user.")}
            member.pax_headers = {f"SCHILY.xattr.{name}": os.fsdecode(value) for name, value in own.items()}
            if member.isdir():
                return self._tar.addfile(member)
            member.size = info.st_size
            if member.size > 1 << 24 and member.size * 2 > shutil.disk_usage(self._disk).free:  # holes are filled
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with open(fd, "rb", closefd=False) as content:
                return self._tar.addfile(member, content)


def _id_in_box(number: int, rows: IdMap) -> int:
    return next((inside + number - outside for inside, outside, count in rows if 0 <= number - outside < count), 0)
