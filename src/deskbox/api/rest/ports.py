"""Ports: what listens in a box, previews, plain TCP, and VS Code."""

import asyncio
import contextlib

from fastapi import APIRouter, Request, WebSocket, WebSocketDisconnect
from starlette.responses import RedirectResponse, Response

from ...abilities import ports, tunnels
from ...base.errors import DeskboxError
from ...state.spec import Strict
from ..http.errors import error_response
from ..http.forwarded import external_url
from ..previews.app import Previews, ShareSeconds
from ..routing.context import Body, box_of, boxes_of, principal_of
from ..routing.websockets import accept

_READ = 256 << 10

per_box = APIRouter(tags=["ports"])
router = APIRouter()


class Ports(Body):
    ports: list[ports.Port]


class PreviewBody(Strict):
    port: ports.Number
    share_seconds: ShareSeconds | None = None
    """Makes a link to hand to others. It, and all access gained by it, ends after this long."""


class Address(Body):
    url: str


class Preview(Address):
    expires_at: float
    """When the link stops working. A browser that opened a private link stays in for a week."""


@per_box.get("/ports")
async def list_ports(request: Request) -> Ports:
    """The TCP ports that the box's programs listen on. A stopped box has none."""
    return Ports(ports=await ports.list_all(box_of(request)))


@per_box.post("/ports")
async def open_preview(request: Request, body: PreviewBody) -> Preview:
    """A link to a port of the box, for a browser or any HTTP client. Nothing need listen there yet."""
    boxes = boxes_of(request)
    base_url = external_url(request.scope, boxes.settings)
    link = Previews.of(boxes).link(principal_of(request), box_of(request), body.port, base_url, body.share_seconds)
    return Preview(url=link.url, expires_at=link.expires_at)


@per_box.post("/vscode")
async def open_editor(request: Request) -> Address:
    """Start VS Code on the workspace, and give a private link to it."""
    boxes = boxes_of(request)
    base_url = external_url(request.scope, boxes.settings)
    return Address(url=await Previews.of(boxes).editor_link(principal_of(request), box_of(request), base_url))


@router.get("/vscode", include_in_schema=False)
async def go_to_editor(request: Request) -> Response:
    if request.scope["principal"] is None:
        return RedirectResponse(f"{request.scope['root_path']}/#/boxes/default/vscode", 302)
    return RedirectResponse((await open_editor(request)).url, 302, {"Cache-Control": "no-store"})


@per_box.websocket("/ports/{port}/tcp")
async def carry_tcp(socket: WebSocket, port: ports.Number) -> None:
    """Binary messages are the connection's bytes, and an empty one ends its direction."""
    try:
        box = box_of(socket)
        reader, writer = await tunnels.connect(box, port)
    except DeskboxError as error:
        return await socket.send_denial_response(error_response(error))

    async def outward() -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # the client left, which `inward` sees
            try:
                while data := await reader.read(_READ):
                    await socket.send_bytes(data)
                await socket.send_bytes(b"")
                await writer.wait_closed()
            except OSError:
                return await socket.close(1011, "The connection in the box broke.")
            return await socket.close()

    try:
        await accept(socket)
        with box.in_use():
            async with asyncio.TaskGroup() as both:
                sending = both.create_task(outward())
                while (message := await socket.receive())["type"] == "websocket.receive":
                    with contextlib.suppress(OSError):  # `outward` reports it
                        if data := message.get("bytes"):
                            writer.write(data)
                        else:
                            writer.write_eof()
                        await writer.drain()
                sending.cancel()
    finally:
        writer.transport.abort()
