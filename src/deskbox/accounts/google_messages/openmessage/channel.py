"""Reading and sending through OpenMessage's REST API."""

import asyncio
from urllib.parse import quote

from ....base.errors import DeskboxError
from ....base.settings import Settings
from ...channel import NOT_SENT, Channel, draft_to
from ...models import Chat, Conversation, Draft, Message, Outgoing, Recipient, Status
from ...recipients import phone_number, pick
from .api import Api, Response
from .records import ConversationRecord, Link, MessageRecord, OpenedConversation, Receipt

_MAX_CHATS = 20_000
_MAX_REPLY_DEPTH = 1000
_STATUS_TIMEOUT = 3
_DISCONNECTED = "OpenMessage is not connected to the phone. Check that the phone is online, or pair it again."


class OpenMessage(Channel):
    name = "openmessage"
    account = "google-messages"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.api = Api(settings)

    async def status(self) -> Status:
        try:
            await asyncio.wait_for(self.require_connected(), _STATUS_TIMEOUT)
        except DeskboxError as error:
            return Status(state="signed_out" if error.code == "signed_out" else "unavailable", detail=error.message)
        except TimeoutError:
            return Status(state="unavailable", detail="OpenMessage is slow to answer. Look at its log.")
        return Status(state="ready")

    async def require_connected(self) -> None:
        # Without the phone OpenMessage answers from its own store, which would pass for "nothing new".
        if not (await self.api.get("/api/status", Link)).connected:
            raise DeskboxError("signed_out", _DISCONNECTED)

    async def chats(self, limit: int, *, unread_only: bool = False) -> list[Chat]:
        return [chat for chat in await self._all_chats() if chat.unread or not unread_only][:limit]

    async def read(self, chat: str, limit: int) -> Conversation:
        chats = await self._all_chats()
        found = pick(self._number_in(chat, chats) or chat, chats, to_send=False)
        return Conversation(chat=found, messages=await self.messages_of(found, limit))

    async def messages_of(self, chat: Recipient, limit: int) -> list[Message]:
        path = f"/api/conversations/{_segment(chat.id)}/messages"
        records = await self.api.get(path, list[MessageRecord], limit=limit)
        records.sort(key=lambda record: -record.at)
        return [record.as_message() for record in reversed(records[:limit])]

    async def search(self, query: str, limit: int) -> list[Message]:
        await self.require_connected()
        records = await self.api.get("/api/search", list[MessageRecord], q=query, limit=limit)
        return [record.as_message() for record in records if record.is_sms_or_rcs][:limit]

    async def attachment(self, message_id: str) -> Response:
        response = await self.api.request("GET", f"/api/media/{_segment(message_id)}")
        if response.status != 200:
            code = "not_found" if response.status == 404 else "account_unavailable"
            raise DeskboxError(code, f"OpenMessage has no attachment to give ({response.error_text}). Check the id.")
        return response

    async def with_id(self, conversation_id: str) -> Chat:
        for chat in await self._all_chats():
            if chat.id == conversation_id:
                return chat
        raise DeskboxError("chat_not_found", f"There is no conversation {conversation_id[:80]!r}. List them.")

    async def address(self, outgoing: Outgoing) -> Draft:
        """Resolves the recipient. In a reply, `chat` is the id of the message that it quotes."""
        quoted = outgoing.chat if outgoing.action == "reply" else None
        unquoted = outgoing.model_copy(update={"action": "send", "chat": None}) if quoted else outgoing
        wanted = self.only_recipient(unquoted)
        chats = await self._all_chats()
        recipient: Recipient
        if number := self._number_in(wanted, chats):
            theirs = [chat for chat in chats if chat.address == number and not chat.is_group]
            recipient = theirs[0] if theirs else Recipient(id=number, address=number)
        else:
            recipient = pick(wanted, chats, to_send=True)
        if quoted and quoted not in (message.id for message in await self.messages_of(recipient, _MAX_REPLY_DEPTH)):
            raise DeskboxError("invalid_request", f"That chat has no message {quoted[:80]!r} to reply to. Read it.")
        return draft_to(recipient, outgoing).model_copy(update={"action": outgoing.action, "chat": quoted})

    async def deliver(self, draft: Draft) -> str:
        try:
            body = {"conversation_id": await self._conversation_for(draft.to[0]), "message": draft.text}
        except DeskboxError as error:
            raise DeskboxError(error.code if error.code in NOT_SENT else "send_failed", f"Not sent: {error}") from None
        if draft.chat:
            body["reply_to_id"] = draft.chat
        response = await self.api.post("/api/send", body, may_send=True)
        if response.status == 503 or 400 <= response.status < 408:
            code = "account_unavailable" if response.status == 503 else "send_failed"
            raise DeskboxError(code, f"Not sent: OpenMessage answered {response.error_text}. Look at its log.")
        try:
            receipt = response.parsed(Receipt)
        except DeskboxError:  # its 502 also covers a phone that took the message and was slow to say so
            raise DeskboxError("outcome_unknown", f"OpenMessage did not confirm it ({response.error_text}).") from None
        if receipt.success:
            return receipt.message_id
        if receipt.status.startswith("FAILURE"):
            raise DeskboxError("send_failed", f"Not sent: the phone answered {receipt.status[:80]!r}. Try it again.")
        raise DeskboxError("outcome_unknown", f"The phone answered {receipt.status[:80]!r}.")

    async def _conversation_for(self, recipient: Recipient) -> str:
        # Ids are the phone's row numbers, so after another pairing one may be somebody else's.
        is_new, chats = recipient.id == recipient.address, {chat.id: chat for chat in await self._all_chats()}
        if is_new:
            response = await self.api.post("/api/new-conversation", {"phone_number": recipient.id}, may_send=False)
            chat_id = response.parsed(OpenedConversation).conversation_id
            now = chats.get(chat_id)
            is_theirs = not now or (not now.is_group and _could_be(now.address, recipient.id))
        else:
            chat_id, now = recipient.id, chats.get(recipient.id)
            is_theirs = now is not None and _identity(now) == _identity(recipient)
        if not is_theirs:
            message = f"Conversation {chat_id[:80]!r} does not lead to {recipient.label[:200]!r} now. List the chats."
            raise DeskboxError("send_failed", message)
        return chat_id

    def _number_in(self, wanted: str, chats: list[Chat]) -> str | None:
        return None if any(chat.id == wanted for chat in chats) else phone_number(wanted, self.settings.phone_region)

    async def _all_chats(self) -> list[Chat]:
        await self.require_connected()
        records = await self.api.get("/api/conversations", list[ConversationRecord], limit=_MAX_CHATS + 1)
        if len(records) > _MAX_CHATS:
            message = f"OpenMessage has over {_MAX_CHATS} conversations, too many to rule out equal names. Delete some."
            raise DeskboxError("account_unavailable", message)
        records.sort(key=lambda record: -record.last_at)
        region = self.settings.phone_region
        return await asyncio.to_thread(lambda: [record.as_chat(region) for record in records if record.is_sms_or_rcs])


def _could_be(shown: str | None, number: str) -> bool:
    """Returns whether `shown` may be this number, which the phone may show in its national form, or not at all."""
    if shown is None or shown.startswith("+"):
        return shown in (None, number)
    digits = "".join(filter(str.isdecimal, shown)).lstrip("0")
    return bool(digits) and number.endswith(digits)


def _identity(recipient: Recipient) -> object:
    return recipient.is_group, recipient.address or recipient.name


def _segment(value: str) -> str:
    """Returns an id as a path segment. OpenMessage routes on the decoded path, so a slash is refused, not quoted."""
    if "/" in value or not value.strip("."):
        raise DeskboxError("invalid_request", f"{value[:80]!r} is not one of OpenMessage's ids. Check it.")
    return quote(value, safe="")
