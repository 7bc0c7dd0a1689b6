"""OAuth grants. A grant is a box token whose secret the client keeps renewing."""

import asyncio
import dataclasses
import secrets

from ..base.errors import DeskboxError
from ..state.database import Store
from .principal import Principal
from .tokens import Tokens, digest_of

ACCESS_SECONDS = 3600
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


@dataclasses.dataclass(frozen=True)
class IssuedTokens:
    token_id: str
    access_token: str
    refresh_token: str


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
        refresh_token = _new_refresh_token(family)
        grant = Grant(token_info.id, client_id, scope, digest_of(family), digest_of(refresh_token))
        try:
            await self._store.execute("INSERT INTO oauth_grants VALUES (?, ?, ?, ?, ?)", dataclasses.astuple(grant))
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
        """Rotates a refresh token, or returns None if its grant has ended. Reuse means theft, and ends the grant."""
        async with self._refreshing:
            if (grant := await self.of_refresh_token(token)) is None:
                return None
            if grant.refresh_digest != digest_of(token):
                await self.end(grant.token_id)
                return None
            if (access_token := await self._tokens.renew(grant.token_id, _IDLE_LIFETIME, ACCESS_SECONDS)) is None:
                return None
            # Last, so that after a failure before here the client's refresh token still works.
            refresh_token = _new_refresh_token(_family_of(token))
            statement = "UPDATE oauth_grants SET refresh_digest = ? WHERE token_id = ?"
            await self._store.execute(statement, [digest_of(refresh_token), grant.token_id])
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


def _new_refresh_token(family: str) -> str:
    return f"{family}.{secrets.token_urlsafe(24)}"
