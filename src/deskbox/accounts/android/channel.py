"""The device as an account. A chat is all the SMS to and from one address."""

import contextlib
import datetime
import re
from collections.abc import AsyncGenerator

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ..channel import Channel, draft_to
from ..models import Chat, Conversation, Draft, Message, Outgoing, Recipient, Status
from ..recipients import is_phone_number, phone_number, pick, shown_number
from . import adb, sms_provider, storage
from .device import Device
from .devices import Devices
from .screen import Locks, Screen
from .sms_composer import SmsSender

# Ten parts. Apps turn a longer one into an MMS, which is recorded elsewhere.
_MAX_SMS_LENGTH = 1530
_MAX_ROWS = 2000
_MAX_PREVIEW_LENGTH = 200
_MATCHED_DIGITS = 6
_SHORT_CODE = re.compile(r"[0-9]{3,6}")
# The UI tree cannot show these, so the composer could not be checked.
_UNCHECKABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff]")
_EXCHANGED = f"type IN ({sms_provider.RECEIVED}, {sms_provider.SENT})"


class Android(Channel):
    name = "android"
    account = "android"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._adb = adb.Adb(self.settings)
        self._locks = Locks()
        self.devices = Devices(self.settings, self._adb)

    async def screen(self, *, scaled: bool = False) -> Screen:
        return Screen(await self.devices.current(), self._locks, scaled=scaled)

    async def pull(self, path: str) -> AsyncGenerator[bytes]:
        device = await self.devices.current()
        async with contextlib.aclosing(storage.pull(device, path, self.settings.max_upload_mb << 20)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def close(self) -> None:
        await self._adb.close()

    async def status(self) -> Status:
        try:
            adb.program()
            if not self._adb.is_running:
                return Status(state="unchecked", detail="adb starts on first use.")
            return Status(state="ready", detail=self.devices.usable(await self.devices.listed()).serial)
        except DeskboxError as error:
            return Status(state="unavailable", detail=error.message)

    async def chats(self, limit: int, *, unread_only: bool = False) -> list[Chat]:
        device = await self.devices.current()
        found = [each for each in await self._chats(device) if each[0].unread or not unread_only][:limit]
        bodies = await sms_provider.texts(device, "body", [row for _, row in found])
        return [
            chat.model_copy(update={"preview": bodies.get(row.id, "")[:_MAX_PREVIEW_LENGTH]}) for chat, row in found
        ]

    async def read(self, chat: str, limit: int) -> Conversation:
        device, chat = await self.devices.current(), chat.strip()
        if not is_phone_number(chat):
            chat = pick(chat, [each for each, _ in await self._chats(device)], to_send=False).id
        wanted = self._chat_id(chat)
        # A number is stored as it was typed or as it came, with any marks between its digits.
        digits = "%".join(re.findall(r"[0-9]", wanted)[-_MATCHED_DIGITS:])
        alike = f"address LIKE '%{digits}%'" if is_phone_number(wanted) else f"address = {sms_provider.literal(wanted)}"
        rows = await sms_provider.rows(device, f"{_EXCHANGED} AND {alike}", _MAX_ROWS)
        addresses = await sms_provider.texts(device, "address", rows)
        rows = [row for row in rows if self._chat_id(addresses.get(row.id, "")) == wanted]
        if not rows:
            raise DeskboxError("chat_not_found", f"The device has no SMS with {wanted[:200]!r}. List the chats.")
        bodies = await sms_provider.texts(device, "body", rows[:limit])
        messages = [_message(row, wanted, bodies[row.id]) for row in reversed(rows) if row.id in bodies]
        return Conversation(chat=_chat(wanted, rows), messages=messages)

    async def search(self, query: str, limit: int) -> list[Message]:
        if not query.split():
            raise DeskboxError("invalid_request", "Give a word to search for.")
        device = await self.devices.current()
        words = [f"instr(lower(body), lower({sms_provider.literal(word)})) > 0" for word in query.split()]
        rows = await sms_provider.rows(device, " AND ".join([_EXCHANGED, *words]), limit)
        found = await sms_provider.addresses_and_bodies(device, rows)
        return [_message(row, self._chat_id(address), body) for row, address, body in found]

    async def address(self, outgoing: Outgoing) -> Draft:
        to = self.only_recipient(outgoing)
        if len(outgoing.text) > _MAX_SMS_LENGTH:
            message = f"An SMS takes at most {_MAX_SMS_LENGTH} characters. Send it in parts."
            raise DeskboxError("invalid_request", message)
        if odd := _UNCHECKABLE.search(outgoing.text):
            raise DeskboxError("invalid_request", f"An SMS cannot hold the character {odd[0]!r}. Leave it out.")
        if number := phone_number(to, self.settings.phone_region):
            return draft_to(Recipient(id=number, address=number), outgoing)
        # A short code may be a slip of the hand, and may cost money.
        if _SHORT_CODE.fullmatch(to) and any(
            to == chat.id for chat, _ in await self._chats(await self.devices.current())
        ):
            return draft_to(Recipient(id=to), outgoing)
        message = f"{to[:200]!r} is not a phone number, or a short code that has a chat. Give a complete number."
        raise DeskboxError("chat_not_found", message)

    async def deliver(self, draft: Draft) -> str:
        (recipient,) = draft.to
        try:
            sender = SmsSender(await self.screen(), self.settings, recipient.id, draft.text)
        except DeskboxError as error:
            raise DeskboxError("account_unavailable", f"Not sent: {error}") from None
        return await sender.send()

    async def _chats(self, device: Device) -> list[tuple[Chat, sms_provider.Row]]:
        """Returns the chats of the latest messages, each with its newest row."""
        rows = await sms_provider.rows(device, _EXCHANGED, _MAX_ROWS)
        addresses = await sms_provider.texts(device, "address", rows)
        ids = {address: self._chat_id(address) for address in set(addresses.values())}
        grouped: dict[str, list[sms_provider.Row]] = {}
        for row in rows:
            if row.id in addresses:
                grouped.setdefault(ids[addresses[row.id]], []).append(row)
        return [(_chat(chat_id, its_rows), its_rows[0]) for chat_id, its_rows in grouped.items()]

    def _chat_id(self, address: str) -> str:
        return shown_number(address, self.settings.phone_region) or address


def _chat(chat_id: str, rows: list[sms_provider.Row]) -> Chat:
    is_number = chat_id.startswith("+") and is_phone_number(chat_id)
    return Chat(
        id=chat_id,
        name="" if is_number else chat_id,
        address=chat_id if is_number else None,
        time=_time(rows[0]),
        unread=any(row.type == sms_provider.RECEIVED and not row.is_read for row in rows),
    )


def _message(row: sms_provider.Row, chat_id: str, body: str) -> Message:
    is_ours = row.type == sms_provider.SENT
    sender = "" if is_ours else chat_id
    return Message(id=str(row.id), chat_id=chat_id, sender=sender, text=body, time=_time(row), is_outgoing=is_ours)


def _time(row: sms_provider.Row) -> str:
    try:
        return datetime.datetime.fromtimestamp(row.milliseconds // 1000, datetime.UTC).isoformat()
    except (ValueError, OverflowError, OSError):
        return ""
