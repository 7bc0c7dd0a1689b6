"""The outbox. Each send is checked, stored, held for approval if it needs that, and then tried once."""

import asyncio
import hashlib
import logging
import secrets
import weakref
from collections.abc import Mapping
from typing import Literal

from ..auth.principal import Principal
from ..auth.tokens import Tokens
from ..base.errors import DeskboxError
from ..base.settings import Account
from ..base.tasks import Changes
from ..state.clock import Clock
from ..state.database import Store
from .approved_recipients import ApprovedRecipients
from .channel import NOT_SENT, Channel, Spawn
from .models import Draft, Model, Outgoing, Recipient
from .rules import Rules

TIMEOUT = 45
"""Some MCP clients give up on any call at 60 s."""

State = Literal["held", "sending", "sent", "failed", "unknown", "denied"]

_APPROVAL_TIMEOUT = 86400
_RETENTION_SECONDS = 30 * 86400
_MAX_PENDING = 50
_MAX_LISTED = 100
_TOKEN_ENDED = "Its token ended before the owner approved it."
_UPDATE = "UPDATE sends SET state = ?, send = ? WHERE id = ?"

log = logging.getLogger("deskbox")


class Send(Model):
    id: str
    account: Account
    channel: str
    token_id: str
    state: State
    """Only `sent` means that the service was seen to take it."""
    draft: Draft
    created_at: float
    message_id: str = ""
    code: str | None = None
    detail: str = ""
    new_recipients: list[Recipient] = []
    """Those whom the owner had not approved with `always`, if the send was held for that reason."""

    def require_sent(self) -> "Send":
        """Raises unless the message was sent, for the APIs whose only responses are "sent" and an error."""
        if self.state == "held":
            message = f"Not sent yet: send {self.id} waits for the owner's approval, and goes if they give it."
            raise DeskboxError(
                "awaiting_approval", f"{message} Do not send it again. Tell them it is in the dashboard."
            )
        if self.state == "sending":
            raise DeskboxError("outcome_unknown", f"Send {self.id} is still under way. Do not send it again.")
        if self.state != "sent":
            raise DeskboxError(self.code or "send_failed", self.detail)
        return self


class Outbox:
    """The only path by which a message is sent."""

    def __init__(
        self, rules: Rules, channels: Mapping[str, Channel], store: Store, tokens: Tokens, clock: Clock, spawn: Spawn
    ) -> None:
        self.changes = Changes()
        self.approved = ApprovedRecipients(store, clock)
        self._spawn = spawn
        self._rules = rules
        self._channels = channels
        self._tokens = tokens
        self._store = store
        self._clock = clock
        self._pending: dict[str, Send] = {}
        """The sends that are held or in progress."""
        self._saved_late: dict[str, Send] = {}
        """The sends that ended while the disk was full, whose rows may be out of date."""
        self._locks: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = weakref.WeakValueDictionary()

    async def open(self) -> None:
        await self.approved.load()
        for row in await self._store.execute("SELECT send FROM sends WHERE state IN ('held', 'sending')"):
            send = Send.model_validate_json(row["send"])
            if send.state == "sending":
                await self._end_unknown(send, "The server ended meanwhile.")
            else:
                self._hold(send)
        self._tokens.on_revoke.append(self._deny_for_token)
        self._tokens.on_forget.append(self._deny_for_token)
        for role in self._tokens.changed_at_start:
            self._deny_for_token(role)
        await self._deny_expired()
        await self._delete_old()

    @property
    def held(self) -> list[Send]:
        return [send for send in self._pending.values() if send.state == "held"]

    async def send(
        self, principal: Principal, channel: Channel, outgoing: Outgoing, key: str | None = None, wait: float = TIMEOUT
    ) -> Send:
        """Sends a message, or holds it for approval.

        A `key` that this token has used returns the earlier send, and retries only one that certainly failed.
        """
        principal.require_account(channel.account)
        key = key or None  # from a client that must fill in every argument
        began, request = self._clock.now(), outgoing.model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256(f"{channel.account} {request}".encode()).hexdigest()
        async with self._locks.setdefault((principal.token_id, key or digest), asyncio.Lock()):
            send_id = await self._find_duplicate(principal, key, digest)
            if send_id is None:
                self._rules.require_writable(channel.account)
                draft = await channel.address(outgoing)
                self._rules.require_allowed(channel.account, draft)
                new = [] if principal.is_person else self._new_recipients(channel, draft)
                # A client that hangs up must not leave a send stored and never tried.
                accepting = self._spawn(self._accept(principal, channel, draft, new, key, digest), quiet=True)
                send_id = str(await asyncio.shield(accepting))
        return await self.get(principal, send_id, max(0, wait - (self._clock.now() - began)))

    async def get(self, principal: Principal, send_id: str, wait: float = 0) -> Send:
        await self.changes.until(lambda: send_id not in self._pending, wait)
        for row in await self._store.execute("SELECT send, token_id FROM sends WHERE id = ?", [send_id]):
            if principal.role == "owner" or principal.token_id == row["token_id"]:
                return self._parse(row["send"])
        raise DeskboxError("not_found", f"There is no send {send_id[:40]!r}. Sends are kept for 30 days.")

    async def recent(self, principal: Principal) -> list[Send]:
        """Returns the recent sends, held ones first and then newest first. An agent sees only its own."""
        rows = await self._store.execute(
            "SELECT json_remove(send, '$.draft.image') AS send FROM sends WHERE ? OR token_id = ? "
            "ORDER BY state = 'held' DESC, created_at DESC LIMIT ?",
            [principal.role == "owner", principal.token_id, _MAX_LISTED],
        )
        return [self._parse(row["send"]) for row in rows]

    async def approve(self, principal: Principal, send_id: str, *, always: bool = False) -> Send:
        """Approves one send. With `always`, later sends to its new recipients do not wait."""
        send = await self._to_decide(principal, send_id)
        if always:
            if self._rules.needs_approval(send.account):
                message = f"Every send of {send.account} waits (DESKBOX_APPROVE_SENDS). Approve it without `always`."
                raise DeskboxError("invalid_request", message)
            for recipient in send.new_recipients or (*send.draft.to, *send.draft.cc):
                await self.approved.remember(self._channels[send.channel], recipient)
            send = await self._to_decide(principal, send_id)  # it may have been decided meanwhile
        self._dispatch(send)
        return await self.get(principal, send_id, TIMEOUT)

    async def deny(self, principal: Principal, send_id: str, note: str = "") -> Send:
        send = await self._to_decide(principal, send_id)
        await asyncio.shield(self._deny(send, f"The owner denied this send. {note}".strip()))
        await self._store.writer.confirm(f"send {send_id}")
        return await self.get(principal, send_id)

    def _parse(self, stored: str) -> Send:
        send = Send.model_validate_json(stored)
        return self._saved_late.get(send.id, send)

    async def _to_decide(self, principal: Principal, send_id: str) -> Send:
        principal.require_owner("approve or deny a send")
        await self._deny_expired()
        send = self._pending.get(send_id)
        if send is None or send.state != "held":
            state = send.state if send else (await self.get(principal, send_id)).state
            raise DeskboxError("already_exists", f"Send {send_id} is no longer held: it is {state}.")
        return send

    def _new_recipients(self, channel: Channel, draft: Draft) -> list[Recipient]:
        if not self._rules.needs_first_approval(channel.account):
            return []
        return [each for each in (*draft.to, *draft.cc) if not self.approved.includes(channel, each)]

    async def _find_duplicate(self, principal: Principal, key: str | None, digest: str) -> str | None:
        """Returns the id of the send that this one repeats. Without a key, only a pending send can be repeated."""
        rows = await self._store.execute(
            "SELECT id, digest, state FROM sends WHERE token_id = ?1 AND "
            "(key = ?2 OR (?2 IS NULL AND digest = ?3 AND state IN ('held', 'sending')))",
            [principal.token_id, key, digest],
        )
        if not rows or rows[0]["state"] == "failed":
            return None
        if rows[0]["digest"] != digest:
            raise DeskboxError("invalid_request", "That idempotency key was used for another message. Use a new one.")
        return str(rows[0]["id"])

    async def _accept(
        self, principal: Principal, channel: Channel, draft: Draft, new: list[Recipient], key: str | None, digest: str
    ) -> str:
        if sum(send.token_id == principal.token_id for send in self._pending.values()) >= _MAX_PENDING:
            message = f"{_MAX_PENDING} sends are waiting already. Wait until they are decided."
            raise DeskboxError("send_refused", message)
        send = Send(
            id=secrets.token_hex(6),
            account=channel.account,
            channel=channel.name,
            token_id=principal.token_id,
            state="held" if new or self._rules.needs_approval(channel.account) else "sending",
            draft=draft,
            new_recipients=new,
            created_at=self._clock.now(),
        )
        await self._store.execute(
            "INSERT INTO sends VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (token_id, key) DO UPDATE "
            "SET (id, digest, state, created_at, send) = (?1, ?4, ?5, ?6, ?7) WHERE state = 'failed'",
            [send.id, send.token_id, key, digest, send.state, send.created_at, send.model_dump_json()],
        )
        # The lock was released if the first caller hung up, so the key may have been taken meanwhile.
        if key and (stored := await self._find_duplicate(principal, key, digest)) and stored != send.id:
            return stored
        if send.state == "held":
            self._hold(send)
        else:
            self._dispatch(send)
        await self._delete_old()
        return send.id

    async def _delete_old(self) -> None:
        await self._store.execute("DELETE FROM sends WHERE created_at < ?", [self._clock.now() - _RETENTION_SECONDS])

    def _hold(self, send: Send) -> None:
        self._pending[send.id] = send
        self._schedule_expiry(send.id)
        self.changes.notify()

    def _schedule_expiry(self, send_id: str) -> None:
        """Schedules the expiry of a held send. A timer may fire early, so it is set again."""
        if (send := self._pending.get(send_id)) and send.state == "held":
            if self._clock.now() < (due := send.created_at + _APPROVAL_TIMEOUT):
                self._clock.call_at(due, lambda: self._schedule_expiry(send_id))
            else:
                self._spawn(self._deny_expired())

    def _dispatch(self, send: Send) -> None:
        send = self._pending[send.id] = send.model_copy(update={"state": "sending"})
        self.changes.notify()
        self._spawn(self._deliver(send))

    async def _deliver(self, send: Send) -> None:
        try:
            await self._store.execute(_UPDATE, [send.state, send.model_dump_json(), send.id])
            self._rules.require_allowed(send.account, send.draft)  # the settings may be a later server's
        except DeskboxError as error:
            return await self._end(send, "failed", error.code, f"Not sent: {error}")
        try:
            message_id = await self._channels[send.channel].deliver(send.draft)
        except DeskboxError as error:
            if error.code in NOT_SENT:
                return await self._end(send, "failed", error.code, error.message)
            return await self._end_unknown(send, error.message)
        except Exception:
            log.exception("Send %s failed.", send.id)
            return await self._end_unknown(send, "Deskbox had an internal error.")
        return await self._end(send.model_copy(update={"message_id": message_id}), "sent")

    def _deny_for_token(self, token_id: str) -> None:
        """Denies a token's held sends at once, since a standing token's replacement has the same id."""
        for send in self.held:
            if send.token_id == token_id:
                self._deny(send, _TOKEN_ENDED)

    async def _deny_expired(self) -> None:
        for send_id in list(self._pending):
            if (send := self._pending.get(send_id)) is None or send.state != "held":
                continue
            if not self._tokens.is_valid(send.token_id):
                await asyncio.shield(self._deny(send, _TOKEN_ENDED))
            elif self._clock.now() >= send.created_at + _APPROVAL_TIMEOUT:
                await asyncio.shield(self._deny(send, "The owner did not approve it within a day."))

    def _deny(self, send: Send, reason: str) -> asyncio.Task[None]:
        self._pending[send.id] = send.model_copy(update={"state": "denied"})  # before any wait lets it be approved
        return self._spawn(self._end(send, "denied", "send_refused", reason))

    async def _end_unknown(self, send: Send, reason: str) -> None:
        advice = "It may or may not have been sent. Read the chat before you send it again."
        await self._end(send, "unknown", "outcome_unknown", f"{reason} {advice}")

    async def _end(self, send: Send, state: State, code: str | None = None, detail: str = "") -> None:
        draft = send.draft.model_copy(update={"image": None})
        send = send.model_copy(update={"state": state, "code": code, "detail": detail, "draft": draft})
        self._store.execute_soon(f"send {send.id}", _UPDATE, [state, send.model_dump_json(), send.id])
        try:
            await self._store.writer.confirm(f"send {send.id}")
        except DeskboxError:
            self._saved_late[send.id] = send
        finally:
            self._pending.pop(send.id, None)
            self.changes.notify()
