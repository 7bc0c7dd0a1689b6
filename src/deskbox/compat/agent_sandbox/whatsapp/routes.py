"""The HTTP routes of Agent Sandbox's WhatsApp sidecar."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from ....accounts.models import UNTRUSTED
from ....api.rest.accounts.whatsapp import whatsapp_of
from ....api.routing.context import Body, accounts_of, principal_of
from ....base.errors import DeskboxError
from ....state.spec import Label, Text
from ..recipients import normalize_recipient
from .sidecar import WhatsAppResult, failed_result, name_of, send, sender_of, time_of

router = APIRouter(prefix="/whatsapp-mcp/api", tags=["whatsapp"])

Limit = Annotated[int, Query(ge=1, le=10_000)]
IdempotencyKey = Annotated[Label | None, Header()]


class SendFields(Body):
    recipient: Text = ""
    idempotency_key: Label | None = None


class TextBody(SendFields):
    message: Text = ""
    media_path: Text = ""
    """Not supported, since it would name a file on the server."""


class ImageBody(SendFields):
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


@router.post("/send", response_model_exclude_none=True)
async def send_text(
    request: Request, response: Response, body: TextBody, idempotency_key: IdempotencyKey = None
) -> WhatsAppResult:
    """Send a message. A failure has `success: false`, and its error's status and `code`."""
    try:
        if body.media_path:
            raise DeskboxError("unsupported", "media_path is not supported. Send a picture with send-image.")
        key = body.idempotency_key or idempotency_key
        return await send(accounts_of(request), principal_of(request), body.recipient, body.message, key)
    except DeskboxError as error:
        response.status_code = error.status
        return failed_result(error)


@router.post("/send-image", response_model_exclude_none=True)
async def send_image(
    request: Request, response: Response, body: ImageBody, idempotency_key: IdempotencyKey = None
) -> WhatsAppResult:
    """Send a PNG or a JPEG. The response is like that of `send`."""
    try:
        if not (body.recipient and body.image_b64):
            raise DeskboxError("invalid_request", "Give both recipient and image_b64.")
        key = body.idempotency_key or idempotency_key
        return await send(
            accounts_of(request), principal_of(request), body.recipient, body.caption, key, body.image_b64
        )
    except DeskboxError as error:
        response.status_code = error.status
        return failed_result(error)


@router.get("/chats")
async def list_stored_chats(request: Request, limit: Limit = 200) -> list[ChatRow]:
    """List the chats, newest first."""
    return [
        ChatRow(jid=each.chat.id, name=name_of(each.chat), last_message_time=time_of(each.message))
        for each in await whatsapp_of(request).latest(limit)
    ]


@router.get("/chats/{chat}/messages")
async def list_incoming(
    request: Request, chat: Label, limit: Limit = 50, since_ms: Annotated[int, Query(ge=0, le=10**14)] = 0
) -> list[MessageRow]:
    """List incoming messages, oldest first: the latest, or the first ones after `since_ms`."""
    channel, reference = whatsapp_of(request), normalize_recipient(chat, accounts_of(request).settings)
    found, messages = await channel.messages(reference, limit, incoming_only=True, after=since_ms)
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


@router.get("/auth/qr")
async def get_qr_code(request: Request) -> QrCode:
    """Get the current QR code, or 404. Owner only."""
    pairing = whatsapp_of(request).pairing(principal_of(request))
    if not pairing.qr:
        raise DeskboxError(
            "not_found", f"There is no QR code: WhatsApp's state is {pairing.state}. {pairing.detail}".strip()
        )
    return QrCode.model_validate(vars(pairing))


@router.get("/auth/status")
async def get_bridge_status(request: Request) -> BridgeStatus:
    """Get whether native WhatsApp is connected, and if not, why."""
    channel = whatsapp_of(request)
    return BridgeStatus(
        connected=channel.state == "connected",
        logged_in=channel.phone is not None,
        auth_in_progress=channel.state == "pairing",
        detail=(await channel.status()).detail,
    )


@router.post("/auth/logout", response_model_exclude_none=True)
async def log_out(request: Request) -> WhatsAppResult:
    """Unlink the phone. Owner only."""
    return WhatsAppResult(success=True, message=(await whatsapp_of(request).log_out(principal_of(request))).detail)
