"""Reading a snapshot's directories through descriptors, so that no symlink is followed and no tree is too deep."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator

from ..core.connection import describe
from ..shared import inodes, tree_format
from ..shared.inodes import closing
from ..shared.mount_calls import mount_points
from ..shared.protocol import GuestError
from ..shared.tree_format import SPAN, Entry

# The errors for a path that was removed or replaced after it was listed.
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# A change within one tick of the file system's clock leaves a file's times as they are.
_MAX_TICK_NS = 2 * 10**9


class WalkEntry:
    """A file that `walk` has reached. Its descriptor is valid only until the walk continues."""

    def __init__(self, folder: int, name: str, path: str) -> None:
        self.folder, self.name, self.path = folder, name, path
        self.info = os.lstat(name, dir_fd=folder)
        self.is_entered = stat.S_ISDIR(self.info.st_mode)

    @property
    def proc_path(self) -> str:
        """A path to the file, for system calls that take no directory descriptor."""
        return f"/proc/self/fd/{self.folder}/{self.name}"

    def mark(self, box: str) -> str:
        return f"{box} {self.info.st_ino} {self.info.st_ctime_ns} {self.info.st_mtime_ns} {self.info.st_size}"

    def attributes(self) -> dict[str, str]:
        found = {} if stat.S_ISLNK(self.info.st_mode) else inodes.attributes(self.proc_path)
        return {name: value.hex() for name, value in found.items()}

    def pieces(self) -> Iterator[tuple[int, bytes]]:
        with closing(open_inside(self.folder, self.name)) as fd:
            inodes.start_writeback(fd)
            number = 0
            while (number := inodes.next_data(fd, number * SPAN) // SPAN) * SPAN < self.info.st_size:
                data = os.pread(fd, min(SPAN, self.info.st_size - number * SPAN), number * SPAN)
                if piece := tree_format.pack_piece(data):
                    yield number, piece
                number += 1


def open_inside(folder: int, name: str, flags: int = 0) -> int:
    flags |= os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        return os.open(name, flags | os.O_NOATIME, dir_fd=folder)
    except PermissionError:
        return os.open(name, flags, dir_fd=folder)


@contextlib.contextmanager
def folder_of(path: str, tops: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yields a descriptor of the directory that holds `path`, and the file's name in it."""
    top = next(top for top in tops if tree_format.is_under(path, [top]))
    *parents, name = f".{path.removeprefix(top)}".split("/")
    fd = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for parent in parents:
            fd, outer = open_inside(fd, parent, os.O_DIRECTORY), fd
            os.close(outer)
        yield fd, name
    finally:
        os.close(fd)


@contextlib.contextmanager
def errors_about(path: str, *, may_vanish: bool = False) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not (may_vanish and error.errno in _VANISHED):
            raise GuestError(describe(error)["code"], f"{error.strerror}: {path[-200:]}") from None


def walk(folders: list[str], on_leaving: Callable[[WalkEntry], None] = lambda _: None) -> Iterator[WalkEntry]:
    """Yields files in listing order, skipping other mounts. Clear `is_entered` to skip a directory's content."""
    foreign = mount_points("/proc/self/mountinfo").difference(folders)
    for top in tree_format.top_folders(folders):
        with errors_about(top, may_vanish=True):  # an image need not have it
            levels: list[tuple[WalkEntry | None, int, list[str]]] = [(None, os.open(top, os.O_RDONLY), ["."])]
            while levels:
                parent, fd, names = levels[-1]
                if not names:
                    os.close(levels.pop()[1])
                    if parent:
                        on_leaving(parent)
                    continue
                name = names.pop()
                if (path := f"{parent.path}/{name}" if parent else top) not in foreign:
                    with errors_about(path, may_vanish=True):
                        yield (found := WalkEntry(fd, name, path))
                        if found.is_entered:
                            inner = open_inside(fd, name, os.O_DIRECTORY)
                            levels.append((found, inner, sorted(os.listdir(inner), reverse=True)))


class Lister:
    """Lists files. It reads only those with unknown fingerprints, and passes only unknown pieces to `on_piece`."""

    def __init__(self, box: str, known: Iterable[Entry], on_piece: Callable[[bytes], object]) -> None:
        self._box, self._on_piece = box, on_piece
        self._pieces_by_mark: dict[str, Iterable[tuple[int, str, int]]] = {}
        self._digests: set[str] = set()
        self._first_names: dict[tuple[int, int], str] = {}
        self._settled_before = time.time_ns() - _MAX_TICK_NS
        for entry in known:
            self._pieces_by_mark[entry.mark] = entry.pieces
            self._digests.update(digest for _, digest, _ in entry.pieces)

    def entries(self, folders: list[str], under: list[str]) -> Iterator[Entry]:
        for found in walk(folders):
            if found.path in folders:  # a hard link cannot cross mounts
                self._first_names.clear()
            elif not (tree_format.is_under(found.path, under) or any(f"{u}/".startswith(found.path) for u in under)):
                found.is_entered = False
                continue
            if not (stat.S_ISCHR(found.info.st_mode) or stat.S_ISBLK(found.info.st_mode)):
                with errors_about(found.path, may_vanish=True):
                    yield self._entry(found)

    def _entry(self, found: WalkEntry) -> Entry:
        info = found.info
        entry = Entry(
            found.path, info.st_mode, info.st_uid, info.st_gid, info.st_atime_ns, info.st_mtime_ns, found.attributes()
        )
        if stat.S_ISLNK(info.st_mode):
            entry = entry._replace(link=os.readlink(found.name, dir_fd=found.folder))
        elif stat.S_ISREG(info.st_mode):
            mark = found.mark(self._box)
            if (pieces := self._pieces_by_mark.get(mark)) is None:
                pieces = [self._add_piece(*each) for each in found.pieces()]
            if info.st_nlink > 1:
                self._pieces_by_mark[mark] = pieces
            if info.st_ctime_ns >= self._settled_before:
                mark = ""
            entry = entry._replace(size=info.st_size, is_sparse=is_sparse(info), mark=mark, pieces=pieces)
        if info.st_nlink > 1 and not stat.S_ISDIR(info.st_mode):
            entry = entry._replace(first_name=self._first_names.setdefault((info.st_dev, info.st_ino), found.path))
        return entry

    def _add_piece(self, number: int, piece: bytes) -> tuple[int, str, int]:
        if (digest := tree_format.digest_of(piece)) not in self._digests:
            self._digests.add(digest)
            self._on_piece(piece)
        return number, digest, len(piece)


def is_sparse(info: os.stat_result) -> bool:
    return info.st_blocks * 512 < info.st_size
