"""The sockets that the server listens on."""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp

from ...base.settings import Settings
from .uvicorn_internals import BoundedHttp, ListenerServer, Upgrade

DEFAULT_ADDRESS = "127.0.0.1", 8080

# Longer than common proxies and clients keep a connection, so that we never close one just as they reuse it.
_KEEP_ALIVE_TIMEOUT = 620
_SHUTDOWN_TIMEOUT = 2


def bind(host: str, port: int) -> socket.socket:
    """Returns a listening socket. An empty host means every interface, over both IPv4 and IPv6."""
    is_dual_stack = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual_stack or ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, dualstack_ipv6=is_dual_stack, backlog=2048)


class Listeners:
    """Runs one uvicorn server for each listening socket."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._closing = asyncio.Event()
        self._serving: list[asyncio.Task[None]] = []

    def add(self, app: ASGIApp, listener: socket.socket) -> None:
        settings, may_use_tls = self._settings, listener.family != socket.AF_UNIX
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            http=BoundedHttp,
            ws=Upgrade,
            ws_max_size=settings.max_body_mb << 20,
            ws_per_message_deflate=False,  # one read of a socket could unpack to hundreds of megabytes
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_TIMEOUT,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
            ssl_certfile=settings.tls_cert if may_use_tls else None,
            ssl_keyfile=settings.tls_key if may_use_tls else None,
        )
        self._serving.append(asyncio.create_task(ListenerServer(config, self._closing).serve([listener])))

    async def close(self) -> None:
        self._closing.set()
        await asyncio.gather(*self._serving)
