"""Writing a stack of layers as one layer of an OCI image."""

import errno
import os
import shutil
import stat
import tarfile

from .....guest.shared.inodes import attributes
from ..layers.marks import Mark
from ..layers.stack import Entry, Layers, is_public, join, mark_for
from ..users import IdMap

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

    def pack(self, paths: list[str], host: list[str], at: str) -> None:
        """Adds the layers at `paths`. `host` has those of the host image, if the archive is to lie on that."""
        machine = host[-1] if host and at else None  # the root tree has only copies, which the box owns
        layers = Layers(public_only=machine)
        top, under, whole = layers.top(paths), layers.stack(host), layers.stack([*paths, *host])
        pending: list[tuple[Entry, Mark]] = [(top, False)] if top else []
        while pending:
            entry, mark = pending.pop()
            name = join(at, entry.path)
            if entry.is_whiteout:
                folder, _, last = name.rpartition("/")
                if host:
                    self._tar.addfile(tarfile.TarInfo(join(folder, f".wh.{last}")))
                continue
            if name.rpartition("/")[2].startswith(".wh."):
                raise RuntimeError(f"an image cannot hold a name like /{name[-200:]}. Rename it, and take another")
            if isinstance(mark, str):  # an image has no redirects, so a renamed folder takes the host's files along
                entry = whole.folder(entry.path) or entry
            if _is_private(entry, machine):
                raise RuntimeError(f"/{name[-200:]} is private to the machine. Move its folder back, and take another")
            if name and stat.S_IFMT(entry.info.st_mode) in _KINDS:
                self._add(entry, name)
            # The kernel also makes new folders opaque. As a mount point, one would hide what another tree has there.
            if mark and under.folder(entry.path):
                self._tar.addfile(tarfile.TarInfo(join(name, ".wh..wh..opq")))
            is_complete = entry.stack is whole
            for last, child in sorted((entry.visible() if is_complete else entry.children()).items(), reverse=True):
                has_mark = child.is_folder and not is_complete
                pending.append((child, has_mark and mark_for(entry.below, last, child.below)))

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
        with entry.layer.opened(entry.stored_at, os.O_RDONLY) as fd:
            own = {name: value for name, value in attributes(fd).items() if name.startswith("user.")}
            member.pax_headers = {f"SCHILY.xattr.{name}": os.fsdecode(value) for name, value in own.items()}
            if member.isdir():
                return self._tar.addfile(member)
            member.size = info.st_size
            if member.size > 1 << 24 and member.size * 2 > shutil.disk_usage(self._disk).free:  # holes are filled
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with open(fd, "rb", closefd=False) as content:
                return self._tar.addfile(member, content)


def _is_private(entry: Entry, machine: str | None) -> bool:
    """Returns whether this is, or shows the files of, something of the machine's that not every user can read."""
    if not entry.is_folder:
        return entry.layer.path == machine and not is_public(entry.mode)
    found = (part.layer.look_up(part.path) for part in entry.parts if part.layer.path == machine)
    return any(each and not is_public(each[0].st_mode) for each in found)


def _id_in_box(number: int, rows: IdMap) -> int:
    return next((inside + number - outside for inside, outside, count in rows if 0 <= number - outside < count), 0)
