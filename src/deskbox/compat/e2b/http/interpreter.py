"""Port 49999 of a sandbox: the code interpreter."""

import contextlib
from collections.abc import AsyncGenerator, Iterable
from typing import TypeVar

import pydantic
import pydantic_core
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from ....abilities.code import Cell, Interpreter
from ....abilities.files import paths
from ....api.rest.context import Stream, while_connected
from ....api.rest.progress import LINES
from ....base.errors import DeskboxError
from ....base.validation import first_problem
from ....box.requests import home_of
from ....manager.manager import Boxes
from .. import errors
from .. import interpreter as shapes
from .context import visit_of

_Body = TypeVar("_Body", bound=pydantic.BaseModel)


def build(boxes: Boxes) -> ASGIApp:
    return Router(
        [
            Route("/execute", _execute, methods=["POST"]),
            Route("/contexts", _create_context, methods=["POST"]),
            Route("/contexts", _list_contexts, methods=["GET"]),
            Route("/contexts/{id}", _remove_context, methods=["DELETE"]),
            Route("/contexts/{id}/restart", _restart_context, methods=["POST"]),
        ],
        redirect_slashes=False,
    )


async def _interpreter_of(request: Request) -> Interpreter:
    visit = visit_of(request.scope)
    return await Interpreter.of(paths.Scope(visit.box, await home_of(visit.box), None), visit.principal)


async def _body(request: Request, model: type[_Body]) -> _Body:
    try:
        return model.model_validate_json(await request.body() or b"{}")
    except pydantic.ValidationError as error:
        raise DeskboxError("invalid_request", first_problem(error, "The body")) from None


async def _execute(request: Request) -> Response:
    cell = (await _body(request, shapes.Execute)).cell()
    with while_connected(request):
        return await Stream.of(_lines(await _interpreter_of(request), cell), LINES, {"X-Accel-Buffering": "no"})


async def _lines(interpreter: Interpreter, cell: Cell) -> AsyncGenerator[bytes]:
    def encoded(lines: Iterable[shapes.Line]) -> bytes:
        # In ASCII, as the SDK ends a line at U+2028 too.
        return b"".join(pydantic_core.to_json(line, ensure_ascii=True) + b"\n" for line in lines)

    run, alive = await interpreter.start(cell), encoded([{"type": "keepalive"}])
    try:
        yield alive
        async with contextlib.aclosing(run.follow()) as batches:
            async for batch in batches:
                yield encoded(map(shapes.line_of, batch)) or alive
        yield encoded(shapes.last_lines(run.error, run.ending))
    except DeskboxError as error:
        if errors.is_dead(error):  # when the connection breaks, the SDK asks whether the sandbox is gone
            raise
        yield encoded([shapes.failure_of(error)])
    finally:
        run.abandon()


async def _create_context(request: Request) -> Response:
    body = await _body(request, shapes.NewContext)
    context = await (await _interpreter_of(request)).create(None, shapes.language_of(body.language), body.cwd, {})
    return JSONResponse(shapes.context_of(context))


async def _list_contexts(request: Request) -> Response:
    return JSONResponse([shapes.context_of(each) for each in await (await _interpreter_of(request)).list_all()])


async def _remove_context(request: Request) -> Response:
    await (await _interpreter_of(request)).close(request.path_params["id"])
    return Response(status_code=204)


async def _restart_context(request: Request) -> Response:
    await (await _interpreter_of(request)).restart(request.path_params["id"])
    return Response(status_code=204)
