"""Agent Sandbox's tools for WhatsApp Web and Google Messages."""

from mcp import types
from pydantic import Field

from ....accounts.channel import Channel
from ....accounts.google_messages.web_channel import GoogleMessagesWeb
from ....accounts.models import LONGEST_TEXT, UNTRUSTED, Outgoing
from ....accounts.whatsapp.web_channel import WhatsAppWeb
from ....api.mcp.tool import Caller, tool
from ....state.spec import Label, SystemText
from ..recipients import normalize_recipient
from ..tool_conventions import Arguments, json_result
from .chats import index_or_recipient, pin_index, read_google, read_whatsapp

_MAX_PREVIEW_CHARS = 80


class ListArguments(Arguments):
    limit: int = Field(20, ge=1, le=1000)


class ReadArguments(ListArguments):
    chat: SystemText = Field(min_length=1, max_length=1000)


class SendArguments(Arguments):
    to: SystemText = Field(max_length=1000)
    message: SystemText = Field(max_length=LONGEST_TEXT)
    idempotency_key: Label | None = Field(None, description="A retry with the same key is not sent again.")


async def _send(caller: Caller, channel: Channel, to: str, args: SendArguments) -> types.CallToolResult:
    outgoing = Outgoing(to=[to], text=args.message)
    (await caller.accounts.outbox.send(caller.principal, channel, outgoing, args.idempotency_key)).require_sent()
    return json_result({"status": "sent", "to": args.to, "message": args.message})


@tool("whatsapp_list_chats", read_only=True, open_world=True)
async def whatsapp_list_chats(caller: Caller, args: ListArguments) -> types.CallToolResult:
    """List the latest chats in WhatsApp Web."""
    found = await caller.accounts.channel(caller.principal, WhatsAppWeb).chats(args.limit)
    chats = [{"name": each.name, "time": each.time, "preview": each.preview[:_MAX_PREVIEW_CHARS]} for each in found]
    return json_result({"chats": chats, "count": len(chats), "untrusted": UNTRUSTED})


@tool("whatsapp_read_chat", read_only=True, open_world=True)
async def whatsapp_read_chat(caller: Caller, args: ReadArguments) -> types.CallToolResult:
    """Read a chat in WhatsApp Web, by name or phone number, oldest message first. That marks it as read."""
    channel = caller.accounts.channel(caller.principal, WhatsAppWeb)
    return json_result((await read_whatsapp(channel, args.chat, args.limit)).model_dump())


@tool("whatsapp_send_message", read_only=False, open_world=True)
async def whatsapp_send_message(caller: Caller, args: SendArguments) -> types.CallToolResult:
    """Send a message from the person's WhatsApp, to a chat's whole name or a phone number."""
    channel = caller.accounts.channel(caller.principal, WhatsAppWeb)
    return await _send(caller, channel, normalize_recipient(args.to, channel.settings), args)


@tool("google_messages_list_chats", read_only=True, open_world=True)
async def google_messages_list_chats(caller: Caller, args: ListArguments) -> types.CallToolResult:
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
    return json_result({"chats": chats, "count": len(chats), "untrusted": UNTRUSTED})


@tool("google_messages_read_chat", read_only=True, open_world=True)
async def google_messages_read_chat(caller: Caller, args: ReadArguments) -> types.CallToolResult:
    """Read a conversation in Google Messages, by name or list index, oldest message first. That marks it as read."""
    channel = caller.accounts.channel(caller.principal, GoogleMessagesWeb)
    chat = index_or_recipient(args.chat, channel.settings)
    found = await read_google(channel, caller.principal.token_id, chat, args.limit, incoming_only=False)
    return json_result(found.model_dump(exclude={"messages": {"__all__": {"tombstone_time", "msg_id"}}}))


@tool("google_messages_send_message", read_only=False, open_world=True)
async def google_messages_send_message(caller: Caller, args: SendArguments) -> types.CallToolResult:
    """Send a text from the person's phone, to a conversation's whole name, its list index, or a phone number."""
    channel = caller.accounts.channel(caller.principal, GoogleMessagesWeb)
    return await _send(caller, channel, pin_index(args.to, channel.shown[caller.principal.token_id]), args)


TOOLS = (
    google_messages_list_chats,
    google_messages_read_chat,
    google_messages_send_message,
    whatsapp_list_chats,
    whatsapp_read_chat,
    whatsapp_send_message,
)
