"""The two sides of a private copy with their base, for the length of one operation, and writing to the box's side."""

import dataclasses
import errno
import functools
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...guest.shared.whiteouts import is_whiteout
from ...runtimes.snapshots import SpaceGuard
from ..files import writer
from ..files.content import copy_content
from ..files.folder import VANISHED, Folder, open_file, stamp_of
from ..files.writer import Content, Edit, RefusedError
from .base import Base, Row, State, pack
from .sides import BoxSide, Found, HostSide, digest_of_bytes, digest_of_file, mode_of, parse_attributes, user_attributes

NO_SPACE = "no_space"

# The base is saved after each batch, so that a copy that is interrupted goes on from there.
_BATCH_FILES, _BATCH_BYTES = 2000, 256 << 20


class Pending(NamedTuple):
    """A path that the box has changed, and that differs from the person's."""

    path: str
    base: Row | None
    host: Found | None
    box: Found | None
    is_conflict: bool


class Inflow(NamedTuple):
    """A path at which the box is to get the person's version."""

    path: str
    host: os.stat_result | None
    box: os.stat_result | None


class Checkout(NamedTuple):
    """A file that is to get the `new` content in the box if it has the `old`. None stands for no file."""

    path: str
    old: bytes | None
    new: bytes | None
    mode: int


@dataclasses.dataclass
class Pair:
    base: Base
    host: HostSide
    box: BoxSide
    staging: Folder
    mount_sources: Mapping[str, str]
    """The paths that a box may have mounted from the copy, which must keep their inodes."""

    def __post_init__(self) -> None:
        self.space = SpaceGuard(self.box.folder.fd)

    def forget_open_folders(self) -> None:
        self.host.parents.close()
        self.box.parents.close()

    def agree(self, path: str, host: Found | None, box: Found | None) -> None:
        """Records that both sides have the same version."""
        self.base.put(path, host and box and Row(host.state, host.secret, host.stamp, box.stamp))
        self.box.known.pop(path, None)

    def write_to_box(self, edits: Sequence[Edit]) -> writer.Written:
        emptied = {edit.path for edit in edits if edit.new is None and self._is_mounted_file(edit.path)}
        edits = [self._with_whiteouts(edit, edit.path in emptied) for edit in edits]
        written = writer.write(self.box.folder, edits, None, self.staging)
        self.forget_open_folders()
        for path in written.stamps:
            self.box.known.pop(path, None)
        for path in emptied.intersection(written.stamps):
            with self.box.folder.open(path) as file:
                os.fchmod(file.fileno(), os.fstat(file.fileno()).st_mode | stat.S_ISVTX)
        return written

    def _is_mounted_file(self, path: str) -> bool:
        if path not in self.mount_sources:
            return False
        return all((info := side.stat(path)) and stat.S_ISREG(info.st_mode) for side in (self.host, self.box))

    def _with_whiteouts(self, edit: Edit, is_emptied: bool) -> Edit:
        if edit.expected is None and edit.path in self.mount_sources and is_whiteout(info := self.box.stat(edit.path)):
            edit = dataclasses.replace(edit, expected=stamp_of(info))
        return dataclasses.replace(edit, new=Content(stat.S_IFREG | 0o644), in_place=True) if is_emptied else edit

    def check_out(self, checkouts: Sequence[Checkout], *, dry_run: bool) -> list[str]:
        """Returns the paths that had the old content, and now have the new."""
        edits = []
        for path, old, new, mode in checkouts:
            found = self.box.look(path, None, is_fresh=True)
            if (found and found.state.digest) == (None if old is None else digest_of_bytes(old)):
                content = None if new is None else Content(mode, fill_with(new))
                edits.append(Edit(path, stamp_of(found and found.info), content, path in self.mount_sources))
        refused = {} if dry_run else self.write_to_box(edits).refused
        return [edit.path for edit in edits if edit.path not in refused]

    def bring_in(self, inflows: Sequence[Inflow]) -> dict[str, str]:
        """Gives the box the person's version of these paths. Returns those for which that failed, and why."""
        files = [each for each in inflows if each.host and not stat.S_ISDIR(each.host.st_mode)]
        # Folders come first, open to their owner for now. So does a file for which a folder has to go.
        first = [each for each in inflows if not each.host or _is_folder(each.host) or _is_folder(each.box)]
        refused = self._bring_in_batch(first, stat.S_IRWXU)
        for batch in _batches([each for each in files if not _is_folder(each.box)]):
            refused |= self._bring_in_batch(batch)
        closed = [each for each in first if each.host and _is_folder(each.host) and each.host.st_mode & 0o700 != 0o700]
        again = [each._replace(box=self.box.folder.stat(each.path)) for each in closed if each.path not in refused]
        return refused | self._bring_in_batch(again)

    def _bring_in_batch(self, inflows: Sequence[Inflow], folder_bits: int = 0) -> dict[str, str]:
        rows: dict[str, Row] = {}
        edits, refused, linked = [], {}, {}
        for path, info, old in inflows:
            content = None
            if info and self.host.is_copied_as_it_is(path, info):
                attributes: dict[str, bytes | None] = {}
                fill = functools.partial(self._copy, path, info, attributes, rows)
                key = (info.st_ino, info.st_ctime_ns) if info.st_nlink > 1 else None
                content = Content(mode_of(info), fill, None, attributes, _time_for(info, old), key)
                linked[path] = key
            elif info:
                if not (found := self.host.look(path)) or not found.is_readable or found.info.st_mode != info.st_mode:
                    refused[path] = "unreadable" if found and not found.is_readable else "changed_on_host"
                    continue
                content = _content_of(found, folder_bits, _time_for(info, old))
                is_final = content.mode == found.state.mode
                rows[path] = Row(
                    found.state._replace(mode=content.mode), found.secret, found.stamp if is_final else b""
                )
            edits.append(Edit(path, stamp_of(old), content, path in self.mount_sources))
        written = self.write_to_box(edits)
        by_key = {key: rows[path] for path, key in linked.items() if key and path in rows}
        for path, stamp in written.stamps.items():
            key = linked.get(path)
            row = rows.get(path) or (by_key[key] if key else None)
            self.base.put(path, row and row._replace(box=pack(stamp)))
        self.base.commit()
        return refused | written.refused

    def _copy(
        self, path: str, seen: os.stat_result, attributes: dict[str, bytes | None], rows: dict[str, Row], fd: int
    ) -> None:
        try:
            with open_file(*self.host.parents.of(path)) as file:
                info = os.fstat(source := file.fileno())
                if (info.st_ino, info.st_mode) != (seen.st_ino, seen.st_mode):
                    raise RefusedError("changed_on_host")
                self.space.reserve(min(info.st_size, info.st_blocks * 512))
                copy_content(source, fd, info.st_size)
                state = State(mode_of(info), digest_of_file(fd, info.st_size), user_attributes(source))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise RefusedError(NO_SPACE) from None
            if error.errno not in (*VANISHED, errno.EACCES, errno.EPERM, errno.EAGAIN):
                raise
            raise RefusedError("changed_on_host" if error.errno in VANISHED else "unreadable") from None
        if base := self.base.get(path):
            attributes.update(dict.fromkeys(parse_attributes(base.state.attributes)))
        attributes.update(parse_attributes(state.attributes))
        rows[path] = Row(state, "", pack(stamp_of(info)))


def fill_with(data: bytes) -> Callable[[int], None]:
    def fill(fd: int) -> None:
        with open(fd, "wb", closefd=False) as file:
            file.write(data)

    return fill


def _content_of(found: Found, folder_bits: int, mtime_ns: int | None) -> Content:
    mode, data = found.state.mode, found.data or b""
    if found.is_folder:
        return Content(mode | folder_bits)
    if stat.S_ISLNK(mode):
        return Content(mode, link=os.fsdecode(data))
    return Content(mode, fill_with(data), mtime_ns=mtime_ns)


def _time_for(new: os.stat_result, old: os.stat_result | None) -> int | None:
    """A file's time never goes back, or the box's build tools would miss the change."""
    return new.st_mtime_ns if old is None or old.st_mtime_ns < new.st_mtime_ns else None


def _is_folder(info: os.stat_result | None) -> bool:
    return bool(info and stat.S_ISDIR(info.st_mode))


def _batches(files: Sequence[Inflow]) -> Iterator[list[Inflow]]:
    """Splits files up, so that all the names of one file are in one batch."""
    groups: dict[object, list[Inflow]] = {}
    for each in files:
        groups.setdefault(each.host.st_ino if each.host and each.host.st_nlink > 1 else each.path, []).append(each)
    batch: list[Inflow] = []
    size = 0
    for group in groups.values():
        batch += group
        size += group[0].host.st_size if group[0].host else 0
        if len(batch) >= _BATCH_FILES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
