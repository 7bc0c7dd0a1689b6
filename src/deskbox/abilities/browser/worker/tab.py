"""One browser tab, with its dialog, its console and request logs, and the reasons why a call on it failed."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from playwright.async_api import CDPSession, Dialog, Error, Frame, Locator, Page
from playwright.async_api import TimeoutError as PageTimeoutError

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ....base.tasks import Changes
from ...text import clip
from .console import ConsoleLog
from .futures import start
from .network import NetworkLog
from .pdf import PdfDocument

_PING_TIMEOUT = 1
_FRAME_TIMEOUT = 3
_MAX_FRAMES = 100
_MAX_SKIPPED_DIALOGS = 5
_DIALOGS_TIMEOUT = 10

_Result = TypeVar("_Result")
ENDLESS_SCRIPT = "A script of the page never yielded, and was stopped. Try again."

_OBSTACLE = re.compile(
    r"element is (?:not \w+|outside of the viewport)|<.* intercepts pointer events|did not find some options"
)


class DialogOpenedError(Exception):
    """The page opened a dialog, which blocks the operation in progress."""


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
        self.dialogs_to_skip = 0
        """How many more dialogs are closed as they open, unless the page is left first."""
        self.person_has_control = False
        self.pixel_ratio = 1.0
        self.pdf: PdfDocument | None = None
        self.console = ConsoleLog()
        self.network = NetworkLog(page)
        self._frame: Fields = {}
        """The main frame, as CDP last described it."""
        self._blocked: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        page.on("dialog", self._set_dialog)
        page.on("crash", lambda _: self._crashed())
        page.on("close", lambda _: self._set_frame({}))
        page.on("console", self.console.add_message)
        page.on("framenavigated", self._navigated)
        self.ready = start(self._attach())

    async def _attach(self) -> None:
        """Opens the CDP session at once. Stopping an endless script needs one, and none can attach during it."""
        self.session = await self.page.context.new_cdp_session(self.page)
        self.session.on("Page.windowOpen", lambda _: setattr(self, "windows_opened", self.windows_opened + 1))
        self.session.on("Page.frameRequestedNavigation", lambda _: setattr(self, "is_leaving", True))
        self.session.on("Page.javascriptDialogClosed", lambda _: self._set_dialog(None))  # a person may close it too
        self.session.on("Page.frameNavigated", lambda event: self._document_changed(event["frame"]))
        self.session.on("Runtime.consoleAPICalled", self.console.add_call_trace)
        self.session.on("Runtime.exceptionThrown", self.console.add_error_place)
        start(self.session.send("Page.enable"))
        start(self.session.send("Runtime.enable"))
        self._first_frame = start(self._read_first_frame())

    async def _read_first_frame(self) -> None:
        """A popup has its page before it is a tab, so no event tells of that one."""
        frame = (await self.session.send("Page.getFrameTree"))["frameTree"]["frame"]
        if not self._frame:
            self._set_frame(frame)

    async def shown_pdf(self) -> PdfDocument | None:
        """Returns the PDF that the tab shows, if it shows one."""
        await asyncio.shield(self.ready)
        if not self._first_frame.done():
            await asyncio.wait([self._first_frame], timeout=_FRAME_TIMEOUT)
        return self.pdf

    def set_person_has_control(self, has_control: bool) -> None:
        self.person_has_control = has_control
        self.network.is_private |= has_control

    async def skip_dialogs(self) -> None:
        """Closes the open dialog and the next few, so that the page can be left."""
        self.dialogs_to_skip = _MAX_SKIPPED_DIALOGS
        if dialog := self.dialog:
            self.dialog = None
            start(dialog.dismiss())  # accepting a beforeunload would let the earlier navigation race with the new one
            with contextlib.suppress(Error, DialogOpenedError, TimeoutError):  # it answers once its script has ended
                ping = self.session.send("Runtime.evaluate", {"expression": "0"})
                await asyncio.wait_for(self.unless_blocked(ping), _DIALOGS_TIMEOUT)

    def _close_dialog(self) -> None:
        if dialog := self.dialog:
            self.dialog = None
            start(dialog.accept() if dialog.type == "beforeunload" else dialog.dismiss())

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

    async def describe_frame(self) -> Fields:
        with contextlib.suppress(DialogOpenedError):
            if not self.dialog:  # which would hold up the answer
                return dict((await self.unless_blocked(self.session.send("Page.getFrameTree")))["frameTree"]["frame"])
        return self._frame

    def describe_dialog(self) -> Fields | None:
        return {"type": self.dialog.type, "message": clip(self.dialog.message, 2000)} if self.dialog else None

    def require_responsive(self) -> None:
        if self.has_crashed:
            message = f"Tab {self.id} crashed, perhaps because memory ran out. Navigate again."
            raise DeskboxError("browser_failed", message)
        if self.dialog:
            message = f"Tab {self.id} shows a dialog ({self.dialog.type}): {clip(self.dialog.message, 300)!r}."
            raise DeskboxError("dialog_open", f"{message} Accept or dismiss it, or navigate, which dismisses it.")

    async def unless_blocked(self, work: Awaitable[_Result]) -> _Result:
        task = start(work)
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
                ping = start(self.session.send("Runtime.evaluate", {"expression": "0"}))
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
        if dialog and self.dialogs_to_skip:
            self.dialogs_to_skip -= 1
            self._close_dialog()
        elif dialog:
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

    def _document_changed(self, frame: Fields) -> None:
        if "parentId" not in frame:
            self.dialogs_to_skip = 0
            self.network.is_private = self.person_has_control
            self._set_frame(frame)

    def _set_frame(self, frame: Fields) -> None:
        if self.pdf:
            self.pdf.close()
        is_pdf = frame.get("mimeType") in ("application/pdf", "text/pdf")
        self._frame = frame
        self.pdf = PdfDocument(self.session, frame, self.network.method_of(frame["url"])) if is_pdf else None


async def explain_error(error: Exception, tab: Tab | None, args: Fields) -> DeskboxError:
    """Turns one of Playwright's errors into a message that names the next step."""
    text = error.message if isinstance(error, Error) else ""
    if tab and tab.page.is_closed():
        return DeskboxError("tab_not_found", f"Tab {tab.id} closed meanwhile. List the tabs, or navigate again.")
    if not isinstance(error, TimeoutError | PageTimeoutError):
        reason = clip(text.partition("Call log:")[0].partition(": ")[2].strip() or text or repr(error), 1200)
        return DeskboxError("browser_failed", f"The browser could not do it: {reason}")
    if tab and tab.network.is_awaiting_page:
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
