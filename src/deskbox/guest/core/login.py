"""The environment of a login shell, read once and again when a profile changes. A profile can take 100 ms to run."""

from __future__ import annotations

import os

from ..shared.protocol import GuestError
from . import children, loop, users

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .users import User

_SHARED = "/etc/profile.d"
_PROFILES = (".bash_profile", ".bash_login", ".profile", ".bashrc")
_ZSH_PROFILES = (".zprofile", ".zshenv")
_PER_SHELL_VARIABLES = ("PWD", "OLDPWD", "SHLVL", "_")
_TIMEOUT = 10
_MAX_CACHED_USERS = 16


def find_program(name: str, env: dict[str, str], cwd: str) -> str:
    for folder in [""] if "/" in name else env.get("PATH", "").split(":"):
        path = os.path.join(cwd, folder, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    if "/" in name and os.path.exists(os.path.join(cwd, name)):
        raise GuestError("not_executable", name)
    raise GuestError("no_program", name)


def _with_base_path(login: str, base: str) -> str:
    """Debian's and Alpine's /etc/profile replace PATH, which would lose what the image put there."""
    entries, wanted = login.split(":"), base.split(":")
    if not base or set(wanted) <= set(entries):
        return login
    first = next((at for at, entry in enumerate(entries) if entry in wanted), len(entries))
    return ":".join(filter(None, dict.fromkeys([*entries[:first], *wanted, *entries[first:]])))


def _shared_profiles() -> list[str]:
    try:
        return [f"{_SHARED}/{name}" for name in os.listdir(_SHARED)]
    except OSError:
        return []


def _stamps(paths: Iterable[str]) -> dict[str, object]:
    stamps: dict[str, object] = {}
    for path in paths:
        try:
            info = os.stat(path)
        except OSError:
            continue
        stamps[path] = info.st_ino, info.st_size, info.st_ctime_ns
    return stamps


class Login:
    """The cached environment of one user's login shell."""

    def __init__(self, shell: str, env: dict[str, str]) -> None:
        self.env = env
        self.problem = ""
        """Why `env` lacks what the profile sets, if it does."""
        self.shell = ""
        self._shell_name = shell
        self.base = env
        self.credential_env: dict[str, str] = {}
        """Environment variables that override `env`. They can change while the box runs."""
        personal = _ZSH_PROFILES if shell.endswith("zsh") else _PROFILES
        self._profiles = ["/etc/profile", "/etc/group", *(f"{env.get('HOME', '')}/{name}" for name in personal)]
        self._read_at: object = None
        self._folders = [_SHARED, env.get("HOME", "/")]
        self._watched: dict[str, object] = {}
        """The existing profiles, and the directories where one could appear. Each command checks only these."""
        self._busy = False
        self._changed = loop.Condition()
        self._other_users: dict[tuple[str, int, str], Login] = {}

    def for_user(self, user: User | None) -> Login:
        """Returns a user's login, which has the box's environment variables and that user's home and profile."""
        if user is None:
            return self
        key = user.name, user.uid, user.home
        if key not in self._other_users:
            if len(self._other_users) >= _MAX_CACHED_USERS:
                self._other_users.clear()
            self._other_users[key] = Login(self._shell_name, self.base | user.variables)
        return self._other_users[key]

    async def refresh(self) -> None:
        await self._changed.until(lambda: not self._busy)
        if self._watched and _stamps(self._watched) == self._watched:
            return
        self._watched, folders = {}, _stamps(self._folders)
        stamps = _stamps(self._profiles + _shared_profiles())
        if stamps == self._read_at:
            self._watched = folders | stamps
            return
        self._busy = True
        try:
            if self._read_at is not None:
                users.refresh_groups()
            self.shell = self._find_shell()
            await self._read()
            self._read_at = stamps
        finally:
            self._busy = False
            self._changed.notify()

    async def refresh_if_possible(self) -> None:
        try:
            await self.refresh()
        except GuestError:  # an image may have no shell
            pass

    def _find_shell(self) -> str:
        try:
            return find_program(self._shell_name, self.base, "/")
        except GuestError:
            if os.path.basename(self._shell_name) != "bash" or not os.access("/bin/sh", os.X_OK):
                raise
            return "/bin/sh"  # small images have no bash

    async def _read(self) -> None:
        devnull = os.open(os.devnull, os.O_RDWR)
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        listing = bytearray()

        def collect() -> None:
            try:
                while len(listing) < 1 << 20 and (data := os.read(reader, 1 << 16)):
                    listing.extend(data)
                loop.on_readable(reader, None)
            except BlockingIOError:
                pass

        try:
            # The marker sets the listing apart from whatever the profile prints.
            argv = [self.shell, "-l", "-c", r"printf '\0\0\0'; /usr/bin/env -0 || /bin/cat /proc/self/environ"]
            shell = children.spawn(argv, self.base, "/", [devnull, writer, devnull])
            loop.on_readable(reader, collect)
            try:
                await shell.wait(_TIMEOUT)
            finally:
                if shell.exit_code is None:
                    shell.send(children.SIGKILL)
            collect()
        finally:
            for fd in (devnull, reader, writer):
                loop.close(fd)
        _, marker, entries = bytes(listing).rpartition(b"\0\0\0")
        if marker and shell.exit_code == 0:
            pairs = (os.fsdecode(entry).partition("=") for entry in entries.split(b"\0"))
            self.env = {name: value for name, _, value in pairs if name and name not in _PER_SHELL_VARIABLES}
            self.env["PATH"] = _with_base_path(self.env.get("PATH", ""), self.base.get("PATH", ""))
            if os.path.basename(self.env.get("SHELL", "")) == os.path.basename(self._shell_name):
                self.env["SHELL"] = self.shell
            self.problem = ""
        else:
            self.env = self.base
            self.problem = f"took more than {_TIMEOUT} s" if shell.exit_code is None else "ended the shell"
