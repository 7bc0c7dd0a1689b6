"""Agent Sandbox's routes and tools for WhatsApp Web and Google Messages on the web."""

import json
import re

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from ...accounts.channel import Channel
from ...accounts.google_messages.web_channel import GoogleMessagesWeb, day_and_time
from ...accounts.models import MAX_TEXT_LENGTH, UNTRUSTED, Outgoing
from ...accounts.whatsapp.web_channel import WhatsAppWeb
from ...api.mcp.tool import Caller, tool
from ...api.routing.context import Body, accounts_of, principal_of
from ...base.errors import DeskboxError
from ...state.spec import Label, SystemText
from .conventions import Arguments, ListArguments, normalize_recipient


class WhatsAppMessage(BaseModel):
    time: str
    sender: str
    text: str


class WhatsAppChat(BaseModel):
    chat: str
    messages: list[WhatsAppMessage]
    count: int
    untrusted: str = UNTRUSTED


class GoogleMessage(BaseModel):
    text: str
    time: str
    date: str
    tombstone_time: str
    is_outgoing: bool
    sender: str
    msg_id: str


class GoogleChat(BaseModel):
    chat: str
    messages: list[GoogleMessage]
    count: int
    untrusted: str = UNTRUSTED


def _index(text: str) -> str | None:
    """Returns `index:N` if the text is a position in Google Messages' list: too few digits for a phone number."""
    found = re.fullmatch(r"(?:index:)?([0-9]{1,6})", text.strip())
    return found and f"index:{int(found[1])}"


def pin_index(text: str, shown: dict[str, str]) -> str:
    """Pins a list index to the chat that the sender saw there."""
    # Any message reorders the list, so an index alone could reach the wrong person.
    if (index := _index(text)) is None:
        return text
    if index not in shown:
        message = f"You have not been shown a chat at {index}. List the chats, or give a name or a phone number."
        raise DeskboxError("ambiguous_recipient", message)
    return f"{index}={shown[index]}"


async def read_whatsapp(channel: WhatsAppWeb, chat: str, limit: int) -> WhatsAppChat:
    found = await channel.read(normalize_recipient(chat, channel.settings), limit)
    messages = [WhatsAppMessage(time=each.time, sender=each.sender, text=each.text) for each in found.messages]
    return WhatsAppChat(chat=found.chat.name, messages=messages, count=len(messages))


async def read_google(
    channel: GoogleMessagesWeb, token_id: str, chat: str, limit: int, *, incoming_only: bool
) -> GoogleChat:
    found, bubbles = await channel.bubbles(chat, limit, incoming_only=incoming_only)
    if chat == _index(chat):
        channel.shown[token_id][chat] = found.id
    messages = [
        GoogleMessage(
            text=each.text,
            time=each.time,
            date=day_and_time(each)[0],
            tombstone_time=day_and_time(each)[1],
            is_outgoing=each.is_outgoing,
            sender=each.sender or ("Me" if each.is_outgoing else ""),
            msg_id=each.id,
        )
        for each in bubbles
    ]
    return GoogleChat(chat=found.name, messages=messages, count=len(messages))


router = APIRouter(prefix="/v1", tags=["accounts"])


class ChatToRead(Body):
    chat: SystemText = Field(min_length=1, max_length=1000)
    """A name or part of one, in any case, or a phone number."""
    limit: int = Field(20, ge=1, le=1000)


@router.post("/whatsapp/read")
async def read_whatsapp_web(request: Request, body: ChatToRead) -> WhatsAppChat:
    """Get the latest messages of a chat in WhatsApp Web, oldest first."""
    channel = accounts_of(request).channel(principal_of(request), WhatsAppWeb)
    return await read_whatsapp(channel, body.chat, body.limit)


@router.post("/google-messages/read")
async def read_google_messages_web(request: Request, body: ChatToRead) -> GoogleChat:
    """Get the latest incoming messages of a conversation in Google Messages on the web, oldest first."""
    channel = accounts_of(request).channel(principal_of(request), GoogleMessagesWeb)
    chat = normalize_recipient(body.chat, channel.settings)
    return await read_google(channel, principal_of(request).token_id, chat, body.limit, incoming_only=True)


_MAX_PREVIEW_CHARS = 80


class ReadArguments(ListArguments):
    chat: SystemText = Field(min_length=1, max_length=1000)


class SendArguments(Arguments):
    to: SystemText = Field(max_length=1000)
    message: SystemText = Field(max_length=MAX_TEXT_LENGTH)
    idempotency_key: Label | None = Field(None, description="A retry with the same key is not sent again.")


async def _send(caller: Caller, channel: Channel, to: str, args: SendArguments) -> str:
    outgoing = Outgoing(to=[to], text=args.message)
    (await caller.accounts.outbox.send(caller.principal, channel, outgoing, args.idempotency_key)).require_sent()
    return json.dumps({"status": "sent", "to": args.to, "message": args.message})


@tool("whatsapp_list_chats", read_only=True, open_world=True)
async def whatsapp_list_chats(caller: Caller, args: ListArguments) -> str:
    """List the latest chats in WhatsApp Web."""
    found = await caller.accounts.channel(caller.principal, WhatsAppWeb).chats(args.limit)
    chats = [{"name": each.name, "time": each.time, "preview": each.preview[:_MAX_PREVIEW_CHARS]} for each in found]
    return json.dumps({"chats": chats, "count": len(chats), "untrusted": UNTRUSTED})


@tool("whatsapp_read_chat", read_only=True, open_world=True)
async def whatsapp_read_chat(caller: Caller, args: ReadArguments) -> str:
    """Read a chat in WhatsApp Web, by name or phone number, oldest message first. That marks it as read."""
    channel = caller.accounts.channel(caller.principal, WhatsAppWeb)
    return json.dumps((await read_whatsapp(channel, args.chat, args.limit)).model_dump())


@tool("whatsapp_send_message", read_only=False, open_world=True)
async def whatsapp_send_message(caller: Caller, args: SendArguments) -> str:
    """Send a message from the person's WhatsApp, to a chat's whole name or a phone number."""
    channel = caller.accounts.channel(caller.principal, WhatsAppWeb)
    return await _send(caller, channel, normalize_recipient(args.to, channel.settings), args)


@tool("google_messages_list_chats", read_only=True, open_world=True)
async def google_messages_list_chats(caller: Caller, args: ListArguments) -> str:
    """List the latest conversations in Google Messages. Indexes change whenever a message comes or goes."""
    channel = caller.accounts.channel(caller.principal, GoogleMessagesWeb)
    found = await channel.chats(args.limit)
    channel.shown[caller.principal.token_id] = {f"index:{index}": each.id for index, each in enumerate(found)}
    chats = [
        {
            "index": index,
            "convId": each.id,
            "name": each.name,
            "snippet": each.preview,
            "timestamp": each.time,
            "unread": each.unread,
        }
        for index, each in enumerate(found)
    ]
    return json.dumps({"chats": chats, "count": len(chats), "untrusted": UNTRUSTED})


@tool("google_messages_read_chat", read_only=True, open_world=True)
async def google_messages_read_chat(caller: Caller, args: ReadArguments) -> str:
    """Read a conversation in Google Messages, by name or list index, oldest message first. That marks it as read."""
    channel = caller.accounts.channel(caller.principal, GoogleMessagesWeb)
    chat = _index(args.chat) or normalize_recipient(args.chat, channel.settings)
    found = await read_google(channel, caller.principal.token_id, chat, args.limit, incoming_only=False)
    return json.dumps(found.model_dump(exclude={"messages": {"__all__": {"tombstone_time", "msg_id"}}}))


@tool("google_messages_send_message", read_only=False, open_world=True)
async def google_messages_send_message(caller: Caller, args: SendArguments) -> str:
    """Send a text from the person's phone, to a conversation's whole name, its list index, or a phone number."""
    channel = caller.accounts.channel(caller.principal, GoogleMessagesWeb)
    return await _send(caller, channel, pin_index(args.to, channel.shown[caller.principal.token_id]), args)


_GOOGLE_TOOLS = (google_messages_list_chats, google_messages_read_chat, google_messages_send_message)
TOOLS = (*_GOOGLE_TOOLS, whatsapp_list_chats, whatsapp_read_chat, whatsapp_send_message)
