"""The MCP tools for chats and email. All but those for Outlook's folders work the same for every account."""

import json
from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, Field

from ....accounts.models import UNTRUSTED, Action, Outgoing
from ....accounts.outbox import TIMEOUT, Send
from ....accounts.outlook.channel import Outlook
from ....base.settings import Account
from ....state.spec import Label, SystemText
from ..tool import AcceptSingleItem, Caller, ToolModel, tool, validating_arguments

# JSON leaves these as they are, and some readers end a line at them.
_LINE_BREAK_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_HELD = "waits for the owner's approval in the dashboard, and goes by itself if they give it"


class InAccount(ToolModel):
    account: Account


class ListArguments(InAccount):
    limit: int = Field(20, ge=1, le=1000)


class ChatsArguments(ListArguments):
    unread_only: bool = False


class ReadArguments(ListArguments):
    chat: SystemText = Field(min_length=1, max_length=1000)
    """Its id, phone number, or name or part of it."""


class SearchArguments(ListArguments):
    query: SystemText = Field(min_length=1, max_length=1000)


class SendArguments(InAccount):
    to: Annotated[list[str], AcceptSingleItem] = []
    """A chat's id or whole name, or a phone number. For outlook, email addresses."""
    text: str
    idempotency_key: Label | None = None
    """Make one up for each message, and keep it if you retry: it is then sent only once."""
    subject: str = ""
    cc: Annotated[list[str], AcceptSingleItem] = []
    action: Action = "send"
    """For outlook. All but send need `chat`, and a reply takes no `to`."""
    chat: str | None = None
    """The id of the conversation to answer or forward."""


class CheckArguments(ToolModel):
    id: Label


def _format_untrusted(caller: Caller, items: Iterable[BaseModel], *, keep_last: bool = False) -> str:
    """Formats other people's messages as JSON lines, so that no text can pose as another message or as their end."""
    dumped = (item.model_dump(exclude_defaults=True) for item in items)
    lines = [json.dumps(fields, ensure_ascii=False).translate(_LINE_BREAK_ESCAPES) for fields in dumped]
    included: list[str] = []
    budget = caller.budget
    for line in reversed(lines) if keep_last else lines:
        if budget.size <= 0:
            break
        included.append(line if budget.fits(line) else f"{budget.start_of(line)}…")
        budget = budget.less(line)
    left_out = len(lines) - len(included)
    note = [f"({left_out} more are left out for their length. REST gives them all.)"] if left_out else []
    in_order = reversed(included) if keep_last else included
    return "\n".join([UNTRUSTED, *in_order, *note]) if lines else "There are none."


def _format_send(send: Send) -> str:
    names = ", ".join(repr(each.label) for each in (*send.draft.to, *send.draft.cc))
    if send.state in ("held", "sending"):
        why = _HELD if send.state == "held" else "is under way"
        return f"NOT SENT YET: the message to {names} {why}. Do not repeat it. Call CheckSend with id {send.id}."
    return f"sent to {names} (send {send.require_sent().id})"


@tool("ListAccounts", read_only=True)
async def list_accounts(caller: Caller, args: ToolModel) -> str:
    """List the person's accounts that you may use, whether each is signed in, and its rules for sending."""
    accounts = await caller.accounts.describe(caller.principal)
    lines = [account.model_dump_json(exclude_none=True) for account in accounts]
    return "\n".join(lines) or "This token has been granted no account. Ask the owner for one that has."


@tool("ListChats", read_only=True, open_world=True)
async def list_chats(caller: Caller, args: ChatsArguments) -> str:
    """List an account's chats or email conversations, newest first."""
    channel = caller.accounts.best(caller.principal, args.account)
    return _format_untrusted(caller, await channel.chats(args.limit, unread_only=args.unread_only))


@tool("ReadChat", read_only=True, open_world=True)
async def read_chat(caller: Caller, args: ReadArguments) -> str:
    """Read a chat's latest messages, oldest first. In a web app that marks them as read."""
    found = await caller.accounts.best(caller.principal, args.account).read(args.chat, args.limit)
    messages = [message.model_copy(update={"chat_id": ""}) for message in found.messages]
    header = _ChatHeader(chat=found.chat.model_dump(exclude_defaults=True))
    return _format_untrusted(caller, [*messages, header], keep_last=True)


class _ChatHeader(BaseModel):
    chat: dict[str, object]


@tool("SearchMessages", read_only=True, open_world=True)
async def search_messages(caller: Caller, args: SearchArguments) -> str:
    """Find messages by their words."""
    channel = caller.accounts.best(caller.principal, args.account)
    return _format_untrusted(caller, await channel.search(args.query, args.limit))


@tool("SendMessage", read_only=False, open_world=True)
async def send_message(caller: Caller, args: SendArguments) -> str:
    """Send a message from the person's real account. It cannot be taken back. An unclear recipient is refused."""
    with validating_arguments():
        outgoing = Outgoing(**{name: getattr(args, name) for name in Outgoing.model_fields if name != "image"})
    channel = caller.accounts.best(caller.principal, args.account)
    return _format_send(await caller.accounts.outbox.send(caller.principal, channel, outgoing, args.idempotency_key))


@tool("CheckSend", read_only=True)
async def check_send(caller: Caller, args: CheckArguments) -> str:
    """Wait up to 45 s for a held or slow send, and report its outcome."""
    return _format_send(await caller.accounts.outbox.get(caller.principal, args.id, TIMEOUT))


class MoveArguments(ToolModel):
    chat: SystemText = Field(min_length=1, max_length=1000)
    """The conversation's id."""
    folder: SystemText = Field(min_length=1, max_length=1000)
    """The folder's name, or the start of it."""


@tool("ListFolders", read_only=True, open_world=True)
async def list_folders(caller: Caller, args: ToolModel) -> str:
    """List Outlook's folders, each indented under its parent."""
    folders = await caller.accounts.channel(caller.principal, Outlook).folders()
    return "\n".join("  " * min(folder.level - 1, 20) + folder.name for folder in folders)


@tool("MoveEmail", read_only=False, open_world=True)
async def move_email(caller: Caller, args: MoveArguments) -> str:
    """Move an Outlook conversation to a folder. That also marks it as read."""
    outlook = caller.accounts.channel(caller.principal, Outlook)
    caller.accounts.rules.require_writable("outlook")
    bookmark = outlook.bookmarks[caller.principal.token_id]
    moved = await outlook.move(args.chat, args.folder, bookmark.query)
    bookmark.remove(moved.row.id)
    return f"moved to {moved.folder!r}"
