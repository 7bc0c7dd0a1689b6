"""Users, as /etc/passwd and /etc/group list them. The C library would load an image's NSS modules to tell."""

import os

from .protocol import GuestError

MAX_FILE_BYTES = 4 << 20
FIRST_ID = 1000
OVERFLOW_ID = 65534
"""The id of `nobody`, as which the kernel shows an owner that the box has no id for."""
# To the kernel the next one is -1, which would leave us root.
_MAX_ID = (1 << 32) - 2
_MAX_ID_DIGITS = 20
_MAX_NAME = 32

Rows = list[list[str]]


class User:
    def __init__(self, name: str, uid: int, gid: int, home: str, shell: str = "/bin/sh") -> None:
        self.name, self.uid, self.gid, self.home, self.shell = name, uid, gid, home, shell
        self.groups = [gid]
        self.is_listed = False

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}

    @property
    def passwd_line(self) -> str:
        return f"{self.name}:x:{self.uid}:{self.gid}::{self.home}:{self.shell}"


def parse(content: bytes, columns: int) -> Rows:
    rows = (line.split(":") for line in os.fsdecode(content).splitlines())
    return [row for row in rows if len(row) >= columns and row[2].isdecimal() and len(row[2]) <= _MAX_ID_DIGITS]


def look_up(text: str, passwd: Rows, groups: Rows) -> User:
    """Looks up a user written as in a Dockerfile's USER: a name or uid, and optionally a colon and a group."""
    name, _, group = text.partition(":")
    name = name or "0"
    rows = [row for row in passwd if row[3].isdecimal()]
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
    if group:
        number = next((row[2] for row in groups if row[0] == group), group)
        if not number.isdecimal():
            raise GuestError("no_user", f"the box has no group {group!r}")
        user.gid = int(number)
    user.groups = [user.gid, *(int(row[2]) for row in groups if user.name in row[3].split(","))]
    if max(user.uid, *user.groups) > _MAX_ID:
        raise GuestError("no_user", f"no user or group has an id above {_MAX_ID}")
    return user


def new_user(name: str, passwd: Rows, groups: Rows) -> User | None:
    """Returns the user that `name` would be made as, or None if there is one already or no user can have that name."""
    is_valid = 0 < len(name) <= _MAX_NAME and name[0] not in "-0123456789"
    if not (is_valid and set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-")) or name == "root":
        return None
    if any(row[0] == name for row in passwd):
        return None
    taken = {int(row[2]) for row in (*passwd, *groups)}
    uid = min(set(range(FIRST_ID, FIRST_ID + len(taken) + 1)) - taken)
    return User(name, uid, next((int(row[2]) for row in groups if row[0] == name), uid), f"/home/{name}", "/bin/bash")
