"""All the accounts of one server, and who may use them."""

import asyncio
import functools
from typing import TypeVar

from ..auth.principal import OWNER, Principal
from ..base.settings import ACCOUNTS, Account
from ..manager.manager import BoxManager
from .android.channel import Android
from .channel import Channel
from .google_messages.openmessage.channel import OpenMessage
from .google_messages.web_channel import GoogleMessagesWeb
from .models import Status
from .outbox import Outbox
from .outlook.channel import Outlook
from .rules import Rules
from .whatsapp.channel import WhatsApp
from .whatsapp.web_channel import WhatsAppWeb

_Kind = TypeVar("_Kind", bound=Channel)


class AccountInfo(Status):
    account: Account
    channel: str
    read_only: bool
    needs_approval: bool
    """Whether every send waits for the owner's approval."""
    needs_first_approval: bool
    """Whether an agent's send waits if the owner has not approved one of its recipients with `always`."""
    allowed_recipients: list[str] | None
    """The recipients that the account may send to. Null if it may send to anyone."""


class Accounts:
    def __init__(self, boxes: BoxManager) -> None:
        self.settings = settings = boxes.settings
        get_accounts_box = functools.partial(boxes.get, OWNER, settings.accounts_box)
        self.rules = Rules(settings)
        self._whatsapp = WhatsApp(settings, boxes.tasks.spawn)
        channels = (
            Outlook(settings, get_accounts_box),
            self._whatsapp,
            WhatsAppWeb(settings, get_accounts_box),
            OpenMessage(settings),
            GoogleMessagesWeb(settings, get_accounts_box),
            Android(settings),
        )
        self.channels: dict[str, Channel] = {channel.name: channel for channel in channels}
        self.outbox = Outbox(self.rules, self.channels, boxes.store, boxes.tokens, boxes.clock, boxes.tasks.spawn)

    async def open(self) -> None:
        await self._whatsapp.open()
        await self.outbox.open()

    async def close(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self.channels.values()))

    def channel(self, principal: Principal, kind: type[_Kind]) -> _Kind:
        principal.require_account(kind.account)
        channel = self.channels[kind.name]
        assert isinstance(channel, kind)
        return channel

    def best(self, principal: Principal, account: Account) -> Channel:
        """Returns the account's native channel if one is set up, and otherwise its web channel.

        The native one is used even while it is down, since the web app may be signed in as another person.
        """
        kinds: dict[Account, type[Channel]] = {
            "outlook": Outlook,
            "whatsapp": WhatsApp if self._whatsapp.is_set_up else WhatsAppWeb,
            "google-messages": OpenMessage if self.settings.openmessage_url else GoogleMessagesWeb,
            "android": Android,
        }
        return self.channel(principal, kinds[account])

    async def describe(self, principal: Principal) -> list[AccountInfo]:
        channels = [self.best(principal, account) for account in ACCOUNTS if principal.may_use_account(account)]
        return [
            AccountInfo(
                **vars(status),
                account=channel.account,
                channel=channel.name,
                read_only=self.rules.is_read_only(channel.account),
                needs_approval=self.rules.needs_approval(channel.account),
                needs_first_approval=self.rules.needs_first_approval(channel.account),
                allowed_recipients=self.rules.allowed_recipients(channel.account),
            )
            for channel, status in zip(channels, await asyncio.gather(*(c.status() for c in channels)), strict=True)
        ]
