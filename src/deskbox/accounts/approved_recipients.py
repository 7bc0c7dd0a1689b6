"""The recipients whom the owner has approved for good, with "always"."""

import hashlib
import json

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.settings import Account
from ..state.clock import Clock
from ..state.database import Store
from .channel import Channel
from .models import Model, Recipient


class ApprovedRecipient(Model):
    id: str
    account: Account
    recipient: Recipient
    approved_at: float


class ApprovedRecipients:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._by_id: dict[str, ApprovedRecipient] = {}

    async def load(self) -> None:
        for row in await self._store.execute("SELECT id, approval FROM approved_recipients ORDER BY rowid"):
            self._by_id[row["id"]] = ApprovedRecipient.model_validate_json(row["approval"])

    def includes(self, channel: Channel, recipient: Recipient) -> bool:
        return _id_of(channel, recipient) in self._by_id

    async def remember(self, channel: Channel, recipient: Recipient) -> None:
        approval = ApprovedRecipient(
            id=_id_of(channel, recipient), account=channel.account, recipient=recipient, approved_at=self._clock.now()
        )
        values = [approval.id, approval.model_dump_json()]
        await self._store.execute("INSERT OR REPLACE INTO approved_recipients VALUES (?, ?)", values)
        self._by_id[approval.id] = approval

    async def forget(self, principal: Principal, approval_id: str) -> None:
        principal.require_owner("forget an approved recipient")
        if not self._by_id.pop(approval_id, None):
            message = f"There is no approved recipient {approval_id[:40]!r}. `deskbox sends recipients` lists them."
            raise DeskboxError("not_found", message)
        key = f"approved recipient {approval_id}"
        self._store.execute_soon(key, "DELETE FROM approved_recipients WHERE id = ?", [approval_id])
        await self._store.writer.confirm(key)

    def list(self, principal: Principal) -> list[ApprovedRecipient]:
        principal.require_owner("list the approved recipients")
        return list(self._by_id.values())


def _id_of(channel: Channel, recipient: Recipient) -> str:
    """Identifies a person by their address, under any name and on any of the account's channels.

    A group, or a chat that shows no address, is the same only while all that is shown of it is: services reuse ids.
    """
    if recipient.address and not recipient.is_group:
        identity = [channel.account, recipient.address.lower()]
    else:
        identity = [channel.name, recipient.id, recipient.name, recipient.address or ""]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
