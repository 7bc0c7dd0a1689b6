"""The sockets that the server answers on."""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp

from ...base.settings import Settings
from .uvicorn_internals import BoundedHttp, ListenerServer, Upgrade

DEFAULT_ADDRESS = "127.0.0.1", 8080

# Longer than common proxies and clients keep a connection, so that it is never we who close one as it is reused.
_KEEP_ALIVE = 620
_GOODBYE_SECONDS = 2


def bind(host: str, port: int) -> socket.socket:
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, dualstack_ipv6=both, backlog=2048)


class Listeners:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._closing = asyncio.Event()
        self._serving: list[asyncio.Task[None]] = []

    def add(self, app: ASGIApp, listener: socket.socket) -> None:
        settings, secure = self._settings, listener.family != socket.AF_UNIX
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            http=BoundedHttp,
            ws=Upgrade,
            ws_max_size=settings.max_body_mb << 20,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_GOODBYE_SECONDS,
            ssl_certfile=settings.tls_cert if secure else None,
            ssl_keyfile=settings.tls_key if secure else None,
        )
        self._serving.append(asyncio.create_task(ListenerServer(config, self._closing).serve([listener])))

    async def close(self) -> None:
        self._closing.set()
        await asyncio.gather(*self._serving)
