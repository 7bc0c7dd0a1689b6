"""Showing a box's pending changes, and writing them to the person's folder."""

import functools
import hashlib
import os
import re
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

from ..changes import FileChange, FileVersion
from ..files import writer
from ..files.content import copy_content
from ..files.folder import Folder, stamp_of
from ..files.writer import Content, Edit, RefusedError
from .base import Row, State, pack
from .pair import Pair, Pending, fill_with
from .sides import (
    MAX_SECRET_BYTES,
    Found,
    Guard,
    digest_of_bytes,
    digest_of_file,
    is_withheld,
    parse_attributes,
    read_checked,
    state_of,
)
from .tracker import has_ancestor

_SHELL_SYNTAX = re.compile(rb"[$`;|&<>()]|=\S*[ \t]+\S")


def version_of(change: Pending) -> str:
    # The digest of a secret could be guessed from, so its stamp stands for it.
    secret = change.host.stamp if change.host and change.host.secret else None
    sides = (state_of(change.box), (state_of(change.host), secret))
    return "-".join(hashlib.sha256(repr(side).encode()).hexdigest()[:32] for side in sides)


def difference(now: str, seen: str, *, box_alone: bool) -> str | None:
    """Returns on which side a change is no longer as it was seen, if on any."""
    if now.partition("-")[0] != seen.partition("-")[0]:
        return "changed_in_box"
    return None if box_alone or now == seen else "changed_on_host_again"


def describe(pair: Pair, change: Pending) -> FileChange:
    guard, path = pair.host.guard, change.path
    return FileChange(
        path=path,
        old=change.host and file_version(pair.host.folder.path, path, change.host, None),
        new=change.box and file_version(pair.box.folder.path, path, change.box, guard),
        version=version_of(change),
        changed_on_host=change.is_conflict,
    )


def file_version(top: str, path: str, found: Found, guard: Guard | None, name: str | None = None) -> FileVersion:
    """Returns a version whose content is read later, from `name` if that is given. `guard` redacts a secret."""
    mode = found.state.mode
    if not found.state.digest:
        return FileVersion(mode=mode)
    size = found.info.st_size if found.data is None else len(found.data)
    if not found.is_readable:
        return FileVersion(mode=mode, size=size, withheld="the server's user may not read it")

    def read() -> bytes:
        with Folder(top) as folder:
            data = read_checked(folder, name or path, found)
        return _redacted(guard, path, data) if guard and stat.S_ISREG(mode) and guard.is_secret(path) else data

    return FileVersion(mode=mode, size=size, digest=found.state.digest, read=read)


def _redacted(guard: Guard, path: str, data: bytes) -> bytes:
    """Redacts a file of the box's, unless that could hide a command from the person who is asked to trust it."""
    redacted = guard.redact(path, data)
    covered = set(data.splitlines()).difference(redacted.splitlines())
    return data if not redacted or any(map(_SHELL_SYNTAX.search, covered)) else redacted


def apply(pair: Pair, changes: Sequence[Pending], journal: Path, generated: Collection[str]) -> dict[str, str]:
    """Writes changes to the person's folder, and makes them the base. Returns the refused paths, and why."""
    secrets: dict[str, str] = {}
    edits, refused = [], {}
    unlinked = _parted(pair, changes)
    changes = [*changes, *_other_names(pair, changes)]
    for change in changes:
        path, in_place = change.path, None
        if path in pair.mount_sources or (change.host and state_of(change.host) == state_of(change.box)):
            in_place = True  # a box's cover of a file lasts only as long as its inode has the name
        elif path in unlinked or has_ancestor(path, generated):
            in_place = False  # package managers link these to a store that all projects share
        try:
            content = change.box and _content(pair, change, change.box, secrets)
            edits.append(Edit(path, stamp_of(change.host and change.host.info), content, in_place))
        except RefusedError as refusal:
            refused[path] = str(refusal)
    written = writer.write(pair.host.folder, edits, journal)
    pair.forget_open_folders()
    for path, _, _, box, _ in changes:
        pair.box.known.pop(path, None)
        if path in written.stamps:
            pair.base.put(path, box and Row(box.state, secrets.get(path, ""), pack(written.stamps[path]), box.stamp))
    return refused | written.refused


def _content(pair: Pair, change: Pending, new: Found, secrets: dict[str, str]) -> Content:
    path, state = change.path, new.state
    if not new.is_readable or is_withheld(change.host):
        raise RefusedError("unreadable")
    if not stat.S_ISREG(state.mode):
        return Content(state.mode, link=None if new.data is None else os.fsdecode(new.data))
    # An attribute that the box has not changed stays as the person has it.
    before = parse_attributes(change.base.state.attributes if change.base and change.host else "")
    attributes = {
        name: value for name, value in parse_attributes(state.attributes).items() if before.get(name) != value
    }
    if pair.host.guard.is_secret(path):
        data = _with_real_values(pair, change, new)
        secrets[path] = digest_of_bytes(data)
        return Content(state.mode, fill_with(data), attributes=attributes)
    if new.data is not None:  # it was merged with a commit of the person's
        return Content(state.mode, fill_with(new.data), attributes=attributes)
    fill = functools.partial(copy_checked, pair.box.folder, path, state, new.info.st_size)
    key = (new.info.st_ino, state.digest) if new.info.st_nlink > 1 else None
    return Content(state.mode, fill, attributes=attributes, hard_link_key=key)


def copy_checked(folder: Folder, path: str, state: State, size: int, fd: int) -> None:
    """Copies a file of the box's, and refuses it unless the copy, which the box cannot change, has this state."""
    try:
        file = folder.open(path)
    except OSError:
        raise RefusedError("changed_in_box") from None
    with file:
        copy_content(file.fileno(), fd, size)
    if digest_of_file(fd, size) != state.digest:
        raise RefusedError("changed_in_box")


def _with_real_values(pair: Pair, change: Pending, new: Found) -> bytes:
    if new.info.st_size > MAX_SECRET_BYTES:
        raise RefusedError("large_secret")
    try:
        from_box = read_checked(pair.box.folder, change.path, new)
    except OSError:
        raise RefusedError("changed_in_box") from None
    try:
        real = pair.host.folder.read(change.path, MAX_SECRET_BYTES)
    except OSError:
        raise RefusedError("unreadable") from None
    return pair.host.guard.unredact(change.path, from_box, real or b"")


def _linked(found: Found | None) -> int | None:
    """Returns the inode of a file that has several names."""
    return found.info.st_ino if found and stat.S_ISREG(found.state.mode) and found.info.st_nlink > 1 else None


def _parted(pair: Pair, changes: Sequence[Pending]) -> set[str]:
    """Returns the files with another name that must not change with them: it is not applied, or is another file now."""
    names = pair.base.names_of({inode for each in changes if (inode := _linked(each.host))}, "host")
    in_box = {each.path: each.box and each.box.info.st_ino for each in changes}
    return {
        each.path
        for each in changes
        for other in names.get(_linked(each.host) or 0, ())
        if other not in in_box or in_box[other] not in (None, in_box[each.path])
    }


def _other_names(pair: Pair, changes: Sequence[Pending]) -> list[Pending]:
    """Returns the unchanged files to which the box has made new hard links."""
    inodes = {inode for each in changes if (inode := _linked(each.box)) and not _linked(each.host)}
    paths = {path for names in pair.base.names_of(inodes, "box").values() for path in names}
    found = []
    for path in sorted(paths - {each.path for each in changes}):
        base = pair.base.get(path)
        host, box = pair.host.look(path), pair.box.look(path, base)
        if host and not host.secret and _linked(box) in inodes and state_of(box) == host.state:
            found.append(Pending(path, base, host, box, False))
    return found
