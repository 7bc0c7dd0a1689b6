"""The box's users, and acting as one of them.

The guest runs as the box's user and keeps root as its saved id. So files are read and made with that user's rights,
a child loses root when it executes a program, and the guest can still take root back for a moment.
"""

import errno
import os

from ..shared import accounts
from ..shared.accounts import User as User
from ..shared.protocol import GuestError
from .paths import read_small

_PR_CAP_AMBIENT, _CLEAR_ALL = 47, 4

ROOT = User("root", 0, 0, "/root")
can_switch = False
"""Whether the guest has a system of its own, in which it may change its user."""
_current = ROOT
_has_ambient_capabilities = True


def table(path: str, columns: int) -> accounts.Rows:
    return accounts.parse(read_small(path, accounts.MAX_FILE_BYTES), columns)


def tables() -> tuple[accounts.Rows, accounts.Rows]:
    return table("/etc/passwd", 7), table("/etc/group", 4)


def find(text: str) -> User:
    return accounts.look_up(text, *tables())


def current() -> User:
    return _current


def refresh_groups() -> None:
    """Gives the box's user the groups that /etc/group now lists, as a new login would."""
    user = _current
    if not (can_switch and user.uid):
        return
    try:
        groups = find(f"{user.name}:{user.gid}").groups
        with ActingAs(ROOT):
            os.setgroups(groups)  # fails here, and not on the way back, for a group that the box cannot have
            user.groups = groups
    except (GuestError, OSError):
        pass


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
