"""The `adb` command, and an adb server of our own.

The usual server takes orders from any user of the machine on port 5037. Ours listens on a socket in DESKBOX_HOME.
"""

import asyncio
import contextlib
import io
import os
import shutil
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator

from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.settings import Settings
from ...base.workers import readable

TIMEOUT = 15

_SOCKET = "adb.sock"
_MAX_OUTPUT_SIZE = 1 << 16
# Unasked, adb would try 16 ports of this machine for emulators, and listen to the network for phones.
_NO_DISCOVERY = {"ADB_EMU": "0", "ADB_MDNS": "0"}
_INHERITED = ("PATH", "ADB_EMU", "ADB_MDNS", "ADB_USB", "ADB_LIBUSB", "ADB_VENDOR_KEYS")


def program() -> str:
    if found := shutil.which("adb"):
        return found
    message = "Android needs adb where the server runs. Install the package adb, or Android's platform tools."
    raise DeskboxError("missing_program", message)


@contextlib.asynccontextmanager
async def time_limit(seconds: float, code: str, message: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise DeskboxError(code, message) from None


class Adb:
    def __init__(self, settings: Settings) -> None:
        self._directory = settings.home / "android"
        self._log = Home(settings.home).logs / "adb.log"
        self._server: Process | None = None
        self._starting = asyncio.Lock()
        self._is_closed = False

    @property
    def is_running(self) -> bool:
        return self._server is not None and self._server.returncode is None

    @contextlib.asynccontextmanager
    async def started(self, *args: str) -> AsyncIterator[Process]:
        """Runs an adb client with three pipes, and kills it when the block ends."""
        async with self._starting:
            if self._is_closed:
                raise DeskboxError("account_unavailable", "The server is ending. Try again once it is back.")
            if not self.is_running:
                await self._start_server()
        client = await self._spawn(*args, stdin=PIPE, output=PIPE)
        try:
            yield client
        finally:
            await asyncio.shield(_end(client))

    async def output_of(self, *args: str) -> str:
        """Runs one of adb's own commands and returns its output, since their exit codes tell little."""
        message = f"`adb {' '.join(args)}` took over {TIMEOUT} s. Check that the device can be reached."
        async with self.started(*args) as client, time_limit(TIMEOUT, "account_unavailable", message):
            text, error_text = await asyncio.gather(_read_head(client.stdout), _read_head(client.stderr))
        return (text + error_text).decode(errors="replace").strip()

    async def close(self) -> None:
        async with self._starting:
            self._is_closed = True
            if self._server:
                await self._end_server()

    async def _start_server(self) -> None:
        program()
        self._directory.mkdir(mode=0o700, exist_ok=True)
        await self._end_server()
        ours, theirs = os.pipe()
        with io.FileIO(ours) as reply:
            with io.FileIO(theirs, "w"), self._log.open("ab") as log:
                # As adb starts it. Despite the name it does not fork, and only this form replies.
                arguments = ("fork-server", "server", "--reply-fd", str(theirs))
                self._server = await self._spawn(*arguments, output=log.fileno(), pass_fds=(theirs,))
            # It replies once it has looked for phones on USB.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(readable(ours), TIMEOUT)
                if reply.read(2) == b"OK":
                    return
        await self._end_server()
        raise DeskboxError("account_unavailable", f"adb's server did not start. The owner can see why in {self._log}.")

    async def _end_server(self) -> None:
        """Stops the adb server, or one that a crash left behind, which would keep its hold on the phone."""
        if (self._directory / _SOCKET).exists():
            client = await self._spawn("kill-server")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(client.wait(), TIMEOUT)
            await _end(client)
        if self._server:
            await _end(self._server)
        (self._directory / _SOCKET).unlink(missing_ok=True)

    async def _spawn(
        self, *args: str, stdin: int = DEVNULL, output: int = DEVNULL, pass_fds: tuple[int, ...] = ()
    ) -> Process:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        return await asyncio.create_subprocess_exec(
            # A relative name fits in a socket's address, however deep the home lies.
            *(program(), "-L", f"localfilesystem:{_SOCKET}", *args),
            stdin=stdin,
            stdout=output,
            stderr=output,
            cwd=self._directory,
            env=_NO_DISCOVERY | inherited | {"HOME": str(self._directory), "ANDROID_ADB_LOG_PATH": str(self._log)},
            pass_fds=pass_fds,
            start_new_session=True,
        )


async def _read_head(stream: asyncio.StreamReader | None) -> bytes:
    assert stream
    try:
        return await stream.readexactly(_MAX_OUTPUT_SIZE)
    except asyncio.IncompleteReadError as short:
        return short.partial


async def _end(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    if process.stdin:
        process.stdin.close()
    # A pipe that is left full is never closed.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(TIMEOUT):
            for stream in (process.stdout, process.stderr):
                while stream and await stream.read(_MAX_OUTPUT_SIZE):
                    pass
            await process.wait()
