"""The base of every group of methods: requests that name their route as the REST reference does."""

import contextlib
import os
from collections.abc import AsyncGenerator, Callable, Mapping
from pathlib import Path
from typing import Any, Self

from ..encoding import checked_query, fill_route, stream_ended_early
from ..local_files import PendingDownload
from ..options import AnyPath
from ..primitives import AsyncContent, async_notify, async_offload
from ..responses import ModelT, ScalarT, parse_field, parse_list, parse_response
from ..results import Progress
from .connection import AsyncConnection, AsyncResponse

SLOW_CALL_TIMEOUT = 3600
"""How many seconds the server may be silent in a call that can pull an image, copy files or install a program."""

LONG_POLL_SECONDS = 30
"""How long one request waits for something new, in a call that polls."""

OnProgress = Callable[[Progress], object]


class AsyncResource:
    """A group of methods that share a connection and the values of route placeholders, such as `box`."""

    def __init__(self, connection: AsyncConnection, **path_values: str) -> None:
        self._connection = connection
        self._path_values = path_values

    def _open(
        self,
        route: str,
        /,
        *,
        _query: Mapping[str, object] | None = None,
        _content: AsyncContent | None = None,
        _accept: str = "*/*",
        _wait: float | None = 0,
        **params: object,
    ) -> contextlib.AbstractAsyncContextManager[AsyncResponse]:
        """Sends a request, and yields the response. In `route`, `…` stands for /v1/boxes/{box}.

        The keywords fill the route's placeholders. The rest are the JSON body, or the query where there is no such
        body, and those that are None are left out. `_content` is a raw body, `_query` the query beside a JSON body, and
        `_wait` how many seconds the server is expected to be silent.
        """
        method, path, fields = fill_route(route, params, self._path_values)
        if method in ("GET", "DELETE") or _content is not None:
            query = checked_query(fields)
            return self._connection.open(method, path, query=query, content=_content, accept=_accept, wait=_wait)
        return self._connection.open(method, path, query=_query, body=fields, accept=_accept, wait=_wait)

    async def _json(self, route: str, /, **params: Any) -> Any:
        async with self._open(route, **params) as response:
            return await response.json()

    async def _model(self, model: type[ModelT], route: str, /, **params: Any) -> ModelT:
        return parse_response(model, await self._json(route, **params))

    async def _models(self, model: type[ModelT], key: str, route: str, /, **params: Any) -> list[ModelT]:
        return parse_list(model, (await self._json(route, **params))[key])

    async def _field(self, kind: type[ScalarT], key: str, route: str, /, **params: Any) -> ScalarT:
        return parse_field(kind, key, await self._json(route, **params))

    async def _bytes(self, route: str, /, **params: Any) -> bytes:
        async with self._open(route, **params) as response:
            return await response.read()

    async def _download(self, target: AnyPath, route: str, /, **params: Any) -> None:
        async with self._open(route, **params) as response:
            await save(response, target)

    async def _run_job(self, on_progress: OnProgress | None, route: str, /, **params: Any) -> Any:
        """Passes a job's progress events to `on_progress`, and returns the job's result."""
        async with self._open(route, _accept="application/x-ndjson", _wait=SLOW_CALL_TIMEOUT, **params) as response:
            async for event in response.events():
                match event.get("type"):
                    case "result":
                        return event["result"]
                    case "progress":
                        await async_notify(on_progress, parse_response(Progress, event))
        raise stream_ended_early()


class AsyncBaseClient(AsyncResource):
    """The base of AsyncClient, which owns the connections. A box uses this much of the client that it is given."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes the client's connections. Its boxes are not deleted."""
        await self._connection.aclose()


async def save(response: AsyncResponse, target: AnyPath, max_bytes: int | None = None, *, unpack: bool = False) -> None:
    """Writes a response to a local file, or unpacks it into a folder. A download that breaks off changes nothing."""
    with PendingDownload(target, unpack=unpack) as download:
        async for chunk in response.chunks(max_bytes):
            download.file.write(chunk)
        await async_offload(download.commit)


@contextlib.asynccontextmanager
async def open_if_path(source: AnyPath | AsyncContent) -> AsyncGenerator[AsyncContent]:
    """Opens `source` if it is a path, as any string is taken to be. Other content is yielded as it is."""
    if isinstance(source, str | os.PathLike):
        with await async_offload(lambda: Path(source).open("rb")) as file:
            yield file
    else:
        yield source
