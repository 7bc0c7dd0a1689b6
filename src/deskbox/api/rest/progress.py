"""Answering with the progress of long work, as JSON lines."""

import asyncio
import dataclasses
import json
from collections.abc import AsyncGenerator, Awaitable, Callable

from fastapi import Request
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from ...abilities import HEARTBEAT
from ...base.errors import DeskboxError
from ...runtimes import Progress, Report
from .context import Stream, boxes_of

LINES = "application/x-ndjson"

_INTERVAL = 0.1


async def with_progress(request: Request, work: Callable[[Report], Awaitable[BaseModel]]) -> Response:
    """The work goes on if the client leaves. Lines are sent only to a client that accepts them."""
    latest: list[Progress] = []

    def report(progress: Progress) -> None:
        latest[:] = [progress]

    task = boxes_of(request).tasks.spawn(work(report), quiet=True)
    if LINES not in request.headers.get("accept", ""):
        return JSONResponse((await asyncio.shield(task)).model_dump())

    async def lines() -> AsyncGenerator[bytes]:
        sent: Progress | None = None
        quiet = 0.0
        while not (await asyncio.wait([task], timeout=_INTERVAL))[0]:
            quiet += _INTERVAL
            if latest and (latest[0] != sent or quiet > HEARTBEAT):
                sent, quiet = latest[0], 0
                yield _line({"type": "progress", **dataclasses.asdict(sent)})
        try:
            yield _line({"type": "result", "result": task.result().model_dump()})
        except DeskboxError as error:
            if sent is None:
                raise
            yield _line({"type": "error", "code": error.code, "detail": error.message})

    return await Stream.of(lines(), LINES, {})


def _line(fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"
