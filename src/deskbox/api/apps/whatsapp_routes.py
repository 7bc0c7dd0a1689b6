"""Native WhatsApp: pairing, and the routes of Agent Sandbox's sidecar."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from ...accounts.models import UNTRUSTED
from ...accounts.whatsapp.channel import WhatsApp
from ...accounts.whatsapp.supervisor import Pairing
from ...base.errors import DeskboxError
from ...compat.agent_sandbox.calls import recipient
from ...compat.agent_sandbox.whatsapp import WhatsAppResult, name_of, send, sender_of, time_of, unsuccessful
from ...state.spec import Label, Strict, Text
from ..rest.context import Body, accounts_of, principal_of

router = APIRouter(tags=["whatsapp"])

_SIDECAR = "/whatsapp-mcp/api"

Limit = Annotated[int, Query(ge=1, le=10_000)]
Key = Annotated[Label | None, Header()]


class PairingRequest(Strict):
    phone: Label | None = None
    """To get a code to type on this phone, instead of a QR code."""
    again: bool = False
    """Drop the present pairing first."""


class Sending(Body):
    recipient: Text = ""
    idempotency_key: Label | None = None


class TextBody(Sending):
    message: Text = ""
    media_path: Text = ""
    """Refused: it would be a file of the server's."""


class ImageBody(Sending):
    image_b64: str = ""
    caption: Text = ""


class ChatRow(Body):
    jid: str
    name: str
    last_message_time: str
    untrusted: str = UNTRUSTED


class MessageRow(Body):
    id: str
    sender: str
    text: str
    timestamp: str
    jid: str
    name: str
    ts_ms: int
    untrusted: str = UNTRUSTED


class QrCode(Body):
    success: bool = True
    qr: str
    qr_raw: str
    expires_at: float


class BridgeStatus(Body):
    connected: bool
    logged_in: bool
    auth_in_progress: bool
    detail: str


def _channel(request: Request) -> WhatsApp:
    return accounts_of(request).channel(principal_of(request), WhatsApp)


@router.get("/v1/whatsapp/pairing")
async def get_pairing(request: Request) -> Pairing:
    """The state of native WhatsApp, with the present code while it is pairing. For the owner."""
    return _channel(request).pairing(principal_of(request))


@router.post("/v1/whatsapp/pairing")
async def pair(request: Request, body: PairingRequest | None = None) -> Pairing:
    """Starts pairing, unless a phone is linked, and waits up to 20 s for the first code. For the owner."""
    body = body or PairingRequest()
    return await _channel(request).up(principal_of(request), body.phone, again=body.again)


@router.delete("/v1/whatsapp/pairing")
async def unlink(request: Request) -> Pairing:
    """Unlinks the phone. The history is kept. For the owner."""
    return await _channel(request).log_out(principal_of(request))


@router.post("/v1/whatsapp/up")
async def up(request: Request) -> Pairing:
    """Connects, now and whenever the server starts. For the owner."""
    return await _channel(request).up(principal_of(request))


@router.post("/v1/whatsapp/down")
async def down(request: Request) -> Pairing:
    """Disconnects. The pairing and the history are kept. For the owner."""
    return await _channel(request).down(principal_of(request))


@router.post(f"{_SIDECAR}/send", response_model_exclude_none=True)
async def send_text(
    request: Request, response: Response, body: TextBody, idempotency_key: Key = None
) -> WhatsAppResult:
    """Sends a message. A failure has `success: false`, and its error's status and `code`."""
    try:
        if body.media_path:
            raise DeskboxError("unsupported", "media_path is not supported. Send a picture with send-image.")
        key = body.idempotency_key or idempotency_key
        return await send(accounts_of(request), principal_of(request), body.recipient, body.message, key)
    except DeskboxError as error:
        response.status_code = error.status
        return unsuccessful(error)


@router.post(f"{_SIDECAR}/send-image", response_model_exclude_none=True)
async def send_image(
    request: Request, response: Response, body: ImageBody, idempotency_key: Key = None
) -> WhatsAppResult:
    """Sends a PNG or a JPEG, and answers as `send` does."""
    try:
        if not (body.recipient and body.image_b64):
            raise DeskboxError("invalid_request", "Give both recipient and image_b64.")
        key = body.idempotency_key or idempotency_key
        return await send(
            accounts_of(request), principal_of(request), body.recipient, body.caption, key, body.image_b64
        )
    except DeskboxError as error:
        response.status_code = error.status
        return unsuccessful(error)


@router.get(f"{_SIDECAR}/chats")
async def list_stored_chats(request: Request, limit: Limit = 200) -> list[ChatRow]:
    """Newest first."""
    return [
        ChatRow(jid=each.chat.id, name=name_of(each.chat), last_message_time=time_of(each.message))
        for each in await _channel(request).latest(limit)
    ]


@router.get(f"{_SIDECAR}/chats/{{chat}}/messages")
async def list_incoming(
    request: Request, chat: Label, limit: Limit = 50, since_ms: Annotated[int, Query(ge=0, le=10**14)] = 0
) -> list[MessageRow]:
    """Incoming messages, oldest first: the latest, or the first ones after `since_ms`."""
    channel, wanted = _channel(request), recipient(chat, accounts_of(request).settings)
    found, messages = await channel.messages(wanted, limit, incoming_only=True, after=since_ms)
    return [
        MessageRow(
            id=each.id,
            sender=sender_of(each, channel),
            text=each.text,
            timestamp=time_of(each),
            jid=found.id,
            name=name_of(found),
            ts_ms=each.milliseconds,
        )
        for each in messages
    ]


@router.get(f"{_SIDECAR}/auth/qr")
async def get_qr_code(request: Request) -> QrCode:
    """The present QR code, or 404. For the owner."""
    pairing = _channel(request).pairing(principal_of(request))
    if not pairing.qr:
        raise DeskboxError(
            "not_found", f"There is no QR code: WhatsApp's state is {pairing.state}. {pairing.detail}".strip()
        )
    return QrCode.model_validate(vars(pairing))


@router.get(f"{_SIDECAR}/auth/status")
async def get_bridge_status(request: Request) -> BridgeStatus:
    """Whether native WhatsApp is connected, and if not, why."""
    channel = _channel(request)
    return BridgeStatus(
        connected=channel.state == "connected",
        logged_in=channel.phone is not None,
        auth_in_progress=channel.state == "pairing",
        detail=(await channel.status()).detail,
    )


@router.post(f"{_SIDECAR}/auth/logout", response_model_exclude_none=True)
async def log_out(request: Request) -> WhatsAppResult:
    """Unlinks the phone. For the owner."""
    return WhatsAppResult(success=True, message=(await _channel(request).log_out(principal_of(request))).detail)
