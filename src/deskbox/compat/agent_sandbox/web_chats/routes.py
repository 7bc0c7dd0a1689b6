"""Agent Sandbox's routes for WhatsApp Web and Google Messages."""

from fastapi import APIRouter, Request
from pydantic import Field

from ....accounts.google_messages.web_channel import GoogleMessagesWeb
from ....accounts.whatsapp.web_channel import WhatsAppWeb
from ....api.routing.context import Body, accounts_of, principal_of
from ....state.spec import SystemText
from ..recipients import normalize_recipient
from . import chats

router = APIRouter(prefix="/v1", tags=["accounts"])


class ChatToRead(Body):
    chat: SystemText = Field(min_length=1, max_length=1000)
    """A name or part of one, in any case, or a phone number."""
    limit: int = Field(20, ge=1, le=1000)


@router.post("/whatsapp/read")
async def read_whatsapp_web(request: Request, body: ChatToRead) -> chats.WhatsAppChat:
    """Get the latest messages of a chat in WhatsApp Web, oldest first."""
    channel = accounts_of(request).channel(principal_of(request), WhatsAppWeb)
    return await chats.read_whatsapp(channel, body.chat, body.limit)


@router.post("/google-messages/read")
async def read_google_messages_web(request: Request, body: ChatToRead) -> chats.GoogleChat:
    """Get the latest incoming messages of a conversation in Google Messages on the web, oldest first."""
    channel = accounts_of(request).channel(principal_of(request), GoogleMessagesWeb)
    chat = normalize_recipient(body.chat, channel.settings)
    return await chats.read_google(channel, principal_of(request).token_id, chat, body.limit, incoming_only=True)
