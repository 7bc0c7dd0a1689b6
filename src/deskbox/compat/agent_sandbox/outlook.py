"""Agent Sandbox's Outlook routes and tools, which identify an email by its index in a list or as the open one."""

import json
from typing import Annotated, Any, Self

from fastapi import APIRouter, Request
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from ...accounts.accounts import Accounts
from ...accounts.models import UNTRUSTED, Outgoing
from ...accounts.outlook.channel import Outlook, UnknownFolderError
from ...accounts.recipients import split_addresses
from ...api.mcp.tool import Caller, ToolResult, error_result, tool, validating_arguments
from ...api.routing.context import Body, accounts_of, principal_of
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...state.spec import Label, SystemText
from .conventions import Arguments, normalize_recipient

Limit = Annotated[int, Field(ge=0, le=1000)]
SearchText = Annotated[SystemText, Field(min_length=1, max_length=1000)]


class OptionalMail(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    index: int | None = Field(None, ge=0, lt=1000)
    """The position in your last list or search, from 0."""
    conv_id: SearchText | None = Field(None, validation_alias=AliasChoices("conv_id", "convId"))
    """A listed convId, in place of index. It does not shift."""


class Mail(OptionalMail):
    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.index is None and self.conv_id is None:
            raise ValueError("give index or conv_id")
        return self


class MailMove(Mail):
    folder: SearchText
    """The folder's name or the start of it, in any case."""


JsonObject = dict[str, Any]


class Mailbox:
    """Outlook as one token sees it. It remembers that token's last list, and the email that it read last."""

    def __init__(self, accounts: Accounts, principal: Principal) -> None:
        self._accounts, self._principal = accounts, principal
        self._outlook = accounts.channel(principal, Outlook)
        self._bookmark = self._outlook.bookmarks[principal.token_id]

    async def emails(self, limit: int, query: str | None = None, *, unread_only: bool = False) -> JsonObject:
        rows = await self._outlook.rows(limit, query)
        self._bookmark.start([row.id for row in rows], query and " ".join(query.split()))
        emails = [
            {"index": index, "convId": row.id, "senderEmail": row.address, "timeFull": row.full_time}
            | row.model_dump(include={"unread", "sender", "subject", "time", "preview"})
            for index, row in enumerate(rows)
            if row.unread or not unread_only
        ]
        filtered = {"filtered": True} if self._outlook.is_filtered and not query else {}
        return {"untrusted": UNTRUSTED, "emails": emails, **filtered}

    async def read(self, index: int | None, conv_id: str | None) -> JsonObject:
        """Opens an email. With no recent list, an index refers to the page as it is now, so 0 is the newest email."""
        target = self._resolve(index, conv_id) if conv_id or index is None or self._bookmark.is_fresh else index
        self._bookmark.last_read = None  # if this fails, a reply must not go to the mail before
        opened = await self._outlook.open(target, self._bookmark.query)
        if conv_id or index is None:
            index = opened.index
        else:
            self._bookmark.ids[index] = opened.row.id
        self._bookmark.last_read, mail = opened.row.id, opened.messages[-1]
        header = {"untrusted": UNTRUSTED, "index": index, "convId": opened.row.id, "subject": opened.subject}
        return header | {"from": mail.sender, "to": mail.to, "cc": mail.cc, "date": mail.date, "body_text": mail.text}

    async def folders(self) -> JsonObject:
        folders = await self._outlook.folders()
        return {"folders": [folder.model_dump() for folder in folders], "count": len(folders)}

    async def filter(self, *, active: bool) -> JsonObject:
        await self._outlook.filter(unread=active)
        self._bookmark.start([])
        return {"active": active, "status": "ok"}

    async def move(self, index: int | None, conv_id: str | None, folder: str) -> JsonObject:
        self._accounts.rules.require_writable("outlook")
        moved = await self._outlook.move(self._resolve(index, conv_id), folder, self._bookmark.query)
        self._bookmark.remove(moved.row.id)
        index = moved.index if index is None else index
        return {"status": "moved", "index": index, "folder": moved.folder, "convId": moved.row.id}

    async def conversation(self, index: int | None, conv_id: str | None) -> str:
        """Returns a conversation's id. The id of an index is remembered, so that a retry means the same email."""
        if isinstance(target := self._resolve(index, conv_id), str):
            return target
        found = await self._outlook.find(target, self._bookmark.query)
        return self._bookmark.ids.setdefault(target, found.row.id)

    async def send(self, outgoing: Outgoing, key: str | None) -> None:
        (await self._accounts.outbox.send(self._principal, self._outlook, outgoing, key)).require_sent()

    def _resolve(self, index: int | None, conv_id: str | None) -> str | int:
        """Returns an email's id, or its index if that is unknown. The default is the one that this token read last."""
        if conv_id is not None:
            return conv_id
        if index is not None:
            return self._bookmark.ids.get(index, index)
        if self._bookmark.last_read is None:
            raise DeskboxError("invalid_request", "No email is open. Read one first, or give its conv_id.")
        return self._bookmark.last_read


router = APIRouter(prefix="/v1/outlook", tags=["outlook"])


class ListBody(Body):
    limit: Limit = 20
    unread_only: bool = False
    """Applied after the limit."""


class FilterBody(Body):
    active: bool


def _mailbox_of(request: Request) -> Mailbox:
    return Mailbox(accounts_of(request), principal_of(request))


@router.post("/list")
async def list_emails(request: Request, body: ListBody | None = None) -> JsonObject:
    """List the inbox's conversations, from the top."""
    body = body or ListBody()
    found = await _mailbox_of(request).emails(body.limit, unread_only=body.unread_only)
    return found | {"count": len(found["emails"])}


@router.post("/read")
async def read_email(request: Request, body: Mail) -> JsonObject:
    """Read a conversation's latest message, by `index` or `conv_id`. Outlook marks it as read."""
    return await _mailbox_of(request).read(body.index, body.conv_id)


@router.post("/list-folders")
async def list_folders(request: Request) -> JsonObject:
    """List the folders that Outlook shows, with their depth."""
    return await _mailbox_of(request).folders()


@router.post("/filter")
async def filter_unread(request: Request, body: FilterBody) -> JsonObject:
    """Set whether later lists and indexes count only unread mail."""
    return await _mailbox_of(request).filter(active=body.active)


@router.post("/move")
async def move_email(request: Request, body: MailMove) -> JsonObject:
    """Move a conversation, by `index` or `conv_id`. The indexes after it go down by one."""
    return await _mailbox_of(request).move(body.index, body.conv_id, body.folder)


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
    return [normalize_recipient(entry, caller.boxes.settings) for entry in split_addresses(text)]


async def _send(caller: Caller, args: IdempotentArguments, **parts: object) -> None:
    with validating_arguments():
        outgoing = Outgoing.model_validate(parts)
    await _mailbox(caller).send(outgoing, args.idempotency_key)


@tool("outlook_list_emails", read_only=True, open_world=True)
async def outlook_list_emails(caller: Caller, args: ListArguments) -> str:
    """List the conversations at the top of the Outlook inbox."""
    return json.dumps(await _mailbox(caller).emails(args.limit))


@tool("outlook_list_unread", read_only=True, open_world=True)
async def outlook_list_unread(caller: Caller, args: UnreadArguments) -> str:
    """List the unread ones among the inbox's first scan_limit conversations."""
    found = await _mailbox(caller).emails(args.scan_limit, unread_only=True)
    return json.dumps(found | {"unread_count": len(found["emails"])})


@tool("outlook_list_folders", read_only=True, open_world=True)
async def outlook_list_folders(caller: Caller, args: Arguments) -> str:
    """List Outlook's folders."""
    return json.dumps(await _mailbox(caller).folders())


@tool("outlook_read_email", read_only=True, open_world=True)
async def outlook_read_email(caller: Caller, args: Mail) -> str:
    """Open an email by index or conv_id, which marks it as read."""
    return json.dumps(await _mailbox(caller).read(args.index, args.conv_id))


@tool("outlook_move_email", read_only=False, open_world=True)
async def outlook_move_email(caller: Caller, args: MailMove) -> ToolResult:
    """Move an email, by index or conv_id, to a folder. The indexes after it go down by one."""
    try:
        return json.dumps(await _mailbox(caller).move(args.index, args.conv_id, args.folder))
    except DeskboxError as error:
        details = {"available": error.available} if isinstance(error, UnknownFolderError) else {}
        failure = {"error": error.message, "index": args.index, **details}
        return error_result(DeskboxError(error.code, json.dumps(failure)))


@tool("outlook_search_emails", read_only=True, open_world=True)
async def outlook_search_emails(caller: Caller, args: SearchArguments) -> str:
    """Search Outlook. Indexes then count these results, until you list the inbox again."""
    return json.dumps(await _mailbox(caller).emails(args.limit, args.query) | {"query": args.query})


@tool("outlook_send_email", read_only=False, open_world=True)
async def outlook_send_email(caller: Caller, args: SendArguments) -> str:
    """Send an email from the person's real account. It cannot be taken back."""
    to, cc = _recipients(caller, args.to), _recipients(caller, args.cc)
    await _send(caller, args, to=to, cc=cc, subject=args.subject, text=args.body)
    return json.dumps({"status": "sent", "to": args.to, "subject": args.subject})


@tool("outlook_reply_email", read_only=False, open_world=True)
async def outlook_reply_email(caller: Caller, args: ReplyArguments) -> str:
    """Reply to the email that you last read, or to the one with this index or conv_id. It cannot be taken back."""
    action = "reply_all" if args.reply_all else "reply"
    chat = await _mailbox(caller).conversation(args.index, args.conv_id)
    await _send(caller, args, action=action, chat=chat, text=args.body)
    return json.dumps({"status": "sent", "action": action})


@tool("outlook_forward_email", read_only=False, open_world=True)
async def outlook_forward_email(caller: Caller, args: ForwardArguments) -> str:
    """Forward the email that you last read, or the one with this index or conv_id. It cannot be taken back."""
    chat = await _mailbox(caller).conversation(args.index, args.conv_id)
    await _send(caller, args, action="forward", chat=chat, to=_recipients(caller, args.to), text=args.body)
    return json.dumps({"status": "sent", "action": "forward", "to": args.to})


_LISTS = (outlook_list_emails, outlook_list_unread, outlook_list_folders)
_SENDS = (outlook_send_email, outlook_reply_email, outlook_forward_email)
TOOLS = (*_LISTS, outlook_read_email, outlook_move_email, outlook_search_emails, *_SENDS)
