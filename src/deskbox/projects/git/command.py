"""Running the machine's git so that it starts no other program, whatever a repository's settings say."""

import contextlib
import dataclasses
import os
import pwd
import shutil
import subprocess
from collections.abc import Container, Mapping, Sequence
from typing import IO, Self

TIMEOUT_SECONDS = 30
TRANSFER_TIMEOUT_SECONDS = 600

_SETTINGS = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=", "core.alternateRefsCommand=true", "gc.auto=0"),
    *("maintenance.auto=false", "log.showSignature=false", "submodule.recurse=false"),
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
_FINDS_SETTINGS = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class GitError(Exception):
    """Git is missing, failed or took too long. The text is its reason."""


@dataclasses.dataclass(frozen=True)
class Git:
    cwd: str
    env: Mapping[str, str]
    owner: tuple[int, int] | None = None
    """The user and group to run as, if they are not the server's."""
    wrapper: Sequence[str] = ()

    @classmethod
    def of_person(cls, folder: str, **env: str) -> Self:
        """Returns git in `folder`, with the person's global settings. A root server runs it as the folder's owner."""
        info = os.stat(folder)
        if os.geteuid() != 0 or info.st_uid == 0:
            return cls(folder, _own_settings() | env)
        found = _own_settings()
        with contextlib.suppress(KeyError):
            found = {"HOME": pwd.getpwuid(info.st_uid).pw_dir}
        if not _can_enter(found.get("HOME", "/"), info.st_uid):
            found = {"HOME": "/nonexistent"}
        return cls(folder, found | env, (info.st_uid, info.st_gid))

    def run(
        self,
        *args: str,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        settings: Sequence[str] = _SETTINGS,
        ok: Container[int] = (0,),
        timeout: float = TIMEOUT_SECONDS,
    ) -> bytes:
        """Returns git's output. Pass no `settings` only to `git config`, which would report ours as the person's."""
        if not (program := shutil.which("git")):
            raise GitError("git is not installed on the machine")
        user, group = self.owner or (None, None)
        try:
            done = subprocess.run(
                [*self.wrapper, program, *(word for each in settings for word in ("-c", each)), *args],
                cwd=self.cwd,
                env={"PATH": os.environ.get("PATH", os.defpath), **_ENVIRONMENT, **self.env},
                input=stdin if isinstance(stdin, bytes) else None,
                stdin=None if isinstance(stdin, bytes) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                user=user,
                group=group,
                extra_groups=[] if self.owner else None,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {args[0]} took more than {timeout:.0f} seconds") from None
        except OSError as error:
            raise GitError(f"git could not be started: {error.strerror}") from None
        if done.returncode not in ok:
            lines = done.stderr[:1000].decode(errors="replace").splitlines()
            reason = next((line for line in lines if line.startswith(("error: ", "fatal: "))), "").partition(": ")[2]
            raise GitError(reason[:300].rstrip(".") or f"git {args[0]} ended with code {done.returncode}")
        return done.stdout or b""

    def text(self, *args: str, stdin: str = "", ok: Container[int] = (0,)) -> str:
        return os.fsdecode(self.run(*args, stdin=os.fsencode(stdin), ok=ok)).removesuffix("\n")


def _own_settings() -> dict[str, str]:
    return {name: os.environ[name] for name in _FINDS_SETTINGS if name in os.environ}


def _can_enter(folder: str, user: int) -> bool:
    try:
        info = os.stat(folder)
    except OSError:
        return False
    return info.st_uid == user or bool(info.st_mode & 0o001)
