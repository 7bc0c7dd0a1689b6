"""The box's users, and acting as one of them.

The guest runs as the box's user and keeps root as its saved id. So files are read and made with that user's rights,
a child loses root when it executes a program, and the guest can still take root back for a moment.
"""

import errno
import os

from ..shared.protocol import GuestError
from .paths import read_small

_MAX_TABLE_BYTES = 4 << 20
# To the kernel the next one is -1, which would leave us root.
_MAX_ID = (1 << 32) - 2
_MAX_ID_DIGITS = 20
_PR_CAP_AMBIENT, _CLEAR_ALL = 47, 4


class User:
    def __init__(self, name: str, uid: int, gid: int, home: str, shell: str = "/bin/sh") -> None:
        self.name, self.uid, self.gid, self.home, self.shell = name, uid, gid, home, shell
        self.groups = [gid]
        self.is_listed = False

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}


ROOT = User("root", 0, 0, "/root")
can_switch = False
"""Whether the guest has a system of its own, in which it may change its user."""
_current = ROOT
_has_ambient_capabilities = True


def table(path: str, columns: int) -> list[list[str]]:
    """Parses /etc/passwd or /etc/group. The C library would load the image's NSS modules into our interpreter."""
    rows = (line.split(":") for line in os.fsdecode(read_small(path, _MAX_TABLE_BYTES)).splitlines())
    return [row for row in rows if len(row) >= columns and row[2].isdecimal() and len(row[2]) <= _MAX_ID_DIGITS]


def find(text: str) -> User:
    """Looks up a user written as in a Dockerfile's USER: a name or uid, and optionally a colon and a group."""
    name, _, group = text.partition(":")
    name = name or "0"
    rows = [row for row in table("/etc/passwd", 7) if row[3].isdecimal()]
    row = next((row for row in rows if row[0] == name), None) or next((row for row in rows if row[2] == name), None)
    if row:
        user = User(row[0], int(row[2]), int(row[3]), row[5] or "/", row[6] or "/bin/sh")
        user.is_listed = True
    elif name in ("root", "0"):
        user = User("root", 0, 0, "/root")
    elif name.isdecimal():
        user = User(f"user{name}", int(name), 0, f"/home/user{name}")
    else:
        raise GuestError("no_user", f"the box has no user {name!r}")
    groups = table("/etc/group", 4)
    if group:
        number = next((row[2] for row in groups if row[0] == group), group)
        if not number.isdecimal():
            raise GuestError("no_user", f"the box has no group {group!r}")
        user.gid = int(number)
    user.groups = [user.gid, *(int(row[2]) for row in groups if user.name in row[3].split(","))]
    if max(user.uid, *user.groups) > _MAX_ID:
        raise GuestError("no_user", f"no user or group has an id above {_MAX_ID}")
    return user


def current() -> User:
    return _current


def become(user: User) -> None:
    global _current
    if user.uid == _current.uid and user.gid == _current.gid:
        return
    if user.uid:
        _clear_ambient_capabilities()
    os.setresuid(0, 0, 0)
    _current = ROOT
    os.setgroups(user.groups)
    _current = User("", 0, -1, "/")  # should the rest fail, becoming root again has the groups to put back
    os.setresgid(user.gid, user.gid, user.gid)
    os.setresuid(user.uid, user.uid, 0)
    _current = user


def _clear_ambient_capabilities() -> None:
    """Clears the ambient capabilities that bubblewrap sets, which a child of any user would inherit."""
    global _has_ambient_capabilities
    if _has_ambient_capabilities:
        import ctypes

        failed = ctypes.CDLL(None, use_errno=True).prctl(_PR_CAP_AMBIENT, _CLEAR_ALL, 0, 0, 0)
        if failed and ctypes.get_errno() != errno.EINVAL:
            raise OSError(ctypes.get_errno(), "cannot give up capabilities")
        _has_ambient_capabilities = False


class ActingAs:
    """Acts as a user within a block. Nothing in the block may await, or other requests would run as that user."""

    def __init__(self, user: User) -> None:
        self._user = user

    def __enter__(self) -> None:
        self._before = _current
        try:
            become(self._user)
        except OSError:
            become(self._before)
            raise

    def __exit__(self, *_: object) -> None:
        become(self._before)
