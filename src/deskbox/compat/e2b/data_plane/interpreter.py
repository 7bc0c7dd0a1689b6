"""Port 49999 of a sandbox: the code interpreter, in the formats of `e2b-code-interpreter`."""

import contextlib
import time
from collections.abc import AsyncGenerator, Iterable
from typing import Any

import pydantic_core
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from ....abilities.code.interpreter import Interpreter
from ....abilities.code.models import LANGUAGES, Cell, Context, Language, Result, StreamOutput
from ....abilities.code.runs import Run
from ....abilities.files import paths
from ....api.routing.context import parse_json, principal_of, while_connected
from ....api.routing.streaming import NDJSON, Stream
from ....base.errors import DeskboxError
from ....box.requests import home_of
from ....state.spec import Environment, SystemText, Text
from .. import errors
from .gateway import sandbox_of

Line = dict[str, Any]

_LANGUAGES: dict[str, Language] = {name: name for name in LANGUAGES}
_LANGUAGES |= {"js": "javascript", "ts": "typescript"}


class Execute(BaseModel):
    code: Text
    context_id: Text | None = None
    language: Text | None = None
    env_vars: Environment | None = None

    def cell(self) -> Cell:
        """Returns the cell to run. It has no timeout, since the SDK disconnects when its own has passed."""
        if self.context_id and self.language:
            raise DeskboxError("invalid_request", "Give a context or a language, but not both.")
        language = None if self.context_id else _parse_language(self.language)
        return Cell(code=self.code, language=language, context=self.context_id, env=self.env_vars or {})


class NewContext(BaseModel):
    language: Text | None = None
    cwd: SystemText | None = None


def _parse_language(name: str | None) -> Language:
    if found := _LANGUAGES.get((name or "python").strip().lower()):
        return found
    raise errors.unsupported(f"the language {str(name)[:40]!r}", f"Use {', '.join(LANGUAGES)}, or run it as a command.")


def _describe_context(context: Context) -> Line:
    return {"id": context.id, "language": context.language, "cwd": context.cwd}


def _output_line(item: StreamOutput | Result) -> Line:
    if isinstance(item, StreamOutput):
        return {"type": item.stream, "text": item.data, "timestamp": time.time_ns()}
    line = item.model_dump(exclude={"is_main", "table"}) | {"type": "result", "is_main_result": item.is_main}
    # Its users expect a string's value, not its repr.
    if item.text and len(item.text) > 1 and item.text[0] == item.text[-1] and item.text[0] in "'\"":
        line["text"] = item.text[1:-1]
    if table := item.table:
        line["data"] = {name: [row[at] for row in table.rows] for at, name in enumerate(table.columns)}
    return line


def _last_lines(run: Run) -> list[Line]:
    error, ending = run.error, run.summary
    lines = [_output_line(StreamOutput("stderr", f"[{ending.note}]\n"))] if ending.note else []
    if error:
        lines.append({"type": "error", **error.model_dump()})
    if ending.execution_count is not None:
        lines.append({"type": "number_of_executions", "execution_count": ending.execution_count})
    return [*lines, {"type": "end_of_execution"}]


def build() -> ASGIApp:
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
    box = sandbox_of(request)
    return await Interpreter.of(paths.Scope(box, await home_of(box), None), principal_of(request))


async def _execute(request: Request) -> Response:
    cell = parse_json(Execute, await request.body() or b"{}").cell()
    with while_connected(request):
        return await Stream.of(_lines(await _interpreter_of(request), cell), NDJSON, {"X-Accel-Buffering": "no"})


async def _lines(interpreter: Interpreter, cell: Cell) -> AsyncGenerator[bytes]:
    def encoded(lines: Iterable[Line]) -> bytes:
        # In ASCII, as the SDK ends a line at U+2028 too.
        return b"".join(pydantic_core.to_json(line, ensure_ascii=True) + b"\n" for line in lines)

    run, alive = await interpreter.start(cell), encoded([{"type": "keepalive"}])
    try:
        yield alive
        async with contextlib.aclosing(run.follow()) as batches:
            async for batch in batches:
                yield encoded(map(_output_line, batch)) or alive
        yield encoded(_last_lines(run))
    except DeskboxError as error:
        if errors.is_dead(error):  # when the connection breaks, the SDK asks whether the sandbox is gone
            raise
        yield encoded([{"type": "error", "name": error.code, "value": error.message, "traceback": ""}])
    finally:
        run.abandon()


async def _create_context(request: Request) -> Response:
    body = parse_json(NewContext, await request.body() or b"{}")
    context = await (await _interpreter_of(request)).create(None, _parse_language(body.language), body.cwd, {})
    return JSONResponse(_describe_context(context))


async def _list_contexts(request: Request) -> Response:
    return JSONResponse([_describe_context(each) for each in await (await _interpreter_of(request)).list_all()])


async def _remove_context(request: Request) -> Response:
    await (await _interpreter_of(request)).close(request.path_params["id"])
    return Response(status_code=204)


async def _restart_context(request: Request) -> Response:
    await (await _interpreter_of(request)).restart(request.path_params["id"])
    return Response(status_code=204)
