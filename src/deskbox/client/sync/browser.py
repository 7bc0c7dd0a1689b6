# Generated from ../aio/browser.py by scripts/generate_sdk.py. Do not edit.
"""A box's browser."""

import base64
import os
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from .. import models
from ..exceptions import ScriptError
from ..options import AnyPath, Button, Element, ImageFormat, InTab, Reading, Spot, only
from ..results import DevTools, PageImage
from .resource import Part

# Beyond a call's own timeout, the browser may have to start.
_START_SECONDS = 120


class Browser(Part):
    """Chromium, started on first use. A selector is CSS or any of Playwright's, and must match one element.

    An action waits for what it sets off, and tells what came of it.
    """

    def navigate(self, url: str, **where: Unpack[InTab]) -> models.Outcome:
        """A page that fails to load has `load_error`."""
        return self._act("navigate", url=url, **where)

    def back(self, **where: Unpack[InTab]) -> models.Outcome:
        return self._act("back", **where)

    def forward(self, **where: Unpack[InTab]) -> models.Outcome:
        return self._act("forward", **where)

    def reload(self, **where: Unpack[InTab]) -> models.Outcome:
        return self._act("reload", **where)

    def click(
        self, selector: str | None = None, *, button: Button = "left", count: int = 1, **where: Unpack[Spot]
    ) -> models.Outcome:
        return self._act("click", selector=selector, button=button, clicks=count, **where)

    def hover(self, selector: str | None = None, **where: Unpack[Spot]) -> models.Outcome:
        return self._act("hover", selector=selector, **where)

    def fill(self, selector: str | None = None, text: str = "", **where: Unpack[Element]) -> models.Outcome:
        """Replaces what a field holds."""
        return self._act("fill", selector=selector, text=text, **where)

    def type(self, text: str, *, selector: str | None = None, **where: Unpack[Element]) -> models.Outcome:
        """Key by key, into an element or whatever has the focus."""
        return self._act("type", selector=selector, text=text, **where)

    def press(self, *keys: str, selector: str | None = None, **where: Unpack[Element]) -> models.Outcome:
        """Keys and chords, such as Ctrl+A or Enter."""
        return self._act("press", selector=selector, text=" ".join(keys), **where)

    def select(self, selector: str | None, *options: str, **where: Unpack[Element]) -> models.Outcome:
        return self._act("select", selector=selector, values=options, **where)

    def upload(self, selector: str | None, *paths: AnyPath, **where: Unpack[Element]) -> models.Outcome:
        """Gives files of the box to a file field."""
        return self._act("upload", selector=selector, values=[os.fspath(path) for path in paths], **where)

    def drag(
        self,
        selector: str | None = None,
        to_selector: str | None = None,
        *,
        to_ref: str | None = None,
        to_x: float | None = None,
        to_y: float | None = None,
        **where: Unpack[Spot],
    ) -> models.Outcome:
        return self._act(
            "drag", selector=selector, to_selector=to_selector, to_ref=to_ref, to_x=to_x, to_y=to_y, **where
        )

    def scroll(
        self, selector: str | None = None, *, dx: float = 0, dy: float = 0, **where: Unpack[Spot]
    ) -> models.Outcome:
        return self._act("scroll", selector=selector, dx=dx, dy=dy, **where)

    def wait_for(
        self,
        selector: str | None = None,
        *,
        text: str | None = None,
        url: str | None = None,
        gone: bool = False,
        **where: Unpack[Element],
    ) -> models.Outcome:
        """An element, a text or a part of the URL; with `gone`, for it to disappear."""
        return self._act("wait", selector=selector, text=text, url=url, gone=gone, **where)

    def accept_dialog(self, text: str | None = None, **where: Unpack[InTab]) -> models.Outcome:
        """`text` answers a prompt."""
        return self._act("accept", text=text, **where)

    def dismiss_dialog(self, **where: Unpack[InTab]) -> models.Outcome:
        return self._act("dismiss", **where)

    def new_tab(self, url: str | None = None) -> models.Outcome:
        return self._act("new_tab", url=url)

    def select_tab(self, tab: str) -> models.Outcome:
        return self._act("select_tab", tab=tab)

    def close_tab(self, tab: str | None = None) -> models.Outcome:
        return self._act("close_tab", tab=tab)

    def _act(self, action: str, **fields: Any) -> models.Outcome:
        return self._one(models.Outcome, "POST …/browser/act", action=action, _wait=_timeout(fields), **fields)

    def evaluate(self, script: str, **where: Unpack[InTab]) -> Any:
        """The value of some JavaScript, awaited if it is a promise. Raises ScriptError if it throws."""
        answer = self._json("POST …/browser/evaluate", js=script, _wait=_timeout(where), **only(InTab, where))
        if answer["type"] == "exception":
            raise ScriptError("script_failed", str(answer["result"]))
        return answer["result"]

    def snapshot(self, selector: str | None = None, **what: Unpack[Reading]) -> models.PageExcerpt:
        """The accessibility tree, with a `ref` for each element."""
        return self._one(
            models.PageExcerpt,
            "GET …/browser/snapshot",
            selector=selector,
            _wait=_timeout(what),
            **only(Reading, what),
        )

    def text(self, selector: str | None = None, **what: Unpack[Reading]) -> models.PageExcerpt:
        """The text of the page, or of an element."""
        return self._one(
            models.PageExcerpt, "GET …/browser/text", selector=selector, _wait=_timeout(what), **only(Reading, what)
        )

    def screenshot(
        self,
        selector: str | None = None,
        *,
        full_page: bool = False,
        offset: int = 0,
        format: ImageFormat = "png",  # noqa: A002
        **where: Unpack[Element],
    ) -> PageImage:
        """The viewport, an element, or the page, up to 8,000 pixels at a time."""
        shot = self._json(
            "GET …/browser/screenshot",
            selector=selector,
            full_page=full_page,
            offset=offset,
            format=format,
            _wait=_timeout(where),
            **only(Element, where),
        )
        return PageImage(base64.b64decode(shot["data"]), f"image/{format}", shot.get("next_offset"))

    def pdf(self, *, tab: str | None = None) -> bytes:
        """The page as it would be printed."""
        return self._bytes("GET …/browser/pdf", tab=tab, _wait=_START_SECONDS)

    def tabs(self) -> list[models.TabInfo]:
        return self._many(models.TabInfo, "tabs", "GET …/browser/tabs")

    def console(self, *, tab: str | None = None) -> list[models.ConsoleEntry]:
        """The last 500 messages and errors."""
        return self._many(models.ConsoleEntry, "entries", "GET …/browser/console", tab=tab)

    def requests(self, *, tab: str | None = None) -> list[models.RequestEntry]:
        """The last 500."""
        return self._many(models.RequestEntry, "entries", "GET …/browser/network", tab=tab)

    def downloads(self, *, wait: float = 0) -> list[models.Download]:
        """After waiting up to `wait` seconds for those under way."""
        return self._many(models.Download, "downloads", "GET …/browser/downloads", wait=wait, _wait=wait)

    def devtools(self) -> DevTools:
        """Where another program can drive this browser. The headers hold this client's token."""
        version = self._json("GET …/cdp/json/{rest}", rest="version", _wait=_START_SECONDS)
        return DevTools(version["webSocketDebuggerUrl"], self._connection.endpoint.http.headers())

    def start(self, mode: Literal["headless", "desktop"] | None = None) -> None:
        """With a `mode`, one that runs is started again."""
        self._json("POST …/browser/start", mode=mode, _wait=_START_SECONDS)

    def stop(self) -> None:
        """Closes it, once it has written out its profile."""
        self._json("POST …/browser/stop")


def _timeout(fields: Mapping[str, Any]) -> float:
    seconds: float = fields.get("timeout") or 0
    return seconds + _START_SECONDS
