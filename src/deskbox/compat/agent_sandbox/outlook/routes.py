"""Agent Sandbox's Outlook routes."""

from fastapi import APIRouter, Request

from ....api.routing.context import Body, accounts_of, principal_of
from .arguments import Limit, Mail, MailMove
from .mailbox import JsonObject, Mailbox

router = APIRouter(prefix="/v1/outlook", tags=["outlook"])


class ListBody(Body):
    limit: Limit = 20
    unread_only: bool = False
    """Applied after the limit."""


class FilterBody(Body):
    active: bool


def _mailbox(request: Request) -> Mailbox:
    return Mailbox(accounts_of(request), principal_of(request))


@router.post("/list")
async def list_emails(request: Request, body: ListBody | None = None) -> JsonObject:
    """List the inbox's conversations, from the top."""
    body = body or ListBody()
    found = await _mailbox(request).emails(body.limit, unread_only=body.unread_only)
    return found | {"count": len(found["emails"])}


@router.post("/read")
async def read_email(request: Request, body: Mail) -> JsonObject:
    """Read a conversation's latest message, by `index` or `conv_id`. Outlook marks it as read."""
    return await _mailbox(request).read(body.index, body.conv_id)


@router.post("/list-folders")
async def list_folders(request: Request) -> JsonObject:
    """List the folders that Outlook shows, with their depth."""
    return await _mailbox(request).folders()


@router.post("/filter")
async def filter_unread(request: Request, body: FilterBody) -> JsonObject:
    """Set whether later lists and indexes count only unread mail."""
    return await _mailbox(request).filter(active=body.active)


@router.post("/move")
async def move_email(request: Request, body: MailMove) -> JsonObject:
    """Move a conversation, by `index` or `conv_id`. The indexes after it go down by one."""
    return await _mailbox(request).move(body.index, body.conv_id, body.folder)
