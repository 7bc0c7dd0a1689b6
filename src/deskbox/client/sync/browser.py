# Generated from ../aio/browser.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for the browser."""

import base64
import os
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from .. import models
from ..exceptions import ScriptError
from ..options import AnyPath, Button, ElementOptions, ImageFormat, PointOptions, TabOptions, TextOptions, check_options
from ..results import DevTools, PageImage
from .resource import Resource

# Beyond a call's own timeout, the browser may have to start.
_STARTUP_TIMEOUT = 120


class Browser(Resource):
    """A box's Chromium, which starts on first use.

    A selector is CSS or any of Playwright's, and must match one element. An action waits for the navigation or other
    effects that it causes, and returns their outcome.
    """

    def navigate(self, url: str, **where: Unpack[TabOptions]) -> models.Outcome:
        """Loads a URL. If the page fails to load, the outcome has `load_error`."""
        return self._act("navigate", url=url, **where)

    def back(self, **where: Unpack[TabOptions]) -> models.Outcome:
        return self._act("back", **where)

    def forward(self, **where: Unpack[TabOptions]) -> models.Outcome:
        return self._act("forward", **where)

    def reload(self, **where: Unpack[TabOptions]) -> models.Outcome:
        return self._act("reload", **where)

    def click(
        self, selector: str | None = None, *, button: Button = "left", count: int = 1, **where: Unpack[PointOptions]
    ) -> models.Outcome:
        """Clicks an element, or the point at `x` and `y`, `count` times."""
        return self._act("click", selector=selector, button=button, clicks=count, **where)

    def hover(self, selector: str | None = None, **where: Unpack[PointOptions]) -> models.Outcome:
        return self._act("hover", selector=selector, **where)

    def fill(self, selector: str | None = None, text: str = "", **where: Unpack[ElementOptions]) -> models.Outcome:
        """Replaces the text of a field."""
        return self._act("fill", selector=selector, text=text, **where)

    def type(self, text: str, *, selector: str | None = None, **where: Unpack[ElementOptions]) -> models.Outcome:
        """Types text key by key, into an element or into whatever has the focus."""
        return self._act("type", selector=selector, text=text, **where)

    def press(self, *keys: str, selector: str | None = None, **where: Unpack[ElementOptions]) -> models.Outcome:
        """Presses keys and chords, such as Ctrl+A or Enter."""
        return self._act("press", selector=selector, text=" ".join(keys), **where)

    def select(self, selector: str | None, *options: str, **where: Unpack[ElementOptions]) -> models.Outcome:
        """Chooses options of a <select> element."""
        return self._act("select", selector=selector, values=options, **where)

    def upload(self, selector: str | None, *paths: AnyPath, **where: Unpack[ElementOptions]) -> models.Outcome:
        """Gives files of the box to a file input."""
        return self._act("upload", selector=selector, values=[os.fspath(path) for path in paths], **where)

    def drag(
        self,
        selector: str | None = None,
        to_selector: str | None = None,
        *,
        to_ref: str | None = None,
        to_x: float | None = None,
        to_y: float | None = None,
        **where: Unpack[PointOptions],
    ) -> models.Outcome:
        return self._act(
            "drag", selector=selector, to_selector=to_selector, to_ref=to_ref, to_x=to_x, to_y=to_y, **where
        )

    def scroll(
        self, selector: str | None = None, *, dx: float = 0, dy: float = 0, **where: Unpack[PointOptions]
    ) -> models.Outcome:
        """Scrolls the page or an element by `dx` and `dy` pixels."""
        return self._act("scroll", selector=selector, dx=dx, dy=dy, **where)

    def wait_for(
        self,
        selector: str | None = None,
        *,
        text: str | None = None,
        url: str | None = None,
        gone: bool = False,
        **where: Unpack[ElementOptions],
    ) -> models.Outcome:
        """Waits for an element, a text or a part of the URL to appear, or with `gone` to disappear."""
        return self._act("wait", selector=selector, text=text, url=url, gone=gone, **where)

    def set_viewport(
        self,
        width: int | None = None,
        height: int | None = None,
        *,
        device: str | None = None,
        **where: Unpack[TabOptions],
    ) -> models.Outcome:
        """Gives the tab a size, or makes it a device such as "iPhone 15". With neither, it gets the window's size."""
        return self._act("viewport", width=width, height=height, device=device, **where)

    def accept_dialog(self, text: str | None = None, **where: Unpack[TabOptions]) -> models.Outcome:
        """Accepts the open dialog. `text` is the reply to a prompt."""
        return self._act("accept", text=text, **where)

    def dismiss_dialog(self, **where: Unpack[TabOptions]) -> models.Outcome:
        return self._act("dismiss", **where)

    def new_tab(self, url: str | None = None) -> models.Outcome:
        return self._act("new_tab", url=url)

    def select_tab(self, tab: str) -> models.Outcome:
        return self._act("select_tab", tab=tab)

    def close_tab(self, tab: str | None = None) -> models.Outcome:
        """Closes a tab, by default the current one."""
        return self._act("close_tab", tab=tab)

    def _act(self, action: str, **fields: Any) -> models.Outcome:
        return self._model(models.Outcome, "POST …/browser/act", action=action, _wait=_timeout(fields), **fields)

    def evaluate(self, script: str, **where: Unpack[TabOptions]) -> Any:
        """Returns the value of some JavaScript, awaited if it is a promise. Raises ScriptError if it throws."""
        route = "POST …/browser/evaluate"
        response = self._json(route, js=script, _wait=_timeout(where), **check_options(TabOptions, where))
        if response["type"] == "exception":
            raise ScriptError("script_failed", str(response["result"]))
        return response["result"]

    def snapshot(self, selector: str | None = None, **what: Unpack[TextOptions]) -> models.PageExcerpt:
        """Returns the page's accessibility tree, with a `ref` for each element."""
        check_options(TextOptions, what)
        route = "GET …/browser/snapshot"
        return self._model(models.PageExcerpt, route, selector=selector, _wait=_timeout(what), **what)

    def text(self, selector: str | None = None, **what: Unpack[TextOptions]) -> models.PageExcerpt:
        check_options(TextOptions, what)
        route = "GET …/browser/text"
        return self._model(models.PageExcerpt, route, selector=selector, _wait=_timeout(what), **what)

    def screenshot(
        self,
        selector: str | None = None,
        *,
        full_page: bool = False,
        offset: int = 0,
        format: ImageFormat = "png",  # noqa: A002
        **where: Unpack[ElementOptions],
    ) -> PageImage:
        """Takes a screenshot of the viewport, an element or the full page, up to 8,000 pixels at a time."""
        check_options(ElementOptions, where)
        route = "GET …/browser/screenshot"
        shot = self._json(
            route, selector=selector, full_page=full_page, offset=offset, format=format, _wait=_timeout(where), **where
        )
        return PageImage(base64.b64decode(shot["data"]), f"image/{format}", shot.get("next_offset"))

    def pdf(self, *, tab: str | None = None) -> bytes:
        """Returns the page as a PDF, as it would be printed, or the PDF that the tab shows."""
        return self._bytes("GET …/browser/pdf", tab=tab, _wait=_STARTUP_TIMEOUT)

    def tabs(self) -> list[models.TabInfo]:
        return self._models(models.TabInfo, "tabs", "GET …/browser/tabs")

    def console(self, *, tab: str | None = None) -> list[models.ConsoleEntry]:
        """Returns the last 500 console messages and errors."""
        return self._models(models.ConsoleEntry, "entries", "GET …/browser/console", tab=tab)

    def requests(self, *, tab: str | None = None) -> list[models.RequestEntry]:
        """Returns the last 500 network requests."""
        return self._models(models.RequestEntry, "entries", "GET …/browser/network", tab=tab)

    def request(self, request_id: str, *, tab: str | None = None) -> models.RequestDetails:
        """Returns the headers and bodies of one of `requests`, and of its response."""
        route = "GET …/browser/network/{request_id}"
        return self._model(models.RequestDetails, route, request_id=request_id, tab=tab)

    def downloads(self, *, wait: float = 0) -> list[models.Download]:
        """Lists the downloads, after waiting up to `wait` seconds for those under way."""
        return self._models(models.Download, "downloads", "GET …/browser/downloads", wait=wait, _wait=wait)

    def devtools(self) -> DevTools:
        """Returns the endpoint at which another program can drive this browser. It holds this client's token."""
        version = self._json("GET …/cdp/json/{rest}", rest="version", _wait=_STARTUP_TIMEOUT)
        return DevTools(version["webSocketDebuggerUrl"], self._connection.endpoint.rest.headers())

    def start(self, mode: Literal["headless", "desktop"] | None = None) -> None:
        """Starts the browser. With a `mode`, a running browser is restarted."""
        self._json("POST …/browser/start", mode=mode, _wait=_STARTUP_TIMEOUT)

    def stop(self) -> None:
        """Closes the browser, once it has saved its profile."""
        self._json("POST …/browser/stop")


def _timeout(fields: Mapping[str, Any]) -> float:
    seconds: float = fields.get("timeout") or 0
    return seconds + _STARTUP_TIMEOUT
