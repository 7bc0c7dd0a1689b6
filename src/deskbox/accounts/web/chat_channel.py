"""What WhatsApp Web and Google Messages share on the server: working out which chat is meant."""

import abc
from typing import Annotated

from pydantic import AfterValidator

from ...base.errors import DeskboxError
from ...box.requests import Reply
from ..channel import draft_to
from ..models import Chat, Conversation, Draft, Message, Outgoing, Recipient
from ..recipients import phone_number, plain, shown_number
from .channel import Delivered, WebChannel

Spaced = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]
"""Text with plain spaces, where pages put no-break ones."""


class Row(Reply):
    id: str
    name: str
    preview: str
    time: Spaced
    unread: bool


class Rows(Reply):
    chats: list[Row]
    is_complete: bool
    """Whether the scan got as far as was requested, or to the end of the list."""


class Bubble(Reply):
    """A message as its page shows it. Each app fills in some of these."""

    id: str
    text: str
    is_outgoing: bool
    about: str
    sender: str
    time: Spaced
    day: Spaced


class Pane(Reply):
    title: str
    messages: list[Bubble]


class WebChats(WebChannel):
    async def chats(self, limit: int, *, unread_only: bool = False) -> list[Chat]:
        chats, is_complete = await self.listed(limit=limit, unread_only=unread_only)
        if not is_complete:
            raise self.incomplete_list_error("page_changed", len(chats), "Ask for fewer")
        return chats

    async def read(self, chat: str, limit: int) -> Conversation:
        found, bubbles = await self.bubbles(chat, limit)
        return Conversation(chat=found, messages=[self.message(found, each) for each in bubbles])

    async def bubbles(self, chat: str, limit: int, *, incoming_only: bool = False) -> tuple[Chat, list[Bubble]]:
        found = await self.find(chat.strip(), to_send=False)
        pane = await self.pane(found, limit, incoming_only=incoming_only)
        return found.model_copy(update={"name": pane.title}), pane.messages

    async def address(self, outgoing: Outgoing) -> Draft:
        wanted = self.only_recipient(outgoing)
        if number := phone_number(wanted, self.settings.phone_region):
            return draft_to(Recipient(id=number, address=number), outgoing)
        found = await self.find(wanted, to_send=True)
        # With no address: a title that looks like a number could be a group's, and the owner's rules trust addresses.
        return draft_to(Recipient(id=found.id, name=found.name), outgoing)

    async def deliver(self, draft: Draft) -> str:
        (to,) = draft.to
        about = {"chat_id": to.id, "name": to.name, "number": to.address}
        return (await self.ask("deliver", Delivered, changes=True, text=draft.text, **about)).id

    @abc.abstractmethod
    async def find(self, wanted: str, *, to_send: bool) -> Chat:
        """Returns the chat that is meant. A chat with no name is one to open by its number."""

    @abc.abstractmethod
    def sender_and_time(self, chat: Chat, bubble: Bubble) -> tuple[str, str]: ...

    def message(self, chat: Chat, bubble: Bubble) -> Message:
        sender, time = self.sender_and_time(chat, bubble)
        content = bubble.model_dump(include={"id", "text", "is_outgoing"})
        return Message(**content, chat_id=chat.id, sender=sender, time=time)

    async def listed(
        self, *, limit: int | None = None, unread_only: bool = False, until_id: str | None = None
    ) -> tuple[list[Chat], bool]:
        found = await self.ask("chats", Rows, limit=limit, unread_only=unread_only, until_id=until_id)
        region = self.settings.phone_region
        return [Chat(**vars(row), address=shown_number(row.name, region)) for row in found.chats], found.is_complete

    async def pane(self, chat: Chat, limit: int, *, incoming_only: bool = False, go_back: bool = True) -> Pane:
        number = None if chat.name else chat.address
        return await self.ask(
            "read", Pane, chat_id=chat.id, number=number, limit=limit, incoming_only=incoming_only, go_back=go_back
        )

    def incomplete_list_error(self, code: str, seen: int, advice: str) -> DeskboxError:
        return DeskboxError(
            code,
            f"The end of {self.title}'s list could not be reached, after {seen} chats. "
            f"{advice}, or ask the owner to run `deskbox doctor {self.account}`.",
        )

    def require_complete(self, wanted: str, chats: list[Chat], is_complete: bool, *, to_send: bool) -> None:
        """Refuses a partial list, which can hide a chat of the same name and cannot show that a chat does not exist."""
        if is_complete:
            return
        if to_send:
            advice = "Another chat may have that name: give a phone number"
            raise self.incomplete_list_error("ambiguous_recipient", len(chats), advice)
        if not any(plain(wanted) in plain(each.name) or wanted in (each.id, each.address) for each in chats):
            raise self.incomplete_list_error("page_changed", len(chats), "Try again")
