"""Agent Sandbox's Outlook tools."""

import json
from typing import Annotated

import pydantic
from mcp import types
from pydantic import Field

from ....accounts.models import Outgoing
from ....accounts.outlook import addresses
from ....accounts.outlook.channel import UnknownFolderError
from ....api.mcp.tool import Caller, error_result, invalid_arguments, tool
from ....base.errors import DeskboxError
from ....state.spec import Label, SystemText
from ..recipients import normalize_recipient
from ..tool_conventions import Arguments, json_result
from .arguments import Limit, Mail, MailMove, OptionalMail, SearchText
from .mailbox import Mailbox

Addresses = Annotated[SystemText, Field(max_length=20_000, description="Email addresses, separated by commas.")]


class ListArguments(Arguments):
    limit: Limit = 10


class UnreadArguments(Arguments):
    scan_limit: Limit = 50


class SearchArguments(ListArguments):
    query: SearchText


class IdempotentArguments(Arguments):
    idempotency_key: Label | None = Field(None, description="A retry with the same key is not sent again.")


class SendArguments(IdempotentArguments):
    to: Addresses
    subject: str
    body: str
    cc: Addresses = ""


class ReplyArguments(IdempotentArguments, OptionalMail):
    body: str
    reply_all: bool = False


class ForwardArguments(IdempotentArguments, OptionalMail):
    to: Addresses
    body: str = ""


def _mailbox(caller: Caller) -> Mailbox:
    return Mailbox(caller.accounts, caller.principal)


def _recipients(caller: Caller, text: str) -> list[str]:
    return [normalize_recipient(entry, caller.boxes.settings) for entry in addresses.split(text)]


async def _send(caller: Caller, args: IdempotentArguments, **parts: object) -> None:
    try:
        outgoing = Outgoing.model_validate(parts)
    except pydantic.ValidationError as error:
        raise invalid_arguments(error) from None
    await _mailbox(caller).send(outgoing, args.idempotency_key)


@tool("outlook_list_emails", read_only=True, open_world=True)
async def list_emails(caller: Caller, args: ListArguments) -> types.CallToolResult:
    """List the conversations at the top of the Outlook inbox."""
    return json_result(await _mailbox(caller).emails(args.limit))


@tool("outlook_list_unread", read_only=True, open_world=True)
async def list_unread(caller: Caller, args: UnreadArguments) -> types.CallToolResult:
    """List the unread ones among the inbox's first scan_limit conversations."""
    found = await _mailbox(caller).emails(args.scan_limit, unread_only=True)
    return json_result(found | {"unread_count": len(found["emails"])})


@tool("outlook_list_folders", read_only=True, open_world=True)
async def list_folders(caller: Caller, args: Arguments) -> types.CallToolResult:
    """List Outlook's folders."""
    return json_result(await _mailbox(caller).folders())


@tool("outlook_read_email", read_only=True, open_world=True)
async def read_email(caller: Caller, args: Mail) -> types.CallToolResult:
    """Open an email by index or conv_id, which marks it as read."""
    return json_result(await _mailbox(caller).read(args.index, args.conv_id))


@tool("outlook_move_email", read_only=False, open_world=True)
async def move_email(caller: Caller, args: MailMove) -> types.CallToolResult:
    """Move an email, by index or conv_id, to a folder. The indexes after it go down by one."""
    try:
        return json_result(await _mailbox(caller).move(args.index, args.conv_id, args.folder))
    except DeskboxError as error:
        details = {"available": error.available} if isinstance(error, UnknownFolderError) else {}
        return error_result(
            DeskboxError(error.code, json.dumps({"error": error.message, "index": args.index, **details}))
        )


@tool("outlook_search_emails", read_only=True, open_world=True)
async def search_emails(caller: Caller, args: SearchArguments) -> types.CallToolResult:
    """Search Outlook. Indexes then count these results, until you list the inbox again."""
    return json_result(await _mailbox(caller).emails(args.limit, args.query) | {"query": args.query})


@tool("outlook_send_email", read_only=False, open_world=True)
async def send_email(caller: Caller, args: SendArguments) -> types.CallToolResult:
    """Send an email from the person's real account. It cannot be taken back."""
    to, cc = _recipients(caller, args.to), _recipients(caller, args.cc)
    await _send(caller, args, to=to, cc=cc, subject=args.subject, text=args.body)
    return json_result({"status": "sent", "to": args.to, "subject": args.subject})


@tool("outlook_reply_email", read_only=False, open_world=True)
async def reply_email(caller: Caller, args: ReplyArguments) -> types.CallToolResult:
    """Reply to the email that you last read, or to the one with this index or conv_id. It cannot be taken back."""
    action = "reply_all" if args.reply_all else "reply"
    chat = await _mailbox(caller).conversation(args.index, args.conv_id)
    await _send(caller, args, action=action, chat=chat, text=args.body)
    return json_result({"status": "sent", "action": action})


@tool("outlook_forward_email", read_only=False, open_world=True)
async def forward_email(caller: Caller, args: ForwardArguments) -> types.CallToolResult:
    """Forward the email that you last read, or the one with this index or conv_id. It cannot be taken back."""
    chat = await _mailbox(caller).conversation(args.index, args.conv_id)
    await _send(caller, args, action="forward", chat=chat, to=_recipients(caller, args.to), text=args.body)
    return json_result({"status": "sent", "action": "forward", "to": args.to})


TOOLS = (
    list_emails,
    list_unread,
    list_folders,
    read_email,
    move_email,
    search_emails,
    send_email,
    reply_email,
    forward_email,
)
