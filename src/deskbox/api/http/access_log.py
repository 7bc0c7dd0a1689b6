"""Gives each request an id, counts and logs it, and knows when there last was one."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...base.logs import REQUEST, RequestId
from ...base.metrics import Metrics

ROUTE = "deskbox.route"
"""Where in the scope a door that FastAPI does not serve names its route, from a fixed set."""

_USABLE_ID = re.compile(rb"[\w.:=-]{1,128}")
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "WEBSOCKET"))
_PROBES = ("/healthz", "/readyz", "/metrics")
_STATUS_OF = {"websocket.accept": 101, "websocket.close": 403}
# What nginx calls a request whose client left before any answer.
_CLIENT_LEFT = 499

log = logging.getLogger("deskbox.requests")


class Observer:
    """Previews do not pass it: their headers and their paths are the box's own affair."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._open = 0
        self._last_ended = time.monotonic()
        metrics.open_requests.set_function(lambda: self._open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, given = time.monotonic(), _id_of(scope)
        request, is_answered = RequestId(given.decode()), False

        def marking(message: Message) -> Awaitable[None]:
            nonlocal is_answered
            if not is_answered:
                is_answered = True
                self._note(scope, message.get("status") or _STATUS_OF.get(message["type"], 500), began)
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", given)]
            return send(message)

        before = REQUEST.set(request)
        self._open += 1
        try:
            await self._app(scope, receive, marking)
        finally:
            if not is_answered:
                self._note(scope, _CLIENT_LEFT, began)
            self._open -= 1
            self._last_ended, request.value = time.monotonic(), None
            REQUEST.reset(before)

    async def quiet_for(self, seconds: float) -> None:
        """Returns once no request has been open for this long, and no sooner than that from now."""
        left = seconds
        while left > 0:
            await asyncio.sleep(left)
            left = seconds if self._open else self._last_ended + seconds - time.monotonic()

    def _note(self, scope: Scope, status: int, began: float) -> None:
        seconds, method = time.monotonic() - began, scope.get("method", "WEBSOCKET")
        route = scope.get(ROUTE) or getattr(scope.get("route"), "path", "other")
        self._metrics.requests.labels(method if method in _METHODS else "other", route, status).inc()
        self._metrics.request_seconds.labels(route).observe(seconds)
        if log.isEnabledFor(logging.INFO) and not (route in _PROBES and status == 200):
            # Not the query, which can hold a signature or a code.
            facts = {
                "method": method,
                "path": scope["path"][:300],
                "status": status,
                "seconds": round(seconds, 4),
                "client": (scope.get("client") or [None])[0],
                "token_id": getattr(scope.get("principal"), "token_id", None),
            }
            log.info("%s %a %s", method, facts["path"], status, extra={"facts": facts})


def _id_of(scope: Scope) -> bytes:
    """A proxy's or a client's own is kept, so that one id runs through their logs and ours."""
    for name, value in scope["headers"]:
        if name == b"x-request-id" and _USABLE_ID.fullmatch(value):
            return bytes(value)
    return secrets.token_hex(8).encode()
