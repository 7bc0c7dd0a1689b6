"""Carrying one request into a box, and its response out."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine

from starlette.types import Receive, Scope, Send

from ...base.errors import DeskboxError
from ...box.box import Box
from ...transport import Stream
from .headers import Rewriter
from .keys import EDITOR
from .pool import Pool
from .responses import BadResponseError, Response

# A first build, or a long poll, can take minutes.
_HEAD_TIMEOUT = 300
# Most requests are over before this, and are spared the cost of a watcher.
_WATCH_AFTER = 0.05
_REPEATABLE = ("GET", "HEAD", "OPTIONS")
_READ = 256 << 10


class Relay:
    def __init__(
        self, pool: Pool, box: Box, rewriter: Rewriter, receive: Receive, send: Send, cancel: Callable[[], None]
    ) -> None:
        """`cancel` ends the run, and is called when the client hangs up."""
        self.has_answered = False
        self._pool, self._box, self._rewriter, self._target = pool, box, rewriter, rewriter.target
        self._receive, self._send, self._cancel = receive, send, cancel
        self._helpers: list[asyncio.Task[None]] = []
        self._is_all_sent = False

    async def run(self, scope: Scope, path: bytes, upgraded: Stream | None) -> None:
        """`upgraded` is the client's own connection, if it asks for a WebSocket."""
        headers, method = self._rewriter.inward(scope["headers"]), scope["method"]
        is_chunked = not upgraded and any(name == b"transfer-encoding" for name, _ in scope["headers"])
        has_body = is_chunked or (not upgraded and any(name == b"content-length" for name, _ in headers))
        if upgraded:
            headers += [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
        if is_chunked:
            headers.append((b"transfer-encoding", b"chunked"))
        path += b"?" + scope["query_string"] if scope["query_string"] else b""
        head = b"%s %s HTTP/1.1\r\n%s\r\n" % (method.encode(), path, b"".join(b"%s: %s\r\n" % each for each in headers))
        stream = self._pool.reuse(self._target)
        while True:
            may_repeat = stream is not None and method in _REPEATABLE and not has_body
            stream = stream or await self._pool.connect(self._box, self._target)
            response = Response(stream[0], is_to_head=method == "HEAD")
            try:
                stream[1].write(head)
                if has_body:
                    self._help(self._send_body(stream[1], is_chunked))
                return await self._answer(stream, response, has_body, upgraded)
            except (BadResponseError, OSError) as error:
                if response.has_begun or not may_repeat or isinstance(error, TimeoutError):
                    raise self._failure(error) from None
            finally:
                for helper in self._helpers:
                    helper.cancel()
                if response.is_reusable and self._is_all_sent and not upgraded:
                    self._pool.keep(self._target, stream)
                else:
                    self._pool.drop(self._target, stream, gently=response.is_complete)
            stream = None  # the program closed a kept tunnel just as we used it

    async def _answer(self, stream: Stream, response: Response, has_body: bool, upgraded: Stream | None) -> None:
        self._is_all_sent = not has_body
        watching = asyncio.get_running_loop().call_later(_WATCH_AFTER, lambda: has_body or self._help(self._watch()))
        try:
            async with asyncio.timeout(None if has_body else _HEAD_TIMEOUT) as self._waiting:
                await response.read_head()
            if response.status == 101 and not upgraded:
                raise BadResponseError("switched protocols unasked")
            headers, self.has_answered = self._rewriter.outward(response.headers), True
            await self._send({"type": "http.response.start", "status": response.status, "headers": headers})
            more = True
            while more:
                body, more = await response.read_body(), not response.is_complete
                await self._send({"type": "http.response.body", "body": body, "more_body": more})
        finally:
            watching.cancel()
        if upgraded and response.status == 101:
            both = self._help(_copy(upgraded[0], stream[1])), self._help(_copy(stream[0], upgraded[1]))
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)

    def _help(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._helpers.append(asyncio.create_task(work))
        return self._helpers[-1]

    async def _send_body(self, writer: asyncio.StreamWriter, is_chunked: bool) -> None:
        """Beside the reading of the response, which may come first, or in step with it."""
        with contextlib.suppress(OSError):  # the reading reports it
            while not self._is_all_sent:
                message = await self._receive()
                if message["type"] == "http.disconnect":
                    return self._cancel()
                if body := message["body"]:
                    writer.write(b"%x\r\n%s\r\n" % (len(body), body) if is_chunked else body)
                if not message["more_body"]:
                    writer.write(b"0\r\n\r\n" if is_chunked else b"")
                    self._is_all_sent = True
                if not (self.has_answered or self._waiting.expired()):
                    self._waiting.reschedule(asyncio.get_running_loop().time() + _HEAD_TIMEOUT)
                await writer.drain()
        return await self._watch()

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._cancel()

    def _failure(self, error: Exception) -> DeskboxError:
        if self._box.state != "running":
            return self._box.unusable()
        who = "VS Code" if self._target.port == EDITOR else f"The program on port {self._target.port}"
        who += f" in box {self._box.name!r}"
        if isinstance(error, TimeoutError):
            return DeskboxError("timeout", f"{who} did not answer in {_HEAD_TIMEOUT} s. Look at its output.")
        what = error if isinstance(error, BadResponseError) else "broke the connection before it had answered"
        return DeskboxError("service_failed", f"{who} {what}. Its output may say more.")


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while (data := await reader.read(_READ)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
