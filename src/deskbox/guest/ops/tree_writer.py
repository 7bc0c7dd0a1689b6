"""Making directories match a listing, in place. Nothing else runs meanwhile, and an interrupted run can repeat."""

import os
import stat
from collections.abc import Iterator

from ..shared import inodes, tree_format
from ..shared.inodes import closing
from ..shared.tree_format import SPAN, Entry, listing_order
from .tree_reader import WalkEntry, errors_about, folder_of, is_sparse, open_inside, walk


def clear(folders: list[str], box: str, entries: Iterator[Entry]) -> str:
    """Deletes the files that differ from the listing. Returns "1" for each entry that stayed and "0" for the rest."""
    answer: list[str] = []
    to_remove: set[str] = set()

    def leave(folder: WalkEntry) -> None:
        if folder.path in to_remove:
            to_remove.remove(folder.path)
            with errors_about(folder.path):
                os.rmdir(folder.name, dir_fd=folder.folder)

    entry = next(entries, None)
    for found in walk(folders, leave):
        while entry and listing_order(entry.path) < listing_order(found.path):
            answer.append("0")
            entry = next(entries, None)
        with errors_about(found.path):
            if entry and entry.path == found.path and _can_stay(found, entry, box):
                answer.append("1")
                entry = next(entries, None)
            elif not found.is_entered:
                os.unlink(found.name, dir_fd=found.folder)
            elif found.path not in folders:
                to_remove.add(found.path)
    return "".join(answer) + "0" * (bool(entry) + sum(1 for _ in entries))


def _can_stay(found: WalkEntry, entry: Entry, box: str) -> bool:
    info = found.info
    if not (stat.S_ISREG(info.st_mode) and stat.S_ISREG(entry.mode)):
        return stat.S_ISDIR(info.st_mode) and stat.S_ISDIR(entry.mode)
    if entry.is_hard_link:
        return False
    if entry.mark == found.mark(box):
        return True
    if (info.st_nlink, info.st_size, is_sparse(info)) != (1, entry.size, entry.is_sparse):
        return False
    current = [(number, tree_format.digest_of(piece)) for number, piece in found.pieces()]
    return current == [(number, digest) for number, digest, _ in entry.pieces]


def fill(folders: list[str], stream: Iterator[bytes]) -> None:
    """Creates what is missing. The stream has every entry, and after each file that did not stay, its pieces."""
    tops = tree_format.top_folders(folders)
    levels: list[tuple[Entry, int]] = []

    def leave() -> None:
        """Sets a directory's metadata last, because creating files in it changes its times."""
        entry, fd = levels.pop()
        with errors_about(entry.path), closing(fd):
            _set_metadata(WalkEntry(fd, ".", entry.path), entry)
            if not levels:
                inodes.flush_file_system(fd)

    for entry in map(Entry.parse, stream):
        parent, _, name = entry.path.rpartition("/")
        while levels and levels[-1][0].path != parent:
            leave()
        with errors_about(entry.path):
            if entry.path in tops:
                levels.append((entry, os.open(entry.path, os.O_RDONLY | os.O_DIRECTORY)))
                continue
            folder = levels[-1][1]
            if entry.is_hard_link:
                with folder_of(entry.first_name, tops) as (source, first):
                    os.link(first, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
                continue
            _make(folder, name, entry, stream)
            if stat.S_ISDIR(entry.mode):
                levels.append((entry, open_inside(folder, name, os.O_DIRECTORY)))
            else:
                _set_metadata(WalkEntry(folder, name, entry.path), entry)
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


def _set_metadata(found: WalkEntry, entry: Entry) -> None:
    """Sets the metadata that differs, so an untouched file keeps its fingerprint. chown clears modes, so is first."""
    info, name, folder = found.info, found.name, found.folder
    if is_changed := (info.st_uid, info.st_gid) != (entry.uid, entry.gid):
        os.chown(name, entry.uid, entry.gid, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISLNK(entry.mode):
        if (current := found.attributes()) != entry.attributes:
            is_changed = True
            for key in current.keys() - entry.attributes.keys():
                os.removexattr(found.proc_path, key)
            for key, value in entry.attributes.items():
                os.setxattr(found.proc_path, key, bytes.fromhex(value))
        if is_changed or info.st_mode != entry.mode:
            os.chmod(name, stat.S_IMODE(entry.mode), dir_fd=folder)
    if (info.st_atime_ns, info.st_mtime_ns) != (times := (entry.atime_ns, entry.mtime_ns)):
        os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
