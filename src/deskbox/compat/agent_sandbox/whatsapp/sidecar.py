"""The result formats that the routes and tools of Agent Sandbox's WhatsApp sidecar share."""

import pydantic

from ....accounts.accounts import Accounts
from ....accounts.models import Outgoing
from ....accounts.whatsapp.channel import WhatsApp
from ....accounts.whatsapp.history import Contact, Stored
from ....auth.principal import Principal
from ....base.errors import DeskboxError
from ....base.validation import first_problem
from ..recipients import normalize_recipient


class WhatsAppResult(pydantic.BaseModel):
    success: bool
    message: str
    code: str | None = None


def name_of(contact: Contact) -> str:
    return contact.name or contact.id.partition("@")[0]


def sender_of(message: Stored, channel: WhatsApp) -> str:
    """Returns the sender's phone number as bare digits, as the sidecar does."""
    return message.sender.id.partition("@")[0] if message.sender else (channel.phone or "").removeprefix("+")


def time_of(message: Stored) -> str:
    return message.time.isoformat(" ")


async def send(
    accounts: Accounts, principal: Principal, to: str, text: str, key: str | None, image: str | None = None
) -> WhatsAppResult:
    channel = accounts.channel(principal, WhatsApp)
    try:
        outgoing = Outgoing(to=[normalize_recipient(to, accounts.settings)], text=text, image=image)
    except pydantic.ValidationError as error:
        raise DeskboxError("invalid_request", first_problem(error)) from None
    sent = (await accounts.outbox.send(principal, channel, outgoing, key)).require_sent()
    return WhatsAppResult(success=True, message=f"Message sent to {sent.draft.to[0].label}")


def failed_result(error: DeskboxError) -> WhatsAppResult:
    return WhatsAppResult(success=False, message=error.message, code=error.code)
