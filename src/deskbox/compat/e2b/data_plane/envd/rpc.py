"""Connect's kinds of call, over HTTP."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response

from .....abilities.files.paths import Scope
from .....api.http.audit import only_reads
from .....api.routing.context import while_connected
from .....api.routing.streaming import UNBUFFERED, Stream
from .....base.errors import DeskboxError
from ..context import visit_of
from . import connect, users
from .messages import Answer, Message

Endpoint = Callable[[Request], Awaitable[Response]]

_Message = TypeVar("_Message", bound=Message)

_JSON = "application/json"


def reading(endpoint: Endpoint) -> Endpoint:
    """It changes nothing, and so stays out of the timeline."""

    def answer(request: Request) -> Awaitable[Response]:
        only_reads()
        return endpoint(request)

    return answer


def unary(shape: type[_Message], method: Callable[[Scope, _Message], Awaitable[Answer]]) -> Endpoint:
    async def answer(request: Request) -> Response:
        _require_type(request, _JSON)
        try:
            message = shape.parse(await request.body())
            with while_connected(request):
                body, status = await method(await _scope_of(request), message), 200
        except DeskboxError as error:
            body, status = connect.failure(error)
        return Response(connect.encoded(body), status, media_type=_JSON)

    return answer


def receiving(shape: type[_Message], method: Callable[[Scope, AsyncIterator[_Message]], Awaitable[Answer]]) -> Endpoint:
    async def answer(request: Request) -> Response:
        _require_type(request, connect.STREAM_TYPE)
        try:
            async with contextlib.aclosing(_messages(request, shape)) as received:
                body = connect.frame(await method(await _scope_of(request), received)) + connect.last_frame()
        except DeskboxError as error:
            body = connect.last_frame(error)
        return Response(body, media_type=connect.STREAM_TYPE)

    return answer


def streaming(shape: type[_Message], method: Callable[[Scope, _Message], AsyncGenerator[Answer]]) -> Endpoint:
    return timed_streaming(shape, lambda scope, message, _: method(scope, message))


def timed_streaming(
    shape: type[_Message], method: Callable[[Scope, _Message, float | None], AsyncGenerator[Answer]]
) -> Endpoint:
    """`method` is told the call's timeout."""

    async def frames(request: Request) -> AsyncGenerator[bytes]:
        try:
            timeout = connect.seconds_in(request.headers.get("connect-timeout-ms"))
            deadline = timeout and asyncio.get_running_loop().time() + timeout
            message = await _only_message(request, shape)
            async with contextlib.aclosing(method(await _scope_of(request), message, timeout)) as answers:
                following: Answer | None = await anext(answers)
                while following is not None:
                    yield connect.frame(following)
                    async with asyncio.timeout_at(deadline):
                        following = await anext(answers, None)
        except TimeoutError:
            yield connect.last_frame(DeskboxError("timeout", "The call ran out of time"))
        except DeskboxError as error:
            yield connect.last_frame(error)
        else:
            yield connect.last_frame()

    async def answer(request: Request) -> Response:
        _require_type(request, connect.STREAM_TYPE)
        return await Stream.of(frames(request), connect.STREAM_TYPE, UNBUFFERED)

    return answer


def _require_type(request: Request, wanted: str) -> None:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != wanted:
        raise DeskboxError("unsupported", f"Deskbox speaks only Connect's JSON codec. Send {wanted}.")


async def _scope_of(request: Request) -> Scope:
    user = users.user_in(request.headers.get("authorization", ""))
    return await users.scope_of(visit_of(request.scope).box, user)


async def _messages(request: Request, shape: type[_Message]) -> AsyncGenerator[_Message]:
    frames = connect.Frames(visit_of(request.scope).box.settings.max_body_mb << 20)
    async for data in request.stream():
        for message in frames.feed(data):
            yield shape.parse(message)
    frames.end()


async def _only_message(request: Request, shape: type[_Message]) -> _Message:
    found = []
    async with contextlib.aclosing(_messages(request, shape)) as received:
        async for message in received:
            found.append(message)
            if len(found) > 1:
                break
    if len(found) != 1:
        raise DeskboxError("invalid_request", "This call takes exactly one message.")
    return found[0]
