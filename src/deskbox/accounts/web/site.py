"""The base of the site drivers, which run in the browser's worker: each app's tab, its markers, and its errors."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import ClassVar, TypeVar
from urllib.parse import urlsplit

from playwright.async_api import Error, Locator, Page
from playwright.async_api import TimeoutError as PageTimeoutError

from ...abilities.browser.worker.tab import DialogOpenedError, Tab
from ...abilities.browser.worker.window import Window
from ...abilities.text import clip
from ...base.errors import DeskboxError
from ...base.rpc import Fields

_Result = TypeVar("_Result")

TRIES = 3

_POLL_INTERVAL = 0.05


class Site:
    """One call to one app. A verb is a method `do_<verb>`, which finds the app signed in and its tab in front.

    Every table has the markers `signed_in` and `signed_out`, and the seconds `call`, `load` and `step`.
    """

    _last_tab: ClassVar[dict[str, Tab]] = {}
    page: Page

    def __init__(self, window: Window, call: Fields) -> None:
        self.table = call["table"]
        self.title = call["title"]
        self.markers: dict[str, str] = self.table["markers"]
        self.seconds: dict[str, float] = self.table["seconds"]
        self.step_ms = self.seconds["step"] * 1000
        self._window = window
        self.call = call
        self._seen: dict[str, str] = {}
        self._may_have_sent = False

    async def run(self) -> Fields:
        in_front = self._window.current
        try:
            async with asyncio.timeout(self.seconds["call"]):
                tab = await self._own_tab()
                work = asyncio.ensure_future(self._report_markers() if self.call["verb"] == "survey" else self._do())
                try:
                    return await tab.unless_blocked(work)
                finally:
                    work.cancel()
        except (DeskboxError, DialogOpenedError, Error, TimeoutError) as error:
            raise self._translate_error(error) from None
        finally:
            if in_front and in_front.id in self._window.tabs:
                with contextlib.suppress(Error):
                    await self._window.select(in_front)

    def find(self, marker: str, within: Locator | None = None) -> Locator:
        return (within or self.page).locator(self.markers[marker])

    async def shows(self, *markers: str) -> bool:
        """Returns whether any of the markers has a visible match."""
        for marker in markers:
            if await self.find(marker).filter(visible=True).count():
                return True
        return False

    async def hides(self, *markers: str) -> bool:
        return not await self.shows(*markers)

    async def click(self, marker: str) -> None:
        await (await self.expect(marker)).click(timeout=self.step_ms)

    async def escape_from(self, *markers: str) -> bool:
        """Presses Escape until the markers are hidden. Returns False if it runs out of tries."""
        for _ in range(TRIES):
            if await self.hides(*markers):
                return True
            await self.page.keyboard.press("Escape")
            await self.until(lambda: self.hides(*markers), "settle")
        return False

    async def expect(self, marker: str, within: Locator | None = None, seconds: str = "step") -> Locator:
        """Waits for a marker, and returns its first visible match."""
        found = self.find(marker, within).filter(visible=True).first
        try:
            await found.wait_for(timeout=self.seconds[seconds] * 1000)
        except PageTimeoutError:
            raise await self.missing(marker) from None
        return found

    async def until(self, check: Callable[[], Awaitable[_Result]], seconds: str = "step") -> _Result:
        """Polls `check` until its result is true or time is up, and returns that. Pages have no events for this."""
        deadline = asyncio.get_running_loop().time() + self.seconds[seconds]
        while not (seen := await check()) and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_INTERVAL)
        return seen

    async def until_or_shown(
        self, check: Callable[[], Awaitable[object]], *markers: str, seconds: str = "step"
    ) -> None:
        async def either() -> object:
            return await check() or await self.shows(*markers)

        await self.until(either, seconds)

    async def missing(self, marker: str) -> DeskboxError:
        if _host(self.page) in self.table["sign_in_hosts"] or await self._shows_unless_navigating("signed_out"):
            message = f"{self.title} not logged in. Ask the owner to run `deskbox login --accounts`."
            return DeskboxError("signed_out", message)
        self._seen[marker] = "missing"
        return DeskboxError(
            "page_changed",
            f"{self.title}'s page has changed: nothing matches the marker {marker!r}. "
            f"Ask the owner to run `deskbox doctor {self.call['app']}`.",
        )

    def about_to_send(self) -> None:
        """Call it just before the key or click that sends. From then on only `send_failed` means not sent."""
        self._may_have_sent = True

    async def record_markers(self, *markers: str, within: Locator | None = None) -> None:
        """Records, for `check_markers`, whether these markers match now."""
        for marker in markers:
            self._seen[marker] = "matches" if await self.find(marker, within).count() else "missing"

    async def check_markers(self) -> None:
        """Goes through the app's views, changing nothing, and calls `record_markers` in each."""
        raise NotImplementedError

    def preference(self, tab: Tab) -> int:
        """Ranks the app's tabs. The one with the highest rank is used."""
        return 0

    async def _do(self) -> Fields:
        await self.ensure_signed_in()
        done: Fields = await getattr(self, f"do_{self.call['verb']}")(**self.call["args"])
        return done

    async def _report_markers(self) -> Fields:
        problem, invalid = None, {}
        try:
            await self.ensure_signed_in()
            await self.record_markers("signed_in")
            await self.check_markers()
        except (DeskboxError, Error) as error:
            if (failure := self._translate_error(error)).code in ("signed_out", "account_unavailable"):
                raise
            problem = failure.message
        for marker in self.markers:
            try:
                await self.find(marker).count()
            except Error:
                invalid[marker] = "invalid"
        return {"markers": dict.fromkeys(self.markers, "unchecked") | self._seen | invalid, "problem": problem}

    async def _own_tab(self) -> Tab:
        """Returns the app's tab. One that was redirected to sign in is reused, or each call would leave one behind."""
        app, tabs = self.call["app"], self._window.tabs.values()
        last = self._last_tab.get(app)
        for crashed in [tab for tab in tabs if tab.has_crashed and self._is_at_app(tab.page)]:
            await crashed.page.close()
        own = [tab for tab in tabs if self._is_at_app(tab.page)]
        if not own and last in tabs and last and _host(last.page) in (*self.table["sign_in_hosts"], "chromewebdata"):
            own = [last]
        tab = max(own, key=lambda tab: (self.preference(tab), tab is last)) if own else await self._window.new_tab()
        self._last_tab[app], self.page = tab, tab.page
        if tab.dialog:
            await tab.dialog.dismiss()
        await self._window.select(tab)
        return tab

    async def load(self, url: str | None = None) -> None:
        await self.page.goto(url or self.table["url"], wait_until="commit", timeout=self.seconds["load"] * 1000)
        await self.ensure_signed_in()

    async def ensure_signed_in(self) -> None:
        if not self._is_at_app(self.page):
            try:
                await self.page.goto(self.table["url"], wait_until="commit", timeout=self.seconds["load"] * 1000)
            except Error as error:
                reason = clip(error.message.partition("\n")[0].partition(": ")[2], 200)
                message = f"{self.title} did not load ({reason}). Check the network of the accounts box."
                raise DeskboxError("account_unavailable", message) from None

        async def is_signed_in() -> bool:
            return await self._shows_unless_navigating("signed_in") and self._is_at_app(self.page)

        async def is_decided() -> bool:
            return await is_signed_in() or await self._shows_unless_navigating("signed_out")

        await self.until(is_decided, "load")
        if not await is_signed_in():
            raise await self.missing("signed_in")

    async def _shows_unless_navigating(self, marker: str) -> bool:
        try:
            return await self.shows(marker)
        except Error as error:
            if "context was destroyed" not in error.message:  # it is on its way to another page
                raise
            return False

    def _is_at_app(self, page: Page) -> bool:
        return _host(page) in self.table["hosts"]

    def _translate_error(self, error: Exception) -> DeskboxError:
        if isinstance(error, DeskboxError):
            failure = error
        else:
            text = error.message if isinstance(error, Error) else "it took too long or was obstructed"
            reason = clip(text.partition("\n")[0], 400).rstrip(".")
            message = f"{self.title} could not be driven: {reason}. Try again, or look at its tab."
            failure = DeskboxError("send_failed" if self.call["verb"] == "deliver" else "browser_failed", message)
        if self._may_have_sent and not (failure is error and failure.code == "send_failed"):
            return DeskboxError("outcome_unknown", failure.message)
        return failure


def _host(page: Page) -> str:
    return urlsplit(page.url).hostname or ""
