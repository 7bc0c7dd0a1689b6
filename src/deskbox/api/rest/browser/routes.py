"""Routes that control and read a box's browser."""

import base64
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request
from starlette.responses import JSONResponse, Response

from ....abilities.browser import models
from ....abilities.browser.models import Action, PageQuery, Pixels, Ref, Selector, Timeout
from ....abilities.browser.session import Browser
from ....base.errors import DeskboxError
from ....state.spec import StrictModel, Text
from ...routing.context import Body, WaitSeconds, box_of, principal_of, while_connected
from ...routing.streaming import SANDBOX_HEADERS
from . import actions

per_box = APIRouter(prefix="/browser", tags=["browser"])

LookQuery = Annotated[PageQuery, Query()]
TabName = Annotated[str, Query(max_length=40)]


class InTab(Body):
    tab: TabName | None = None


class NavigateBody(InTab):
    url: Annotated[Text, Query(min_length=1, max_length=2 << 20)]


class ClickBody(InTab):
    selector: Selector | None = None
    ref: Ref | None = None
    x: int | Pixels | None = None
    y: int | Pixels | None = None


class TypeBody(InTab):
    selector: Annotated[Selector, Query(min_length=1)]
    text: Annotated[Text, Query(max_length=1 << 20)]


class ScrollBody(InTab):
    x: int | Pixels
    y: int | Pixels
    delta_x: int | Pixels = 0
    delta_y: int | Pixels = 0


class EvaluateBody(InTab):
    js: Annotated[Text, Query(max_length=16 << 20)]
    timeout: Timeout = actions.DEFAULT_TIMEOUT


class ScreenshotQuery(PageQuery):
    full_page: bool = True
    raw: bool = False
    """Respond with the image itself, instead of JSON."""


class Screenshot(models.Extent):
    data: Annotated[str, Query(max_length=1 << 30)]
    encoding: Literal["base64"] = "base64"


class StartBody(StrictModel):
    mode: Literal["headless", "desktop"] | None = None
    """If this is set, a running browser is restarted."""


async def _browser(request: Request) -> Browser:
    return await Browser.of(box_of(request))


@per_box.post("/navigate")
async def navigate(request: Request, body: NavigateBody) -> dict[str, Any]:
    """Load a page. One that fails to load has `errorText`."""
    with while_connected(request):
        return await actions.navigate(await _browser(request), principal_of(request), body.url, body.tab)


@per_box.post("/click")
async def click(request: Request, body: ClickBody) -> dict[str, Any]:
    """Click a ref, the first match of a selector, or a point."""
    fields = {"selector", "ref"} if body.selector or body.ref else {"x", "y"}
    target = body.model_dump(include=fields, exclude_none=True)
    if not (body.selector or body.ref or len(target) == 2):
        raise DeskboxError("invalid_request", "Provide either selector, or x and y.")
    action = Action.checked(action="click", tab=body.tab, **target)
    with while_connected(request):
        return target | await actions.act_on_first_match(await _browser(request), principal_of(request), action)


@per_box.post("/type")
async def type_text(request: Request, body: TypeBody) -> dict[str, Any]:
    """Click the first match of a selector, and type. The element's current text is not cleared."""
    with while_connected(request):
        browser = await _browser(request)
        return await actions.type_into(browser, principal_of(request), body.selector, body.text, body.tab)


@per_box.post("/scroll")
async def scroll(request: Request, body: ScrollBody) -> dict[str, Any]:
    """Scroll the mouse wheel at a point."""
    kind = "scroll" if body.delta_x or body.delta_y else "hover"
    action = Action.checked(action=kind, tab=body.tab, x=body.x, y=body.y, dx=body.delta_x, dy=body.delta_y)
    await (await _browser(request)).act(principal_of(request), action)
    return body.model_dump(exclude={"tab"}) | {"status": "ok"}


@per_box.post("/evaluate", response_model=dict[str, Any])
async def evaluate(request: Request, body: EvaluateBody) -> Response:
    """Run a script, and await its value. One that throws has the type `exception`."""
    browser = await _browser(request)
    return JSONResponse(await actions.evaluate(browser, principal_of(request), body.js, body.tab, body.timeout))


@per_box.get("/screenshot", response_model=Screenshot)
async def screenshot(request: Request, look: Annotated[ScreenshotQuery, Query()]) -> Response:
    """Take a screenshot of the page, the viewport or an element, up to 8,000 pixels at a time."""
    extent, image = await (await _browser(request)).capture(principal_of(request), "screenshot", look)
    if look.raw:
        return Response(image, media_type=f"image/{look.format}", headers=SANDBOX_HEADERS)
    return JSONResponse({"data": base64.b64encode(image).decode(), "encoding": "base64", **extent.model_dump()})


@per_box.post("/act")
async def act(request: Request, action: Action) -> models.Outcome:
    """Perform any action on a page, a dialog or a tab, and wait for the page to settle."""
    with while_connected(request):
        return await (await _browser(request)).act(principal_of(request), action)


@per_box.get("/snapshot")
async def snapshot(request: Request, look: LookQuery) -> models.Excerpt:
    """Get the accessibility tree, frames included, with a ref for each element."""
    return await (await _browser(request)).read("snapshot", look)


@per_box.get("/text")
async def page_text(request: Request, look: LookQuery) -> models.Excerpt:
    """Get the text of the page, of an element, or of the PDF that the tab shows."""
    return await (await _browser(request)).read("text", look)


@per_box.get("/pdf", response_class=Response)
async def pdf(request: Request, tab: TabName | None = None) -> Response:
    """Print the page to PDF. If the tab shows a PDF, get that file."""
    _, content = await (await _browser(request)).capture(principal_of(request), "pdf", PageQuery(tab=tab, timeout=60))
    return Response(content, media_type="application/pdf", headers=SANDBOX_HEADERS)


@per_box.get("/tabs")
async def list_tabs(request: Request) -> models.Tabs:
    """List the open tabs."""
    return await (await _browser(request)).tabs()


@per_box.get("/console")
async def console(request: Request, tab: TabName | None = None) -> models.Console:
    """Get a tab's last 500 console messages and errors."""
    return await (await _browser(request)).console(tab)


@per_box.get("/network")
async def network(request: Request, tab: TabName | None = None) -> models.Requests:
    """Get a tab's last 500 requests."""
    return await (await _browser(request)).requests(tab)


@per_box.get("/network/{request_id}")
async def network_request(
    request: Request, request_id: Annotated[str, Path(max_length=40)], tab: TabName | None = None
) -> models.RequestDetails:
    """Get the headers and bodies of a request and its response."""
    return await (await _browser(request)).request(request_id, tab)


@per_box.get("/downloads")
async def downloads(request: Request, wait: WaitSeconds = 0) -> models.Downloads:
    """List the downloads, after waiting up to `wait` seconds for those in progress."""
    return await (await _browser(request)).downloads(wait)


@per_box.post("/start", status_code=204)
async def start(request: Request, body: StartBody | None = None) -> None:
    """Start the browser now, headless or on the desktop."""
    await (await _browser(request)).start(principal_of(request), body.mode if body else None)


@per_box.post("/stop", status_code=204)
async def stop(request: Request) -> None:
    """Close the browser, once it has saved its profile."""
    await (await _browser(request)).stop(principal_of(request))
