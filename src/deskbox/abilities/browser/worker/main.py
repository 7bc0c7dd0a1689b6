"""The browser worker's entry point. It exits when the server or the browser disconnects."""

import asyncio
import contextlib
import os
import pkgutil
import traceback

from playwright.async_api import Error, Playwright, async_playwright

from ....base import rpc
from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ....guest.shared.protocol import ProtocolError
from . import actions
from .clock import BoxTimeLoop
from .limits import MAX_MESSAGE_SIZE
from .readers import READERS
from .screencast import View
from .tab import DialogOpenedError, explain_error
from .window import Window


class Worker:
    def __init__(self, playwright: Playwright, writer: asyncio.StreamWriter) -> None:
        self._playwright = playwright
        self._writer = writer
        self._window: Window | None = None

    async def answer(self, request: Fields, blob: bytes) -> None:
        op, args, tab = request["op"], request["args"], None
        try:
            if op in ("act", "touch", *READERS) and self._window:
                tab = self._window.tabs.get(args.get("tab") or "") or self._window.current
            fields, blob = await self._dispatch(op, args, blob)
            if self._window and op in ("act", "snapshot", "text", "screenshot", "tabs"):
                fields["news"] = self._window.take_notices()
            self._send(rpc.result_reply(request, fields), blob)
        except Exception as error:
            if not isinstance(error, DeskboxError | Error | TimeoutError):
                traceback.print_exc()
            failure = error if isinstance(error, DeskboxError) else await explain_error(error, tab, args)
            self._send(rpc.error_reply(request, failure.code, failure.message))

    def _send(self, reply: Fields, blob: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(rpc.encode(reply, blob, MAX_MESSAGE_SIZE))

    async def _dispatch(self, op: str, args: Fields, blob: bytes) -> tuple[Fields, bytes]:
        window = self._window
        if window is None:
            return await self._connect(args), b""
        if args.get("claim_downloads"):
            await window.claim_downloads()
        if op in READERS:
            return await self._read(window, op, args)
        match op:
            case "act":
                return await actions.act(window, args, blob), b""
            case "app":
                # A site driver is a plug-in. Its name is a constant of the server's, never a caller's or a page's text.
                return await pkgutil.resolve_name(args["site"])(window, args).run(), b""
            case "view":
                return await self._view.next(args)
            case "touch":
                await asyncio.wait_for(self._view.touch(args), args["timeout"])
            case "tabs":
                return {"tabs": await window.describe_tabs()}, b""
            case "console":
                return {"entries": (await window.tab(args["tab"])).console.entries}, b""
            case "requests":
                return {"entries": (await window.tab(args["tab"])).network.entries}, b""
            case "request":
                return await (await window.tab(args["tab"])).network.details(args["id"]), b""
            case "control":
                window.set_person_has_control(args["person"])
            case "downloads":
                await window.changes.until(lambda: not window.is_downloading, args["timeout"])
                return {"downloads": list(window.downloads.values())}, b""
            case "next_finished_download":
                return await window.next_finished_download()
            case "end_download":
                window.end_download(args["guid"], args["path"])
            case "main_frame":
                frame = await (await window.tab(None)).describe_frame()
                return {"frameId": frame["id"], "loaderId": frame["loaderId"]}, b""
            case "select_target":
                await window.select_target(args["target"])
        return {}, b""

    async def _read(self, window: Window, op: str, args: Fields) -> tuple[Fields, bytes]:
        tab = await window.tab(args["tab"])
        tab.require_responsive()
        try:
            async with asyncio.timeout(args["timeout"]):
                fields, blob = await tab.unless_blocked(READERS[op](window, tab, args))
        except DialogOpenedError:
            tab.require_responsive()
            raise
        return fields | ({"tab": await tab.describe()} if op in ("snapshot", "text") else {}), blob

    async def _connect(self, args: Fields) -> Fields:
        browser = await self._playwright.chromium.connect_over_cdp(
            args["url"], timeout=args["timeout"] * 1000, no_defaults=True
        )
        browser.on("disconnected", lambda _: os._exit(0))
        window = Window(browser, args["downloads"], self._playwright.devices)
        await window.open(args["masked"])
        for news in args["news"]:
            window.add_notice(news)
        self._window = window
        self._view = View(window)
        return {}


async def main() -> None:
    reader, writer = await asyncio.open_unix_connection(sock=rpc.server_socket())
    worker = Worker(await async_playwright().start(), writer)
    tasks: dict[int, asyncio.Task[None]] = {}
    with contextlib.suppress(EOFError, OSError, ProtocolError):
        while True:
            request, blob = await rpc.read(reader, MAX_MESSAGE_SIZE)
            tasks = {number: task for number, task in tasks.items() if not task.done()}
            if request["op"] != rpc.CANCEL:
                tasks[request["id"]] = asyncio.create_task(worker.answer(request, blob))
            elif task := tasks.get(request["id"]):
                task.cancel()
    os._exit(0)  # the driver ends when its input does, and leaves a browser that it did not start


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=BoxTimeLoop) as runner:
        runner.run(main())
