"""A proxy to the real API server that can simulate an outage, an expired token and an expired watch."""

import asyncio
import contextlib
import re
import socket
import ssl
import threading
from urllib.parse import urlsplit

# The API server's own words. When it says them depends on how full its cache is, so they are said for it.
_EXPIRED = (
    b'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1",'
    b'"metadata":{},"status":"Failure","message":"too old resource version: 1 (875)","reason":"Expired","code":410}}\n'
)


class ApiProxy:
    """The proxy, which accepts plain HTTP on loopback. `requests` has the first line of each request."""

    def __init__(self, cluster):
        self._target, self._trust = urlsplit(cluster.url), ssl.create_default_context(cafile=cluster.folder / "ca.pem")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.requests, self.refusals, self._revoked = [], 0, b"none"
        self._is_cut, self._ages_a_watch, self._open = False, False, set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._join, sock=self._listener))
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self._cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextlib.contextmanager
    def outage(self, token):
        """Simulates an outage. Afterwards `token` is refused, as is every watch until the pods are listed again."""
        self._revoked = token.encode()
        self._cut()
        try:
            yield
        finally:
            self._is_cut, self._ages_a_watch = False, True

    def _cut(self):
        async def cut():
            self._is_cut = True
            for task in self._open:
                task.cancel()
            await asyncio.gather(*self._open, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(cut(), self._loop).result()

    async def _join(self, reader, writer):
        def asked(data):
            return self._on_request(data, writer)

        self._open.add(task := asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            if not self._is_cut:
                far = await asyncio.open_connection(self._target.hostname, self._target.port, ssl=self._trust)
                with contextlib.closing(far[1]):
                    await asyncio.gather(_copy(reader, far[1], asked), _copy(far[0], writer, self._on_response))
        self._open.discard(task)

    def _on_request(self, data, client):
        if line := re.match(rb"[A-Z]+ /\S* HTTP", data):
            self.requests.append(line[0].decode())
            if self._ages_a_watch and b"watch=1" in line[0]:
                client.write(_EXPIRED)
                client.close()
                return b""
            self._ages_a_watch &= not re.match(rb"GET \S+/pods\?", line[0])
        return data.replace(b"Bearer " + self._revoked, b"Bearer expired")

    def _on_response(self, data):
        self.refusals += data.startswith(b"HTTP/1.1 401")
        return data


async def _copy(reader, writer, look):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(look(data))
            await writer.drain()
