"""Refreshes a sign-in's tokens when an agent in a box asks for it, and answers the agent with placeholders.

A refresh token works once, and many boxes share it. So only the server has it, and makes one refresh at a time.
"""

import asyncio
import collections
import contextlib
import logging
import ssl
import time
import weakref
from collections.abc import AsyncIterator

from pydantic import BaseModel, Field, FiniteFloat

from ..auth.principal import OWNER
from ..base import rpc
from ..base.home import Home, listen_at
from ..state.sign_in import StoredSignIn, placeholder_for, refresh_placeholder, without_signature
from ..state.vault import StoredSecret, Value
from . import secrets
from .manager import BoxManager

_TIMEOUT = 30
# Boxes notice an expiry at about the same time, and share one refresh.
_SHARED_SECONDS = 60
# A provider may lock an account whose refreshes fail in quick succession.
_PAUSE_AFTER_FAILURE = 0.5
_REFUSED = (400, 401)

_Reply = tuple[int, rpc.Fields]

log = logging.getLogger("deskbox")


class _Tokens(BaseModel):
    """A provider's answer. Its other fields are dropped, as one might be a credential."""

    access_token: Value = Field(repr=False)
    refresh_token: str | None = Field(None, repr=False)
    id_token: str | None = Field(None, repr=False)
    expires_in: FiniteFloat = 3600
    scope: str | None = None


class _ErrorDetails(BaseModel):
    code: str | None = None


class _Refusal(_ErrorDetails):
    """A provider's error. OAuth has the code in `error`, and OpenAI in `error.code` or `code`."""

    error: str | _ErrorDetails | None = None

    @property
    def is_grant_invalid(self) -> bool:
        code = (self.error.code if isinstance(self.error, _ErrorDetails) else self.error) or self.code or ""
        return code.lower() == "invalid_grant" or code.lower().startswith("refresh_token_")


class TokenRefresher:
    def __init__(self, boxes: BoxManager) -> None:
        self._boxes = boxes
        self._locks: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)
        self._latest: dict[str, tuple[float, _Tokens]] = {}
        """By placeholder, the time and the result of the last refresh."""
        self._box_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._updates = weakref.WeakValueDictionary[str, asyncio.Task[None]]()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Takes the egress worker's requests."""
        server = await asyncio.start_unix_server(
            self._serve, sock=listen_at(Home(self._boxes.settings.home).refresh_socket)
        )
        try:
            yield
        finally:
            server.close()
            for lock in list(self._locks.values()):  # a refresh that is cut short would lose the sign-in
                await lock.acquire()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            request, _ = await rpc.read(reader)
            # A box waits for its own requests first, so one that floods the server delays no other box's refresh.
            async with self._box_locks.setdefault(request["box_id"], asyncio.Lock()):
                if reader.at_eof():
                    return
                async with self._locks[request["placeholder"]]:
                    status, body = await self._answer(request)
                if status != 200:
                    await asyncio.sleep(_PAUSE_AFTER_FAILURE)
                elif update := self._updates.get(request["box_id"]):
                    await asyncio.wait([update])  # the agent is about to use the new token
            if not writer.is_closing():
                writer.write(rpc.encode({"status": status, "body": body}))

    async def _answer(self, request: rpc.Fields) -> _Reply:
        placeholder = request["placeholder"]
        if not ((secret := self._find(placeholder)) and (sign_in := secret.sign_in)):
            return _error(400, "invalid_grant", "The owner has signed out.")
        when, tokens = self._latest.get(placeholder, (0, None))
        if not (tokens and tokens.access_token == secret.value and 0 <= time.time() - when < _SHARED_SECONDS):
            client_id = request["client"].get("client_id")
            status, answer = await _ask_provider(sign_in, request)
            # The box chooses the client, and a provider also calls a grant invalid if it is another client's.
            if isinstance(answer, _Refusal) and answer.is_grant_invalid and sign_in.client_id in (None, client_id):
                await self._store(sign_in, None, client_id)
                return _error(status, "invalid_grant", "The sign-in has ended. Start the agent again to renew it.")
            if status in _REFUSED:
                advice = "If that goes on, sign in again with `deskbox sign-in`."
                return _error(status, "invalid_request", f"{sign_in.token_url} refused this refresh. {advice}")
            if not isinstance(answer, _Tokens):
                problem = f"answered with status {status} and no token" if status else "cannot be reached"
                log.warning("A sign-in was not refreshed: %s %s.", sign_in.token_url, problem)
                return _error(502, "temporarily_unavailable", f"{sign_in.token_url} {problem}. Try again.")
            tokens = answer
            await self._store(sign_in, tokens, client_id)
            self._update_boxes(placeholder)
            self._latest[placeholder] = (when := time.time()), tokens
        body = {
            "token_type": "Bearer",
            "access_token": placeholder_for(tokens.access_token, placeholder),
            "refresh_token": refresh_placeholder(placeholder),
            "id_token": without_signature(tokens.id_token),
            "expires_in": round(when + tokens.expires_in - time.time()),
            "scope": tokens.scope,
        }
        return 200, {name: value for name, value in body.items() if value is not None}

    def _find(self, placeholder: str) -> StoredSecret | None:
        return next((each for each in self._boxes.vault.all.values() if each.placeholder == placeholder), None)

    async def _store(self, before: StoredSignIn, tokens: _Tokens | None, client_id: str | None) -> None:
        """Saves the result of a refresh, unless the owner has signed out or in meanwhile."""
        vault, writer = self._boxes.vault, self._boxes.store.writer
        async with vault.lock:
            for name, secret in vault.all.items():
                if secret.sign_in and secret.sign_in.refresh_token == before.refresh_token:
                    vault.enforce(vault.all | {name: _refreshed(secret, secret.sign_in, tokens, client_id)}, writer)
        await writer.flush()

    def _update_boxes(self, placeholder: str) -> None:
        """Starts giving the egress worker the new token, for each box that has the sign-in."""
        secret = self._find(placeholder)
        for box in self._boxes.list(OWNER):
            if secret and secret.is_bound_to(box.record):
                self._updates[box.record.id] = self._boxes.tasks.spawn(secrets.apply_to(box), quiet=True)


async def _ask_provider(sign_in: StoredSignIn, request: rpc.Fields) -> tuple[int, _Tokens | _Refusal | None]:
    """Returns the status, which is 0 if there was no answer, and the answer if it can be read."""
    import httpx2

    fields = request["client"] | {"grant_type": "refresh_token", "refresh_token": sign_in.refresh_token}
    body = {"json" if request["is_json"] else "data": fields}
    headers = {"User-Agent": request["user_agent"].encode("latin-1")}
    status = 0
    # No exception's text is logged or passed on, as it could quote a token.
    with contextlib.suppress(httpx2.HTTPError, OSError, ValueError):
        context = await asyncio.to_thread(ssl.create_default_context)
        async with asyncio.timeout(_TIMEOUT), httpx2.AsyncClient(verify=context, timeout=None) as client:
            response = await client.post(sign_in.token_url, headers=headers, **body)
        if (status := response.status_code) in _REFUSED:
            return status, _Refusal.model_validate_json(response.content)
        return status, _Tokens.model_validate_json(response.raise_for_status().content)
    return status, None


def _refreshed(
    secret: StoredSecret, sign_in: StoredSignIn, tokens: _Tokens | None, client_id: str | None
) -> StoredSecret:
    if tokens is None:
        return secret.model_copy(update={"sign_in": sign_in.model_copy(update={"is_expired": True})})
    changes = {
        "refresh_token": tokens.refresh_token or sign_in.refresh_token,
        "id_token": without_signature(tokens.id_token) or sign_in.id_token,
        "expires_at": time.time() + tokens.expires_in,
        "client_id": client_id,
        "is_expired": False,
    }
    return secret.model_copy(update={"value": tokens.access_token, "sign_in": sign_in.model_copy(update=changes)})


def _error(status: int, code: str, description: str) -> _Reply:
    return status, {"error": code, "error_description": f"Deskbox: {description}"}
