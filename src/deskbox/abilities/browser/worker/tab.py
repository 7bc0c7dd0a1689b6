"""One browser tab, with its dialog, its console and request logs, and the reasons why a call on it failed."""

import asyncio
import contextlib
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from playwright.async_api import CDPSession, Dialog, Error, Frame, Locator, Page, Request
from playwright.async_api import TimeoutError as PageTimeoutError

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ....base.tasks import Changes
from ...text import clip

_MAX_LOG_ENTRIES = 500
_PING_TIMEOUT = 1
_FRAME_TIMEOUT = 3
_MAX_FRAMES = 100

_Result = TypeVar("_Result")
ENDLESS_SCRIPT = "A script of the page never yielded, and was stopped. Try again."

_OBSTACLE = re.compile(
    r"element is (?:not \w+|outside of the viewport)|<.* intercepts pointer events|did not find some options"
)


class DialogOpenedError(Exception):
    """The page opened a dialog, which blocks the operation in progress."""


def _start(work: Awaitable[_Result]) -> asyncio.Future[_Result]:
    """Starts a task whose failure is not logged if nobody awaits it."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task


class Tab:
    session: CDPSession

    def __init__(self, handle: str, page: Page, changes: Changes) -> None:
        self.id = handle
        self.page = page
        self.changes = changes
        self.dialog: Dialog | None = None
        self.has_crashed = False
        self.navigations = self.windows_opened = 0
        self.is_leaving = False
        """Whether a frame has requested a navigation that has not yet happened."""
        self.console: deque[Fields] = deque(maxlen=_MAX_LOG_ENTRIES)
        self.requests: deque[Fields] = deque(maxlen=_MAX_LOG_ENTRIES)
        self._pending_requests: dict[Request, Fields] = {}
        self._blocked: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        pending = self._pending_requests
        page.on("dialog", self._set_dialog)
        page.on("crash", lambda _: self._crashed())
        page.on("console", lambda message: self._log(message.type, message.text))
        page.on("pageerror", lambda error: self._log("error", f"Uncaught {error.name}: {error.message}"))
        page.on("request", self._requested)
        page.on("response", lambda response: pending.get(response.request, {}).update(status=response.status))
        page.on("requestfailed", lambda sent: pending.pop(sent, {}).update(failure=clip(sent.failure or "", 200)))
        page.on("requestfinished", self._finished)
        page.on("framenavigated", self._navigated)
        self.ready = _start(self._attach())

    async def _attach(self) -> None:
        """Opens the CDP session at once. Stopping an endless script needs one, and none can attach during it."""
        self.session = await self.page.context.new_cdp_session(self.page)
        self.session.on("Page.windowOpen", lambda _: setattr(self, "windows_opened", self.windows_opened + 1))
        self.session.on("Page.frameRequestedNavigation", lambda _: setattr(self, "is_leaving", True))
        self.session.on("Page.javascriptDialogClosed", lambda _: self._set_dialog(None))  # a person may close it too
        _start(self.session.send("Page.enable"))

    async def describe(self, *, with_title: bool = True) -> Fields:
        title = await self._title() if with_title else ""
        return {"id": self.id, "url": clip(self.page.url, 2000), "title": clip(title, 300)}

    async def _title(self) -> str:
        """Returns the tab's title, which the browser reports whatever the page is doing."""
        with contextlib.suppress(Error, LookupError, TimeoutError):
            async with asyncio.timeout(_PING_TIMEOUT):
                await asyncio.shield(self.ready)
                history = await self.session.send("Page.getNavigationHistory")
            return str(history["entries"][history["currentIndex"]]["title"])
        return ""

    def describe_dialog(self) -> Fields | None:
        return {"type": self.dialog.type, "message": clip(self.dialog.message, 2000)} if self.dialog else None

    @property
    def is_awaiting_response(self) -> bool:
        """Whether a navigation awaits its response. Until then the page runs no script of ours, as if it hung."""
        return any(
            "status" not in entry and request.is_navigation_request() and request.frame is self.page.main_frame
            for request, entry in self._pending_requests.items()
        )

    def require_responsive(self) -> None:
        if self.has_crashed:
            message = f"Tab {self.id} crashed, perhaps because memory ran out. Navigate again."
            raise DeskboxError("browser_failed", message)
        if self.dialog:
            message = f"Tab {self.id} shows a dialog ({self.dialog.type}): {clip(self.dialog.message, 300)!r}."
            raise DeskboxError("dialog_open", f"{message} Accept or dismiss it first.")

    async def unless_blocked(self, work: Awaitable[_Result]) -> _Result:
        task = _start(work)
        try:
            await asyncio.wait([task, self._blocked], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        except asyncio.CancelledError:
            task.cancel()
            raise
        if not task.done():
            if self.has_crashed:
                self.require_responsive()
            raise DialogOpenedError
        return task.result()

    async def stop_endless_script(self) -> bool:
        """Terminates a script that never yields, and returns whether there was one."""
        with contextlib.suppress(Error, TimeoutError):
            async with asyncio.timeout(3 * _PING_TIMEOUT):
                await asyncio.shield(self.ready)
                ping = _start(self.session.send("Runtime.evaluate", {"expression": "0"}))
                if not (await asyncio.wait([ping], timeout=_PING_TIMEOUT))[0] and not self.dialog:
                    await self.session.send("Runtime.terminateExecution")
                    return True
        return False

    async def locate(self, ref: str | None, selector: str | None, *, at_once: bool = False) -> Locator:
        """Finds an element. A selector must come to match exactly one or, with `at_once`, means its first match now."""
        locator = self.page.locator(f"aria-ref={ref}" if ref else str(selector))
        if ref:
            with contextlib.suppress(Error):  # its frame is gone
                if await locator.count():
                    return locator
            raise DeskboxError("element_not_found", f"The ref {ref} is not in tab {self.id} now. Take a new snapshot.")
        if at_once and not await locator.count():
            raise DeskboxError("element_not_found", f"Nothing matches {selector}.")
        return locator.first if at_once else locator

    async def in_each_frame(self, query: Callable[[Frame], Awaitable[_Result]]) -> list[_Result]:
        """Returns the result of `query` in each frame, the main one first. A frame that is gone or stuck gives none."""
        main = self.page.main_frame
        inner = [frame for frame in self.page.frames if frame is not main and frame.url][:_MAX_FRAMES]
        first = await query(main)
        queries = (asyncio.wait_for(query(frame), _FRAME_TIMEOUT) for frame in inner)
        answers = await asyncio.gather(*queries, return_exceptions=True)
        return [first, *(answer for answer in answers if not isinstance(answer, BaseException))]

    def _set_dialog(self, dialog: Dialog | None) -> None:
        self.dialog = dialog
        if dialog:
            self._block()
        self.changes.notify()

    def _crashed(self) -> None:
        self.has_crashed = True
        self._block()

    def _block(self) -> None:
        self._blocked.set_result(None)
        self._blocked = asyncio.get_running_loop().create_future()

    def _navigated(self, frame: Frame) -> None:
        self.navigations += frame.parent_frame is None
        self.is_leaving = False
        self.changes.notify()

    def _log(self, level: str, text: str) -> None:
        self.console.append({"time": time.time(), "level": level, "text": clip(text, 1000)})

    def _finished(self, request: Request) -> None:
        self._pending_requests.pop(request, None)

    def _requested(self, request: Request) -> None:
        entry: dict[str, Any] = {"time": time.time(), "method": clip(request.method, 20), "url": clip(request.url, 500)}
        self.requests.append(entry)
        self._pending_requests[request] = entry
        if len(self._pending_requests) > _MAX_LOG_ENTRIES:
            del self._pending_requests[next(iter(self._pending_requests))]


async def explain_error(error: Exception, tab: Tab | None, args: Fields) -> DeskboxError:
    """Turns one of Playwright's errors into a message that names the next step."""
    text = error.message if isinstance(error, Error) else ""
    if tab and tab.page.is_closed():
        return DeskboxError("tab_not_found", f"Tab {tab.id} closed meanwhile. List the tabs, or navigate again.")
    if not isinstance(error, TimeoutError | PageTimeoutError):
        reason = clip(text.partition("Call log:")[0].partition(": ")[2].strip() or text or repr(error), 1200)
        return DeskboxError("browser_failed", f"The browser could not do it: {reason}")
    if tab and tab.is_awaiting_response:
        return DeskboxError("timeout", "The tab is waiting for a site to answer. Wait longer, or navigate elsewhere.")
    if tab and await tab.stop_endless_script():
        return DeskboxError("timeout", ENDLESS_SCRIPT)
    within = f"{args['timeout']:g} s"
    if args.get("action") == "wait":
        return DeskboxError("timeout", f"That did not happen in {within}. Look at the page, or wait longer.")
    if obstacles := _OBSTACLE.findall(text):
        message = f"The element could not be used in {within}: {clip(obstacles[-1], 400)}. Look at the page again."
        return DeskboxError("browser_failed", message)
    if "waiting for locator" in text and "resolved to" not in text:
        message = f"No such element appeared in {within}. Take a snapshot, and use a ref."
        return DeskboxError("element_not_found", message)
    return DeskboxError("timeout", f"The page did not finish that in {within}. Look at it before you try again.")
