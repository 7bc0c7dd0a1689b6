"""OAuth grants. A grant is a box token whose secret the client keeps renewing."""

import asyncio
import dataclasses
import hmac
import secrets
import time

from ..base.errors import DeskboxError
from ..state.database import Store
from .principal import Principal
from .tokens import Tokens, digest_of

ACCESS_SECONDS = 3600
_GRACE_SECONDS = 60
"""How long after a rotation every refresh gets that rotation's answer, since clients refresh in parallel and retry."""
_IDLE_LIFETIME = 90 * 86400
_REVOKER = Principal("owner", "oauth")


@dataclasses.dataclass(frozen=True)
class Grant:
    token_id: str
    client_id: str
    scope: str
    family_digest: str
    """The digest of the prefix that all of a grant's refresh tokens share. It identifies a reused token."""
    refresh_digest: str
    salt: str = ""
    """With the previous refresh token, which is not stored, this gives the current tokens again."""
    rotated_at: float = 0


@dataclasses.dataclass(frozen=True)
class IssuedTokens:
    token_id: str
    access_token: str
    refresh_token: str
    expires_in: int = ACCESS_SECONDS


class Grants:
    """The stored grants. Nothing is cached, because deleting a box or a token cascades to its grant's row."""

    def __init__(self, store: Store, tokens: Tokens) -> None:
        self._store = store
        self._tokens = tokens
        self._refreshing = asyncio.Lock()

    async def create(self, approver: Principal, box_id: str, client_id: str, name: str, scope: str) -> IssuedTokens:
        approver.require_owner("authorize a client")
        token_info = await self._tokens.create(approver, "box", box_id, name, _IDLE_LIFETIME, ACCESS_SECONDS)
        family = f"dbx_refresh_{secrets.token_urlsafe(24)}"
        refresh_token = f"{family}.{secrets.token_urlsafe(24)}"
        grant = Grant(token_info.id, client_id, scope, digest_of(family), digest_of(refresh_token))
        try:
            statement = "INSERT INTO oauth_grants VALUES (?, ?, ?, ?, ?, ?, ?)"
            await self._store.execute(statement, dataclasses.astuple(grant))
        except DeskboxError:
            await self.end(token_info.id)
            raise
        return IssuedTokens(token_info.id, token_info.token, refresh_token)

    async def of_refresh_token(self, token: str) -> Grant | None:
        """Returns the grant of a refresh token, whether or not that token has been used."""
        return await self._find("family_digest", digest_of(_family_of(token)))

    async def of_access_token(self, token: str) -> Grant | None:
        principal = self._tokens.identify(token)
        return await self._find("token_id", principal.token_id) if principal else None

    async def refresh(self, token: str) -> IssuedTokens | None:
        """Rotates a refresh token, or returns None if its grant has ended. Late reuse means theft, and ends it."""
        async with self._refreshing:
            if (grant := await self.of_refresh_token(token)) is None:
                return None
            if repeated := _last_answer(grant, token):
                return repeated if self._tokens.is_valid(grant.token_id) else None
            if grant.refresh_digest != digest_of(token):
                await self.end(grant.token_id)
                return None
            salt = secrets.token_hex(24)
            refresh_token = _next_refresh_token(token, salt)
            access_token = _access_token(refresh_token, salt)
            if not await self._tokens.renew(grant.token_id, access_token, _IDLE_LIFETIME, ACCESS_SECONDS):
                return None
            # Last, so that after a failure before here the client's refresh token still works.
            statement = "UPDATE oauth_grants SET refresh_digest = ?, salt = ?, rotated_at = ? WHERE token_id = ?"
            await self._store.execute(statement, [digest_of(refresh_token), salt, time.time(), grant.token_id])
            return IssuedTokens(grant.token_id, access_token, refresh_token)

    async def end(self, token_id: str) -> None:
        try:
            await self._tokens.revoke(_REVOKER, token_id)
        except DeskboxError as error:
            if error.code != "not_found":
                raise

    async def _find(self, column: str, value: str) -> Grant | None:
        rows = await self._store.execute(f"SELECT * FROM oauth_grants WHERE {column} = ?", [value])
        return Grant(**rows[0]) if rows else None


def _family_of(refresh_token: str) -> str:
    return refresh_token.partition(".")[0]


def _last_answer(grant: Grant, token: str) -> IssuedTokens | None:
    """Returns the answer of a rotation within the grace, if `token` is the one that it replaced or the one it gave.

    The new token does not rotate yet either, or a slow parallel answer could overwrite its successor at the client.
    """
    if (age := abs(time.time() - grant.rotated_at)) < _GRACE_SECONDS:
        for current in (token, _next_refresh_token(token, grant.salt)):
            if digest_of(current) == grant.refresh_digest:
                return IssuedTokens(
                    grant.token_id, _access_token(current, grant.salt), current, ACCESS_SECONDS - int(age)
                )
    return None


def _next_refresh_token(refresh_token: str, salt: str) -> str:
    return f"{_family_of(refresh_token)}.{_derive(refresh_token, f'refresh {salt}')}"


def _access_token(refresh_token: str, salt: str) -> str:
    return f"dbx_box_{_derive(refresh_token, f'access {salt}')}"


def _derive(secret: str, label: str) -> str:
    return hmac.digest(secret.encode(errors="replace"), label.encode(), "sha256")[:24].hex()
