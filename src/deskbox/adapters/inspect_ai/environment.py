"""A sample's box: its user, and its commands and files, with the results and exceptions that Inspect expects.

Tasks hide their answers from the model in files that root owns, and a box's own user has sudo. So a sample's box
belongs to root, and each command names the task's user.
"""

import contextlib
import errno
import logging
import os
import posixpath
import shlex
from collections.abc import Iterator, Mapping
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)

from ...base.errors import DeskboxError
from ...client.aio.box import AsyncBox

_EXIT_COMMAND_NOT_FOUND = 127
_ERRNO_OF_CODE = {
    "not_found": errno.ENOENT,
    "not_directory": errno.ENOENT,  # Inspect shows the model this one, and fails the sample on ENOTDIR
    "permission_denied": errno.EACCES,
    "is_directory": errno.EISDIR,
}
# A model can cause these in its own box, so it is told of them. A server fault fails the sample, and is never scored.
_UNAVAILABLE_CODES = ("box_stopped", "box_paused", "box_lost", "box_exhausted", "too_many_commands")

ROOT = "root"

_PRIVATE_WORKSPACE = "/workspace"

log = logging.getLogger("deskbox.inspect")


class BoxEnvironment(SandboxEnvironment):
    def __init__(self, box: AsyncBox, working_dir: str, env: Mapping[str, str], user: str | None) -> None:
        super().__init__()
        self.box = box
        self._working_dir = working_dir
        self._user = user
        self._env = env
        """Sent with each command. The box has these variables too, but a login profile could replace them."""

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,  # noqa: A002
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _reject_nul(*cmd, cwd or "", *(env or {}).values())
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            with _inspect_errors(next(iter(cmd), ""), user):
                result = await self.box.run(
                    cmd,
                    stdin=input,
                    cwd=self._absolute(cwd or "."),
                    env={**self._env, **(env or {})},
                    user=user or self._user,
                    timeout=timeout or None,
                    max_output=2 * limit,  # half of that is the tail, which is all that Inspect's own provider keeps
                )
        except DeskboxError as error:
            if error.code != "cannot_run":
                raise
            return ExecResult(success=False, returncode=_EXIT_COMMAND_NOT_FOUND, stdout="", stderr=f"{error}\n")
        stdout, stderr = (data[-limit:].decode(errors="replace") for data in (result.stdout_bytes, result.stderr_bytes))
        if result.timed_out:
            raise SandboxTimeoutError(f"The command timed out after {timeout} s.", stdout + stderr, reason="command")
        code = result.exit_code if result.exit_code >= 0 else 128 - result.exit_code
        return ExecResult(success=code == 0, returncode=code, stdout=stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        _reject_nul(file)
        with _inspect_errors(file, user):
            await self.box.files.write(self._absolute(file), contents, user=user or self._user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        _reject_nul(file)
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        path, reader = self._absolute(file), user or self._user
        try:
            with _inspect_errors(file, user):
                # Asked for a folder, the server packs it, and may first meet a file that is closed to the user.
                if (await self.box.files.stat(path, user=reader)).type == "dir":
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), file)
                data = await self.box.files.read_bytes(path, max_bytes=limit, user=reader)
        except DeskboxError as error:
            if error.code != "too_large":
                raise
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        name, _, group = (user or self._user or "root").partition(":")
        sudo = ["sudo", "-H", "-s", "-D", self._working_dir, "-u", name, *(["-g", group] if group else [])]
        shell = ["-t", f"inspect-{name}", "-c", shlex.join(sudo)]
        return SandboxConnection(type="deskbox", command=shlex.join(["deskbox", "attach", *shell, self.box.name]))

    def default_polling_interval(self) -> float:
        return 0.2

    def _absolute(self, path: str) -> str:
        return posixpath.join(self._working_dir, path)


def _reject_nul(*texts: str) -> None:
    if any("\0" in text for text in texts):
        raise ValueError("embedded null byte")  # Inspect knows it by these words, and tells the model


@contextlib.contextmanager
def _inspect_errors(path: str, user: str | None) -> Iterator[None]:
    try:
        yield
    except DeskboxError as error:
        if number := _ERRNO_OF_CODE.get(error.code):
            raise OSError(number, os.strerror(number), path) from error
        if user and error.code in ("user_not_found", "unsupported"):
            raise SandboxUserUnsupportedError(error.message) from error
        if error.code in _UNAVAILABLE_CODES:
            raise SandboxUnavailableError(error.message) from error
        if error.code == "timeout":
            raise SandboxTimeoutError(error.message, reason="no_response") from error
        raise


async def default_user(box: AsyncBox) -> str:
    """Returns the image's user, given a box that was created with no user of its own."""

    async def read_id(flag: str, user: str | None = None) -> str:
        return str(int((await box.run(["id", flag], user=user, check=True)).stdout))

    if (user := await read_id("-u")) == "0":
        return ROOT
    group = await read_id("-g")
    return user if group == await read_id("-g", user) else f"{user}:{group}"


async def has_default_workspace(box: AsyncBox) -> bool:
    """Returns whether the workspace is the empty default one, as it is when the image has no WORKDIR."""
    return box.info.workspace == _PRIVATE_WORKSPACE and not await box.files.list(_PRIVATE_WORKSPACE, user=ROOT)


async def prepare_working_dir(box: AsyncBox, user: str, folder: str) -> None:
    """Prepares the working directory for `user`. Raises DeskboxError if the box cannot run commands as that user."""
    if not await box.files.exists(folder):
        await box.files.mkdir(folder)
    if user != ROOT:
        await box.files.stat("/", user=user)
        if await has_default_workspace(box):
            await box.run(["chown", "--", user, _PRIVATE_WORKSPACE], check=True)


async def warn_of_sudoers(box: AsyncBox, user: str | None) -> None:
    if user and await box.files.exists("/etc/sudoers"):
        log.warning(f"The task's user, {user}, has no sudo in a box, whatever /etc/sudoers says.")
