"""Saving a box's pending changes with their base, and putting them back."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...base.errors import DeskboxError
from ...base.state_file import StateFile
from ...guest.shared import inodes
from ...guest.shared.inodes import closing
from ...runtimes.snapshots import MAX_SINGLE_FSYNCS, SpaceGuard
from ..files.content import copy_content
from ..files.folder import Folder, ignore_vanished, join, parents, stamp_of
from ..files.writer import Content, Edit
from .base import Row, State
from .pair import Pair, Pending
from .sides import BoxSide, Found, digest_of_file, parse_attributes, state_of
from .tracker import outermost

_FORMAT = 1
_FOLDER = State(stat.S_IFDIR | 0o755)


class Saved(NamedTuple):
    base: Row | None
    state: State | None
    file: str = ""
    """Where a file's content is, relative to the folder that it was saved in."""
    link: str | None = None
    mtime_ns: int | None = None
    inode: int | None = None
    """For a file that had several names."""


def _manifest(folder: Path) -> StateFile:
    return StateFile(folder / "changes.json", _FORMAT, "Use another snapshot.")


def load(folder: Path | None) -> dict[str, Saved]:
    stored = _manifest(folder).read() if folder else None
    return {
        path: Saved(base and Row(State(*base[0]), base[1]), state and State(*state), *rest)
        for path, (base, state, *rest) in (stored["changes"] if stored else {}).items()
    }


def save(pair: Pair, changes: Sequence[Pending], folder: Path, previous: Path | None) -> int:
    """Returns the bytes that it added to the disk. Pipes, sockets and unreadable files are left out."""
    if not changes:
        return 0
    folder.mkdir(0o700, parents=True, exist_ok=True)
    space, saved, created = SpaceGuard(str(folder)), {}, []
    for path, base, _, box, _ in changes:
        entry = _entry(base, box)
        if box and entry and stat.S_ISREG(box.state.mode):
            if not _is_stored(folder / box.state.digest, previous):
                space.reserve(min(box.info.st_size, box.info.st_blocks * 512))
                if (digest := _store(pair.box.folder, path, box.info.st_size, folder)) is None:
                    continue
                created.append(folder / digest)
                entry = entry._replace(state=box.state._replace(digest=digest))
            entry = entry._replace(file=entry.state.digest if entry.state else "")
        if entry:
            saved[path] = entry
    _flush(folder, created)
    stored = {path: (each.base and (each.base.state, each.base.secret), *each[1:]) for path, each in saved.items()}
    _manifest(folder).write({"changes": stored}, compact=True)
    return space.used_bytes


def _entry(base: Row | None, box: Found | None) -> Saved | None:
    if box is None or box.is_folder:
        return Saved(base, state_of(box))
    if not (box.state.digest and box.is_readable):
        return None
    link = None if box.data is None else os.fsdecode(box.data)
    return Saved(base, box.state, "", link, box.info.st_mtime_ns, box.info.st_ino if box.info.st_nlink > 1 else None)


def _is_stored(file: Path, previous: Path | None) -> bool:
    if previous:
        with contextlib.suppress(OSError):
            os.link(previous / file.name, file)
    return file.exists()


def _store(box: Folder, path: str, size: int, folder: Path) -> str | None:
    """Saves a file under the digest of what was read, which a running box may have changed since it was listed."""
    with ignore_vanished(), box.open(path) as source:
        with closing(os.open(folder / "draft", os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)) as fd:
            copy_content(source.fileno(), fd, size)
            digest = digest_of_file(fd, size)
        os.rename(folder / "draft", folder / digest)
        return digest
    return None


def _flush(folder: Path, files: Sequence[Path]) -> None:
    is_bulk = len(files) > MAX_SINGLE_FSYNCS
    for path in [folder] if is_bulk else files:
        with closing(os.open(path, os.O_RDONLY)) as fd:
            (inodes.flush_file_system if is_bulk else os.fsync)(fd)


def put_back(pair: Pair, saved: Mapping[str, Saved], folder: Folder) -> set[str]:
    """Gives the box these versions, and each its base. Returns the paths that it has touched."""
    wanted = {path: each for path, each in saved.items() if not (pair.box.is_masked(path) or pair.box.is_hidden(path))}
    wanted = dict(_obstacles(pair, wanted)) | wanted
    edits = []
    for path, each in wanted.items():
        found = pair.box.look(path, each.base, is_fresh=True)
        if state_of(found) != each.state:
            content = each.state and _content(pair, each, each.state, folder, found)
            edits.append(Edit(path, stamp_of(found and found.info), content, path in pair.mount_sources))
        # The base goes first. If the write is interrupted, the person's version is then at worst listed as a conflict.
        pair.base.put(path, each.base)
    pair.base.commit()
    refused = pair.write_to_box(edits).refused
    # A deleted folder stays if the person has put a repository or a hidden file in it since.
    if path := next((path for path in refused if wanted[path].state), ""):
        raise DeskboxError("file_error", f"Cannot restore {path} in the box's copy. Stop the box, and try again.")
    return set(wanted)


def _obstacles(pair: Pair, wanted: Mapping[str, Saved]) -> Iterator[tuple[str, Saved]]:
    """Yields what the person has put in the way since. It leaves the box, and has no base, so it is a conflict."""
    for parent in {parent for path, each in wanted.items() if each.state for parent in parents(path)}:
        if (info := pair.box.stat(parent)) and not stat.S_ISDIR(info.st_mode):
            yield parent, Saved(None, _FOLDER)
    for path in outermost(
        {path for path, each in wanted.items() if not (each.state and stat.S_ISDIR(each.state.mode))}
    ):
        inner = (
            each for each in _below(pair.box.folder, path) if not (pair.box.is_masked(each) or pair.box.is_hidden(each))
        )
        yield from ((each, Saved(None, None)) for each in inner)


def _below(folder: Folder, path: str) -> list[str]:
    return [join(listing.path, name) for listing in folder.walk(path) for name in listing.entries]


def _content(pair: Pair, saved: Saved, state: State, folder: Folder, replaced: Found | None) -> Content:
    def fill(fd: int) -> None:
        with folder.open(saved.file) as file:
            info = os.fstat(file.fileno())
            pair.space.reserve(min(info.st_size, info.st_blocks * 512))
            copy_content(file.fileno(), fd, info.st_size)

    attributes = dict.fromkeys(parse_attributes(replaced.state.attributes if replaced else ""))
    # A file that is replaced gets the present time, or the box's build tools would miss the change.
    mtime_ns = None if replaced else saved.mtime_ns
    return Content(state.mode, fill, saved.link, attributes | parse_attributes(state.attributes), mtime_ns, saved.inode)


def from_plain_folder(
    pair: Pair, files: Folder, deleted: Sequence[str], stamps: Mapping[str, Sequence[int] | None]
) -> dict[str, Saved]:
    """Describes the changes in a folder that holds only the box's versions. `stamps` are the person's, from then."""
    side = BoxSide(files, pair.box.guard, pair.host, {})
    gone = [inner for path in deleted for inner in (path, *_below(pair.host.folder, path))]
    saved = {}
    with side.parents:
        for path in (*gone, *_below(files, "")):
            host, box, then = pair.host.look(path), side.look(path, None), stamps.get(path)
            base = host and Row(host.state, host.secret)
            if stamp_of(host and host.info) != (tuple(then) if then else None):
                base = Row(State(then[0], "unknown")) if then else None
            if entry := _entry(base, box):
                saved[path] = entry._replace(file=path)
    return saved
