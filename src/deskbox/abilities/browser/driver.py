"""The server's handle on one run of a browser: the tunnel to its debugging port, its worker and its downloads."""

import asyncio
import contextlib
import functools
import posixpath
import tempfile
from pathlib import Path

from ...auth.calls import unaudited
from ...base.errors import DeskboxError
from ...base.rpc import Fields
from ...base.workers import RemoteError, RpcClient, WorkerLostError
from ...box.box import Box
from ...box.workers import BoxWorkers
from ...egress.streams import copy, run_together
from ...runtimes import Instance
from ...transport import Stream
from .. import tunnels
from ..files import filesystem
from ..files.paths import Scope
from ..services import RunningService
from ..text import clip, printable
from . import worker_sandbox
from .models import Download
from .worker import clock
from .worker.limits import MAX_MESSAGE_SIZE

# A page may have compromised the worker, so only these error codes are accepted from it.
_PAGE_CODES = ("dialog_open", "element_not_found", "invalid_request", "tab_not_found", "timeout", "too_large")
_SITE_CODES = ("account_unavailable", "chat_not_found", "not_found", "page_changed", "signed_out")
_SEND_CODES = ("ambiguous_recipient", "outcome_unknown", "send_failed")
_MAX_DUPLICATE_NAMES = 1000


class BrowserGoneError(DeskboxError):
    def __init__(self, what: str = "closed or crashed") -> None:
        message = f"The browser {what}, so this may not have been done. The next call starts it again."
        super().__init__("browser_failed", message)


class Driver:
    def __init__(self, box: Box, running: RunningService, arrival_folder: str) -> None:
        self.running, self.arrival_folder = running, arrival_folder
        self.is_closed = False
        self._box = box
        # A cancelled action must not go on clicking and typing.
        self._rpc = RpcClient(max_request=MAX_MESSAGE_SIZE, max_reply=MAX_MESSAGE_SIZE, sends_cancel=True)
        self._cleanup = contextlib.ExitStack()

    async def open(self, **options: object) -> None:
        # The worker connects once, so the folder can go at once, and a server that is killed leaves none.
        with tempfile.TemporaryDirectory(prefix="deskbox-", dir="/tmp") as folder:
            await self._open(Path(folder), options)

    async def _open(self, folder: Path, options: Fields) -> None:
        instance = await self._box.running()
        settings, is_isolated = self._box.settings, instance.user is not None
        self._workers = BoxWorkers.of(self._box, instance)
        self._share_clock(folder / clock.FILE_NAME)
        command = await asyncio.to_thread(worker_sandbox.worker_command, settings, folder, is_isolated=is_isolated)
        self._cleanup.callback((await asyncio.start_unix_server(self._relay_cdp, folder / "cdp")).close)
        (folder / "cdp").chmod(0o666)  # the worker may be another user, and the folder keeps the rest out
        self._cleanup.callback(self._workers.stop, await self._workers.start(self._rpc, command, has_children=True))
        self._box.tasks.spawn(self._listen())
        url = f"ws+unix://{folder}/cdp:{self.running.facts['path']}"
        await self.ask("connect", {"url": url, "timeout": 30, **options}, timeout=90)
        self._cleanup.callback(self._box.tasks.spawn(self._report_control(), quiet=True, is_long=True).cancel)

    def _share_clock(self, path: Path) -> None:
        run_clock, file = self._box.run_clock, self._cleanup.enter_context(path.open("wb"))
        publish = functools.partial(clock.publish, file.fileno(), run_clock)
        publish()
        path.chmod(0o644)  # the worker may be another user
        run_clock.listeners.add(publish)
        self._cleanup.callback(run_clock.listeners.discard, publish)

    async def ask(self, op: str, args: Fields, blob: bytes = b"", *, timeout: float | None) -> tuple[Fields, bytes]:
        """Sends a request to the worker. One that exceeds `timeout` is killed, as it would answer no other either."""
        try:
            async with self._box.run_clock.timeout(timeout):
                return await self._rpc.call(op, args, blob, timeout=None)
        except RemoteError as error:
            code = error.code if error.code in (*_PAGE_CODES, *_SITE_CODES, *_SEND_CODES) else "browser_failed"
            raise DeskboxError(code, clip(error.detail, 2000)) from None
        except WorkerLostError:
            self.close()
            raise BrowserGoneError from None
        except TimeoutError:
            self.close()
            raise BrowserGoneError("stopped answering") from None

    def close(self) -> None:
        self.is_closed = True
        self._rpc.close()
        self._cleanup.close()

    async def _report_control(self) -> None:
        """Tells the worker whenever a person may be at the keyboard, so that it keeps what they type private."""
        control = self._box.control
        while True:
            count = control.changes.count
            await self.ask("control", {"person": control.handover.state != "agent"}, timeout=None)
            await control.changes.after(count)

    async def _listen(self) -> None:
        with contextlib.closing(self):
            await self._rpc.next_event()  # this worker sends no events

    async def _relay_cdp(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, DeskboxError, asyncio.CancelledError):
            browser: Stream = await tunnels.connect(self._box, int(self.running.facts["port"]))
            with contextlib.closing(browser[1]):
                browser[1].write(await reader.readuntil(b"\r\n\r\n"))
                # Playwright would follow a redirect, to wherever the box liked.
                if (status := await browser[0].readexactly(12)) == b"HTTP/1.1 101":
                    writer.write(status)
                    await run_together(copy(reader, browser[1]), copy(browser[0], writer, self._workers.turn))


async def arrival_folder(box: Box) -> str:
    """Returns where the browser writes downloads. In a project, an unfinished one would pass for the person's file."""
    instance = await box.running()
    return _temporary_folder(instance) if box.record.spec.mounts else _download_folder(instance.workspace)


def _download_folder(parent: str) -> str:
    return posixpath.join(parent, "Downloads")


def _temporary_folder(instance: Instance) -> str:
    return _download_folder(instance.scratch if instance.user is None else "/tmp")


async def rename_downloads(box: Box, driver: Driver) -> None:
    """Names each download as it finishes. The browser saves it under an id, so that it never overwrites anything."""
    while True:
        fields, content = await driver.ask("next_finished_download", {}, timeout=None)
        try:
            download = Download.model_validate(fields)
        except ValueError:
            return
        path = None
        with contextlib.suppress(DeskboxError), unaudited():
            path = await (_save_viewed(box, download, content) if content else _finish(box, driver, download))
        await driver.ask("end_download", {"guid": download.id, "path": path}, timeout=None)


async def _save_viewed(box: Box, download: Download, content: bytes) -> str | None:
    """Saves a PDF that a tab only shows. Nobody asked for the file, so it stays out of the workspace."""
    folder, scope = _temporary_folder(await box.running()), await Scope.of(box)
    await filesystem.write(scope, f"{folder}/{download.id}", content, parents=True)
    return await _move(scope, download, folder, folder)


async def _finish(box: Box, driver: Driver, download: Download) -> str | None:
    scope = await Scope.of(box)
    # However long after its click a download ends, it is the box's change and not the person's.
    async with box.folders.changing("download", kind="input"):
        return await _move(scope, download, driver.arrival_folder, _download_folder(scope.workspace))


async def _move(scope: Scope, download: Download, source: str, folder: str) -> str | None:
    name = printable(download.name).replace("/", "")
    stem, extension = posixpath.splitext(name.lstrip(".") or "download")
    # A file's name is at most 255 bytes.
    stem, extension = (part.encode()[:limit].decode(errors="ignore") for part, limit in ((stem, 200), (extension, 40)))
    for count in range(_MAX_DUPLICATE_NAMES):
        path = f"{folder}/{stem}{f' ({count})' if count else ''}{extension}"
        try:
            await filesystem.move(scope, f"{source}/{download.id}", path, overwrite=False)
        except DeskboxError as error:
            if error.code != "already_exists":
                break
        else:
            return path
    return None
