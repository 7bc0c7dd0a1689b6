"""Routes for the code interpreter."""

import contextlib
from collections.abc import AsyncGenerator

import pydantic_core
from fastapi import APIRouter, Request, Response
from pydantic import Field

from ...abilities.code.interpreter import Interpreter
from ...abilities.code.models import Cell, Context, ContextId, Execution, Language, StreamOutput
from ...state.spec import MAX_DURATION_SECONDS, Environment, StrictModel, SystemText, Text
from ..routing.context import Body, principal_of, scope_of, while_connected
from ..routing.streaming import NDJSON, json_events

per_box = APIRouter(tags=["code"])


class CellBody(StrictModel):
    code: Text
    language: Language | None = None
    """Default: the context's, or Python."""
    context: ContextId | None = None
    """Default: the one that is named after the language, which is created on first use."""
    env: Environment | None = None
    """Environment variables for this cell alone."""
    timeout: float | None = Field(60, gt=0, le=MAX_DURATION_SECONDS)
    """Seconds until the cell is interrupted, including time spent queued; null for no limit."""

    def cell(self) -> Cell:
        env = self.env or {}
        return Cell(code=self.code, language=self.language, context=self.context, env=env, timeout=self.timeout)


class ContextBody(StrictModel):
    id: ContextId | None = None
    language: Language | None = None
    """Default: Python."""
    cwd: SystemText | None = None
    """Default: the workspace."""
    env: Environment | None = None


class ContextList(Body):
    contexts: list[Context]


async def _interpreter_of(request: Request) -> Interpreter:
    return await Interpreter.of(await scope_of(request), principal_of(request))


@per_box.post("/code/run", response_model=Execution)
async def run_code(request: Request, body: CellBody) -> Response:
    """Run a cell to completion. A cell that fails is a result with an `error`. Disconnecting interrupts it."""
    interpreter = await _interpreter_of(request)
    with while_connected(request):
        execution = await (await interpreter.start(body.cell())).finished()
    return Response(pydantic_core.to_json(execution), media_type="application/json")


@per_box.post("/code/stream", response_class=Response, responses={200: {"content": {NDJSON: {}}}})
async def stream_code(request: Request, body: CellBody) -> Response:
    """Run a cell and get its output as it comes, one JSON event a line. Disconnecting interrupts it.

    Each has a `type`: `start` carries `context`, `stdout` and `stderr` carry `data`, `result` carries `result`,
    `exception` carries `error`, and `alive` comes during a silence. The last is `end`, with the other fields of
    /code/run's response, or `error`, with `code` and `detail`.
    """
    events = _events(await _interpreter_of(request), body.cell())
    with while_connected(request):
        return await json_events(events)


async def _events(interpreter: Interpreter, cell: Cell) -> AsyncGenerator[bytes]:
    def line(kind: str, **fields: object) -> bytes:
        # In ASCII, as some clients end a line at U+2028 too.
        return pydantic_core.to_json({"type": kind, **fields}, ensure_ascii=True) + b"\n"

    run = await interpreter.start(cell)
    try:
        yield line("start", context=run.summary.context)
        async with contextlib.aclosing(run.follow()) as batches:
            async for batch in batches:
                lines = (
                    line(item.stream, data=item.data) if isinstance(item, StreamOutput) else line("result", result=item)
                    for item in batch
                )
                yield b"".join(lines) or line("alive")
        yield (line("exception", error=run.error) if run.error else b"") + line("end", **vars(run.summary))
    finally:
        run.abandon()


@per_box.post("/code/contexts", status_code=201)
async def create_context(request: Request, body: ContextBody) -> Context:
    """Start a kernel with variables of its own."""
    return await (await _interpreter_of(request)).create(body.id, body.language or "python", body.cwd, body.env or {})


@per_box.get("/code/contexts")
async def list_contexts(request: Request) -> ContextList:
    """List the contexts that have been created since the box started."""
    return ContextList(contexts=await (await _interpreter_of(request)).list_all())


@per_box.post("/code/contexts/{context_id}/interrupt")
async def interrupt_context(request: Request, context_id: str) -> Context:
    """Interrupt the cell that is running, and wait up to 5 s for it to end. The variables are kept."""
    return await (await _interpreter_of(request)).interrupt(context_id)


@per_box.post("/code/contexts/{context_id}/restart")
async def restart_context(request: Request, context_id: str) -> Context:
    """Replace a context's kernel with a new one, which has no variables."""
    return await (await _interpreter_of(request)).restart(context_id)


@per_box.delete("/code/contexts/{context_id}", status_code=204)
async def delete_context(request: Request, context_id: str) -> None:
    """Stop a context's kernel and every process that it started."""
    await (await _interpreter_of(request)).close(context_id)
