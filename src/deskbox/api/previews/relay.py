"""The reverse proxy for one request: it sends the request into a box, and streams the response out."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Coroutine

from starlette.types import Receive, Scope, Send

from ...base.errors import DeskboxError
from ...box.box import Box
from ...transport import Stream
from ..http.asgi import WATCH_DELAY, DelayedTask, cancel_on_disconnect
from .headers import HeaderRewriter
from .keys import EDITOR
from .pool import ConnectionPool
from .responses import BadResponseError, ResponseReader

# A first build, or a long poll, can take minutes.
_HEAD_TIMEOUT = 300
_RETRYABLE_METHODS = ("GET", "HEAD", "OPTIONS")
_CHUNK_BYTES = 256 << 10


@dataclasses.dataclass
class Relay:
    pool: ConnectionPool
    box: Box
    rewriter: HeaderRewriter
    receive: Receive
    send: Send
    cancel: Callable[[], None]
    """Ends the run, and is called when the client disconnects."""
    has_responded: bool = False
    _is_request_sent: bool = False
    _tasks: list[asyncio.Task[None]] = dataclasses.field(default_factory=list)

    async def run(self, scope: Scope, url: bytes, upgraded: Stream | None) -> None:
        """Relays the request and its response. `upgraded` is the client's own connection, if it wants a WebSocket."""
        headers, method = self.rewriter.request_headers(scope["headers"]), scope["method"]
        is_chunked = not upgraded and any(name == b"transfer-encoding" for name, _ in scope["headers"])
        has_body = is_chunked or (not upgraded and any(name == b"content-length" for name, _ in headers))
        if upgraded:
            headers += [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
        if is_chunked:
            headers.append((b"transfer-encoding", b"chunked"))
        head = b"%s %s HTTP/1.1\r\n%s\r\n" % (method.encode(), url, b"".join(b"%s: %s\r\n" % each for each in headers))
        target = self.rewriter.target
        stream = self.pool.reuse(target)
        while True:
            may_retry = stream is not None and method in _RETRYABLE_METHODS and not has_body
            stream = stream or await self.pool.connect(self.box, target)
            response = ResponseReader(stream[0], is_head_request=method == "HEAD")
            try:
                stream[1].write(head)
                if has_body:
                    self._spawn(self._send_body(stream[1], is_chunked))
                return await self._relay_response(stream, response, has_body, upgraded)
            except (BadResponseError, OSError) as error:
                if response.has_begun or not may_retry or isinstance(error, TimeoutError):
                    raise self._failure(error) from None
            finally:
                for task in self._tasks:
                    task.cancel()
                if response.is_reusable and self._is_request_sent and not upgraded:
                    self.pool.release(target, stream)
                else:
                    self.pool.close(target, stream, gracefully=response.is_complete)
            stream = None  # the program closed a pooled connection just as we reused it

    async def _relay_response(
        self, stream: Stream, response: ResponseReader, has_body: bool, upgraded: Stream | None
    ) -> None:
        self._is_request_sent = not has_body
        # `_send_body` watches the connection itself.
        with contextlib.nullcontext() if has_body else contextlib.closing(DelayedTask(WATCH_DELAY, self._watch)):
            async with self.box.run_clock.timeout(None if has_body else _HEAD_TIMEOUT) as self._head_timeout:
                await response.read_head()
            if response.status == 101 and not upgraded:
                raise BadResponseError("switched protocols unasked")
            headers, self.has_responded = self.rewriter.response_headers(response.headers), True
            await self.send({"type": "http.response.start", "status": response.status, "headers": headers})
            more = True
            while more:
                body, more = await response.read_body(), not response.is_complete
                await self.send({"type": "http.response.body", "body": body, "more_body": more})
        if upgraded and response.status == 101:
            both = self._spawn(_copy(upgraded[0], stream[1])), self._spawn(_copy(stream[0], upgraded[1]))
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    async def _send_body(self, writer: asyncio.StreamWriter, is_chunked: bool) -> None:
        # This runs concurrently with reading the response, which may begin before the body ends.
        with contextlib.suppress(OSError):  # reading the response reports it
            while not self._is_request_sent:
                message = await self.receive()
                if message["type"] == "http.disconnect":
                    return self.cancel()
                if body := message["body"]:
                    writer.write(b"%x\r\n%s\r\n" % (len(body), body) if is_chunked else body)
                if not message["more_body"]:
                    writer.write(b"0\r\n\r\n" if is_chunked else b"")
                    self._is_request_sent = True
                self._head_timeout.restart(_HEAD_TIMEOUT)
                await writer.drain()
        return await self._watch()

    async def _watch(self) -> None:
        await cancel_on_disconnect(self.receive, self.cancel)

    def _failure(self, error: Exception) -> DeskboxError:
        if self.box.state != "running":
            return self.box.unusable()
        port = self.rewriter.target.port
        program = "VS Code" if port == EDITOR else f"The program on port {port}"
        program += f" in box {self.box.name!r}"
        if isinstance(error, TimeoutError):
            return DeskboxError("timeout", f"{program} did not answer in {_HEAD_TIMEOUT} s. Look at its output.")
        problem = error if isinstance(error, BadResponseError) else "broke the connection before it had answered"
        return DeskboxError("service_failed", f"{program} {problem}. Its output may say more.")


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while (data := await reader.read(_CHUNK_BYTES)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
