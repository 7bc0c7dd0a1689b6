"""Request ids, request metrics and the access log."""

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
"""The scope key under which an API that FastAPI does not serve names its route. The names are metric labels."""

_VALID_ID = re.compile(rb"[\w.:=-]{1,128}")
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "WEBSOCKET"))
_PROBES = ("/healthz", "/readyz", "/metrics")
_WEBSOCKET_STATUSES = {"websocket.accept": 101, "websocket.close": 403}
# nginx's status for a request whose client disconnected before the response.
_CLIENT_DISCONNECTED = 499

log = logging.getLogger("deskbox.requests")


class AccessLog:
    """Middleware that gives each request an id, counts and logs it, and tracks when the server was last busy.

    Previews bypass it, since their headers and paths belong to the box.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._in_flight = 0
        self._last_ended = time.monotonic()
        metrics.open_requests.set_function(lambda: self._in_flight)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, request_id = time.monotonic(), _request_id(scope)
        request, has_responded = RequestId(request_id.decode()), False

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal has_responded
            if not has_responded:
                has_responded = True
                self._record(scope, message.get("status") or _WEBSOCKET_STATUSES.get(message["type"], 500), started)
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            return send(message)

        reset_token = REQUEST.set(request)
        self._in_flight += 1
        try:
            await self._app(scope, receive, send_with_id)
        finally:
            if not has_responded:
                self._record(scope, _CLIENT_DISCONNECTED, started)
            self._in_flight -= 1
            self._last_ended, request.value = time.monotonic(), None
            REQUEST.reset(reset_token)

    async def quiet_for(self, seconds: float) -> None:
        """Waits until no request has been open for this long, and for at least this long from now."""
        remaining = seconds
        while remaining > 0:
            await asyncio.sleep(remaining)
            remaining = seconds if self._in_flight else self._last_ended + seconds - time.monotonic()

    def _record(self, scope: Scope, status: int, started: float) -> None:
        seconds, method = time.monotonic() - started, scope.get("method", "WEBSOCKET")
        route = scope.get(ROUTE) or getattr(scope.get("route"), "path", "other")
        self._metrics.requests.labels(method if method in _METHODS else "other", route, status).inc()
        self._metrics.request_seconds.labels(route).observe(seconds)
        if log.isEnabledFor(logging.INFO) and not (route in _PROBES and status == 200):
            # The query string is left out, since it can hold a signature or a code.
            fields = {
                "method": method,
                "path": scope["path"][:300],
                "status": status,
                "seconds": round(seconds, 4),
                "client": (scope.get("client") or [None])[0],
                "token_id": getattr(scope.get("principal"), "token_id", None),
            }
            log.info("%s %a %s", method, fields["path"], status, extra={"facts": fields})


def _request_id(scope: Scope) -> bytes:
    """Returns the request's id. One from a proxy or client is kept, so that the same id is in their logs and ours."""
    for name, value in scope["headers"]:
        if name == b"x-request-id" and _VALID_ID.fullmatch(value):
            return bytes(value)
    return secrets.token_hex(8).encode()
