"""The guest's one-time setup, as root: the box's user, that user's directories, and sudo."""

from __future__ import annotations

import os

from ..shared import accounts
from ..shared.locations import (
    DPKG,
    GIT_INCLUDE,
    GIT_SETTINGS,
    GIT_WRAPPERS,
    MACHINE_STATUS,
    OWNERS_GIT,
    PROGRAM_LINKS,
    SET_ID_WRAPPERS,
)
from ..shared.protocol import GuestError
from . import users
from .paths import read_small

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.requests import Account

# So that what an added user installs with pip or npm needs no sudo, and can be run by its name.
_PROFILE = 'export PATH="$HOME/.local/bin:$PATH" NPM_CONFIG_PREFIX="$HOME/.local"'


def set_up(account: Account, env: dict[str, str]) -> dict[str, str]:
    """Becomes the box's user, and returns `env` with that user's variables."""
    users.can_switch = True
    mounted = account["workspace"] if account["workspace_is_mounted"] else None
    if name := account.get("add_user"):
        _add_user(name, None)
    if account["user_was_asked_for"]:
        _add_user(account["user"].partition(":")[0], mounted)
    user = _choose_user(account)
    if mounted and user.uid:
        _open_way_to(mounted, user)
    if not user.is_listed and user.uid:
        _append("/etc/passwd", user.passwd_line)
    env = user.variables | env
    if "PATH" in env and os.path.isdir(SET_ID_WRAPPERS):
        env["PATH"] = f"{SET_ID_WRAPPERS}:{env['PATH']}"
    if "PATH" in env and _wrap_git(env["PATH"]):
        env["PATH"] = f"{GIT_WRAPPERS}:{env['PATH']}"
    _ensure_folder(env["HOME"], user)
    for folder in account["folders"]:
        _ensure_folder(folder, user, even_if_there=True)
    _link_programs()
    if os.fsencode(hostname := os.uname().nodename) not in read_small("/etc/hosts").split():
        _append("/etc/hosts", f"127.0.1.1 {hostname}")
    if os.path.isdir(OWNERS_GIT) and OWNERS_GIT.encode() not in read_small(GIT_SETTINGS, 1 << 20):
        _append(GIT_SETTINGS, GIT_INCLUDE)
    if user.uid:
        from . import sudo_server

        sudo_server.listen(user)
    users.become(user)
    if account["workspace_is_mounted"] and not os.access(env["HOME"], os.W_OK):  # it is the image's user's
        env["HOME"] = user.home
        with users.ActingAs(users.ROOT):
            _ensure_folder(user.home, user)
    return env


def catch_up_with_machine() -> str:
    """Follows an upgrade of the machine, if the box has its own list of packages. Returns a notice, if one is due."""
    try:
        own, machine = (os.stat(f"{DPKG}/{name}") for name in ("status", MACHINE_STATUS))
    except OSError:  # not the host image
        return ""
    if own.st_mtime_ns == machine.st_mtime_ns:
        return ""
    from ..packages import upgrade

    try:
        return upgrade.catch_up(machine.st_mtime_ns)
    except OSError as error:
        return f"This box's list of packages could not be updated after the machine's changed: {error.strerror}."


def _add_user(name: str, mounted_workspace: str | None) -> None:
    """Adds a user with a group and a home, unless there is one.

    It is an alias of root where a box has one uid, or where the workspace is root's and no other could write in it.
    """
    passwd, groups = users.tables()
    if not (user := accounts.new_user(name, passwd, groups)):
        return
    if mounted_workspace and (owner := os.stat(mounted_workspace)).st_uid not in (0, accounts.OVERFLOW_ID):
        user.uid, user.gid = owner.st_uid, owner.st_gid
    if not os.path.exists(user.shell):
        user.shell = "/bin/sh"
    # In Docker Desktop a mounted folder is root's too, but every user can write in it.
    roots_folder = mounted_workspace if mounted_workspace and owner.st_uid == 0 else ""
    root_can_write = os.access(roots_folder, os.W_OK)
    try:
        with users.ActingAs(user):
            must_be_root = root_can_write and not os.access(roots_folder, os.W_OK)
    except OSError:
        must_be_root = True
    if must_be_root:
        user.uid = user.gid = 0
    if not any(row[0] == name for row in groups):
        _append("/etc/group", f"{name}:x:{user.gid}:")
    _ensure_folder(user.home, user, even_if_there=True)
    if not os.path.lexists(f"{user.home}/.profile"):
        with users.ActingAs(user):
            _append(f"{user.home}/.profile", _PROFILE)
    if os.path.exists("/etc/shadow"):  # without this line, su takes the account for an expired one
        _append("/etc/shadow", f"{name}:*::0:99999:7:::")
    _append("/etc/passwd", user.passwd_line)


def _open_way_to(folder: str, user: users.User) -> None:
    """Lets the user pass through the box's own folders above a mount, such as /root."""
    with users.ActingAs(user):
        if os.access(folder, os.X_OK):
            return
    while (folder := os.path.dirname(folder)) != "/":
        try:
            info = os.stat(folder)
            if not info.st_mode & 0o001 and info.st_dev == os.stat("/").st_dev:
                os.chmod(folder, info.st_mode & 0o7777 | 0o001)
        except OSError:  # commands that need it will say so
            pass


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
    if owner.st_uid in (user.uid, accounts.OVERFLOW_ID) or (user.uid and can_write):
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


def _link_programs() -> None:
    try:
        for link, program in PROGRAM_LINKS.items():
            if not os.path.lexists(link):
                os.makedirs(os.path.dirname(link), 0o755, exist_ok=True)
                os.symlink(program, link)
    except OSError:  # a full disk must not keep the box from starting
        pass


def _wrap_git(path: str) -> bool:
    """Only if the box has git, as scripts look for it to tell whether to install it."""
    if os.path.isdir(OWNERS_GIT) and any(os.path.exists(f"{folder}/git") for folder in path.split(":")):
        try:
            os.makedirs(GIT_WRAPPERS, 0o755)
            os.symlink(f"{OWNERS_GIT}/git", f"{GIT_WRAPPERS}/git")
        except OSError:
            pass
    return os.path.isdir(GIT_WRAPPERS)


def _append(path: str, line: str) -> None:
    try:
        with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o644), "ab") as file:
            lacks_newline = os.pread(file.fileno(), 1, max(0, file.tell() - 1)) not in (b"", b"\n")
            file.write(os.fsencode(f"\n{line}\n" if lacks_newline else f"{line}\n"))
    except OSError:
        pass
