"""The ASGI application. A request goes to a preview, to the E2B API, or through the guard to MCP or REST."""

import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Callable

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from ..abilities.inside_mcp import InsideMcp
from ..abilities.terminal.registry import Terminals
from ..accounts.accounts import Accounts
from ..api.http.access_log import ROUTE, AccessLog
from ..api.http.asgi import with_header
from ..api.http.audit import with_audit
from ..api.http.forwarded import Forwarding
from ..api.http.listeners import Listeners
from ..api.mcp.serving.endpoints import Endpoints, McpAwareGuard
from ..api.previews.app import Previews
from ..auth.principal import OWNER
from ..base.home import Home
from ..base.lazy import Lazy
from ..box.box import Box
from ..compat import agent_sandbox, openmessage
from ..compat.e2b.app import E2BApp
from ..compat.smyth.container import Container
from ..manager.manager import BoxManager
from ..manager.projects.projects import Projects
from ..manager.token_refresh import TokenRefresher
from .rest import build_rest_app


@contextlib.asynccontextmanager
async def application(
    boxes: BoxManager, projects: Projects, shut_down: Callable[[], None], listeners: Listeners
) -> AsyncIterator[ASGIApp]:
    """Builds the application, and keeps the accounts and the MCP server open while it is in use."""
    container, accounts = Container(boxes), Accounts(boxes)
    rest = with_audit(build_rest_app(boxes, projects, accounts, container, shut_down), boxes)
    mcp = Endpoints(
        boxes.settings.mcp_path,
        Lazy(".mcp", __package__, boxes, accounts, container),
        aliases=agent_sandbox.MCP_ENDPOINTS | openmessage.MCP_ENDPOINTS,
        legacy_client_sets="smyth",  # Smyth's clients are those that open an event stream at /mcp
    )
    inside_mcp = InsideMcp(boxes, Lazy(".inside_mcp", __package__, boxes, accounts))
    for box in boxes.list(OWNER):
        boxes.tasks.spawn(Terminals.resume(box), quiet=True)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if endpoint := mcp.match(scope):
            scope[ROUTE] = "mcp"
        await (endpoint or rest)(scope, receive, send)

    e2b = E2BApp(boxes, McpAwareGuard(route, boxes.settings, boxes.tokens, mcp))
    app: ASGIApp = e2b
    if origins := [origin.lower().rstrip("/") for origin in boxes.settings.allowed_origins]:
        exposed = ["Mcp-Session-Id", "WWW-Authenticate"]
        app = CORSMiddleware(app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed)
    access_log = AccessLog(_with_nosniff(app), boxes.metrics)
    if boxes.settings.idle_exit_seconds:
        boxes.tasks.spawn(_exit_when_idle(boxes, access_log, shut_down), is_long=True)
    app = previews = Previews(boxes, access_log, e2b.ports, lambda listener: listeners.add(app, listener))
    if boxes.settings.trusted_proxies:
        app = Forwarding(app, boxes.settings.trusted_proxies)
    try:
        await accounts.open()
        async with mcp.running(), TokenRefresher(boxes).serving():
            previews.origins.resume()
            inside_mcp.resume()
            yield app
    finally:
        await accounts.close()


def _with_nosniff(app: ASGIApp) -> ASGIApp:
    """Adds `X-Content-Type-Options: nosniff`. Previews bypass this, since their pages may rely on sniffing."""
    return lambda scope, receive, send: app(scope, receive, with_header(send, b"x-content-type-options", b"nosniff"))


async def _exit_when_idle(boxes: BoxManager, access_log: AccessLog, shut_down: Callable[[], None]) -> None:
    while True:
        await access_log.quiet_for(boxes.settings.idle_exit_seconds)
        if not any(map(_needs_a_server, boxes.list(OWNER))) and _lock_out_clients(Home(boxes.settings.home)):
            return shut_down()


def _needs_a_server(box: Box) -> bool:
    # A stopped box whose lease has lapsed holds only files, which the next server deletes in time.
    return box.state != "stopped" or bool(box.record.spec.lease_seconds and box.record.lapsed_at is None)


def _lock_out_clients(home: Home) -> bool:
    """Takes the clients' lock exclusively, and returns whether that succeeded.

    Each client that relies on this server holds the lock shared. We keep it until we exit, so a new client waits for
    that.
    """
    lock = os.open(home.clients_lock, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return False
    return True
