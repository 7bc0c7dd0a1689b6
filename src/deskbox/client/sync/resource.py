# Generated from ../aio/resource.py by scripts/generate_sdk.py. Do not edit.
"""The base of every group of methods: requests that name their route as the REST reference does."""

import contextlib
import os
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any, Self

from ..encoding import checked_query, fill_route, stream_ended_early
from ..local_files import PendingDownload
from ..options import AnyPath
from ..primitives import Content, notify, offload
from ..responses import ModelT, ScalarT, parse_field, parse_list, parse_response
from ..results import Progress
from .connection import Connection, Response

SLOW_CALL_TIMEOUT = 3600
"""How many seconds the server may be silent in a call that can pull an image, copy files or install a program."""

LONG_POLL_SECONDS = 30
"""How long one request waits for something new, in a call that polls."""

OnProgress = Callable[[Progress], object]


class Resource:
    """A group of methods that share a connection and the values of route placeholders, such as `box`."""

    def __init__(self, connection: Connection, **path_values: str) -> None:
        self._connection = connection
        self._path_values = path_values

    def _open(
        self,
        route: str,
        /,
        *,
        _query: Mapping[str, object] | None = None,
        _content: Content | None = None,
        _accept: str = "*/*",
        _wait: float | None = 0,
        **params: object,
    ) -> contextlib.AbstractContextManager[Response]:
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

    def _json(self, route: str, /, **params: Any) -> Any:
        with self._open(route, **params) as response:
            return response.json()

    def _model(self, model: type[ModelT], route: str, /, **params: Any) -> ModelT:
        return parse_response(model, self._json(route, **params))

    def _models(self, model: type[ModelT], key: str, route: str, /, **params: Any) -> list[ModelT]:
        return parse_list(model, (self._json(route, **params))[key])

    def _field(self, kind: type[ScalarT], key: str, route: str, /, **params: Any) -> ScalarT:
        return parse_field(kind, key, self._json(route, **params))

    def _bytes(self, route: str, /, **params: Any) -> bytes:
        with self._open(route, **params) as response:
            return response.read()

    def _download(self, target: AnyPath, route: str, /, **params: Any) -> None:
        with self._open(route, **params) as response:
            save(response, target)

    def _run_job(self, on_progress: OnProgress | None, route: str, /, **params: Any) -> Any:
        """Passes a job's progress events to `on_progress`, and returns the job's result."""
        with self._open(route, _accept="application/x-ndjson", _wait=SLOW_CALL_TIMEOUT, **params) as response:
            for event in response.events():
                match event.get("type"):
                    case "result":
                        return event["result"]
                    case "progress":
                        notify(on_progress, parse_response(Progress, event))
        raise stream_ended_early()


class BaseClient(Resource):
    """The base of Client, which owns the connections. A box uses this much of the client that it is given."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the client's connections. Its boxes are not deleted."""
        self._connection.close()


def save(response: Response, target: AnyPath, max_bytes: int | None = None, *, unpack: bool = False) -> None:
    """Writes a response to a local file, or unpacks it into a folder. A download that breaks off changes nothing."""
    with PendingDownload(target, unpack=unpack) as download:
        for chunk in response.chunks(max_bytes):
            download.file.write(chunk)
        offload(download.commit)


@contextlib.contextmanager
def open_if_path(source: AnyPath | Content) -> Generator[Content]:
    """Opens `source` if it is a path, as any string is taken to be. Other content is yielded as it is."""
    if isinstance(source, str | os.PathLike):
        with offload(lambda: Path(source).open("rb")) as file:
            yield file
    else:
        yield source
