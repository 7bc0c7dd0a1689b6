"""Google Messages on the web."""

import collections
import re
from collections.abc import Callable
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...box.box import Box
from ..models import Chat, Message
from ..recipients import candidates, phone_number, pick, plain
from ..web.chat_channel import Bubble, WebChats

_INDEX = re.compile(r"index:([0-9]{1,6})(?:=(.+))?")
_CLOCK = re.compile(r"\d{1,2}[:.]\d\d(?: ?[ap]\.?m\.?)?", re.IGNORECASE)
_CHATS_SEARCHED = 10
_MESSAGES_SEARCHED = 100


def day_and_time(bubble: Bubble) -> tuple[str, str]:
    """Returns the day and time of the last separator above a message. Today's separator holds only a time."""
    day, dot, time = (part.strip() for part in bubble.day.partition("\N{MIDDLE DOT}"))
    return ("today", day) if not dot and _CLOCK.fullmatch(day) else (day, time)


class GoogleMessagesWeb(WebChats):
    name = "google-messages-web"
    account = "google-messages"
    title = "Google Messages"
    site = f"{__package__}.web_site:GoogleMessagesSite"
    selectors_file = Path(__file__).with_name("selectors.toml")

    def __init__(self, settings: Settings, get_accounts_box: Callable[[], Box]) -> None:
        super().__init__(settings, get_accounts_box)
        self.shown: dict[str, dict[str, str]] = collections.defaultdict(dict)
        """For each token, the id of the chat that it last saw at each `index:N`."""

    async def search(self, query: str, limit: int) -> list[Message]:
        """Searches the latest chats' latest messages, but only the snippet of an unread chat, which so stays unread."""
        words = plain(query).split()
        if not words:
            raise DeskboxError("invalid_request", "Give some words to search for.")
        found: list[Message] = []
        for chat in await self.chats(_CHATS_SEARCHED):
            if chat.unread:
                messages = [Message(chat_id=chat.id, sender=chat.name, text=chat.preview, time=chat.time)]
            else:
                pane = await self.pane(chat, _MESSAGES_SEARCHED, go_back=False)
                messages = [self.message(chat, each) for each in reversed(pane.messages)]
            found += [each for each in messages if all(word in plain(each.text) for word in words)]
            if len(found) >= limit:
                break
        return found[:limit]

    async def find(self, wanted: str, *, to_send: bool) -> Chat:
        # `index:0` is the top of the list, as bare digits are an id, and `index:0=ID` must be that chat.
        if index := _INDEX.fullmatch(wanted):
            return await self._at(int(index[1]), index[2])
        wanted = phone_number(wanted, self.settings.phone_region) or wanted
        chats, is_complete = await self.listed(until_id=None if to_send else wanted)
        if not any(each.id == wanted for each in chats):
            self.require_complete(wanted, chats, is_complete, to_send=to_send)
        elif to_send and len(meant := [each for each in chats if wanted in (each.id, plain(each.name))]) > 1:
            message = f"{wanted!r} is one chat's id and another's name. Use another name or id of: {candidates(meant)}."
            raise DeskboxError("ambiguous_recipient", message)
        try:
            return pick(wanted, chats, to_send=to_send)
        except DeskboxError as error:
            if error.code != "chat_not_found":
                raise
            message = f"Conversation {wanted[:200]!r} not found. List the chats, and use a name or id from there."
            raise DeskboxError("chat_not_found", message) from None

    def sender_and_time(self, chat: Chat, bubble: Bubble) -> tuple[str, str]:
        day, time = day_and_time(bubble)
        return bubble.sender or ("Me" if bubble.is_outgoing else chat.name), f"{day} {bubble.time or time}".strip()

    async def _at(self, index: int, chat_id: str | None) -> Chat:
        chats = await self.chats(index + 1)
        if index >= len(chats):
            message = f"Conversation at index {index} not found: there are {len(chats)}. List the chats again."
            raise DeskboxError("chat_not_found", message)
        if chat_id not in (None, chats[index].id):
            message = f"The list has moved: index {index} is now {chats[index].name[:200]!r}. List the chats again."
            raise DeskboxError("ambiguous_recipient", message)
        return chats[index]
