"""The ASGI application: a preview, the E2B API, or else the guard and then MCP or REST."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..abilities.terminal.registry import Terminals
from ..accounts.accounts import Accounts
from ..api.http.access_log import ROUTE, Observer
from ..api.http.audit import with_noting
from ..api.http.forwarded import Forwarding
from ..api.http.guard import Guard
from ..api.http.listeners import Listeners
from ..api.mcp.serving.endpoints import Endpoints
from ..api.previews.app import Previews
from ..auth.principal import OWNER
from ..base.lazy import Lazy
from ..compat import agent_sandbox, openmessage
from ..compat.e2b.app import Door
from ..compat.smyth.container import Container
from ..manager.manager import Boxes
from .idle_exit import end_when_idle
from .rest import build_rest_app


@contextlib.asynccontextmanager
async def application(boxes: Boxes, shut_down: Callable[[], None], listeners: Listeners) -> AsyncIterator[ASGIApp]:
    container, accounts = Container(boxes), Accounts(boxes)
    rest = with_noting(build_rest_app(boxes, accounts, container, shut_down), boxes.timeline)
    mcp = Endpoints(
        boxes.settings.mcp_path,
        Lazy(".mcp", __package__, boxes, accounts, container),
        aliases=agent_sandbox.MCP_ENDPOINTS | openmessage.MCP_ENDPOINTS,
        legacy_client_sets="smyth",  # Smyth's clients are those that open an event stream at /mcp
    )
    for box in boxes.list(OWNER):
        boxes.tasks.spawn(Terminals.resume(box), quiet=True)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if endpoint := mcp.match(scope):
            scope[ROUTE] = "mcp"
        await (endpoint or rest)(scope, receive, send)

    e2b = Door(boxes, Guard(route, boxes.settings, boxes.tokens))
    app: ASGIApp = e2b
    if origins := [origin.lower().rstrip("/") for origin in boxes.settings.allowed_origins]:
        app = CORSMiddleware(
            app,
            origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Mcp-Session-Id", "WWW-Authenticate"],
        )
    observer = Observer(_without_sniffing(app), boxes.metrics)
    if boxes.settings.idle_exit_seconds:
        boxes.tasks.spawn(end_when_idle(boxes, observer, shut_down), is_long=True)
    app = previews = Previews(boxes, observer, e2b.ports, lambda listener: listeners.add(app, listener))
    if boxes.settings.trusted_proxies:
        app = Forwarding(app, boxes.settings.trusted_proxies)
    try:
        await accounts.open()
        async with mcp.running():
            previews.origins.resume()
            yield app
    finally:
        await accounts.close()


def _without_sniffing(app: ASGIApp) -> ASGIApp:
    """Not for previews, whose pages may count on a browser guessing a type."""

    async def marked(scope: Scope, receive: Receive, send: Send) -> None:
        def marking(message: Message) -> Awaitable[None]:
            if "status" in message:
                message["headers"] = [*message.get("headers", ()), (b"x-content-type-options", b"nosniff")]
            return send(message)

        await app(scope, receive, marking)

    return marked
