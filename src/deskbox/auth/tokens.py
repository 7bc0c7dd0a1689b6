"""API tokens. The owner and agent tokens are stored in files for the CLI; of the others, only a digest is stored."""

import asyncio
import hashlib
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from ..base.errors import DeskboxError
from ..base.home import Home, overwrite_private, write_private
from ..base.settings import OPTIONS, Settings
from ..state.clock import Clock, Timer
from ..state.database import Store
from ..state.records import BoxRecord
from .principal import TOKENLESS, Principal, Role

_STANDING: dict[Role, str] = {"owner": "owner_token", "agent": "auth_token"}
_SAVE_STANDING = "INSERT OR REPLACE INTO standing_tokens VALUES (?, ?)"


class TokenInfo(BaseModel):
    id: str
    role: Role
    box_id: str | None = None
    name: str = ""
    created_at: float | None = None
    expires_at: float | None = None
    accounts: tuple[str, ...] = ()
    """The accounts that a box token was granted. Other tokens can use all accounts."""


class NewToken(TokenInfo):
    token: str
    """The secret, which is shown only this once."""


class _Secret(NamedTuple):
    info: TokenInfo
    expires_at: float | None = None
    """Set if the secret expires before its token does, and so has to be renewed."""


def digest_of(token: str) -> str:
    # Looking a token up by its digest takes a time that says nothing about the token.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _generate(role: str) -> str:
    return f"dbx_{role}_{secrets.token_urlsafe(24)}"


def _principal(info: TokenInfo) -> Principal:
    return Principal(info.role, info.id, info.box_id, info.accounts if info.role == "box" else None)


def _no_such_token(token_id: str) -> DeskboxError:
    return DeskboxError("not_found", f"There is no token {token_id[:80]!r}. `deskbox token ls` lists them.")


def _notify(callbacks: list[Callable[[str], None]], token_ids: set[str]) -> None:
    for token_id in token_ids:
        for callback in callbacks:
            callback(token_id)


class Tokens:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.standing: dict[Role, str] = {}
        self.changed_at_start: list[Role] = []
        """The standing tokens that are not those of the last server. What was derived from the old ones has to end."""
        self.on_revoke: list[Callable[[str], None]] = []
        """Callbacks that get the id of a revoked or expired token, to close its open connections."""
        self.on_forget: list[Callable[[str], None]] = []
        """Callbacks that get the id of a token whose box was deleted. Its open requests end by themselves."""
        self._settings = settings
        self._home = Home(settings.home)
        self._store = store
        self._write_lock = asyncio.Lock()
        self._clock = Clock()
        self._timer: Timer | None = None
        self._by_digest: dict[str, _Secret] = {}
        self._revoked: set[str] = set()
        """The ids of revoked tokens, which requests in progress may still be using."""

    async def load(self) -> None:
        for role, setting in _STANDING.items():
            file = self._home.token_file(role)
            saved = file.read_text().strip() if file.exists() else ""
            self._set_standing(role, getattr(self._settings, setting) or saved or None)
        if self.standing["owner"] == self.standing["agent"]:
            message = "The owner's token and the agent token are the same, so agents would be the owner. Change one."
            raise DeskboxError("invalid_settings", message)
        self.changed_at_start = [role for role in _STANDING if await self._record_standing(role)]
        for row in await self._store.execute("SELECT * FROM tokens ORDER BY created_at"):
            row["accounts"] = row["accounts"].split()
            self._by_digest[row["digest"]] = _Secret(TokenInfo(**row), row["secret_expires_at"])
        self._expire()
        self._home.announce_tokens(self.standing)

    def identify(self, token: str) -> Principal | None:
        known = self._by_digest.get(digest_of(token))
        if known is None or self._is_past(known.expires_at) or self._is_past(known.info.expires_at):
            return None
        return _principal(known.info)

    def principal_of(self, token_id: str) -> Principal | None:
        """Returns the token's principal, or None if the token is not valid."""
        for info, _ in self._secrets_of(token_id).values():
            return _principal(info)
        return TOKENLESS if token_id == TOKENLESS.token_id and self._settings.no_auth else None

    def name_of(self, token_id: str) -> str:
        return next((info.name for info, _ in self._secrets_of(token_id).values()), "")

    def is_valid(self, token_id: str) -> bool:
        return self.principal_of(token_id) is not None

    def holder(self, principal: Principal, token_id: str) -> Principal:
        """Returns the principal of a token id or of `self`. Only the owner can name another's token."""
        if token_id in ("self", principal.token_id):
            return principal
        principal.require_owner("look at another token")
        if found := self.principal_of(token_id):
            return found
        raise _no_such_token(token_id)

    def list(self, principal: Principal) -> list[TokenInfo]:
        principal.require_owner("list tokens")
        tokens = {info.id: info for info, _ in self._by_digest.values()}
        return sorted(tokens.values(), key=lambda info: info.created_at or 0)

    async def create(
        self,
        principal: Principal,
        role: Role,
        box_id: str | None,
        name: str,
        lifetime: float | None = None,
        secret_lifetime: float | None = None,
        accounts: Sequence[str] = (),
        id_prefix: str = "",
    ) -> NewToken:
        """Creates a token. An agent can create only box tokens, which can do less than its own.

        The token expires after `lifetime` seconds. After `secret_lifetime` it is refused until it is renewed.
        """
        principal.require_all_boxes("make tokens")
        if role != "box":
            principal.require_owner(f"make {role} tokens")
        if accounts:
            principal.require_owner("grant an account")
        self._require_unrevoked(principal)  # a standing token's id is valid again once the lock is free
        token = _generate(role)
        # The id says which token made it, so that it ends with that one. What the owner grants to an agent stands by
        # itself, or it would end with the dashboard session in which it was granted.
        maker = "" if principal.role == "owner" and role != "owner" else f"{principal.token_id}."
        now = self._clock.now()
        ends = [] if lifetime is None else [now + lifetime]
        if maker:  # otherwise a caller could outlast its own token through one that it made
            ends += [own.expires_at for own, _ in self._secrets_of(principal.token_id).values() if own.expires_at]
        token_id, end = maker + id_prefix + secrets.token_hex(4), min(ends, default=None)
        info = TokenInfo(
            id=token_id, role=role, box_id=box_id, name=name, created_at=now, expires_at=end, accounts=tuple(accounts)
        )
        secret = _Secret(info, None if secret_lifetime is None else now + secret_lifetime)
        values = [token_id, digest_of(token), role, box_id, name, now, end, secret.expires_at, " ".join(accounts)]
        async with self._write_lock:
            self._require_unrevoked(principal)
            await self._store.execute("DELETE FROM tokens WHERE expires_at <= ?", [now])
            await self._store.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
            self._require_unrevoked(principal)  # a revoke that began meanwhile deletes the row next
            self._by_digest[digest_of(token)] = secret
        self._expire()
        return NewToken(**info.model_dump(), token=token)

    async def renew(self, token_id: str, token: str, lifetime: float, secret_lifetime: float) -> bool:
        """Gives an id a new secret, so that open connections continue. Returns False if the token has ended."""
        async with self._write_lock:
            self._expire()
            if not (entries := self._secrets_of(token_id)):
                return False
            *older, latest = entries
            info, now = entries[latest].info, self._clock.now()
            secret = _Secret(info, now + secret_lifetime)
            await self._store.execute(
                "UPDATE tokens SET digest = ?, expires_at = ?, secret_expires_at = ? WHERE id = ?",
                [digest_of(token), now + lifetime, secret.expires_at, token_id],
            )
            if latest not in self._by_digest:  # it ended meanwhile
                return False
            # The previous secret is left to expire, because requests that carry it may be in flight.
            for digest in older:
                del self._by_digest[digest]
            info.expires_at = now + lifetime
            self._by_digest[digest_of(token)] = secret
        return True

    async def revoke(self, principal: Principal, token_id: str) -> None:
        """Revokes a token and those that it created. The owner or agent token is replaced by a new one."""
        principal.require_owner("revoke tokens")
        prefix = f"{token_id}."
        revoked = {digest: entry for digest, entry in self._by_digest.items() if f"{entry.info.id}.".startswith(prefix)}
        if not revoked:
            raise _no_such_token(token_id)
        role = next((role for role in _STANDING if role == token_id), None)
        if role and getattr(self._settings, _STANDING[role]):
            message = f"That token is set by {OPTIONS[_STANDING[role]].variable}."
            raise DeskboxError("unsupported", f"{message} Change it there and restart the server.")
        # Before the first await, so that none of them is accepted or creates another while the store is written.
        for digest in revoked:
            del self._by_digest[digest]
        ids = {info.id for info, _ in revoked.values()}
        self._revoked |= ids
        _notify(self.on_revoke, ids)
        await asyncio.shield(self._store_revocation(token_id, role))

    async def revoke_unauthorized(self, principal: Principal, box: BoxRecord) -> None:
        """Revokes the box's tokens whose creators no longer reach it, so that sharing it again revives none."""
        of_box = (info for info in self.list(principal) if info.box_id == box.id)
        await asyncio.gather(*(self.revoke(principal, info.id) for info in of_box if not _principal(info).may_use(box)))

    async def _store_revocation(self, token_id: str, role: Role | None) -> None:
        writer, rows, file, digest = self._store.writer, f"token {token_id}", f"{role}.token", f"the {role} digest"
        async with self._write_lock:  # after any creation that was under way
            self._store.execute_soon(rows, "DELETE FROM tokens WHERE instr(id || '.', ?) = 1", [f"{token_id}."])
            if role:
                self._revoked.discard(role)
                self._set_standing(role, _generate(role))

                def write_files() -> None:
                    overwrite_private(self._home.token_file(role), self.standing[role] + "\n")
                    self._home.announce_tokens(self.standing)

                writer.queue(file, write_files)
                self._store.execute_soon(digest, _SAVE_STANDING, [role, digest_of(self.standing[role])])
        await writer.confirm(rows, file, digest)

    def forget_box(self, box_id: str) -> None:
        _notify(self.on_forget, self._remove_where(lambda info: info.box_id == box_id))

    async def _record_standing(self, role: Role) -> bool:
        """Stores a standing token's digest. If it had another, deletes the tokens that it made, and returns True."""
        digest = digest_of(self.standing[role])
        rows = await self._store.execute("SELECT digest FROM standing_tokens WHERE role = ?", [role])
        if has_changed := bool(rows) and rows[0]["digest"] != digest:
            await self._store.execute("DELETE FROM tokens WHERE instr(id, ?) = 1", [f"{role}."])
        if has_changed or not rows:
            await self._store.execute(_SAVE_STANDING, [role, digest])
        return has_changed

    def _remove_where(self, condition: Callable[[TokenInfo], bool]) -> set[str]:
        removed = {info.id for info, _ in self._by_digest.values() if condition(info)}
        self._by_digest = {digest: entry for digest, entry in self._by_digest.items() if entry.info.id not in removed}
        return removed

    def _secrets_of(self, token_id: str) -> dict[str, _Secret]:
        return {digest: entry for digest, entry in self._by_digest.items() if entry.info.id == token_id}

    def _is_past(self, moment: float | None) -> bool:
        return moment is not None and moment <= self._clock.now()

    def _expire(self) -> None:
        """Ends the expired tokens and sets the timer for the next. Their rows are deleted when a token is created."""
        due = self._remove_where(lambda info: self._is_past(info.expires_at))
        self._revoked |= due
        _notify(self.on_revoke, due)
        if self._timer:
            self._timer.cancel()
        ends = [info.expires_at for info, _ in self._by_digest.values() if info.expires_at]
        self._timer = self._clock.call_at(min(ends), self._expire) if ends else None

    def _require_unrevoked(self, principal: Principal) -> None:
        if principal.token_id in self._revoked:
            raise DeskboxError("unauthorized", "This token has been revoked. Ask the owner for another.")

    def _set_standing(self, role: Role, token: str | None) -> None:
        if token is None:
            token = _generate(role)
            write_private(self._home.token_file(role), token + "\n")
        self.standing[role] = token
        self._by_digest[digest_of(token)] = _Secret(TokenInfo(id=role, role=role, name=f"the standing {role} token"))
