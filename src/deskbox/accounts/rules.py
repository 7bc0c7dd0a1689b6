"""What the owner's settings let an account do. They hold for every channel."""

import phonenumbers

from ..base.errors import DeskboxError
from ..base.settings import Account, Settings
from .models import Draft, Recipient
from .recipients import phone_number, plain

_BY_NAME = "name="


class Rules:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._allowed: dict[str, list[str]] = {}
        region = settings.phone_region
        if region and region.upper() not in phonenumbers.SUPPORTED_REGIONS:
            message = f"DESKBOX_PHONE_REGION must be a country's two letters, such as GB or US, not {region!r}."
            raise DeskboxError("invalid_settings", message)
        for rule in settings.allowed_recipients:
            account, _, recipient = rule.partition(":")
            try:
                self._allowed.setdefault(account, []).append(phone_number(recipient, region) or recipient)
            except DeskboxError as error:
                raise DeskboxError("invalid_settings", f"DESKBOX_ALLOWED_RECIPIENTS: {error}") from None

    def is_read_only(self, account: Account) -> bool:
        return not {account, "all"}.isdisjoint(self._settings.read_only_accounts)

    def needs_approval(self, account: Account) -> bool:
        return not {account, "all"}.isdisjoint(self._settings.approve_sends)

    def needs_first_approval(self, account: Account) -> bool:
        """Whether an agent's send to a new recipient waits. That is the default, which the owner's rules replace."""
        is_waived = not {account, "all"}.isdisjoint(self._settings.send_without_approval)
        return not (is_waived or self.is_read_only(account) or self._has_rule(account))

    def allowed_recipients(self, account: Account) -> list[str] | None:
        return self._allowed.get(account)

    def require_writable(self, account: Account) -> None:
        if self.is_read_only(account):
            message = f"The owner made {account} read-only (DESKBOX_READ_ONLY_ACCOUNTS). Ask them to do it."
            raise DeskboxError("send_refused", message)

    def require_unrestricted(self, account: Account, action: str, *, may_send: bool = True) -> None:
        """Refuses an agent's action that goes past the outbox, if the account's sends are restricted."""
        self.require_writable(account)
        if self._has_rule(account):
            message = f"The owner restricts what {account} sends, so agents cannot {action}. Use SendMessage."
            raise DeskboxError("send_refused", message)
        if may_send and self.needs_first_approval(account):
            raise DeskboxError(
                "send_refused",
                f"Agents cannot {action} on {account}, since that could send a message without the owner's approval. "
                f"Use SendMessage, or ask the owner to set DESKBOX_SEND_WITHOUT_APPROVAL={account}.",
            )

    def require_allowed(self, account: Account, draft: Draft) -> None:
        self.require_writable(account)
        if (rules := self._allowed.get(account)) is None:
            return
        for recipient in (*draft.to, *draft.cc):
            if not any(_allows(rule, recipient) for rule in rules):
                raise DeskboxError(
                    "send_refused",
                    f"{account} may not send to {recipient.label[:200]!r}. "
                    "Ask the owner to add them to DESKBOX_ALLOWED_RECIPIENTS.",
                )

    def _has_rule(self, account: Account) -> bool:
        return self.needs_approval(account) or account in self._allowed


def _allows(rule: str, recipient: Recipient) -> bool:
    # A name counts only where the rule says that it is one, since strangers choose their own.
    if rule.startswith(_BY_NAME):
        name = plain(rule.removeprefix(_BY_NAME))
        return not recipient.is_group and bool(recipient.name) and name == plain(recipient.name)
    if recipient.address is None or recipient.is_group:
        return rule == recipient.id and rule != recipient.name
    address = recipient.address.lower()
    if rule.startswith("*@"):
        return address.count("@") == 1 and address.endswith(rule[1:].lower())
    return rule.lower() == address or rule == recipient.id
