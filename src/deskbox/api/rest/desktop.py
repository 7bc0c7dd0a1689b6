"""The desktop routes, and the WebSocket for VNC viewers."""

import contextlib
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, WebSocket, WebSocketDisconnect
from pydantic import Field

from ...abilities.desktop import programs, screen, service
from ...abilities.desktop.actions import Actor, Click, Drag, KeyNames, Move, Scroll
from ...abilities.desktop.viewer import Viewer
from ...abilities.desktop.windows import Window
from ...abilities.desktop.x11 import Rectangle
from ...base.errors import DeskboxError
from ...base.validation import validating
from ...state.records import Person
from ...state.spec import StrictModel, SystemText, Text
from ..routing.context import Body, accept, box_of, first_completed, principal_of, while_connected

_MAX_CLOSE_REASON_BYTES = 123
_Region = Annotated[str | None, Query(pattern=r"^[0-9]{1,5}(,[0-9]{1,5}){3}$", description="x,y,width,height")]

per_box = APIRouter(prefix="/desktop", tags=["desktop"])
router = APIRouter()


class ViewerQuery(Body):
    read_only: bool = False
    person: Person = "someone"


class DesktopState(Body):
    available: bool
    """Whether the box has the desktop's programs installed."""
    running: bool


class DesktopText(StrictModel):
    text: Text


class KeysBody(StrictModel):
    keys: KeyNames
    """Pressed in turn, such as Ctrl+L or Enter."""


class LaunchBody(StrictModel):
    cmd: SystemText
    wait: float = Field(programs.LAUNCH_TIMEOUT, ge=0, le=3600)
    """Seconds to wait for a window."""
    scaled: bool = False


class DesktopActionResult(Body):
    active_window: Window | None


class WindowList(Body):
    windows: list[Window]


class CloseWindowResult(Body):
    closed: bool
    """False if the window stays open, for example to ask whether to save."""


def _actor(request: Request) -> Actor:
    return Actor(box_of(request), principal_of(request))


async def _point(request: Request, gesture: Move) -> DesktopActionResult:
    with while_connected(request):
        return DesktopActionResult(active_window=await _actor(request).point(gesture))


@per_box.get("")
async def get_desktop(request: Request) -> DesktopState:
    """Get whether the box supports a desktop, and whether one is running. This does not start it."""
    box = box_of(request)
    return DesktopState(
        available=await service.SERVICE.is_available(box), running=await service.SERVICE.find(box) is not None
    )


@per_box.post("")
async def start_desktop(request: Request) -> screen.Screen:
    """Start the desktop if need be, and get its size and the environment variables that put a program on it."""
    return await screen.describe(box_of(request))


@per_box.delete("", status_code=204)
async def stop_desktop(request: Request) -> None:
    """Stop the desktop and the programs on it. The next use starts a new one."""
    await service.stop(box_of(request), principal_of(request))


@per_box.get("/screenshot", response_class=Response, responses={200: {"content": {"image/png": {}, "image/jpeg": {}}}})
async def desktop_screenshot(
    request: Request,
    kind: Annotated[screen.Format, Query(alias="format")] = "png",
    region: _Region = None,
    scaled: bool = False,
) -> Response:
    """Take a screenshot of the screen or a region. A `scaled` one has a size that suits a model."""
    area = Rectangle(*map(int, region.split(","))) if region else None
    with while_connected(request):
        shot = await screen.screenshot(box_of(request), area, kind, scaled=scaled)
    headers = {"Cache-Control": "no-store", "X-Pointer": "{},{}".format(*shot.pointer)}
    return Response(shot.data, headers=headers, media_type=shot.media_type)


@per_box.post("/move")
async def desktop_move(request: Request, body: Move) -> DesktopActionResult:
    """Move the pointer."""
    return await _point(request, body)


@per_box.post("/click")
async def desktop_click(request: Request, body: Click) -> DesktopActionResult:
    """Click once, twice or three times."""
    return await _point(request, body)


@per_box.post("/drag")
async def desktop_drag(request: Request, body: Drag) -> DesktopActionResult:
    """Press a button at one point, and release it at another."""
    return await _point(request, body)


@per_box.post("/scroll")
async def desktop_scroll(request: Request, body: Scroll) -> DesktopActionResult:
    """Scroll the mouse wheel over a point."""
    return await _point(request, body)


@per_box.post("/type")
async def desktop_type(request: Request, body: DesktopText) -> DesktopActionResult:
    """Type any text into the active window. A line break is Enter."""
    with while_connected(request):
        return DesktopActionResult(active_window=await _actor(request).type_text(body.text))


@per_box.post("/keys")
async def desktop_keys(request: Request, body: KeysBody) -> DesktopActionResult:
    """Press keys and chords."""
    with while_connected(request):
        return DesktopActionResult(active_window=await _actor(request).press(body.keys))


@per_box.get("/clipboard")
async def read_clipboard(request: Request) -> DesktopText:
    """Get the clipboard's text."""
    return DesktopText(text=await programs.read_clipboard(box_of(request)))


@per_box.put("/clipboard", status_code=204)
async def write_clipboard(request: Request, body: DesktopText) -> None:
    """Put text on the clipboard."""
    await programs.write_clipboard(box_of(request), principal_of(request), body.text)


@per_box.post("/launch")
async def launch_program(request: Request, body: LaunchBody) -> programs.LaunchedProgram:
    """Run a command on the desktop, in the background, and wait for its window."""
    with while_connected(request):
        return await programs.launch(box_of(request), principal_of(request), body.cmd, body.wait, scaled=body.scaled)


@per_box.get("/windows")
async def list_windows(request: Request, scaled: bool = False) -> WindowList:
    """List the open windows, the frontmost first."""
    return WindowList(windows=await screen.open_windows(box_of(request), scaled=scaled))


@per_box.post("/windows/{window}/focus", status_code=204)
async def focus_window(request: Request, window: int) -> None:
    """Bring a window to the front, and give it the keyboard."""
    await _actor(request).focus(window)


@per_box.delete("/windows/{window}")
async def close_window(request: Request, window: int) -> CloseWindowResult:
    """Ask a window to close."""
    return CloseWindowResult(closed=await _actor(request).close(window))


@per_box.websocket("/vnc")
@router.websocket("/websockify")
async def vnc(socket: WebSocket) -> None:
    # A browser cannot read a refused handshake, so errors are reported in the close frame.
    await accept(socket, "binary")
    code, reason = 1001, "The desktop has ended. Connect again to start it."
    with contextlib.suppress(WebSocketDisconnect):
        try:
            with validating():
                query, principal = ViewerQuery.model_validate(dict(socket.query_params)), principal_of(socket)
                async with Viewer.attached(box_of(socket), principal, query.person, query.read_only) as viewer:
                    await _relay(socket, viewer)
        except DeskboxError as error:
            code, reason = 4000 + error.status, f"{error.code}: {error}"
        await socket.close(code, reason.encode()[:_MAX_CLOSE_REASON_BYTES].decode(errors="ignore"))


async def _relay(socket: WebSocket, viewer: Viewer) -> None:
    async def send_screen() -> None:
        while data := await viewer.receive():
            await socket.send_bytes(data)

    async def receive_input() -> None:
        while (message := await socket.receive())["type"] == "websocket.receive":
            if message.get("bytes") is None:
                raise DeskboxError("invalid_request", "Send RFB in binary messages.")
            await viewer.send(message["bytes"])
        raise WebSocketDisconnect

    await first_completed(send_screen(), receive_input())
