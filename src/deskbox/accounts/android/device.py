"""Commands in a device's shell."""

import asyncio
import contextlib
import dataclasses
import re
import secrets
import shlex
from asyncio.subprocess import Process
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator

from ...abilities.shell.output import Excerpt, decode
from ...base.errors import DeskboxError
from .adb import Adb, time_limit

TIMEOUT = 30

_CHUNK = 1 << 18
_DEFAULT_OUTPUT_LIMIT = 1 << 16
# adb gives a request's length in four hex digits.
_MAX_COMMAND_LENGTH = 60_000
# adb's exit code does not tell a failed command from a lost device, so the last words of stderr do.
# When its client goes, adbd hangs up on this shell alone, and the trap ends the rest.
_FRAME = "trap 'kill -KILL -$$' HUP; exec 3<&0; sh -c -- {script} <&3 3<&- & wait $!; echo {mark}$? >&2"


@dataclasses.dataclass(frozen=True)
class Result:
    exit_code: int | None
    """The exit code, or None if the command timed out."""
    stdout: Excerpt
    stderr: Excerpt

    @property
    def error_text(self) -> str:
        return " ".join(decode(self.stderr.head or self.stdout.head).split())[:300].rstrip(".")


class _HeadAndTail:
    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._data = bytearray()
        self._omitted = 0

    async def fill(self, stream: asyncio.StreamReader | None) -> None:
        while stream and (chunk := await stream.read(_CHUNK)):
            self._data += chunk
            if (excess := len(self._data) - 2 * self._half) > 0:
                del self._data[self._half : self._half + excess]
                self._omitted += excess

    def exit_code(self, mark: str) -> int | None:
        """Removes the exit code from the stream, and returns it."""
        if not (found := re.search(mark.encode() + rb"(\d{1,3})\n", bytes(self._data))):
            return None
        del self._data[found.start() : found.end()]
        return int(found[1])

    def excerpt(self) -> Excerpt:
        if not self._omitted:
            return Excerpt(bytes(self._data))
        return Excerpt(bytes(self._data[: self._half]), bytes(self._data[self._half :]), self._omitted)


class Device:
    def __init__(self, adb: Adb, serial: str) -> None:
        self._adb = adb
        self.serial = serial

    async def shell(self, script: str, seconds: float = TIMEOUT, limit: int = _DEFAULT_OUTPUT_LIMIT) -> Result:
        """Runs a script. A failed command is a result, and a lost device an error. `limit` is bytes per stream."""
        stdout, stderr = _HeadAndTail(limit), _HeadAndTail(limit)
        async with self._started(script) as (client, mark):
            assert client.stdin
            client.stdin.close()
            try:
                async with asyncio.timeout(seconds):
                    await asyncio.gather(stdout.fill(client.stdout), stderr.fill(client.stderr))
            except TimeoutError:
                return Result(stderr.exit_code(mark), stdout.excerpt(), stderr.excerpt())
        return Result(self._exit_code(stderr, mark), stdout.excerpt(), stderr.excerpt())

    async def attempt(self, *argv: str, seconds: float = TIMEOUT, limit: int = _DEFAULT_OUTPUT_LIMIT) -> Result:
        """Runs a program that must end in time, and whose output must fit the limit."""
        result = await self.shell(shlex.join(argv), seconds, limit)
        if result.exit_code is None:
            raise DeskboxError("timeout", f"{argv[0]} took over {seconds:g} s on the device. Look at its screen.")
        if result.stdout.omitted:
            raise DeskboxError("too_large", f"{argv[0]} gave over {limit >> 10} kB on the device. Ask for less.")
        return result

    async def run(self, *argv: str, seconds: float = TIMEOUT, limit: int = _DEFAULT_OUTPUT_LIMIT) -> bytes:
        """Runs a program as `attempt` does, requires success, and returns its stdout."""
        result = await self.attempt(*argv, seconds=seconds, limit=limit)
        if result.exit_code:
            raise failure(argv[0], result)
        return result.stdout.head

    async def read(self, path: str) -> AsyncGenerator[bytes]:
        stderr = _HeadAndTail(_DEFAULT_OUTPUT_LIMIT)
        async with self._started(shlex.join(("cat", path))) as (client, mark):
            assert client.stdout
            while True:
                async with _stall_timeout():
                    if not (chunk := await client.stdout.read(_CHUNK)):
                        await stderr.fill(client.stderr)
                        break
                yield chunk
        self._require_success("Reading the file", stderr, mark)

    async def write(self, path: str, content: AsyncIterable[bytes]) -> None:
        stderr = _HeadAndTail(_DEFAULT_OUTPUT_LIMIT)
        async with self._started(f"cat > {shlex.quote(path)}") as (client, mark):
            assert client.stdin
            async for chunk in content:
                if client.stdin.is_closing():
                    break
                client.stdin.write(chunk)
                async with _stall_timeout():
                    with contextlib.suppress(ConnectionError):  # stderr says why
                        await client.stdin.drain()
            client.stdin.close()
            async with _stall_timeout():
                await stderr.fill(client.stderr)
                with contextlib.suppress(ConnectionError):  # else asyncio logs a broken pipe as never retrieved
                    await client.stdin.wait_closed()
        self._require_success("Writing the file", stderr, mark)

    @contextlib.asynccontextmanager
    async def _started(self, script: str) -> AsyncIterator[tuple[Process, str]]:
        mark = f"{secrets.token_hex(8)}="
        framed = _FRAME.format(script=shlex.quote(script), mark=mark)
        if len(framed.encode()) > _MAX_COMMAND_LENGTH:
            raise DeskboxError("too_large", "That is too long for one adb command. Push it as a file, and run that.")
        async with self._adb.started("-s", self.serial, "shell", "-T", "-e", "none", framed) as client:
            yield client, mark

    def _exit_code(self, stderr: _HeadAndTail, mark: str) -> int:
        if (code := stderr.exit_code(mark)) is None:
            text = " ".join(stderr.excerpt().text("").split())[-200:] or "it went silent"
            message = f"Lost {self.serial} during the command, which may have run ({text}). Check its connection."
            raise DeskboxError("android_failed", message)
        return code

    def _require_success(self, action: str, stderr: _HeadAndTail, mark: str) -> None:
        if code := self._exit_code(stderr, mark):
            raise failure(action, Result(code, Excerpt(b""), stderr.excerpt()))


def failure(action: str, result: Result) -> DeskboxError:
    return DeskboxError("android_failed", f"{action} failed on the device: {result.error_text or 'it said nothing'}.")


def _stall_timeout() -> contextlib.AbstractAsyncContextManager[None]:
    return time_limit(TIMEOUT, "timeout", f"The transfer stood still for {TIMEOUT} s. Check the connection.")
