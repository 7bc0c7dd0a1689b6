"""Reading the two sides of a private copy: the person's folder as the box may see it, and the box's files."""

import errno
import hashlib
import json
import os
import stat
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from ...guest.shared.inodes import next_data
from ...guest.shared.whiteouts import is_whiteout
from ..files.commit import Parents
from ..files.content import attributes_of
from ..files.folder import Folder, ignore_vanished, open_file, stamp_of
from ..files.writer import STAGING_PREFIX
from .base import Row, SideName, State, pack

MAX_SECRET_BYTES = 16 << 20
"""The box gets an empty file for a larger secret."""
UNREADABLE = "unreadable"
"""How the digest of a file starts that this user may not read."""

_CHUNK_BYTES = 1 << 20
_HIDDEN = "hidden"
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


class Guard(Protocol):
    """What a private copy needs of `Protections`."""

    @property
    def guarded(self) -> Mapping[str, str]: ...

    @property
    def dot_gits(self) -> Sequence[str]: ...

    def is_secret(self, path: str) -> bool: ...

    def may_become_secret(self, path: str) -> bool: ...

    def redact(self, path: str, data: bytes) -> bytes: ...

    def unredact(self, path: str, from_box: bytes, real: bytes) -> bytes: ...


class Found(NamedTuple):
    """One side's version of a path."""

    state: State
    info: os.stat_result
    data: bytes | None = None
    """A symlink's target, or what stands in for a file's real content."""
    secret: str = ""

    @property
    def stamp(self) -> bytes:
        return pack(stamp_of(self.info))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.state.mode)

    @property
    def is_readable(self) -> bool:
        return not self.state.digest.startswith(UNREADABLE)


def state_of(version: Found | Row | None) -> State | None:
    return version.state if version else None


def mode_of(info: os.stat_result) -> int:
    """Returns the mode that a copy gets."""
    kind = stat.S_IFMT(info.st_mode)
    return kind | {stat.S_IFDIR: info.st_mode & 0o3777, stat.S_IFLNK: 0o777}.get(kind, info.st_mode & 0o777)


def digest_of(size: int, read: Callable[[int], bytes], skip_holes: Callable[[int], int] = lambda at: at) -> str:
    """Hashes content. Chunks of zeros are left out, so that the result is the same whether or not they are holes."""
    digest, at = hashlib.sha256(b"%d" % size), 0
    while at < size:
        data = read(at)[: size - at]
        if data.lstrip(b"\0"):
            digest.update(b" %d %d " % (at, len(data)))
            digest.update(data)
        at += _CHUNK_BYTES
        if at < size:
            at = max(at, skip_holes(at) // _CHUNK_BYTES * _CHUNK_BYTES)
    return digest.hexdigest()[:32]


def digest_of_bytes(data: bytes) -> str:
    return digest_of(len(data), lambda at: data[at : at + _CHUNK_BYTES])


def digest_of_file(fd: int, size: int) -> str:
    return digest_of(size, lambda at: os.pread(fd, min(size - at, _CHUNK_BYTES), at), lambda at: next_data(fd, at))


def user_attributes(fd: int) -> str:
    found = {name: value.hex() for name, value in attributes_of(fd).items() if name.startswith("user.")}
    return json.dumps(found, sort_keys=True) if found else ""


def parse_attributes(text: str) -> dict[str, bytes]:
    return {name: bytes.fromhex(value) for name, value in json.loads(text).items()} if text else {}


def read_checked(folder: Folder, path: str, version: Found) -> bytes:
    """Returns the content of exactly this version, or raises OSError. Times are no proof, as a box can fake them."""
    if version.data is not None:
        return version.data
    data = folder.read(path, version.info.st_size)
    if data is None or digest_of_bytes(data) != version.state.digest:
        raise OSError(errno.ESTALE, "it changed while it was read", path)
    return data


class Side:
    """One side, for the length of one operation. Its methods raise PermissionError for a path in a closed folder."""

    name: SideName

    def __init__(self, folder: Folder, guard: Guard) -> None:
        self.folder, self.guard, self.parents = folder, guard, Parents(folder)
        self._hidden = {path for path, kind in guard.guarded.items() if kind == _HIDDEN}
        self._masked: dict[str, bool] = {"": False}

    def stat(self, path: str) -> os.stat_result | None:
        return self.parents.stat(path)

    def is_hidden(self, path: str) -> bool:
        """Returns whether the box has an empty file or folder for this path, and can propose nothing for it."""
        return path in self._hidden or self.is_git(path)

    def is_git(self, path: str) -> bool:
        """Returns whether this is a `.git` of the person's."""
        raise NotImplementedError

    def is_opaque(self, path: str, info: os.stat_result | None) -> bool:
        """Returns whether this folder's entries are no part of the copy."""
        return self.is_hidden(path)

    def is_masked(self, path: str) -> bool:
        """Returns whether the path lies in an opaque folder."""
        folder, unknown = path.rpartition("/")[0], []
        while folder not in self._masked:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        is_masked = self._masked[folder]
        for folder in reversed(unknown):
            is_masked = self._masked[folder] = is_masked or self.is_opaque(folder, self.folder.stat(folder))
        return is_masked

    def _read(self, path: str, info: os.stat_result) -> Found | None:
        with ignore_vanished():
            parent, name = self.parents.of(path)
            if stat.S_ISLNK(info.st_mode):
                try:
                    target = os.fsencode(os.readlink(name, dir_fd=parent))
                except OSError as error:
                    if error.errno != errno.EINVAL:  # it has just been replaced
                        raise
                    return None
                return Found(State(mode_of(info), digest_of_bytes(target)), info, target)
            if not stat.S_ISREG(info.st_mode):
                return Found(State(mode_of(info)), info)
            try:
                with open_file(parent, name) as file:
                    return self._read_file(path, file.fileno(), os.fstat(file.fileno()))
            except (PermissionError, BlockingIOError):
                return Found(State(mode_of(info), f"{UNREADABLE} {pack(stamp_of(info)).hex()}"), info)
        return None

    def _read_file(self, path: str, fd: int, info: os.stat_result) -> Found:
        return Found(State(mode_of(info), digest_of_file(fd, info.st_size), user_attributes(fd)), info)


class HostSide(Side):
    name = "host"

    def is_git(self, path: str) -> bool:
        return path.rpartition("/")[2].lower() == ".git"

    def is_opaque(self, path: str, info: os.stat_result | None) -> bool:
        if self.is_hidden(path) or path.startswith(STAGING_PREFIX):
            return True
        if info is None or not stat.S_ISDIR(info.st_mode):
            return False
        return info.st_dev != self.folder.info.st_dev or self.is_closed_to_owner(info)

    def is_closed_to_owner(self, info: os.stat_result) -> bool:
        """A root server can read what the folder's owner cannot, and must not hand that to the owner's box."""
        top = self.folder.info
        if os.geteuid() != 0 or top.st_uid in (0, info.st_uid):
            return False
        return not info.st_mode & (stat.S_IRGRP if info.st_gid == top.st_gid else stat.S_IROTH)

    def stat(self, path: str) -> os.stat_result | None:
        if self.is_masked(path) or path.startswith(STAGING_PREFIX):
            return None
        info = super().stat(path)
        return info if info and stat.S_IFMT(info.st_mode) in _KINDS else None

    def is_copied_as_it_is(self, path: str, info: os.stat_result) -> bool:
        is_withheld = self.is_hidden(path) or self._is_redacted(path, info) or self.is_closed_to_owner(info)
        return stat.S_ISREG(info.st_mode) and not is_withheld

    def _is_redacted(self, path: str, info: os.stat_result) -> bool:
        """The person may add a credential between a file's being judged and its being read."""
        is_plain = info.st_size <= MAX_SECRET_BYTES and info.st_nlink == 1
        return self.guard.is_secret(path) or (is_plain and self.guard.may_become_secret(path))

    def look(self, path: str) -> Found | None:
        if (info := self.stat(path)) is None:
            return None
        if stat.S_ISREG(info.st_mode) and (self.is_hidden(path) or self.is_closed_to_owner(info)):
            return _empty(info)
        found = self._read(path, info)
        # A guarded path is mounted from the copy, so something must be there.
        return _empty(info) if found and not found.is_readable and path in self.guard.guarded else found

    def _read_file(self, path: str, fd: int, info: os.stat_result) -> Found:
        if not self._is_redacted(path, info):
            return super()._read_file(path, fd, info)
        if info.st_size > MAX_SECRET_BYTES:
            return _empty(info)
        real = os.pread(fd, info.st_size, 0)
        data = self.guard.redact(path, real)
        secret = digest_of_bytes(real) if data != real or self.guard.is_secret(path) else ""
        return Found(State(mode_of(info), digest_of_bytes(data)), info, data, secret)


class BoxSide(Side):
    name = "box"

    def __init__(self, folder: Folder, guard: Guard, host: HostSide, known: dict[str, Found]) -> None:
        """`known` is a cache of the files that have been hashed, from which a watch removes those that change."""
        super().__init__(folder, guard)
        self._host, self.known = host, known

    def is_git(self, path: str) -> bool:
        return self._host.is_git(path) and (path in self.guard.dot_gits or self._host.folder.stat(path) is not None)

    def look(self, path: str, base: Row | None, *, is_fresh: bool = False) -> Found | None:
        if (info := self.stat(path)) is None or is_whiteout(info):
            return None
        found = None if is_fresh else self.known.get(path)
        if found is None or stamp_of(found.info) != stamp_of(info):
            if (found := self._read(path, info)) is None:
                return None
            self.known[path] = found
        if base and base.state.attributes and stat.S_ISREG(info.st_mode):
            # Most programs drop attributes as they save, so one that is missing was not removed on purpose.
            merged = json.loads(base.state.attributes) | json.loads(found.state.attributes or "{}")
            return found._replace(state=found.state._replace(attributes=json.dumps(merged, sort_keys=True)))
        return found


def is_as_in_base(host: Found | None, base: Row | None) -> bool:
    """Returns whether the person has left a path as it was."""
    if host and base and (host.secret or base.secret):
        return (host.state.mode, host.secret) == (base.state.mode, base.secret)
    return state_of(host) == state_of(base)


def _empty(info: os.stat_result) -> Found:
    return Found(State(mode_of(info), digest_of_bytes(b"")), info, b"", _HIDDEN)


def is_withheld(host: Found | None) -> bool:
    """Returns whether the box got an empty file in place of this one."""
    return bool(host and host.secret == _HIDDEN)
