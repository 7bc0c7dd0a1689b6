"""A live view of the current tab for a person, and their mouse and keys."""

import asyncio
import base64
import contextlib
from typing import Any

from playwright.async_api import Error

from ....base.rpc import Fields
from ....base.tasks import Changes
from .tab import DialogOpenedError, Tab
from .window import Window

_POLL_TIMEOUT = 2


class View:
    """A screencast. Frames are produced only while someone requests them, and no faster than they are consumed."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._changes = Changes()
        window.changes.add_follower(self._changes)
        self._tab: Tab | None = None
        self._frame: dict[str, Any] | None = None
        self._frames = 0
        self._unacknowledged: list[int] = []
        self._switching = asyncio.Lock()
        self._last_request_at = 0.0

    async def next(self, args: Fields) -> tuple[Fields, bytes]:
        """Waits briefly for anything newer than the counts `frames` and `changes`, and returns it."""
        window, loop = self._window, asyncio.get_running_loop()
        self._last_request_at = requested_at = loop.time()
        loop.call_later(
            3 * _POLL_TIMEOUT,
            lambda: self._last_request_at == requested_at and asyncio.ensure_future(self._follow(None)),
        )
        await self._follow(await window.tab(None))
        while self._tab and self._unacknowledged:
            with contextlib.suppress(Error):
                await self._tab.session.send("Page.screencastFrameAck", {"sessionId": self._unacknowledged.pop()})
        is_new = await self._changes.until(
            lambda: (self._frames, window.changes.count) != (args["frames"], args["changes"]), _POLL_TIMEOUT
        )
        frame, size = self._frame, (self._frame or {}).get("metadata", {})
        answer = {"frames": self._frames, "changes": window.changes.count}
        answer |= {"width": int(size.get("deviceWidth", 0)), "height": int(size.get("deviceHeight", 0))}
        image = base64.b64decode(frame["data"]) if frame and self._frames != args["frames"] else b""
        if is_new and answer["changes"] == args["changes"]:
            return answer, image
        # A change of title is told by no event, so the tabs are also looked at whenever the page is still.
        tabs = await window.describe_tabs()
        return {**answer, "tabs": tabs, "dialog": window.current and window.current.describe_dialog()}, image

    async def _follow(self, tab: Tab | None) -> None:
        async with self._switching:
            if tab is self._tab:
                return
            if before := self._tab:
                before.session.remove_listener("Page.screencastFrame", self._on_frame)
                with contextlib.suppress(Error, TimeoutError):
                    await asyncio.wait_for(before.session.send("Page.stopScreencast"), _POLL_TIMEOUT)
            self._tab = tab
            self._unacknowledged = []
            if tab:
                tab.session.on("Page.screencastFrame", self._on_frame)
                with contextlib.suppress(Error, TimeoutError):  # behind a dialog, it starts once that has closed
                    options = {"format": "jpeg", "quality": 75, "maxWidth": 2560, "maxHeight": 2560}
                    starting = asyncio.shield(tab.session.send("Page.startScreencast", options))
                    await asyncio.wait_for(starting, _POLL_TIMEOUT)

    def _on_frame(self, frame: dict[str, Any]) -> None:
        self._frame = frame
        self._frames += 1
        self._unacknowledged.append(frame["sessionId"])
        self._changes.notify()

    async def touch(self, event: Fields) -> None:
        tab = await self._window.tab(None)
        tab.network.is_private |= event["type"] in ("key", "text")  # the owner can type without taking control
        if not tab.dialog:
            with contextlib.suppress(DialogOpenedError):
                await tab.unless_blocked(_forward_input(tab, event))


async def _forward_input(tab: Tab, event: Fields) -> None:
    mouse, keyboard = tab.page.mouse, tab.page.keyboard
    if event["type"] in ("mouse", "wheel"):
        await mouse.move(event["x"], event["y"])
    match event["type"], event["action"]:
        case "mouse", "down" | "up":
            change = mouse.down if event["action"] == "down" else mouse.up
            await change(button=event["button"], click_count=event["clicks"])
        case "wheel", _:
            await mouse.wheel(event["dx"], event["dy"])
        case "text", _:
            await keyboard.insert_text(event["text"])
        case "key", action:
            try:
                await (keyboard.down if action == "down" else keyboard.up)(event["key"])
            except Error:  # Playwright knows only the keys of a US keyboard
                if action == "down" and len(event["key"]) == 1:
                    await keyboard.insert_text(event["key"])
