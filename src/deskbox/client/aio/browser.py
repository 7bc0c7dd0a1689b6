"""The SDK's methods for the browser."""

import base64
import os
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from .. import models
from ..exceptions import ScriptError
from ..options import AnyPath, Button, ElementOptions, ImageFormat, PointOptions, TabOptions, TextOptions, check_options
from ..results import DevTools, PageImage
from .resource import AsyncResource

# Beyond a call's own timeout, the browser may have to start.
_STARTUP_TIMEOUT = 120


class AsyncBrowser(AsyncResource):
    """A box's Chromium, which starts on first use.

    A selector is CSS or any of Playwright's, and must match one element. An action waits for the navigation or other
    effects that it causes, and returns their outcome.
    """

    async def navigate(self, url: str, **where: Unpack[TabOptions]) -> models.Outcome:
        """Loads a URL. If the page fails to load, the outcome has `load_error`."""
        return await self._act("navigate", url=url, **where)

    async def back(self, **where: Unpack[TabOptions]) -> models.Outcome:
        return await self._act("back", **where)

    async def forward(self, **where: Unpack[TabOptions]) -> models.Outcome:
        return await self._act("forward", **where)

    async def reload(self, **where: Unpack[TabOptions]) -> models.Outcome:
        return await self._act("reload", **where)

    async def click(
        self, selector: str | None = None, *, button: Button = "left", count: int = 1, **where: Unpack[PointOptions]
    ) -> models.Outcome:
        """Clicks an element, or the point at `x` and `y`, `count` times."""
        return await self._act("click", selector=selector, button=button, clicks=count, **where)

    async def hover(self, selector: str | None = None, **where: Unpack[PointOptions]) -> models.Outcome:
        return await self._act("hover", selector=selector, **where)

    async def fill(
        self, selector: str | None = None, text: str = "", **where: Unpack[ElementOptions]
    ) -> models.Outcome:
        """Replaces the text of a field."""
        return await self._act("fill", selector=selector, text=text, **where)

    async def type(self, text: str, *, selector: str | None = None, **where: Unpack[ElementOptions]) -> models.Outcome:
        """Types text key by key, into an element or into whatever has the focus."""
        return await self._act("type", selector=selector, text=text, **where)

    async def press(self, *keys: str, selector: str | None = None, **where: Unpack[ElementOptions]) -> models.Outcome:
        """Presses keys and chords, such as Ctrl+A or Enter."""
        return await self._act("press", selector=selector, text=" ".join(keys), **where)

    async def select(self, selector: str | None, *options: str, **where: Unpack[ElementOptions]) -> models.Outcome:
        """Chooses options of a <select> element."""
        return await self._act("select", selector=selector, values=options, **where)

    async def upload(self, selector: str | None, *paths: AnyPath, **where: Unpack[ElementOptions]) -> models.Outcome:
        """Gives files of the box to a file input."""
        return await self._act("upload", selector=selector, values=[os.fspath(path) for path in paths], **where)

    async def drag(
        self,
        selector: str | None = None,
        to_selector: str | None = None,
        *,
        to_ref: str | None = None,
        to_x: float | None = None,
        to_y: float | None = None,
        **where: Unpack[PointOptions],
    ) -> models.Outcome:
        return await self._act(
            "drag", selector=selector, to_selector=to_selector, to_ref=to_ref, to_x=to_x, to_y=to_y, **where
        )

    async def scroll(
        self, selector: str | None = None, *, dx: float = 0, dy: float = 0, **where: Unpack[PointOptions]
    ) -> models.Outcome:
        """Scrolls the page or an element by `dx` and `dy` pixels."""
        return await self._act("scroll", selector=selector, dx=dx, dy=dy, **where)

    async def wait_for(
        self,
        selector: str | None = None,
        *,
        text: str | None = None,
        url: str | None = None,
        gone: bool = False,
        **where: Unpack[ElementOptions],
    ) -> models.Outcome:
        """Waits for an element, a text or a part of the URL to appear, or with `gone` to disappear."""
        return await self._act("wait", selector=selector, text=text, url=url, gone=gone, **where)

    async def set_viewport(
        self,
        width: int | None = None,
        height: int | None = None,
        *,
        device: str | None = None,
        **where: Unpack[TabOptions],
    ) -> models.Outcome:
        """Gives the tab a size, or makes it a device such as "iPhone 15". With neither, it gets the window's size."""
        return await self._act("viewport", width=width, height=height, device=device, **where)

    async def accept_dialog(self, text: str | None = None, **where: Unpack[TabOptions]) -> models.Outcome:
        """Accepts the open dialog. `text` is the reply to a prompt."""
        return await self._act("accept", text=text, **where)

    async def dismiss_dialog(self, **where: Unpack[TabOptions]) -> models.Outcome:
        return await self._act("dismiss", **where)

    async def new_tab(self, url: str | None = None) -> models.Outcome:
        return await self._act("new_tab", url=url)

    async def select_tab(self, tab: str) -> models.Outcome:
        return await self._act("select_tab", tab=tab)

    async def close_tab(self, tab: str | None = None) -> models.Outcome:
        """Closes a tab, by default the current one."""
        return await self._act("close_tab", tab=tab)

    async def _act(self, action: str, **fields: Any) -> models.Outcome:
        return await self._model(models.Outcome, "POST …/browser/act", action=action, _wait=_timeout(fields), **fields)

    async def evaluate(self, script: str, **where: Unpack[TabOptions]) -> Any:
        """Returns the value of some JavaScript, awaited if it is a promise. Raises ScriptError if it throws."""
        route = "POST …/browser/evaluate"
        response = await self._json(route, js=script, _wait=_timeout(where), **check_options(TabOptions, where))
        if response["type"] == "exception":
            raise ScriptError("script_failed", str(response["result"]))
        return response["result"]

    async def snapshot(self, selector: str | None = None, **what: Unpack[TextOptions]) -> models.PageExcerpt:
        """Returns the page's accessibility tree, with a `ref` for each element."""
        check_options(TextOptions, what)
        route = "GET …/browser/snapshot"
        return await self._model(models.PageExcerpt, route, selector=selector, _wait=_timeout(what), **what)

    async def text(self, selector: str | None = None, **what: Unpack[TextOptions]) -> models.PageExcerpt:
        check_options(TextOptions, what)
        route = "GET …/browser/text"
        return await self._model(models.PageExcerpt, route, selector=selector, _wait=_timeout(what), **what)

    async def screenshot(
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
        shot = await self._json(
            route, selector=selector, full_page=full_page, offset=offset, format=format, _wait=_timeout(where), **where
        )
        return PageImage(base64.b64decode(shot["data"]), f"image/{format}", shot.get("next_offset"))

    async def pdf(self, *, tab: str | None = None) -> bytes:
        """Returns the page as a PDF, as it would be printed, or the PDF that the tab shows."""
        return await self._bytes("GET …/browser/pdf", tab=tab, _wait=_STARTUP_TIMEOUT)

    async def tabs(self) -> list[models.TabInfo]:
        return await self._models(models.TabInfo, "tabs", "GET …/browser/tabs")

    async def console(self, *, tab: str | None = None) -> list[models.ConsoleEntry]:
        """Returns the last 500 console messages and errors."""
        return await self._models(models.ConsoleEntry, "entries", "GET …/browser/console", tab=tab)

    async def requests(self, *, tab: str | None = None) -> list[models.RequestEntry]:
        """Returns the last 500 network requests."""
        return await self._models(models.RequestEntry, "entries", "GET …/browser/network", tab=tab)

    async def request(self, request_id: str, *, tab: str | None = None) -> models.RequestDetails:
        """Returns the headers and bodies of one of `requests`, and of its response."""
        route = "GET …/browser/network/{request_id}"
        return await self._model(models.RequestDetails, route, request_id=request_id, tab=tab)

    async def downloads(self, *, wait: float = 0) -> list[models.Download]:
        """Lists the downloads, after waiting up to `wait` seconds for those under way."""
        return await self._models(models.Download, "downloads", "GET …/browser/downloads", wait=wait, _wait=wait)

    async def devtools(self) -> DevTools:
        """Returns the endpoint at which another program can drive this browser. It holds this client's token."""
        version = await self._json("GET …/cdp/json/{rest}", rest="version", _wait=_STARTUP_TIMEOUT)
        return DevTools(version["webSocketDebuggerUrl"], self._connection.endpoint.rest.headers())

    async def start(self, mode: Literal["headless", "desktop"] | None = None) -> None:
        """Starts the browser. With a `mode`, a running browser is restarted."""
        await self._json("POST …/browser/start", mode=mode, _wait=_STARTUP_TIMEOUT)

    async def stop(self) -> None:
        """Closes the browser, once it has saved its profile."""
        await self._json("POST …/browser/stop")


def _timeout(fields: Mapping[str, Any]) -> float:
    seconds: float = fields.get("timeout") or 0
    return seconds + _STARTUP_TIMEOUT
