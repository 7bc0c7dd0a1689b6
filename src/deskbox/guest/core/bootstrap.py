"""The guest's one-time setup, as root: the box's user, that user's directories, and sudo."""

from __future__ import annotations

import os

from ..shared.locations import SUDO
from ..shared.protocol import GuestError
from . import users
from .paths import read_small

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.requests import Account

# On PATH before /usr/bin, whose sudo is set-uid and so cannot work.
_SUDO_LINK = "/usr/local/bin/sudo"
_FIRST_ID = 1000
# So that what an added user installs with pip or npm needs no sudo, and can be run by its name.
_PROFILE = 'export PATH="$HOME/.local/bin:$PATH" NPM_CONFIG_PREFIX="$HOME/.local"'


def set_up(account: Account, env: dict[str, str]) -> dict[str, str]:
    """Becomes the box's user, and returns `env` with that user's variables."""
    users.can_switch = True
    if name := account.get("add_user"):
        _add_user(name)
    user = _choose_user(account)
    if not user.is_listed and user.uid:
        _append("/etc/passwd", f"{user.name}:x:{user.uid}:{user.gid}::{user.home}:{user.shell}")
    env = user.variables | env
    _ensure_folder(env["HOME"], user)
    for folder in account["folders"]:
        _ensure_folder(folder, user, even_if_there=True)
    _link_sudo()
    if os.fsencode(hostname := os.uname().nodename) not in read_small("/etc/hosts").split():
        _append("/etc/hosts", f"127.0.1.1 {hostname}")
    if user.uid:
        from . import sudo_server

        sudo_server.listen(user)
    users.become(user)
    if account["workspace_is_mounted"] and not os.access(env["HOME"], os.W_OK):  # it is the image's user's
        env["HOME"] = user.home
        with users.ActingAs(users.ROOT):
            _ensure_folder(user.home, user)
    return env


def _add_user(name: str) -> None:
    """Adds a user with a group and a home. In a box that has only one uid, the user is an alias of root."""
    accounts, groups = users.table("/etc/passwd", 7), users.table("/etc/group", 4)
    if any(row[0] == name for row in accounts):
        return
    taken = {int(row[2]) for row in (*accounts, *groups)}
    uid = min(set(range(_FIRST_ID, _FIRST_ID + len(taken) + 1)) - taken)
    gid = next((int(row[2]) for row in groups if row[0] == name), uid)
    user = users.User(name, uid, gid, f"/home/{name}", "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh")
    try:
        with users.ActingAs(user):
            pass
    except OSError:
        user.uid = user.gid = 0
    if not any(row[0] == name for row in groups):
        _append("/etc/group", f"{name}:x:{user.gid}:")
    _ensure_folder(user.home, user, even_if_there=True)
    if not os.path.lexists(f"{user.home}/.profile"):
        with users.ActingAs(user):
            _append(f"{user.home}/.profile", _PROFILE)
    _append("/etc/passwd", f"{name}:x:{user.uid}:{user.gid}::{user.home}:{user.shell}")


def _choose_user(account: Account) -> users.User:
    user = users.find(account["user"])
    try:
        with users.ActingAs(user):
            can_write = os.access(account["workspace"], os.W_OK)
    except OSError:
        if account["user_was_asked_for"]:
            raise GuestError("no_user", f"the box cannot have the id {user.uid}, as it has too few ids") from None
        return users.ROOT
    if account["user_was_asked_for"] or not account["workspace_is_mounted"]:
        return user
    # Use the mount's owner if the image's user cannot write there, or is root and would leave root-owned files.
    owner = os.stat(account["workspace"])
    if owner.st_uid in (user.uid, 65534) or (user.uid and can_write):
        return user
    return users.find(f"{owner.st_uid}:{owner.st_gid}")


def _ensure_folder(folder: str, user: users.User, even_if_there: bool = False) -> None:
    """Creates `folder` for `user`. With `even_if_there`, also hands over an empty one that the runtime made."""
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o755)
        elif not (even_if_there and user.uid and os.stat(folder).st_uid == 0 and not os.listdir(folder)):
            return
        os.chown(folder, user.uid, user.gid)
    except OSError:  # commands that need it will say so
        pass


def _link_sudo() -> None:
    try:
        if not os.path.lexists(_SUDO_LINK):
            os.makedirs(os.path.dirname(_SUDO_LINK), 0o755, exist_ok=True)
            os.symlink(SUDO, _SUDO_LINK)
    except OSError:  # a full disk must not keep the box from starting
        pass


def _append(path: str, line: str) -> None:
    try:
        with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o644), "ab") as file:
            lacks_newline = os.pread(file.fileno(), 1, max(0, file.tell() - 1)) not in (b"", b"\n")
            file.write(os.fsencode(f"\n{line}\n" if lacks_newline else f"{line}\n"))
    except OSError:
        pass
