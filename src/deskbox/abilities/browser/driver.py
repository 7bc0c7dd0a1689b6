"""The server's handle on one run of a browser: the tunnel to its debugging port, and the worker that drives it."""

import asyncio
import contextlib
import itertools
import socket
import subprocess
import tempfile
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.home import Home
from ...box.box import Box
from ...egress.streams import relay
from ...guest.shared.protocol import ProtocolError
from ...transport import Stream
from .. import tunnels
from ..services import Running
from . import worker_sandbox
from .worker import wire
from .worker.wire import Fields

# The worker has been in a page's hands, so it picks only among these.
_CODES = (
    "browser_failed",
    "dialog_open",
    "element_not_found",
    "invalid_request",
    "tab_not_found",
    "timeout",
    "too_large",
    "ambiguous_recipient",
    "chat_not_found",
    "not_found",
    "outcome_unknown",
    "page_changed",
    "send_failed",
    "signed_out",
    "account_unavailable",
)


class BrowserGoneError(DeskboxError):
    def __init__(self, what: str = "closed or crashed") -> None:
        super().__init__(
            "browser_failed", f"The browser {what}, so this may not have been done. The next call starts it again."
        )


class Driver:
    def __init__(self, box: Box, running: Running) -> None:
        self.running = running
        self.is_closed = False
        self._box = box
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[tuple[Fields, bytes]]] = {}
        self._closing = contextlib.ExitStack()

    async def open(self, **options: object) -> None:
        # The worker connects once, so the folder can go at once, and a server that is killed leaves none.
        with tempfile.TemporaryDirectory(prefix="deskbox-", dir="/tmp") as folder:
            await self._open(Path(folder), options)

    async def _open(self, folder: Path, options: Fields) -> None:
        settings, is_isolated = self._box.settings, (await self._box.running()).user is not None
        argv, env = await asyncio.to_thread(worker_sandbox.worker_command, settings, folder, is_needed=is_isolated)
        self._closing.callback((await asyncio.start_unix_server(self._join, folder / "cdp")).close)
        ours, theirs = socket.socketpair()
        with theirs, (Home(settings.home).logs / "workers.log").open("ab") as log:
            process = subprocess.Popen(  # noqa: ASYNC220 - asyncio would kill it along with its transport
                [*argv, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=env,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._closing.callback(process.wait)
        self._closing.callback(process.kill)
        reader, self._writer = await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
        self._closing.callback(self._writer.close)
        self._box.tasks.spawn(self._listen(reader))
        url = f"ws+unix://{folder}/cdp:{self.running.facts['path']}"
        await self.ask("connect", {"url": url, "timeout": 30, **options}, timeout=90)

    async def ask(self, op: str, args: Fields, blob: bytes = b"", *, timeout: float | None) -> tuple[Fields, bytes]:
        """Sends a request to the worker and returns its response.

        A worker that exceeds `timeout` is killed, since it would answer no other request either.
        """
        if self.is_closed:
            raise BrowserGoneError
        number = next(self._numbers)
        self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            wire.send(self._writer, {**args, "id": number, "op": op}, blob)
            async with asyncio.timeout(timeout):
                return await self._asked[number]
        except TimeoutError:
            if self._box.state == "paused":
                raise self._box.unusable() from None
            self.close()
            raise BrowserGoneError("stopped answering") from None
        finally:
            if self._asked.pop(number).cancelled():  # or it would go on clicking and typing for nobody
                wire.send(self._writer, {"id": number, "op": "cancel"})

    def close(self) -> None:
        self.is_closed = True
        self._closing.close()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_exception(BrowserGoneError())

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            with contextlib.suppress(EOFError, OSError, ProtocolError, LookupError, TypeError):
                while True:
                    fields, blob = await wire.receive(reader)
                    if (answer := self._asked.get(fields["id"])) is None or answer.done():
                        continue
                    if "result" in fields:
                        answer.set_result((fields["result"], blob))
                    else:
                        code = fields["code"] if fields["code"] in _CODES else _CODES[0]
                        answer.set_exception(DeskboxError(code, wire.clip(str(fields["detail"]), 2000)))
        finally:
            self.close()

    async def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, DeskboxError, asyncio.CancelledError):
            browser: Stream = await tunnels.connect(self._box, int(self.running.facts["port"]))
            with contextlib.closing(browser[1]):
                browser[1].write(await reader.readuntil(b"\r\n\r\n"))
                # Playwright would follow a redirect, to wherever the box liked.
                if (status := await browser[0].readexactly(12)) == b"HTTP/1.1 101":
                    writer.write(status)
                    await relay((reader, writer), browser)
