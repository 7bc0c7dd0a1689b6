"""The server's lifecycle: lock the home, bind the ports, serve, and shut down cleanly."""

import asyncio
import contextlib
import dataclasses
import errno
import gc
import signal
import socket
import ssl
from collections.abc import Callable

from sse_starlette.sse import AppStatus

from ..api.http.forwarded import reconcile_proxy_settings
from ..api.http.guard import is_loopback
from ..api.http.listeners import DEFAULT_ADDRESS, Listeners, bind
from ..base import logs, workers
from ..base.errors import DeskboxError
from ..base.home import Home, listen_at
from ..base.settings import Settings
from ..compat.agent_sandbox import legacy_ports
from ..manager.manager import BoxManager
from ..manager.projects.projects import Projects
from ..state.clock import Clock
from .app import application


@dataclasses.dataclass(frozen=True)
class Ready:
    """The addresses of a server that has begun to accept requests."""

    url: str
    mcp_url: str
    local_url: str
    """The address that the server listens on. Behind a proxy it differs from `url`."""
    boxes: BoxManager


async def serve(
    settings: Settings, on_ready: Callable[[Ready], None], *, any_port: bool = False, clock: Clock | None = None
) -> None:
    """Runs the server until a signal or the owner stops it. `any_port` picks a free port if the default is taken."""
    settings = reconcile_proxy_settings(settings)
    home = Home(settings.home)
    _check_tls(settings)
    asyncio.get_running_loop().set_exception_handler(logs.report_loop_error)
    stopping = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN or signal_number != signal.SIGHUP:  # nohup is obeyed
            asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    workers.allow_many_descriptors()  # each running box takes a few
    host, port = settings.addr or DEFAULT_ADDRESS
    with home.lock(), contextlib.ExitStack() as sockets:
        if settings.no_auth and not is_loopback(host):
            raise DeskboxError("invalid_settings", "--no-auth works on loopback only. Set MCP_ADDR to 127.0.0.1:PORT.")
        public = sockets.enter_context(_bind(host, port, "Set MCP_ADDR or --addr.", any_port and settings.addr is None))
        legacy_listeners = {
            port: sockets.enter_context(_bind(host, port, "Free that port, or leave out --legacy-ports."))
            for port in (legacy_ports.PORTS if settings.legacy_ports else ())
        }
        private = sockets.enter_context(listen_at(home.api_socket))
        boxes = BoxManager(settings, clock)
        boxes.start_hooks = projects = Projects(boxes)
        await boxes.open()
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(boxes.close)
            listeners = Listeners(settings)
            app = await stack.enter_async_context(application(boxes, projects, stopping.set, listeners))
            stack.push_async_callback(listeners.close)
            for listener in (public, private):
                listeners.add(app, listener)
            for port, listener in legacy_listeners.items():
                listeners.add(legacy_ports.at_port(app, port), listener)
            stack.callback(setattr, AppStatus, "should_exit", True)  # ends the event streams
            # Boxes stop first, so that calls in progress get an error that says what happened to their box.
            stack.push_async_callback(boxes.begin_shutdown, keep_running=settings.keep_boxes)
            local_url = _url(settings, host, public)
            url = settings.public_url or local_url
            ready = Ready(url, url + settings.mcp_path, local_url, boxes)
            home.announce(ready.url, ready.mcp_url)
            home.ballast.refill()  # not before, as starting may have needed its room
            boxes.tasks.spawn(boxes.store.writer.keep_trying())
            gc.freeze()  # objects from start-up live for ever, so the collector need not walk them
            gc.enable()
            on_ready(ready)
            await stopping.wait()


def _bind(host: str, port: int, advice: str, any_port: bool = False) -> socket.socket:
    try:
        return bind(host, port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE and any_port:
            return bind(host, 0)
        reason = str(error.strerror).partition(" (")[0]
        raise DeskboxError("invalid_settings", f"Cannot listen on {host}:{port}: {reason}. {advice}") from None


def _check_tls(settings: Settings) -> None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise DeskboxError("invalid_settings", "DESKBOX_TLS_KEY needs its certificate. Set DESKBOX_TLS_CERT.")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        message = f"Cannot use DESKBOX_TLS_CERT and DESKBOX_TLS_KEY ({error.strerror})."
        raise DeskboxError("invalid_settings", f"{message} They must be a PEM chain and its unencrypted key.") from None


def _url(settings: Settings, host: str, listener: socket.socket) -> str:
    host = "127.0.0.1" if host in ("", "0.0.0.0") else "[::1]" if host == "::" else f"[{host}]" if ":" in host else host
    return f"{'https' if settings.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}{settings.base_path}"
