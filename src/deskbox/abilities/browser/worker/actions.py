"""Browser actions. Each waits for the navigation, tab or download that it started, and reports it."""

import asyncio
import contextlib
import mimetypes
import re
from collections import deque
from collections.abc import Awaitable, Callable

from playwright.async_api import Error, FilePayload, Frame, Locator
from playwright.async_api import TimeoutError as PageTimeoutError

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ...key_aliases import KEY_ALIASES
from ...text import clip
from .emulation import set_viewport
from .futures import start
from .limits import typing_time
from .tab import ENDLESS_SCRIPT, DialogOpenedError, Tab
from .window import Window

# How long a result waits for a tab, a page or a download that its action began.
_SETTLE_TIMEOUT = 5
_GRACE = 5
_HISTORY = ("back", "forward")
_LOADING = ("navigate", "new_tab", "reload", *_HISTORY)
_KEY_NAMES = KEY_ALIASES | {
    "ctrl": "Control",
    **dict.fromkeys(("cmd", "command", "super", "win"), "Meta"),
    "option": "Alt",
    "pageup": "PageUp",
    "pagedown": "PageDown",
    "backspace": "Backspace",
    **{prefix + side: f"Arrow{side.title()}" for prefix in ("", "arrow") for side in ("up", "down", "left", "right")},
}
# Scrolling may be animated, and tells nobody when it has not begun.
_SCROLL_ENDED = """() => new Promise(done => {
    let still = 0;
    const moved = () => { still = 0; };
    addEventListener("scroll", moved, true);
    const end = () => { removeEventListener("scroll", moved, true); done(); };
    const frame = () => ++still < 5 ? requestAnimationFrame(frame) : end();
    frame();
    setTimeout(end, 1500);
})"""


async def act(window: Window, args: Fields, blob: bytes) -> Fields:
    action = args["action"]
    tab = await (window.new_tab() if action == "new_tab" else window.tab(args["tab"]))
    # The clients that ask for a first match cannot answer a dialog, so none may keep them on a page.
    if action == "navigate" and (tab.dialog or args["first_match"]):
        if dialog := tab.describe_dialog():
            window.add_notice(f"The dialog ({dialog['type']}) was dismissed: {clip(dialog['message'], 300)!r}.")
        await tab.skip_dialogs()
    if action == "navigate" and (tab.has_crashed or tab.dialog):  # a page that opens them in a loop cannot be left
        tab, stuck = await window.new_tab(), tab
        await stuck.page.close()
    if action not in ("accept", "dismiss", "close_tab", "select_tab"):
        tab.require_responsive()
    if action != "close_tab":
        await window.select(tab)
    step = _Step(window, tab, args, blob)
    running = asyncio.ensure_future(step.run_in_time())
    try:
        await tab.unless_blocked(running)
    except DialogOpenedError:
        if action != "upload":  # its chooser may come after the dialog. The others would run into the next action.
            running.cancel()
        if step.keys:
            step.result["keys_unsent"] = len(step.keys)
            window.add_notice(f"A dialog opened, so the last {len(step.keys)} keys were not sent.")
    finally:
        tab.dialogs_to_skip = 0
    now = window.current if step.has_switched_tab else tab
    return {
        **step.result,
        # Those who ask for a first match are told only whether there was one, and a title is a trip to the browser.
        "tab": now and await now.describe(with_title=not args["first_match"]),
        "changed": step.has_switched_tab or step.has_navigated,
        "dialog": now and now.describe_dialog(),
    }


class _Step:
    """One action in progress. Each action is the method `_<action>`."""

    def __init__(self, window: Window, tab: Tab, args: Fields, blob: bytes) -> None:
        self.result: Fields = {}
        text = args["text"]
        self.keys = deque[str](text if args["action"] == "type" else text.split() if args["action"] == "press" else ())
        """The keys that are yet to be sent."""
        self._window = window
        self._tab = tab
        self._page = tab.page
        self._args = args
        self._blob = blob
        self._timeout = args["timeout"] * 1000
        self._navigations = tab.navigations
        self._windows = self._count_windows()
        self._pages = window.pages_seen
        self._downloads = set(window.downloads)
        self._is_settling = tab.is_leaving = False

    @property
    def has_navigated(self) -> bool:
        return self._tab.navigations != self._navigations

    @property
    def has_switched_tab(self) -> bool:
        return self._window.current is not self._tab

    async def run_in_time(self) -> None:
        """Runs the action within its timeout, which Playwright does not apply to keys, the mouse or scripts."""
        seconds = self._args["timeout"] + (_GRACE if self._args["action"] in _LOADING else 0.5)
        running = asyncio.ensure_future(self._run())
        try:
            await asyncio.wait([running], timeout=seconds)
            if not (running.done() or self._is_settling) and await self._tab.stop_endless_script():
                raise DeskboxError("timeout", ENDLESS_SCRIPT)
            await asyncio.wait_for(running, 3 * _SETTLE_TIMEOUT + typing_time(self._args))
        finally:
            running.cancel()

    async def _run(self) -> None:
        action: Callable[[], Awaitable[None]] = getattr(self, f"_{self._args['action']}")
        try:
            await action()
        except Error as error:
            if "click action done" in error.message and not self._page.is_closed():
                self.result["still_loading"] = True
                if not any(tab.dialog for tab in self._window.tabs.values()):  # a popup's holds up its opener too
                    notice = "It was clicked, and the page that this leads to has not arrived yet. Wait for it."
                    self._window.add_notice(notice)
            elif not (self._page.is_closed() and self._args["action"] in ("click", "press", "accept")):
                raise
        self._is_settling = True
        await self._settle()

    async def _settle(self) -> None:
        window, until, is_loading = self._window, self._window.changes.until, "still_loading" in self.result
        if self._count_windows() != self._windows:
            await until(lambda: window.pages_seen != self._pages or self._began_download(), _SETTLE_TIMEOUT)
        elif not is_loading:  # a link to a download is known for one only once it has been followed
            await until(lambda: not self._tab.is_leaving or self._began_download(), 1)
        if (self.has_navigated or self.has_switched_tab) and (tab := window.current) and not is_loading:
            with contextlib.suppress(Error, DialogOpenedError):
                await tab.unless_blocked(tab.page.wait_for_load_state(timeout=_SETTLE_TIMEOUT * 1000))
        if (tab := window.current) and not (is_loading or tab.dialog):
            await self._save_any_pdf(tab)
        if self._began_download() and not await until(lambda: not window.is_downloading, _SETTLE_TIMEOUT):
            window.add_notice("A download is under way. Read the downloads to wait for it.")

    async def _save_any_pdf(self, tab: Tab) -> None:
        if (pdf := await tab.shown_pdf()) and not pdf.is_saved:
            # What a person looks at is not for the agent, and a page from the history has been saved before.
            if tab.network.is_private or pdf.url.startswith("file:") or self._args["action"] in _HISTORY:
                pdf.is_saved = True
            else:
                start(self._window.save_pdf(pdf))
                await self._window.changes.until(self._began_download, _SETTLE_TIMEOUT)

    def _count_windows(self) -> int:
        return self._tab.windows_opened + self._window.pages_begun

    def _began_download(self) -> bool:
        return not self._downloads >= self._window.downloads.keys()

    async def _element(self, prefix: str = "") -> Locator:
        args = self._args
        return await self._tab.locate(args[f"{prefix}ref"], args[f"{prefix}selector"], at_once=args["first_match"])

    def _has_element(self, prefix: str = "") -> bool:
        return bool(self._args[f"{prefix}ref"] or self._args[f"{prefix}selector"])

    async def _await_navigation(self, navigation: Awaitable[object]) -> None:
        try:
            if response := await navigation:
                self.result["http_status"] = response.status  # type: ignore[attr-defined]
        except PageTimeoutError:
            if not self.has_navigated:
                await self._tab.session.send("Page.stopLoading")
            was_stuck = await self._tab.stop_endless_script()
            if not self.has_navigated:
                message = f"The site did not answer in {self._args['timeout']:g} s. Check the URL, or allow more time."
                raise DeskboxError("timeout", ENDLESS_SCRIPT if was_stuck else message) from None
            if was_stuck:
                self._window.add_notice("A script of the page never yielded, and was stopped.")
            self.result["still_loading"] = True
            notice = f"The page is still loading after {self._args['timeout']:g} s, and can be used as it is."
            self._window.add_notice(notice)
        except Error as error:
            if "Download is starting" in error.message:
                await self._window.changes.until(self._began_download, _SETTLE_TIMEOUT)
            elif failure := re.search(r"net::\w+", error.message):
                self.result["load_error"] = failure[0]
                if failure[0] != "net::ERR_ABORTED":  # or its error page would cut into the next navigation
                    await self._window.changes.until(lambda: self.has_navigated, 1)
            elif "interrupted by another navigation" not in error.message:
                raise

    async def _navigate(self) -> None:
        await self._await_navigation(self._page.goto(self._args["url"], timeout=self._timeout))

    async def _new_tab(self) -> None:
        if self._args["url"]:
            await self._navigate()

    async def _select_tab(self) -> None:
        await self._page.bring_to_front()

    async def _close_tab(self) -> None:
        if len(self._window.tabs) == 1:  # or the browser would end with it
            await self._window.new_tab()
        await self._page.close()
        if current := self._window.current:
            await current.page.bring_to_front()

    async def _back(self) -> None:
        await self._through_history(self._page.go_back(timeout=self._timeout, wait_until="commit"))

    async def _forward(self) -> None:
        await self._through_history(self._page.go_forward(timeout=self._timeout, wait_until="commit"))

    async def _through_history(self, navigation: Awaitable[object]) -> None:
        await self._await_navigation(navigation)
        if not self.has_navigated:
            self._window.add_notice(f"There is no page to go {self._args['action']} to.")

    async def _reload(self) -> None:
        await self._await_navigation(self._page.reload(timeout=self._timeout))

    async def _viewport(self) -> None:
        self._window.add_notice(await set_viewport(self._tab, self._window.devices, self._args))
        await self._catch_up()

    async def _click(self) -> None:
        args = self._args
        if self._has_element():
            element = await self._element()
            await element.click(button=args["button"], click_count=args["clicks"], timeout=self._timeout)
        else:
            await self._page.mouse.click(args["x"], args["y"], button=args["button"], click_count=args["clicks"])
            if (size := await self._catch_up()) and not (0 <= args["x"] < size[0] and 0 <= args["y"] < size[1]):
                notice = "That point is outside the viewport, so the click hit nothing. Scroll, or use a ref."
                self._window.add_notice(notice)

    async def _catch_up(self) -> list[float] | None:
        """Waits for any navigation that raw input started, and returns the viewport's size.

        Raw input does not wait for the navigation, but a script does, because the page defers it.
        """
        self._is_settling = True
        with contextlib.suppress(Error, TimeoutError):
            script = {"expression": "new Promise(done => setTimeout(done))", "awaitPromise": True}
            async with asyncio.timeout(_SETTLE_TIMEOUT):
                await self._tab.session.send("Runtime.evaluate", script)
                query = {"expression": "[+innerWidth || 1e6, +innerHeight || 1e6]", "returnByValue": True}
                answer = await self._tab.session.send("Runtime.evaluate", query)
                size: list[float] | None = answer["result"].get("value")
                return size
        return None

    async def _hover(self) -> None:
        if self._has_element():
            await (await self._element()).hover(timeout=self._timeout)
        else:
            await self._page.mouse.move(self._args["x"], self._args["y"])

    async def _fill(self) -> None:
        await (await self._element()).fill(self._args["text"], timeout=self._timeout)

    async def _type(self) -> None:
        if self._has_element() or self._args["x"] is not None:
            await self._click()
        while self.keys:
            await self._page.keyboard.type(self.keys.popleft())
        await self._catch_up()

    async def _press(self) -> None:
        if self._has_element():
            await (await self._element()).focus(timeout=self._timeout)
        while self.keys:
            *modifiers, key = (_key(name) for name in re.split(r"\+(?!$)", self.keys.popleft()))
            held = []
            try:
                for modifier in modifiers:
                    await self._page.keyboard.down(modifier)
                    held.append(modifier)
                await self._page.keyboard.press(key.lower() if len(key) == 1 and held and "Shift" not in held else key)
            finally:
                for modifier in reversed(held):
                    await self._page.keyboard.up(modifier)
        await self._catch_up()

    async def _select(self) -> None:
        chosen = await (await self._element()).select_option(self._args["values"], timeout=self._timeout)
        self._window.add_notice(f"Selected: {clip(', '.join(chosen), 500)}.")
        await self._catch_up()

    async def _point(self, prefix: str = "") -> tuple[float, float]:
        if not self._has_element(prefix):
            return self._args[f"{prefix}x"], self._args[f"{prefix}y"]
        element = await self._element(prefix)
        await element.scroll_into_view_if_needed(timeout=self._timeout)
        if not (bounds := await element.bounding_box(timeout=self._timeout)):
            raise DeskboxError("element_not_found", "The element is not visible. Take a new snapshot.")
        return bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2

    async def _drag(self) -> None:
        mouse = self._page.mouse
        await mouse.move(*await self._point())
        await mouse.down()
        try:
            await mouse.move(*await self._point("to_"), steps=8)  # most drag handlers ignore a single jump
        finally:
            await mouse.up()

    async def _scroll(self) -> None:
        if self._has_element() or self._args["x"] is not None:
            await self._page.mouse.move(*await self._point())
        else:
            await self._page.mouse.move(*await self._page.evaluate("[innerWidth / 2, innerHeight / 2]"))
        await self._page.mouse.wheel(self._args["dx"], self._args["dy"])
        await self._page.evaluate(_SCROLL_ENDED)

    async def _upload(self) -> None:
        files: list[FilePayload] = []
        offset = 0
        for name, size in self._args["files"]:
            kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
            files.append({"name": name, "mimeType": kind, "buffer": self._blob[offset : offset + size]})
            offset += size
        element = await self._element()
        if await element.evaluate("element => element.type === 'file'", timeout=self._timeout):
            await element.set_input_files(files, timeout=self._timeout)
        else:
            async with self._page.expect_file_chooser(timeout=self._timeout) as chooser:
                await element.click(timeout=self._timeout)
            await (await chooser.value).set_files(files, timeout=self._timeout)

    async def _wait(self) -> None:
        args, page = self._args, self._page
        if args["url"]:
            await page.wait_for_url(lambda url: args["url"] in url, timeout=self._timeout, wait_until="commit")
        elif args["text"]:
            async with asyncio.timeout(args["timeout"]):
                while any(await self._tab.in_each_frame(self._count_text)) == args["gone"]:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)  # no event tells of it, and Playwright's own polling keeps to one frame
        elif self._has_element():
            shown = page.locator(args["selector"] or f"aria-ref={args['ref']}").filter(visible=True).first
            await shown.wait_for(state="hidden" if args["gone"] else "visible", timeout=self._timeout)
        else:
            await page.wait_for_load_state("networkidle", timeout=self._timeout)

    async def _count_text(self, frame: Frame) -> int:
        return await frame.get_by_text(self._args["text"]).filter(visible=True).count()

    async def _accept(self) -> None:
        if not (dialog := self._tab.dialog):
            raise DeskboxError("invalid_request", f"Tab {self._tab.id} shows no dialog.")
        self._tab.dialog, text = None, self._args["text"]
        if self._args["action"] == "dismiss":
            await dialog.dismiss()
        else:
            await dialog.accept(dialog.default_value if text is None else text)
        await self._catch_up()

    _dismiss = _accept


def _key(name: str) -> str:
    return _KEY_NAMES.get(name.lower().replace("_", "").replace("-", "")) or (
        name.capitalize() if len(name) > 1 and name in (name.lower(), name.upper()) else name
    )
