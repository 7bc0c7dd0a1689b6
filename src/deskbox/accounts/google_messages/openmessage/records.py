"""The responses of OpenMessage's REST API, and their conversion to our models."""

import datetime
from typing import Annotated

from pydantic import BeforeValidator, Field, Json

from ...models import Chat, Message, Model
from ...recipients import shown_number

_Milliseconds = Annotated[int, Field(ge=0, lt=1 << 47)]


class Link(Model):
    connected: bool


class Receipt(Model):
    success: bool = Field(strict=True)
    status: str = ""
    message_id: str = ""


class OpenedConversation(Model):
    conversation_id: str = Field(min_length=1)


class Participant(Model):
    number: str = ""
    is_me: bool = False


class Record(Model):
    source_platform: str = ""

    @property
    def is_sms_or_rcs(self) -> bool:
        # Later releases also carry WhatsApp and Signal, which this account's grant and rules do not cover.
        return self.source_platform in ("", "sms", "rcs")


class CountedChat(Chat):
    unread_count: int = Field(default=0, exclude=True)


class ConversationRecord(Record):
    id: str = Field(alias="ConversationID", min_length=1)
    name: str = Field("", alias="Name")
    is_group: bool = Field(False, alias="IsGroup")
    participants: Annotated[Json[list[Participant]], BeforeValidator(lambda text: text or "[]")] = Field(
        [], alias="Participants"
    )
    last_at: _Milliseconds = Field(0, alias="LastMessageTS")
    unread: int = Field(0, alias="UnreadCount")

    def as_chat(self, region: str | None) -> CountedChat:
        # A group's address is its members' numbers, so that whoever approves a send sees them all.
        others = (each.number for each in self.participants if each.number and not each.is_me)
        numbers = sorted({shown_number(number, region) or number for number in others})
        return CountedChat(
            id=self.id,
            name=self.name,
            address=", ".join(numbers) or None,
            is_group=self.is_group or len(numbers) > 1,
            time=_iso_time(self.last_at),
            unread=self.unread > 0,
            unread_count=self.unread,
        )


class MessageRecord(Record):
    id: str = Field(alias="MessageID")
    chat_id: str = Field("", alias="ConversationID")
    sender_name: str = Field("", alias="SenderName")
    sender_number: str = Field("", alias="SenderNumber")
    body: str = Field("", alias="Body")
    at: _Milliseconds = Field(0, alias="TimestampMS")
    is_from_me: bool = Field(False, alias="IsFromMe")
    media_id: str = Field("", alias="MediaID")
    media_type: str = Field("", alias="MimeType")

    def as_message(self) -> Message:
        attachment = self.media_id and f"[{self.media_type or 'attachment'}, message_id: {self.id}]"
        return Message(
            id=self.id,
            chat_id=self.chat_id,
            sender=self.sender_name or self.sender_number or ("Me" if self.is_from_me else ""),
            text=" ".join(filter(None, (self.body, attachment))),
            time=_iso_time(self.at),
            is_outgoing=self.is_from_me,
        )


def _iso_time(milliseconds: int) -> str:
    return datetime.datetime.fromtimestamp(milliseconds // 1000).astimezone().isoformat() if milliseconds else ""
