"""Messages across chats, by date or by words. Neither OpenMessage's REST API nor the web app has such a query."""

import dataclasses
import datetime
from typing import NamedTuple

from ....base.errors import DeskboxError
from ...channel import Channel
from ...models import Message
from ...recipients import plain
from .channel import OpenMessage

# Chats, and messages in each. The web app has to open a chat to read it, which is slow.
_NATIVE_LIMITS, _WEB_LIMITS = (200, 2000), (5, 100)


@dataclasses.dataclass(frozen=True)
class Query:
    limit: int
    chat: str | None = None
    words: str | None = None
    after: datetime.date | None = None
    before: datetime.date | None = None

    def matches(self, message: Message) -> bool:
        if self.words and plain(self.words) not in plain(message.text):
            return False
        if not (self.after or self.before):
            return True
        if (moment := _parse_time(message.time)) is None:
            raise DeskboxError("unsupported", "These messages show no full date. Leave out `after` and `before`.")
        return (self.after or datetime.date.min) <= moment.date() <= (self.before or datetime.date.max)


class FoundMessages(NamedTuple):
    messages: list[Message]
    """Newest first; chat by chat where their times cannot be compared."""
    caveat: str = ""
    """A warning, if there may be more matches beyond the messages that were searched."""


async def find(channel: Channel, query: Query) -> FoundMessages:
    is_native = isinstance(channel, OpenMessage)
    if query.words and not query.chat:
        caveat = "" if is_native else "(The web app is searched only in the latest messages of its newest chats.)"
        return FoundMessages(await channel.search(query.words, query.limit), caveat)
    max_chats, max_depth = _NATIVE_LIMITS if is_native else _WEB_LIMITS
    depth = max(max_depth, query.limit) if query.words or query.after or query.before else query.limit
    chats = [] if query.chat else await channel.chats(max_chats + 1)
    found: list[Message] = []
    is_partial = False

    def add(chat_id: str, latest: list[Message]) -> None:
        nonlocal is_partial
        wanted = [each.model_copy(update={"chat_id": chat_id}) for each in reversed(latest) if query.matches(each)]
        is_partial |= len(latest) >= depth and len(wanted) < query.limit
        found.extend(wanted)
        if all(_parse_time(each.time) for each in found):
            found.sort(key=lambda each: _parse_time(each.time) or 0, reverse=True)
        del found[query.limit :]

    if query.chat:
        conversation = await channel.read(query.chat, depth)
        add(conversation.chat.id, conversation.messages)
    for number, chat in enumerate(chats):
        if len(found) == query.limit and _is_before(chat.time, found[-1].time):
            break
        if number == max_chats or (len(found) == query.limit and not is_native):
            is_partial = True
            break
        if isinstance(channel, OpenMessage):
            add(chat.id, await channel.messages_of(chat, depth))
        elif chat.unread:  # its snippet will do, so that the person still finds it unread
            add(chat.id, [Message(sender=chat.name, text=chat.preview, time=chat.time)])
            is_partial = True
        else:
            add(chat.id, (await channel.read(chat.id, depth)).messages)
    where = "the chat" if query.chat else f"at most the newest {max_chats} chats"
    unread = "" if is_native or query.chat else ", and of an unread chat only its snippet"
    return FoundMessages(
        found, f"(Only the latest {depth} messages of {where} were looked at{unread}.)" if is_partial else ""
    )


def _parse_time(time: str) -> datetime.datetime | None:
    try:
        return datetime.datetime.fromisoformat(time).astimezone()
    except (ValueError, OverflowError):
        return None


def _is_before(one: str, other: str) -> bool:
    first, second = _parse_time(one), _parse_time(other)
    return bool(first and second and first < second)
