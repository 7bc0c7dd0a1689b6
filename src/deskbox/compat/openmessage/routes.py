"""A proxy for OpenMessage's own HTTP API, behind Deskbox's tokens, sending rules and outbox."""

import re
from urllib.parse import quote

import pydantic
from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from ...accounts.google_messages.openmessage.channel import OpenMessage
from ...accounts.models import MAX_TEXT_LENGTH, UNTRUSTED, Outgoing
from ...api.routing.context import Body, accounts_of, parse_json, principal_of
from ...base.errors import DeskboxError
from ...state.spec import Label, SystemText

# Some of its handlers take any method, and later releases add routes, so a GET alone does not make a read.
_READ_PATHS = re.compile(r"|api/(status|conversations|conversations/[^/]+/messages|search|contacts|drafts|media/[^/]+)")
_WRITE_PATHS = re.compile(r"api/(send-media|react|new-conversation|mark-read|drafts|drafts/[^/]+|backfill)")
_SENDING_PATHS = ("api/send-media", "api/react", "api/drafts/send")
_PLAIN_PATH = re.compile(r"([\w@+:=~-][\w@+:=~.-]*(/|\Z))*", re.ASCII)
# It is on the dashboard's origin, and serves what strangers sent.
_HEADERS = {"Content-Security-Policy": "sandbox", "Cache-Control": "no-store", "Deskbox-Untrusted": UNTRUSTED}

router = APIRouter(prefix="/gmessages", tags=["google messages"])


class SendBody(Body):
    conversation_id: Label = pydantic.Field(min_length=1)
    message: SystemText = pydantic.Field(min_length=1, max_length=MAX_TEXT_LENGTH)
    reply_to_id: Label | None = None
    idempotency_key: Label | None = None


@router.post("/api/send")
async def send(request: Request) -> Response:
    """Send OpenMessage's `{conversation_id, message, reply_to_id}` through the outbox. It takes `idempotency_key`."""
    accounts, principal = accounts_of(request), principal_of(request)
    try:
        channel = accounts.channel(principal, OpenMessage)
        body = parse_json(SendBody, await request.body())  # OpenMessage's clients may send no Content-Type
        await channel.with_id(body.conversation_id)  # or an id that is gone could be taken for a name
        quoted, key = body.reply_to_id or None, body.idempotency_key or request.headers.get("idempotency-key")
        outgoing = Outgoing(
            to=[body.conversation_id], text=body.message, action="reply" if quoted else "send", chat=quoted
        )
        sent = (await accounts.outbox.send(principal, channel, outgoing, key)).require_sent()
    except DeskboxError as error:
        return _error_response(error, error.status)
    return JSONResponse({"status": "SUCCESS", "success": True, "send_id": sent.id})


@router.get("/{path:path}")
@router.api_route("/{path:path}", methods=["POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
@router.get("", include_in_schema=False)
async def forward(request: Request) -> Response:
    """Forward any other request to OpenMessage. Agents may not use it to get round the rules for sending."""
    path = request.path_params.get("path", "")
    is_read = request.method == "GET" and bool(_READ_PATHS.fullmatch(path))
    try:
        channel = accounts_of(request).channel(principal_of(request), OpenMessage)
        _authorize(request, path, is_read=is_read)
        response = await channel.api.request(
            request.method,
            f"/{path}",
            query=quote(request.scope["query_string"], safe="%&=+"),
            body=b"" if request.method == "GET" else await request.body(),
            content_type=quote(request.headers.get("content-type", "application/json"), safe=" /;=\"'()+,:?"),
            may_send=not is_read,
        )
        if is_read and response.body.strip() == b"[]":
            await channel.require_connected()
    except DeskboxError as error:
        # Agent Sandbox's clients know an absent sidecar by 502.
        return _error_response(error, 502 if error.code == "account_unavailable" else error.status)
    content_type = response.content_type if response.content_type.isascii() else ""
    headers = {**_HEADERS, "Content-Type": content_type or "application/octet-stream"}
    return Response(response.body, response.status, headers)


def _authorize(request: Request, path: str, *, is_read: bool) -> None:
    principal, rules = principal_of(request), accounts_of(request).rules
    # OpenMessage would normalize any other spelling into a path that was not the one checked here.
    if len(path) > 1000 or not _PLAIN_PATH.fullmatch(path):
        raise DeskboxError("invalid_request", "That is not a path of OpenMessage's. Check its spelling.")
    if path == "api/send":
        raise DeskboxError("invalid_request", "Send with POST.")
    if is_read:
        return
    action = f"{request.method} /{path[:80]}"
    if not _WRITE_PATHS.fullmatch(path):
        principal.require_owner("unpair the phone" if path == "api/unpair" else f"ask OpenMessage for {action}")
    if principal.role != "owner":
        rules.require_unrestricted(OpenMessage.account, action, may_send=path in _SENDING_PATHS)
    elif path != "api/unpair" and (request.method != "GET" or _WRITE_PATHS.fullmatch(path)):
        rules.require_writable(OpenMessage.account)


def _error_response(error: DeskboxError, status: int) -> Response:
    return JSONResponse({"error": error.message, "detail": error.message, "code": error.code}, status)
