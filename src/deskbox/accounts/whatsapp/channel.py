"""Native WhatsApp as a channel: whom a name means, what was said, and sending."""

import asyncio
import base64
import contextlib
import time
from collections.abc import Awaitable

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.settings import Settings
from ..channel import Channel, Spawn, draft_to
from ..models import Chat, Conversation, Draft, Message, Outgoing, Status
from ..recipients import candidates, phone_number, pick, plain, shown_number
from . import database, jids
from .history import ChatSummary, Contact, History, StoredMessage, contact
from .supervisor import Pairing, Supervisor

# whatsmeow itself waits 75 s for an acknowledgement, and a picture is uploaded first.
_SEND_TIMEOUT = 150
_NAMES_TTL = 30
_MAX_PREVIEW_LENGTH = 200
_PICTURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")


class WhatsApp(Channel):
    name = "whatsapp"
    account = "whatsapp"

    def __init__(self, settings: Settings, spawn: Spawn) -> None:
        self._region = settings.phone_region
        self._spawn = spawn
        self._supervisor = Supervisor(Home(settings.home))
        self._history = History(self._supervisor.directory / database.FILE)
        self._names_expire_at = 0.0

    @property
    def is_set_up(self) -> bool:
        return self._supervisor.record.is_up or self._supervisor.record.is_in_use

    @property
    def phone(self) -> str | None:
        return self._supervisor.record.phone

    @property
    def state(self) -> str:
        return self._supervisor.pairing.state

    async def open(self) -> None:
        await self._supervisor.open()

    async def close(self) -> None:
        await self._supervisor.close()
        await self._history.close()

    def pairing(self, principal: Principal) -> Pairing:
        principal.require_owner("see WhatsApp's pairing")
        return self._supervisor.pairing

    async def up(self, principal: Principal, phone: str | None = None, *, again: bool = False) -> Pairing:
        principal.require_owner("pair or connect WhatsApp")
        number = phone_number(phone, self._region) if phone else ""
        if number is None:
            raise DeskboxError("invalid_request", "That is not a phone number. Write it as +44 7700 900123.")
        if number and self.phone not in (None, number) and not again:
            message = f"{self.phone} is linked already. To link another phone, pair with `again` (--again)."
            raise DeskboxError("already_exists", message)
        return await self._shielded(self._supervisor.up(number, again=again))

    async def down(self, principal: Principal) -> Pairing:
        principal.require_owner("disconnect WhatsApp")
        return await self._shielded(self._supervisor.down())

    async def log_out(self, principal: Principal) -> Pairing:
        principal.require_owner("unlink WhatsApp")
        return await self._shielded(self._supervisor.log_out())

    async def status(self) -> Status:
        if self.state == "connected":
            return Status(state="ready")
        error = self._supervisor.unavailable()
        return Status(state="signed_out" if error.code == "signed_out" else "unavailable", detail=error.message)

    async def chats(self, limit: int, *, unread_only: bool = False) -> list[Chat]:
        found = await self.latest(limit, unread_only=unread_only)
        return [_chat(each.chat, each.message, unread=each.unread) for each in found]

    async def read(self, chat: str, limit: int) -> Conversation:
        found, messages = await self.messages(chat, limit)
        return Conversation(
            chat=_chat(found, messages[-1] if messages else None), messages=[_message(each) for each in messages]
        )

    async def search(self, query: str, limit: int) -> list[Message]:
        await self._prepare_to_read()
        return [_message(each) for each in await self._history.search(query, limit)]

    async def latest(self, limit: int, *, unread_only: bool = False) -> list[ChatSummary]:
        await self._prepare_to_read()
        found = await self._history.chats(limit, unread_only=unread_only)
        if not found and self.state != "connected":  # "none" might not be true
            raise self._supervisor.unavailable()
        return found

    async def messages(
        self, chat: str, limit: int, *, incoming_only: bool = False, after: int = 0
    ) -> tuple[Contact, list[StoredMessage]]:
        await self._prepare_to_read()
        jid = self._jid_in(chat)
        found = await self._known(jid) if jid else await self._history.with_contacts(lambda each: _to_read(chat, each))
        return found, await self._history.messages(found.id, limit, incoming_only=incoming_only, after=after)

    async def contacts(self, query: str, limit: int) -> list[Contact]:
        """Finds contacts by part of a name or number, in order of name."""
        await self._prepare_to_read()
        part = plain(query)
        number = shown_number(query, self._region) or part.translate(dict.fromkeys(b" ()-."))

        def matching(everyone: list[Contact]) -> list[Contact]:
            found = [
                each for each in everyone if part in plain(each.name) or (number and number in (each.address or ""))
            ]
            return sorted(found, key=lambda each: (each.is_pushed or not each.name, plain(each.name), each.id))[:limit]

        return await self._history.with_contacts(matching)

    async def address(self, outgoing: Outgoing) -> Draft:
        wanted = self.only_recipient(outgoing, takes_image=True)
        if outgoing.image:
            await asyncio.to_thread(_check_picture, outgoing.image)
        jid = self._jid_in(wanted)
        await self._supervisor.ask("refresh")
        if jid is None:
            jid = (await self._history.with_contacts(lambda each: _to_send(wanted, each))).id
        return draft_to(await self._reachable(jid), outgoing)

    async def deliver(self, draft: Draft) -> str:
        (recipient,) = draft.to
        if (now := await self._reachable(recipient.id)).id != recipient.id and recipient.address:
            message = f"Not sent: {recipient.address} now leads to {now.label[:200]!r}. Check, and send it again."
            raise DeskboxError("send_failed", message)
        sending = self._supervisor.ask(
            "send", timeout=_SEND_TIMEOUT, if_lost="outcome_unknown", jid=now.id, text=draft.text, image=draft.image
        )
        return str(await sending)

    async def _shielded(self, change: Awaitable[Pairing]) -> Pairing:
        """Finishes a change of pairing even if the client disconnects."""
        pairing: Pairing = await asyncio.shield(self._spawn(change, quiet=True))
        return pairing

    async def _prepare_to_read(self) -> None:
        if not self.phone:
            raise self._supervisor.unavailable()
        if self.state == "connected" and time.monotonic() > self._names_expire_at:
            self._names_expire_at = time.monotonic() + _NAMES_TTL
            with contextlib.suppress(DeskboxError):  # older names will do for reading
                await self._supervisor.ask("refresh", timeout=3)

    def _jid_in(self, typed: str) -> str | None:
        """Returns the JID for a typed number or id, or None for a name."""
        number = phone_number(typed, self._region)
        return jids.of_number(number) if number else jids.parse(typed.strip().removeprefix("+"))

    async def _known(self, jid: str) -> Contact:
        if (found := await self._history.contact(jid)) is None:
            shown = jids.number_of(jid) or jid
            raise DeskboxError("chat_not_found", f"Chat {shown!r} not found. List the chats.")
        return found

    async def _reachable(self, jid: str) -> Contact:
        if not jid.endswith(jids.PHONE):
            jid = (await self._known(jid)).id
        if number := jids.number_of(jid):
            jid = await self._supervisor.ask("look_up", number=number)
        return await self._history.contact(jid) or contact(jid)


def _with_pushed_name(name: str, everyone: list[Contact]) -> list[Contact]:
    """Returns the people who chose this name for themselves, or nobody if it is also a saved name or a group's."""
    wanted = plain(name)
    if any(wanted == plain(each.name) for each in everyone if not each.is_pushed):
        return []
    return [each for each in everyone if each.is_pushed and wanted in (plain(each.name), plain(each.name[1:]))]


def _to_read(name: str, everyone: list[Contact]) -> Contact:
    # Part of a name matches only chats with messages, since every member of a group is a contact.
    wanted = plain(name)
    chats = [each for each in everyone if each.has_messages or (not each.is_pushed and wanted == plain(each.name))]
    return pick(name, _with_pushed_name(name, chats) or chats, to_send=False)


def _to_send(name: str, everyone: list[Contact]) -> Contact:
    if strangers := _with_pushed_name(name, everyone):
        message = f"{name[:200]!r} is not a saved contact, and anyone can take a name. If you are sure, use the number"
        raise DeskboxError("ambiguous_recipient", f"{message} or id of: {candidates(strangers)}.")
    return pick(name, everyone, to_send=True)


def _check_picture(image: str) -> None:
    with contextlib.suppress(ValueError):
        if base64.b64decode("".join(image.split()), validate=True).startswith(_PICTURES):
            return
    raise DeskboxError("invalid_request", "The picture must be a PNG or a JPEG, in base64.")


def _chat(who: Contact, last: StoredMessage | None, *, unread: bool = False) -> Chat:
    preview, when = (last.text[:_MAX_PREVIEW_LENGTH], last.time.isoformat()) if last else ("", "")
    return Chat(**vars(who), preview=preview, time=when, unread=unread)


def _message(stored: StoredMessage) -> Message:
    who = stored.sender
    sender = "You" if who is None else who.label if who.is_pushed or not who.name else who.name
    return Message(
        id=stored.id,
        chat_id=stored.chat,
        sender=sender,
        text=stored.text,
        time=stored.time.isoformat(),
        is_outgoing=who is None,
    )
