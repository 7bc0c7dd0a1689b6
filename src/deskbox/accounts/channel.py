"""The interface of a channel: one way to reach an account."""

import abc
import asyncio
from collections.abc import Callable
from typing import Any, ClassVar

from ..base.errors import DeskboxError
from ..base.settings import Account
from .models import Chat, Conversation, Draft, Message, Outgoing, Recipient, Status

Spawn = Callable[..., asyncio.Task[Any]]
"""Starts a background task that the server waits for when it shuts down."""

NOT_SENT = frozenset(
    (
        "send_failed",
        "send_refused",
        "signed_out",
        "page_changed",
        "account_unavailable",
        "chat_not_found",
        "ambiguous_recipient",
        "invalid_request",
        "unsupported",
        "missing_program",
        "person_in_control",
    )
)
"""The codes by which `deliver` says that nothing went out. After any other, nobody knows."""


class Channel(abc.ABC):
    """One way to reach an account.

    It checks no permissions: the APIs get it from `Accounts`, and send only through the `Outbox`.
    """

    name: ClassVar[str]
    """The channel's name, which is stored with each send."""
    account: ClassVar[Account]

    @abc.abstractmethod
    async def status(self) -> Status:
        """Returns the account's state quickly, without starting anything."""

    @abc.abstractmethod
    async def chats(self, limit: int, *, unread_only: bool = False) -> list[Chat]:
        """Returns the chats, newest first. An empty list means that there are none."""

    @abc.abstractmethod
    async def read(self, chat: str, limit: int) -> Conversation: ...

    async def search(self, query: str, limit: int) -> list[Message]:
        raise DeskboxError("unsupported", f"{self.name} cannot be searched. List the chats, and read one.")

    @abc.abstractmethod
    async def address(self, outgoing: Outgoing) -> Draft:
        """Resolves a message's recipients, and sends nothing."""

    @abc.abstractmethod
    async def deliver(self, draft: Draft) -> str:
        """Returns the message's id, if it has one, only after seeing that the service took it.

        It may be called long after `address`, even by the next server, so it checks the recipients again.
        """

    async def close(self) -> None:  # noqa: B027 - most hold nothing
        """Releases the channel's resources when the server shuts down."""

    def only_recipient(self, outgoing: Outgoing, *, takes_image: bool = False) -> str:
        """Returns the single recipient of a chat message. An email's fields are refused, not silently dropped."""
        supported = {"to", "text", "image"} if takes_image else {"to", "text"}
        if extras := outgoing.model_dump(exclude=supported, exclude_defaults=True):
            raise DeskboxError("unsupported", f"{self.name} takes no {' or '.join(extras)}. Leave that out.")
        if len(outgoing.to) != 1 or not outgoing.to[0].strip():
            raise DeskboxError("invalid_request", f"{self.name} sends to one recipient at a time. Name one.")
        if not (outgoing.text.strip() or outgoing.image):
            raise DeskboxError("invalid_request", "The message is empty. Give it some text.")
        return outgoing.to[0].strip()


def draft_to(recipient: Recipient, outgoing: Outgoing) -> Draft:
    return Draft(to=[Recipient.model_validate(vars(recipient))], text=outgoing.text, image=outgoing.image)
