"""Making folders match a listing, in place. Nothing else runs meanwhile, and whatever was cut short can be repeated."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from ..shared import inodes, tree_format
from ..shared.tree_format import SPAN, Entry, order
from .tree_reader import Found, closing, folder_of, is_sparse, naming, open_inside, walk


def clear(folders: list[str], box: str, entries: Iterator[Entry]) -> str:
    """Deletes all that cannot stay, which makes room for the rest. Returns a 1 for each entry that can, else a 0."""
    answer: list[str] = []
    doomed: set[str] = set()

    def leave(folder: Found) -> None:
        if folder.path in doomed:
            doomed.remove(folder.path)
            with naming(folder.path):
                os.rmdir(folder.name, dir_fd=folder.folder)

    entry = next(entries, None)
    for found in walk(folders, leave):
        while entry and order(entry.path) < order(found.path):
            answer.append("0")
            entry = next(entries, None)
        with naming(found.path):
            if entry and entry.path == found.path and _can_stay(found, entry, box):
                answer.append("1")
                entry = next(entries, None)
            elif not found.is_entered:
                os.unlink(found.name, dir_fd=found.folder)
            elif found.path not in folders:
                doomed.add(found.path)
    return "".join(answer) + "0" * (bool(entry) + sum(1 for _ in entries))


def _can_stay(found: Found, entry: Entry, box: str) -> bool:
    info = found.info
    if not (stat.S_ISREG(info.st_mode) and stat.S_ISREG(entry.mode)):
        return stat.S_ISDIR(info.st_mode) and stat.S_ISDIR(entry.mode)
    if entry.is_further_name:
        return False
    if entry.mark == found.mark(box):
        return True
    if (info.st_nlink, info.st_size, is_sparse(info)) != (1, entry.size, entry.is_sparse):
        return False
    there = [(number, tree_format.digest_of(piece)) for number, piece in found.pieces()]
    return there == [(number, digest) for number, digest, _ in entry.pieces]


def fill(folders: list[str], stream: Iterator[bytes]) -> None:
    """The stream has every entry, and after each file that did not stay, its pieces."""
    tops = tree_format.tops(folders)
    levels: list[tuple[Entry, int]] = []

    def leave() -> None:
        """Last, as what is made in a folder changes its time."""
        entry, fd = levels.pop()
        with naming(entry.path), closing(fd):
            _describe(Found(fd, ".", entry.path), entry)
            if not levels:
                inodes.flush_file_system(fd)

    for entry in map(Entry.parse, stream):
        parent, _, name = entry.path.rpartition("/")
        while levels and levels[-1][0].path != parent:
            leave()
        with naming(entry.path):
            if entry.path in tops:
                levels.append((entry, os.open(entry.path, os.O_RDONLY | os.O_DIRECTORY)))
                continue
            folder = levels[-1][1]
            if entry.is_further_name:
                with folder_of(entry.first_name, tops) as (source, first):
                    os.link(first, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
                continue
            _make(folder, name, entry, stream)
            if stat.S_ISDIR(entry.mode):
                levels.append((entry, open_inside(folder, name, os.O_DIRECTORY)))
            else:
                _describe(Found(folder, name, entry.path), entry)
    while levels:
        leave()


def _make(folder: int, name: str, entry: Entry, stream: Iterator[bytes]) -> None:
    try:
        if stat.S_ISDIR(entry.mode):
            os.mkdir(name, 0o700, dir_fd=folder)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.link, name, dir_fd=folder)
        elif stat.S_ISREG(entry.mode):
            with closing(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)) as fd:
                _write(fd, entry, stream)
        else:
            os.mknod(name, stat.S_IFMT(entry.mode), dir_fd=folder)
    except FileExistsError:  # it stayed
        pass


def _write(fd: int, entry: Entry, stream: Iterator[bytes]) -> None:
    end = 0

    def fill_up_to(start: int) -> None:
        for at in range(end, 0 if entry.is_sparse else start, SPAN):
            _write_at(fd, bytes(min(SPAN, start - at)), at)

    for number, _, _ in entry.pieces:
        for offset, data in tree_format.unpack_piece(next(stream)):
            fill_up_to(start := number * SPAN + offset)
            _write_at(fd, data, start)
            end = start + len(data)
    fill_up_to(entry.size)
    os.ftruncate(fd, entry.size)


def _write_at(fd: int, data: bytes, start: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(fd, data[done:], start + done)


def _describe(found: Found, entry: Entry) -> None:
    """Only what differs is set, so an untouched file keeps its mark. Each step can undo a later one."""
    info, name, folder = found.info, found.name, found.folder
    if is_changed := (info.st_uid, info.st_gid) != (entry.uid, entry.gid):
        os.chown(name, entry.uid, entry.gid, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISLNK(entry.mode):
        if (there := found.attributes()) != entry.attributes:
            is_changed = True
            for key in there.keys() - entry.attributes.keys():
                os.removexattr(found.address, key)
            for key, value in entry.attributes.items():
                os.setxattr(found.address, key, bytes.fromhex(value))
        if is_changed or info.st_mode != entry.mode:
            os.chmod(name, stat.S_IMODE(entry.mode), dir_fd=folder)
    if (info.st_atime_ns, info.st_mtime_ns) != (times := (entry.atime_ns, entry.mtime_ns)):
        os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
