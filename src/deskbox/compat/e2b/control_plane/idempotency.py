"""Idempotency-Key: a repeated request gets the first one's response, even while that is still in progress."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ....api.routing.context import principal_of
from ....base.errors import DeskboxError
from ....manager.manager import BoxManager
from .. import errors

_MAX_ENTRIES = 4096
_MAX_KEY_CHARS = 255


class IdempotencyCache:
    def __init__(self, boxes: BoxManager) -> None:
        self._tasks = boxes.tasks
        self._entries: dict[tuple[str, str], tuple[str, asyncio.Task[object]]] = {}
        """By token and key: a digest of the request, and the task that carries it out."""
        boxes.tokens.on_revoke.append(self._forget)

    async def respond(self, request: Request, create: Callable[[], Awaitable[object]]) -> Response:
        """Runs `create`, or gives its earlier result. A failure is not cached, so that a retry can succeed."""
        if not (key := request.headers.get("idempotency-key")):
            return JSONResponse(await create(), 201)
        if len(key) > _MAX_KEY_CHARS:
            raise DeskboxError("invalid_request", f"An Idempotency-Key has up to {_MAX_KEY_CHARS} characters.")
        digest = hashlib.sha256(request.scope["raw_path"] + b" " + await request.body()).hexdigest()
        token_id = principal_of(request).token_id
        first_digest, task = self._entries.get((token_id, key), (None, None))
        if task is None or (task.done() and task.exception()):
            if len(self._entries) >= _MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
            task = self._tasks.spawn(create(), quiet=True)
            self._entries[token_id, key] = digest, task
        elif first_digest != digest:
            raise errors.key_reused()
        return JSONResponse(await asyncio.shield(task), 201)

    def _forget(self, token_id: str) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if key[0] != token_id}
