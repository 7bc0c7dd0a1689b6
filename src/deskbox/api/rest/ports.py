"""Routes for a box's ports: listing them, previews, TCP forwarding, and VS Code."""

import asyncio
import contextlib

from fastapi import APIRouter, Request, WebSocket, WebSocketDisconnect
from starlette.responses import RedirectResponse, Response

from ...abilities import ports, tunnels
from ...base.errors import DeskboxError
from ...state.spec import StrictModel
from ..http.errors import error_response
from ..previews.app import Previews, ShareSeconds
from ..routing.context import Body, accept, base_url_of, box_of, boxes_of, principal_of

_CHUNK_BYTES = 256 << 10

per_box = APIRouter(tags=["ports"])
router = APIRouter()


class Ports(Body):
    ports: list[ports.Port]


class PreviewBody(StrictModel):
    port: ports.Number
    share_seconds: ShareSeconds | None = None
    """Creates a link to share with others. The link, and all access gained by it, expires after this long."""


class Address(Body):
    url: str


class Preview(Address):
    expires_at: float
    """When the link stops working. A browser that opened a private link keeps its access for a week."""


@per_box.get("/ports")
async def list_ports(request: Request) -> Ports:
    """List the TCP ports that the box's programs listen on. A stopped box has none."""
    return Ports(ports=await ports.list_all(box_of(request)))


@per_box.post("/ports")
async def open_preview(request: Request, body: PreviewBody) -> Preview:
    """Create a link to a port of the box, for a browser or any HTTP client. Nothing has to listen there yet."""
    previews, base_url = Previews.of(boxes_of(request)), base_url_of(request)
    link = previews.link(principal_of(request), box_of(request), body.port, base_url, body.share_seconds)
    return Preview(url=link.url, expires_at=link.expires_at)


@per_box.post("/vscode")
async def open_editor(request: Request) -> Address:
    """Start VS Code on the workspace, and return a private link to it."""
    previews, base_url = Previews.of(boxes_of(request)), base_url_of(request)
    return Address(url=await previews.editor_link(principal_of(request), box_of(request), base_url))


@router.get("/vscode", include_in_schema=False)
async def go_to_editor(request: Request) -> Response:
    if request.scope["principal"] is None:
        return RedirectResponse(f"{request.scope['root_path']}/#/boxes/default/vscode", 302)
    return RedirectResponse((await open_editor(request)).url, 302, {"Cache-Control": "no-store"})


@per_box.websocket("/ports/{port}/tcp")
async def forward_tcp(socket: WebSocket, port: ports.Number) -> None:
    """Forwards a TCP connection. Binary messages are its bytes, and an empty one closes that direction."""
    try:
        box, principal = box_of(socket), principal_of(socket)
        box.control.require(principal)
        reader, writer = await tunnels.connect(box, port)
    except DeskboxError as error:
        return await socket.send_denial_response(error_response(error))

    async def send_to_client() -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # the client left, which the receive loop sees
            try:
                while data := await reader.read(_CHUNK_BYTES):
                    await socket.send_bytes(data)
                await socket.send_bytes(b"")
                await writer.wait_closed()
            except OSError:
                return await socket.close(1011, "The connection in the box broke.")
            return await socket.close()

    try:
        await accept(socket)
        with box.in_use():
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(send_to_client())
                while (message := await socket.receive())["type"] == "websocket.receive":
                    if box.control.handover.state == "person" and not principal.is_person:
                        await socket.close(1008, "A person has taken control of the box.")
                        break
                    with contextlib.suppress(OSError):  # `send_to_client` reports it
                        if data := message.get("bytes"):
                            writer.write(data)
                        else:
                            writer.write_eof()
                        await writer.drain()
                sending.cancel()
    finally:
        writer.transport.abort()
