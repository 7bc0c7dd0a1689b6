"""WhatsApp Web and Google Messages in Agent Sandbox's shapes, which its routes and tools share."""

import re

from pydantic import BaseModel

from ....accounts.google_messages.web_channel import GoogleMessagesWeb, day_and_time
from ....accounts.models import UNTRUSTED
from ....accounts.whatsapp.web_channel import WhatsAppWeb
from ....base.errors import DeskboxError
from ....base.settings import Settings
from ..recipients import normalize_recipient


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


def index_or_recipient(text: str, settings: Settings) -> str:
    return _index(text) or normalize_recipient(text, settings)


def pin_index(text: str, shown: dict[str, str]) -> str:
    """Pins a list index to the chat that the sender saw there.

    Any message reorders the list, so an index alone could reach the wrong person.
    """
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
