"""Streamed request and response bodies: files' raw bytes, JSON lines, and the progress of long operations."""

import asyncio
import contextlib
import dataclasses
import json
import posixpath
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from urllib.parse import quote

from fastapi import Request
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ...abilities import HEARTBEAT
from ...abilities.files import filesystem, paths
from ...base.errors import DeskboxError
from ...runtimes import Progress, Report
from ..http.errors import error_event
from .context import boxes_of

NDJSON = "application/x-ndjson"

UNBUFFERED_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
"""Response headers that keep caches and proxies from holding a stream back."""
_PROGRESS_INTERVAL = 0.1

OCTET_STREAM = "application/octet-stream"
TAR = "application/x-tar"
_MAX_BUFFERED_BYTES = 1 << 20
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")
SANDBOX_HEADERS = {"Content-Security-Policy": "sandbox"}
"""Response headers for content from a box, so that a browser never runs it on the API's origin."""


def json_line(fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


class Stream(StreamingResponse):
    """A streaming response that closes its source however it ends. Starlette leaves that to the garbage collector."""

    _source: AsyncGenerator[bytes]

    @classmethod
    async def of(
        cls, source: AsyncGenerator[bytes], media_type: str, headers: Mapping[str, str], status: int = 200
    ) -> "Stream":
        """Creates the response once the first chunk has come, so that an early failure still gets an error status."""
        first = await anext(source, b"")

        async def chunks() -> AsyncGenerator[bytes]:
            yield first
            async for chunk in source:
                yield chunk

        response = cls(chunks(), status, headers, media_type)
        response._source = source
        return response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._source):
            await super().__call__(scope, receive, send)


async def json_events(source: AsyncGenerator[bytes], headers: Mapping[str, str] = UNBUFFERED_HEADERS) -> Stream:
    """Streams JSON lines. An error before the first line is the response's status, and a later one is the last line."""

    async def lines() -> AsyncGenerator[bytes]:
        async with contextlib.aclosing(source):
            yield await anext(source)
            try:
                async for chunk in source:
                    yield chunk
            except DeskboxError as error:
                yield json_line(error_event(error))

    return await Stream.of(lines(), NDJSON, headers)


async def with_progress(request: Request, operation: Callable[[Report], Awaitable[BaseModel]]) -> Response:
    """Runs an operation that outlives a disconnect, and streams its progress if the client accepts JSON lines."""
    # Only a step's last report is sent, but no step is skipped, however short.
    unsent: dict[str, Progress] = {}

    def report(progress: Progress) -> None:
        unsent[progress.step] = progress

    task = boxes_of(request).tasks.spawn(operation(report), quiet=True)
    if NDJSON not in request.headers.get("accept", ""):
        return JSONResponse((await asyncio.shield(task)).model_dump())

    async def lines() -> AsyncGenerator[bytes]:
        sent: Progress | None = None
        silent_seconds = 0.0
        is_done = False
        while not is_done:
            is_done = bool((await asyncio.wait([task], timeout=_PROGRESS_INTERVAL))[0])
            if is_done and sent is None:
                task.result()  # before the first line, an error can still be the response's status
            silent_seconds += _PROGRESS_INTERVAL
            news = [progress for progress in unsent.values() if progress != sent]
            unsent.clear()
            for progress in news or ([sent] if sent and silent_seconds > HEARTBEAT else []):
                sent, silent_seconds = progress, 0
                yield json_line({"type": "progress", **dataclasses.asdict(progress)})
        yield json_line({"type": "result", "result": task.result().model_dump()})

    return await json_events(lines(), {})


def binary_body(media_type: str) -> dict[str, object]:
    """Returns the OpenAPI description of a binary request body."""
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"requestBody": {"required": True, "content": content}}


def download_headers(name: str) -> dict[str, str]:
    """Returns the headers that make a browser save a file from a box, and never run it."""
    ascii_name = re.sub(r"[^A-Za-z0-9._ -]", "_", name)
    disposition = f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(name, safe='')}"
    return {"Content-Disposition": disposition, **SANDBOX_HEADERS}


def reject_multipart(request: Request) -> None:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise DeskboxError("invalid_request", "Send the file itself as the body, not a form: curl -T FILE URL.")


async def file_response(request: Request, scope: paths.Scope, path: str, entry: filesystem.Entry) -> Response:
    """Streams a file from a box, honouring the request's `Range` header."""
    headers = download_headers(posixpath.basename(scope.absolute(path))) | {"Accept-Ranges": "bytes"}
    # The entry's size may be wrong: the file may have been saved since, and files under /proc report none.
    if entry.size == 0 or (entry.size <= _MAX_BUFFERED_BYTES and "range" not in request.headers):
        content = b"".join([chunk async for chunk in filesystem.read(scope, path, 0, _MAX_BUFFERED_BYTES + 1)])
        if len(content) <= _MAX_BUFFERED_BYTES:
            return Response(content, headers=headers, media_type=OCTET_STREAM)
        return await Stream.of(filesystem.read(scope, path), OCTET_STREAM, headers)
    start, end, status = 0, entry.size, 200
    if (byte_range := _RANGE.fullmatch(request.headers.get("range", ""))) and any(byte_range.groups()):
        first, last = byte_range.groups()
        start = int(first) if first else max(0, end - int(last))
        end, status = min(end, int(last) + 1) if first and last else end, 206
        if start >= end:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{entry.size}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{entry.size}"
    headers["Content-Length"] = str(end - start)
    return await Stream.of(filesystem.read(scope, path, start, end - start), OCTET_STREAM, headers, status)
