"""envd's endpoints, and the adapters to them from Connect's kinds of call: unary, client stream, server stream."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as ASGIScope

from .....abilities.files.paths import Scope
from .....api.http.audit import mark_read_only
from .....api.routing.context import while_connected
from .....api.routing.streaming import UNBUFFERED_HEADERS, Stream
from .....base import json_limits
from .....base.errors import DeskboxError
from ..gateway import sandbox_of
from . import commands, connect, files, messages
from .messages import Message, Reply, scope_of, user_in

Endpoint = Callable[[Request], Awaitable[Response]]

_Message = TypeVar("_Message", bound=Message)

_JSON = "application/json"
_MAX_FRAME_BYTES = 8 << 20


def _unary(model: type[_Message], method: Callable[[Scope, _Message], Awaitable[Reply]]) -> Endpoint:
    async def handle(request: Request) -> Response:
        _require_type(request, _JSON)
        try:
            message = model.parse(await request.body())
            with while_connected(request):
                body, status = await method(await _scope_of(request), message), 200
        except DeskboxError as error:
            body, status = connect.error_and_status(error)
        return Response(connect.encoded(body), status, media_type=_JSON)

    return handle


def _client_stream(
    model: type[_Message], method: Callable[[Scope, AsyncIterator[_Message]], Awaitable[Reply]]
) -> Endpoint:
    async def handle(request: Request) -> Response:
        _require_type(request, connect.STREAM_TYPE)
        try:
            async with contextlib.aclosing(_messages(request, model)) as received:
                body = connect.frame(await method(await _scope_of(request), received)) + connect.end_frame()
        except DeskboxError as error:
            body = connect.end_frame(error)
        return Response(body, media_type=connect.STREAM_TYPE)

    return handle


def _server_stream(model: type[_Message], method: Callable[[Scope, _Message], AsyncGenerator[Reply]]) -> Endpoint:
    return _timed_server_stream(model, lambda scope, message, _: method(scope, message))


def _timed_server_stream(
    model: type[_Message], method: Callable[[Scope, _Message, float | None], AsyncGenerator[Reply]]
) -> Endpoint:

    async def frames(request: Request) -> AsyncGenerator[bytes]:
        try:
            timeout = connect.seconds_in(request.headers.get("connect-timeout-ms"))
            clock = sandbox_of(request).run_clock
            deadline = timeout and clock.now() + timeout
            message = await _only_message(request, model)
            async with contextlib.aclosing(method(await _scope_of(request), message, timeout)) as replies:
                reply: Reply | None = await anext(replies)
                while reply is not None:
                    yield connect.frame(reply)
                    async with clock.timeout(deadline and deadline - clock.now()):
                        reply = await anext(replies, None)
        except TimeoutError:
            yield connect.end_frame(DeskboxError("timeout", "The call ran out of time"))
        except DeskboxError as error:
            yield connect.end_frame(error)
        else:
            yield connect.end_frame()

    async def handle(request: Request) -> Response:
        _require_type(request, connect.STREAM_TYPE)
        return await Stream.of(frames(request), connect.STREAM_TYPE, UNBUFFERED_HEADERS)

    return handle


def _require_type(request: Request, expected: str) -> None:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != expected:
        raise DeskboxError("unsupported", f"Deskbox speaks only Connect's JSON codec. Send {expected}.")


async def _scope_of(request: Request) -> Scope:
    user = user_in(request.headers.get("authorization", ""))
    return await scope_of(sandbox_of(request), user)


async def _messages(request: Request, model: type[_Message]) -> AsyncGenerator[_Message]:
    frames = connect.Frames(_MAX_FRAME_BYTES)
    async for data in request.stream():
        for message in frames.feed(data):
            json_limits.check_request(message)
            yield model.parse(message)
            await asyncio.sleep(0)  # one chunk can hold thousands
    frames.end()


async def _only_message(request: Request, model: type[_Message]) -> _Message:
    async with contextlib.aclosing(_messages(request, model)) as received:
        if (message := await anext(received, None)) is None or await anext(received, None) is not None:
            raise DeskboxError("invalid_request", "This call takes exactly one message.")
    return message


_PROCESS, _FILESYSTEM = "POST /process.Process", "POST /filesystem.Filesystem"
_ENDPOINTS: dict[str, Endpoint] = {
    f"{_PROCESS}/Start": _timed_server_stream(messages.Start, commands.start),
    f"{_PROCESS}/Connect": _server_stream(messages.ProcessRequest, commands.connect),
    f"{_PROCESS}/List": _unary(messages.Message, commands.list_all),
    f"{_PROCESS}/Update": _unary(messages.Update, commands.update),
    f"{_PROCESS}/SendInput": _unary(messages.SendInput, commands.send_input),
    f"{_PROCESS}/StreamInput": _client_stream(messages.StreamInput, commands.stream_input),
    f"{_PROCESS}/CloseStdin": _unary(messages.ProcessRequest, commands.close_stdin),
    f"{_PROCESS}/SendSignal": _unary(messages.SendSignal, commands.send_signal),
    f"{_FILESYSTEM}/Stat": _unary(messages.PathRequest, files.describe),
    f"{_FILESYSTEM}/ListDir": _unary(messages.ListDir, files.list_directory),
    f"{_FILESYSTEM}/MakeDir": _unary(messages.PathRequest, files.make_directory),
    f"{_FILESYSTEM}/Move": _unary(messages.Move, files.move),
    f"{_FILESYSTEM}/Remove": _unary(messages.PathRequest, files.remove),
    f"{_FILESYSTEM}/WatchDir": _server_stream(messages.Watch, files.watch_directory),
    f"{_FILESYSTEM}/CreateWatcher": _unary(messages.Watch, files.create_watcher),
    f"{_FILESYSTEM}/GetWatcherEvents": _unary(messages.WatcherRequest, files.watcher_events),
    f"{_FILESYSTEM}/RemoveWatcher": _unary(messages.WatcherRequest, files.remove_watcher),
    "GET /files": files.download,
    "POST /files": files.upload,
}
_READ_ONLY = {"Connect", "List", "Stat", "ListDir", "WatchDir", "CreateWatcher", "GetWatcherEvents", "RemoveWatcher"}
"""The methods that change nothing, and so stay out of the timeline."""


def build() -> ASGIApp:
    async def serve(scope: ASGIScope, receive: Receive, send: Send) -> None:
        name = f"{scope['method']} {scope['route_path']}"
        if name not in _ENDPOINTS:
            raise DeskboxError("not_found", f"Deskbox's envd has no {name[:200]}.")
        if name.rpartition("/")[2] in _READ_ONLY:
            mark_read_only()
        response = await _ENDPOINTS[name](Request(scope, receive))
        await response(scope, receive, send)

    return serve
