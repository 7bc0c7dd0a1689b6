"""Tokens: the two standing ones, kept in files for the command line, and any others, of which only a digest is kept."""

import asyncio
import hashlib
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from ..base.errors import DeskboxError
from ..base.home import Home, write_private
from ..base.settings import OPTIONS, Settings
from ..state.clock import Alarm, Clock
from ..state.database import Store
from .principal import TOKENLESS, Principal, Role

_STANDING: dict[Role, str] = {"owner": "owner_token", "agent": "auth_token"}


class TokenInfo(BaseModel):
    id: str
    role: Role
    box_id: str | None = None
    name: str = ""
    created_at: float | None = None
    expires_at: float | None = None
    accounts: tuple[str, ...] = ()
    """Those that a box token was granted. Other tokens have them all."""


class NewToken(TokenInfo):
    token: str
    """Shown this once."""


class _Secret(NamedTuple):
    info: TokenInfo
    expires_at: float | None = None
    """Set where the secret ends before its token does, and has to be renewed."""


def digest_of(token: str) -> str:
    # Looking a token up by its digest takes a time that says nothing about the token.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _generate(role: str) -> str:
    return f"dbx_{role}_{secrets.token_urlsafe(24)}"


def _principal(info: TokenInfo) -> Principal:
    return Principal(info.role, info.id, info.box_id, info.accounts if info.role == "box" else None)


def _no_such_token(token_id: str) -> DeskboxError:
    return DeskboxError("not_found", f"There is no token {token_id[:80]!r}. `deskbox token ls` lists them.")


class Tokens:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.standing: dict[Role, str] = {}
        self.on_revoke: list[Callable[[str], None]] = []
        """Each is told the id of a revoked or expired token, to end what is still open under it."""
        self.on_forget: list[Callable[[str], None]] = []
        """Each is told the id of a token that went with its box. Its open requests end by themselves."""
        self._settings = settings
        self._home = Home(settings.home)
        self._store = store
        self._writing = asyncio.Lock()
        self._clock = Clock()
        self._alarm: Alarm | None = None
        self._known: dict[str, _Secret] = {}
        self._revoked: set[str] = set()
        """Ids that a request under way may still be acting as."""

    async def load(self) -> None:
        for row in await self._store.execute("SELECT * FROM tokens ORDER BY created_at"):
            row["accounts"] = row["accounts"].split()
            self._known[row["digest"]] = _Secret(TokenInfo(**row), row["secret_expires_at"])
        self._expire()
        for role, setting in _STANDING.items():
            file = self._home.token_file(role)
            kept = file.read_text().strip() if file.exists() else ""
            self._set_standing(role, getattr(self._settings, setting) or kept or None)
        if self.standing["owner"] == self.standing["agent"]:
            message = "The owner's token and the agent token are the same, so agents would be the owner. Change one."
            raise DeskboxError("invalid_settings", message)
        self._home.announce_tokens(self.standing)

    def identify(self, token: str) -> Principal | None:
        known = self._known.get(digest_of(token))
        if known is None or self._is_past(known.expires_at) or self._is_past(known.info.expires_at):
            return None
        return _principal(known.info)

    def principal_of(self, token_id: str) -> Principal | None:
        """None unless that token is in force."""
        for info, _ in self._secrets_of(token_id).values():
            return _principal(info)
        return TOKENLESS if token_id == TOKENLESS.token_id and self._settings.no_auth else None

    def name_of(self, token_id: str) -> str:
        return next((info.name for info, _ in self._secrets_of(token_id).values()), "")

    def is_in_force(self, token_id: str) -> bool:
        return self.principal_of(token_id) is not None

    def holder(self, principal: Principal, token_id: str) -> Principal:
        """Whoever has that token. All but the owner can name only their own, which is also `self`."""
        if token_id in ("self", principal.token_id):
            return principal
        principal.require_owner("look at another token")
        if found := self.principal_of(token_id):
            return found
        raise _no_such_token(token_id)

    def list(self, principal: Principal) -> list[TokenInfo]:
        principal.require_owner("list tokens")
        return list({info.id: info for info, _ in self._known.values()}.values())

    async def create(
        self,
        principal: Principal,
        role: Role,
        box_id: str | None,
        name: str,
        lifetime: float | None = None,
        secret_lifetime: float | None = None,
        accounts: Sequence[str] = (),
    ) -> NewToken:
        """An agent may make a token for one box, which can do less than its own.

        After `lifetime` seconds it ends as if revoked. After `secret_lifetime` it takes no new request until `renew`.
        """
        principal.require_all_boxes("make tokens")
        if role != "box":
            principal.require_owner(f"make {role} tokens")
        if accounts:
            principal.require_owner("grant an account")
        token = _generate(role)
        # The id says which token made it, so that revoking an agent's token also revokes those that the agent made.
        maker = "" if principal.role == "owner" else f"{principal.token_id}."
        now = self._clock.now()
        ends = [] if lifetime is None else [now + lifetime]
        if maker:  # or an agent would outlast its own token through one that it made
            ends += [
                own.info.expires_at for own in self._secrets_of(principal.token_id).values() if own.info.expires_at
            ]
        token_id, end = maker + secrets.token_hex(4), min(ends, default=None)
        info = TokenInfo(
            id=token_id, role=role, box_id=box_id, name=name, created_at=now, expires_at=end, accounts=tuple(accounts)
        )
        secret = _Secret(info, None if secret_lifetime is None else now + secret_lifetime)
        values = [token_id, digest_of(token), role, box_id, name, now, end, secret.expires_at, " ".join(accounts)]
        async with self._writing:
            self._require_unrevoked(principal)
            await self._store.execute("DELETE FROM tokens WHERE expires_at <= ?", [now])
            await self._store.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
            self._require_unrevoked(principal)  # a revoke that began meanwhile deletes the row next
            self._known[digest_of(token)] = secret
        self._expire()
        return NewToken(**info.model_dump(), token=token)

    async def renew(self, token_id: str, lifetime: float, secret_lifetime: float) -> str | None:
        """A new secret under the same id, so that what is open under it goes on. None if the token has ended."""
        async with self._writing:
            self._expire()
            if not (held := self._secrets_of(token_id)):
                return None
            *older, latest = held
            info, now = held[latest].info, self._clock.now()
            token, secret = _generate(info.role), _Secret(info, now + secret_lifetime)
            await self._store.execute(
                "UPDATE tokens SET digest = ?, expires_at = ?, secret_expires_at = ? WHERE id = ?",
                [digest_of(token), now + lifetime, secret.expires_at, token_id],
            )
            if latest not in self._known:  # it ended meanwhile
                return None
            # The latest is left to run out, as requests that carry it may be on their way.
            for digest in older:
                del self._known[digest]
            info.expires_at = now + lifetime
            self._known[digest_of(token)] = secret
        return token

    async def revoke(self, principal: Principal, token_id: str) -> None:
        """A standing token is replaced by a new one."""
        principal.require_owner("revoke tokens")
        revoked = {key: held for key, held in self._known.items() if f"{held.info.id}.".startswith(f"{token_id}.")}
        if not revoked:
            raise _no_such_token(token_id)
        role = next((role for role in _STANDING if role == token_id), None)
        if role and getattr(self._settings, _STANDING[role]):
            variable = OPTIONS[_STANDING[role]].variable
            raise DeskboxError(
                "unsupported", f"That token is set by {variable}. Change it there and restart the server."
            )
        # Before the first wait, so that none of them is accepted, or makes another, while the store is written.
        for digest in revoked:
            del self._known[digest]
        self._revoked.add(token_id)
        try:
            async with self._writing:
                await self._store.execute("DELETE FROM tokens WHERE instr(id || '.', ?) = 1", [f"{token_id}."])
        except BaseException:  # they would be back after a restart, so they must stay to be revoked again
            self._known |= revoked
            self._revoked.discard(token_id)
            raise
        self._announce_end({info.id for info, _ in revoked.values()})
        if role:
            self._revoked.discard(role)
            self._set_standing(role, None)
            self._home.announce_tokens(self.standing)

    def forget_box(self, box_id: str) -> None:
        gone = {info.id for info, _ in self._known.values() if info.box_id == box_id}
        self._known = {digest: held for digest, held in self._known.items() if held.info.id not in gone}
        for token_id in gone:
            for callback in self.on_forget:
                callback(token_id)

    def _secrets_of(self, token_id: str) -> dict[str, _Secret]:
        return {digest: held for digest, held in self._known.items() if held.info.id == token_id}

    def _is_past(self, moment: float | None) -> bool:
        return moment is not None and moment <= self._clock.now()

    def _expire(self) -> None:
        """Ends the tokens that are due, and sets the alarm for the next. Their rows go when another is made."""
        due = {info.id for info, _ in self._known.values() if self._is_past(info.expires_at)}
        self._known = {digest: held for digest, held in self._known.items() if held.info.id not in due}
        self._revoked |= due
        self._announce_end(due)
        if self._alarm:
            self._alarm.cancel()
        ends = [info.expires_at for info, _ in self._known.values() if info.expires_at]
        self._alarm = self._clock.call_at(min(ends), self._expire) if ends else None

    def _announce_end(self, token_ids: set[str]) -> None:
        for token_id in token_ids:
            for callback in self.on_revoke:
                callback(token_id)

    def _require_unrevoked(self, principal: Principal) -> None:
        if principal.token_id in self._revoked:
            raise DeskboxError("unauthorized", "This token has been revoked. Ask the owner for another.")

    def _set_standing(self, role: Role, token: str | None) -> None:
        if token is None:
            token = _generate(role)
            write_private(self._home.token_file(role), token + "\n")
        self.standing[role] = token
        self._known[digest_of(token)] = _Secret(TokenInfo(id=role, role=role, name=f"the standing {role} token"))
