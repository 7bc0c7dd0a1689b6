"""The mailbox. Every call names the view that it needs, so it does not matter what the tab was left showing."""

import collections
import contextlib
import dataclasses
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...box.box import Box
from .. import recipients
from ..models import Chat, Conversation, Draft, Message, Outgoing, Recipient
from ..web import selectors
from ..web.channel import Delivered, WebChannel
from .models import Envelope, Folder, Folders, FoundMail, MovedMail, OpenedMail, Person, Row, Rows

_Found = TypeVar("_Found", bound=FoundMail)

_ID = re.compile(r"[A-Za-z0-9+/_=-]{40,}")
_NAMES_SCANNED = 100
_MAX_SEARCH_RESULTS = 5000
_FOLDERS_SHOWN = 25
_FRESH_SECONDS = 600


class UnknownFolderError(DeskboxError):
    def __init__(self, folder: str, available: list[str]) -> None:
        self.available = available[:_FOLDERS_SHOWN]
        super().__init__("not_found", f"Folder {folder!r} not found. There are: {', '.join(self.available)[:2000]}.")


@dataclasses.dataclass
class Bookmark:
    """The list that one caller last saw. Rows shift when mail arrives, and an index must not then mean another mail."""

    query: str | None = None
    """Indexes count its results, until the caller lists the inbox again."""
    ids: dict[int, str] = dataclasses.field(default_factory=dict)
    last_read: str | None = None
    fresh_until: float = 0

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self.fresh_until

    def start(self, ids: list[str], query: str | None = None) -> None:
        self.query = query
        self.ids = dict(enumerate(ids))
        self.fresh_until = time.monotonic() + _FRESH_SECONDS if ids else 0

    def remove(self, conversation: str) -> None:
        """Removes a conversation. Those after it move up, as they do on the page."""
        if gone := [index for index, each in self.ids.items() if each == conversation]:
            self.ids = {index - (index > gone[0]): each for index, each in self.ids.items() if each != conversation}
        if self.last_read == conversation:
            self.last_read = None


class Outlook(WebChannel):
    """The Outlook channel. `which` is a conversation's id, or its index in `query`'s results or else in the inbox."""

    name = "outlook"
    account = "outlook"
    title = "Outlook"
    site = f"{__package__}.web_site:OutlookSite"
    selectors_file = Path(__file__).with_name("selectors.toml")

    def __init__(self, settings: Settings, get_accounts_box: Callable[[], Box]) -> None:
        super().__init__(settings, get_accounts_box)
        self.bookmarks: dict[str, Bookmark] = collections.defaultdict(Bookmark)
        """What each token was last shown."""
        self.is_filtered = False
        """Whether `rows` and indexes count only unread mail."""
        self._found_by: dict[str, str] = {}
        """The search that turned up a conversation, which may be in any folder."""

    def table(self) -> selectors.Table:
        table, url = super().table(), self.settings.outlook_url
        if url is None:
            return table
        parts = urlsplit(url)
        # The usual hosts redirect to one another. Any other is another mailbox.
        hosts = table.hosts if parts.hostname in table.hosts else [parts.hostname]
        return table.model_copy(update={"url": url if "/mail" in parts.path else f"{url}/mail/", "hosts": hosts})

    async def rows(self, limit: int, query: str | None = None, *, unread: bool | None = None) -> list[Row]:
        if query is not None and not (query := " ".join(query.split())):
            raise DeskboxError("invalid_request", "The query is empty. Give some words to search for.")
        view = {"query": query, "unread": self.is_filtered if unread is None else unread}
        rows = (await self.ask("list", Rows, view=view, limit=limit)).rows
        for row in rows:
            self._found_by.pop(row.id, None)
            if query:
                self._found_by[row.id] = query
        self._found_by = dict(list(self._found_by.items())[-_MAX_SEARCH_RESULTS:])
        return rows

    async def filter(self, *, unread: bool) -> None:
        await self.rows(1, unread=unread)
        self.is_filtered = unread

    async def folders(self) -> list[Folder]:
        return (await self.ask("folders", Folders)).folders

    async def find(self, which: str | int, query: str | None = None) -> FoundMail:
        return await self._locate("find", FoundMail, which, query)

    async def open(self, which: str | int, query: str | None = None) -> OpenedMail:
        return await self._locate("read", OpenedMail, which, query)

    async def move(self, which: str | int, folder: str, query: str | None = None) -> MovedMail:
        if not folder.strip():
            raise DeskboxError("invalid_request", "Name the folder to move it to.")
        view = self._view(which, query)
        moved = await self.ask("move", MovedMail, changes=True, view=view, which=which, folder=folder.strip())
        if moved.folder is None:
            raise UnknownFolderError(folder, moved.available)
        return moved

    async def chats(self, limit: int, *, unread_only: bool = False) -> list[Chat]:
        # Outlook's filter keeps a mail that was read while it was on.
        return [row.chat for row in await self.rows(limit, unread=unread_only) if row.unread or not unread_only]

    async def read(self, chat: str, limit: int) -> Conversation:
        opened = await self.open(await self._id_of(chat))
        messages = [
            Message(chat_id=opened.row.id, sender=mail.sender, text=mail.text, time=mail.date)
            for mail in opened.messages[-limit:]
        ]
        return Conversation(chat=opened.row.chat.model_copy(update={"subject": opened.subject}), messages=messages)

    async def search(self, query: str, limit: int) -> list[Message]:
        return [
            Message(chat_id=row.id, sender=row.chat.label, text=f"{row.subject}\n{row.preview}", time=row.chat.time)
            for row in await self.rows(limit, query)
        ]

    async def address(self, outgoing: Outgoing) -> Draft:
        _require_complete(outgoing)
        to, cc = await self._named(outgoing.to), await self._named(outgoing.cc)
        subject, chat = outgoing.subject, outgoing.chat
        if chat:
            found = await self.ask("address", Envelope, view=self._view(chat), which=chat, action=outgoing.action)
            if found.bcc:
                raise DeskboxError("send_failed", "Not sent: Outlook adds a Bcc of its own. Ask the owner to send it.")
            subject = found.subject
            if outgoing.action != "forward":
                to, cc = list(map(_shown, found.to)), list(map(_shown, found.cc))
        if not to:
            raise DeskboxError("invalid_request", "The mail has no recipient. Give an email address in `to`.")
        text = outgoing.text.replace("\r\n", "\n").replace("\r", "\n")
        return Draft(to=to, cc=cc, text=text, subject=subject, action=outgoing.action, chat=chat)

    async def deliver(self, draft: Draft) -> str:
        people = {"to": [each.address for each in draft.to], "cc": [each.address for each in draft.cc]}
        view = self._view(draft.chat or "")
        return (await self.ask("deliver", Delivered, changes=True, view=view, draft=draft.model_dump() | people)).id

    def _view(self, which: str | int, query: str | None = None) -> dict[str, object]:
        if isinstance(which, str):
            return {"query": self._found_by.get(which), "unread": False}
        return {"query": query, "unread": self.is_filtered}

    async def _locate(self, verb: str, model: type[_Found], which: str | int, query: str | None) -> _Found:
        found = await self.ask(verb, model, view=self._view(which, query), which=which)
        if query and isinstance(which, int):
            self._found_by[found.row.id] = query
        return found

    async def _id_of(self, chat: str) -> str:
        """Returns a conversation's id. A sender's name or address will do if they have one recent conversation."""
        if chat in self._found_by or _ID.fullmatch(chat):
            return chat
        return recipients.pick(chat, await self.chats(_NAMES_SCANNED), to_send=False).id

    async def _named(self, entries: list[str]) -> list[Recipient]:
        found: dict[str, Recipient] = {}
        for entry in (entry for text in entries for entry in recipients.split_addresses(text)):
            if (address := recipients.address_in(entry)) is None:
                raise await self._not_an_address(entry)
            found.setdefault(address.lower(), Recipient(id=address.lower(), address=address))
        return list(found.values())

    async def _not_an_address(self, entry: str) -> DeskboxError:
        # Anyone can write under any name, so even a single match is only suggested.
        problem, senders = f"{entry[:200]!r} is not an email address.", {}
        if "@" not in entry and (name := recipients.plain(entry)):
            with contextlib.suppress(DeskboxError):
                chats = await self.chats(_NAMES_SCANNED)
                senders = {c.address: c.name for c in chats if c.address and name in recipients.plain(c.name)}
        if not senders:
            return DeskboxError("invalid_request", f"{problem} Write it like name@example.com.")
        known = (Recipient(id=address, name=name, address=address) for address, name in senders.items())
        return DeskboxError("ambiguous_recipient", f"{problem} Use the address of: {recipients.candidates(known)}.")


def _shown(person: Person) -> Recipient:
    if not person.address:
        message = f"Not sent: Outlook shows no address for {person.name[:200]!r}. Send a new mail to their address."
        raise DeskboxError("send_failed", message)
    return Recipient(id=person.address.lower(), name=person.name, address=person.address)


def _require_complete(outgoing: Outgoing) -> None:
    action = outgoing.action
    takes = {"send": {"to", "cc", "subject"}, "forward": {"to", "cc", "chat"}}.get(action, {"chat"})
    if extras := outgoing.model_dump(exclude={"action", "text", *takes}, exclude_defaults=True):
        raise DeskboxError("invalid_request", f"Outlook's {action} takes no {' or '.join(extras)}. Leave that out.")
    if action != "send" and not outgoing.chat:
        raise DeskboxError("invalid_request", f"Give the id of the conversation in `chat`, for {action}.")
    if action != "forward" and not (outgoing.text + outgoing.subject).strip():
        raise DeskboxError("invalid_request", "The mail is empty. Give it some text.")
    if "\n" in outgoing.subject or "\r" in outgoing.subject:
        raise DeskboxError("invalid_request", "A subject is one line. Take out its line break.")
