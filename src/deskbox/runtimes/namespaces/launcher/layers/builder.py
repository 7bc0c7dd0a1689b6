"""Building a layer from entries of others, with their owners, modes, times, attributes, holes and hard links."""

import contextlib
import os
import stat

from .....guest.shared import inodes
from .....guest.shared.inodes import closing, copy_content
from ....snapshots import MAX_SINGLE_FSYNCS, SpaceGuard
from .. import kernel
from . import marks
from .stack import Entry


class Builder:
    """Builds one layer, in a place where nobody else can write. A folder must be added before its entries."""

    def __init__(self, root: str, *, trusted: bool = False) -> None:
        """A `trusted` layer is in the format that only the machine's root can use."""
        self._link_names = marks.LinkNames() if trusted else None
        self._root = os.open(os.path.dirname(root), os.O_RDONLY)
        self._name = os.path.basename(root)
        self._folders: list[tuple[str, os.stat_result, bytes]] = []
        self._first_links: dict[tuple[int, int], str] = {}
        self._linked: set[str] = set()
        self._open_parents: list[int] = []
        self._space = SpaceGuard(self._root)

    @property
    def size(self) -> int:
        return self._space.used_bytes

    def add(self, entry: Entry, *, mark: marks.Mark = False) -> None:
        info, target, here = entry.info, self._target(entry.path), self._root
        if entry.is_whiteout:
            return self.add_whiteout(entry.path)
        if entry.is_linked:
            if first := self._first_links.get((info.st_dev, info.st_ino)):
                self._linked.add(first)
                return os.link(self._target(first), target, src_dir_fd=here, dst_dir_fd=here, follow_symlinks=False)
            self._first_links[info.st_dev, info.st_ino] = entry.path
        self._space.reserve(info.st_blocks * 512)
        if entry.is_folder:
            os.mkdir(target, 0o700, dir_fd=here)
            with (
                entry.layer.opened(entry.stored_at) as source,
                closing(os.open(target, os.O_RDONLY, dir_fd=here)) as fd,
            ):
                os.fchown(fd, info.st_uid, info.st_gid)
                _copy_attributes(source, fd, skip="system.posix_acl_default")
                marks.write_mark(fd, mark, trusted=self._link_names is not None)
                default_acl = b""
                with contextlib.suppress(OSError):
                    default_acl = os.getxattr(source, "system.posix_acl_default")
                self._folders.append((entry.path, info, default_acl))
        elif stat.S_ISREG(info.st_mode):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with entry.content() as source, closing(os.open(target, flags, 0o600, dir_fd=here)) as fd:
                inodes.start_writeback(source)
                copy_content(source, fd, info.st_size)
                os.fchown(fd, info.st_uid, info.st_gid)
                _copy_attributes(source, fd)
                os.fchmod(fd, stat.S_IMODE(info.st_mode))
                os.utime(fd, ns=(info.st_atime_ns, info.st_mtime_ns))
        else:
            self._add_special(entry, target)
        return None

    def add_whiteout(self, path: str) -> None:
        os.mknod(self._target(path), stat.S_IFCHR, 0, dir_fd=self._root)

    def finish(self) -> None:
        """Sets the folders' modes, times and default ACLs, last because new entries change times and inherit ACLs."""
        if self._link_names:
            for path in self._linked:
                self._link_names.assign(os.path.join(f"/proc/self/fd/{self._root}", self._target(path)))
            os.setxattr(f"/proc/self/fd/{self._root}/{self._name}", marks.FORMAT, self._link_names.format)
        for path, info, default_acl in reversed(self._folders):
            with closing(os.open(self._target(path), os.O_RDONLY, dir_fd=self._root)) as fd:
                if default_acl:
                    os.setxattr(fd, "system.posix_acl_default", default_acl)
                os.fchmod(fd, stat.S_IMODE(info.st_mode))
                os.utime(fd, ns=(info.st_atime_ns, info.st_mtime_ns))

    def _target(self, path: str) -> str:
        """Returns a name for `path` that is short enough for a system call. Only the last two names stay valid."""
        target = f"{self._name}/{path}"
        if len(os.fsencode(target)) <= kernel.MAX_PATH_BYTES:
            return target
        folder, _, name = target.rpartition("/")
        self._open_parents.append(kernel.open_beneath(self._root, folder, os.O_PATH))
        if len(self._open_parents) > 2:
            os.close(self._open_parents.pop(0))
        return f"/proc/self/fd/{self._open_parents[-1]}/{name}"

    def _add_special(self, entry: Entry, target: str) -> None:
        info, here = entry.info, self._root
        if stat.S_ISLNK(info.st_mode):
            os.symlink(entry.symlink_target(), target, dir_fd=here)
        else:
            os.mknod(target, stat.S_IFMT(info.st_mode), dir_fd=here)
            os.chmod(target, stat.S_IMODE(info.st_mode), dir_fd=here)
        os.chown(target, info.st_uid, info.st_gid, dir_fd=here, follow_symlinks=False)
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns), dir_fd=here, follow_symlinks=False)


def flush(folder: str) -> None:
    paths = []
    for parent, _, names in os.walk(folder):
        paths += [parent, *(path for name in names if stat.S_ISREG(os.lstat(path := f"{parent}/{name}").st_mode))]
        if len(paths) > MAX_SINGLE_FSYNCS or len(parent) > len(folder) + 300:
            with closing(os.open(folder, os.O_RDONLY)) as fd:
                return inodes.flush_file_system(fd)
    for path in paths:
        with closing(os.open(path, os.O_RDONLY)) as fd:
            os.fsync(fd)
    return None


def delete(path: str) -> None:
    """Deletes a tree however deep it goes, which `shutil.rmtree` cannot do."""
    kernel.run("rm", "-rf", "--", path)


def _copy_attributes(source: int, target: int, skip: str = "") -> None:
    for name, value in inodes.attributes(source).items():
        if name != skip:
            os.setxattr(target, name, value)
