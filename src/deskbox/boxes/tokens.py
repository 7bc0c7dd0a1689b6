"""Tokens: the two standing ones, kept in files for the command line, and any others, of which only a digest is kept."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Callable

from pydantic import BaseModel

from ..errors import DeskboxError
from ..home import Home, write_private
from ..settings import OPTIONS, Settings
from .access import Principal, Role
from .store import Store

_STANDING: dict[Role, str] = {"owner": "owner_token", "agent": "auth_token"}


class TokenInfo(BaseModel):
    id: str
    role: Role
    box_id: str | None = None
    name: str = ""
    created_at: float | None = None


class NewToken(TokenInfo):
    token: str
    """Shown this once."""


def _digest(token: str) -> str:
    # Looking a token up by its digest takes a time that says nothing about the token.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _generate(role: str) -> str:
    return f"dbx_{role}_{secrets.token_urlsafe(24)}"


class Tokens:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.standing: dict[Role, str] = {}
        self.on_revoke: list[Callable[[str], None]] = []
        """Each is told the id of a revoked token, to end what is still open under it."""
        self._settings = settings
        self._home = Home(settings.home)
        self._store = store
        self._writing = asyncio.Lock()
        self._known: dict[str, TokenInfo] = {}
        self._revoked: set[str] = set()
        """Ids that a request under way may still be acting as."""

    async def load(self) -> None:
        for row in await self._store.execute("SELECT * FROM tokens ORDER BY created_at"):
            self._known[row["digest"]] = TokenInfo(**row)
        for role, setting in _STANDING.items():
            file = self._home.token_file(role)
            kept = file.read_text().strip() if file.exists() else ""
            self._set_standing(role, getattr(self._settings, setting) or kept or None)
        if self.standing["owner"] == self.standing["agent"]:
            message = "The owner's token and the agent token are the same, so agents would be the owner. Change one."
            raise DeskboxError("invalid_settings", message)
        self._home.announce_tokens(self.standing)

    def identify(self, token: str) -> Principal | None:
        known = self._known.get(_digest(token))
        return Principal(known.role, known.id, known.box_id) if known else None

    def list(self, principal: Principal) -> list[TokenInfo]:
        principal.require_owner("list tokens")
        return list(self._known.values())

    async def create(self, principal: Principal, role: Role, box_id: str | None, name: str) -> NewToken:
        """An agent may make a token for one box, which can do less than its own."""
        principal.require_all_boxes("make tokens")
        if role != "box":
            principal.require_owner(f"make {role} tokens")
        token = _generate(role)
        # The id says which token made it, so that revoking an agent's token also revokes those that the agent made.
        maker = "" if principal.role == "owner" else f"{principal.token_id}."
        info = TokenInfo(id=maker + secrets.token_hex(4), role=role, box_id=box_id, name=name, created_at=time.time())
        values = [info.id, _digest(token), role, box_id, name, info.created_at]
        async with self._writing:
            self._require_unrevoked(principal)
            await self._store.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", values)
            self._require_unrevoked(principal)  # a revoke that began meanwhile deletes the row next
            self._known[_digest(token)] = info
        return NewToken(**info.model_dump(), token=token)

    async def revoke(self, principal: Principal, token_id: str) -> None:
        """A standing token is replaced by a new one."""
        principal.require_owner("revoke tokens")
        revoked = {digest: info for digest, info in self._known.items() if f"{info.id}.".startswith(f"{token_id}.")}
        if not revoked:
            raise DeskboxError("not_found", f"There is no token {token_id!r}. `deskbox token ls` lists them.")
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
        for info in revoked.values():
            for callback in self.on_revoke:
                callback(info.id)
        if role:
            self._revoked.discard(role)
            self._set_standing(role, None)
            self._home.announce_tokens(self.standing)

    def forget_box(self, box_id: str) -> None:
        self._known = {digest: info for digest, info in self._known.items() if info.box_id != box_id}

    def _require_unrevoked(self, principal: Principal) -> None:
        if principal.token_id in self._revoked:
            raise DeskboxError("unauthorized", "This token has been revoked. Ask the owner for another.")

    def _set_standing(self, role: Role, token: str | None) -> None:
        if token is None:
            token = _generate(role)
            write_private(self._home.token_file(role), token + "\n")
        self.standing[role] = token
        self._known[_digest(token)] = TokenInfo(id=role, role=role, name=f"the standing {role} token")
