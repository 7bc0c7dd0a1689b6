"""What each group of methods is built on: calls that name their route as the REST reference does."""

import contextlib
import os
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..exceptions import InvalidRequestError, error_of, specific
from ..http import lost
from ..local_files import Draft
from ..options import AnyPath
from ..primitives import AsyncContent, async_notify, async_offload
from ..responses import Shape, read_as
from ..results import Progress
from .connection import AsyncConnection, AsyncResponse

SLOW = 3600
"""How long a call may be silent if it can pull an image, copy a box's files or install a program."""

OnProgress = Callable[[Progress], object]

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


class AsyncPart:
    """In a route, `…` is the box. A call's keywords fill the route's placeholders, and the rest are its JSON body, or
    its query where it has no such body. One that is None is left out. Those of `_open` with an underscore steer it.
    """

    def __init__(self, connection: AsyncConnection, **names: str) -> None:
        self._connection = connection
        self._names = names

    def _open(
        self,
        route: str,
        /,
        *,
        _query: Mapping[str, object] | None = None,
        _content: AsyncContent | None = None,
        _accept: str = "*/*",
        _wait: float | None = 0,
        **given: object,
    ) -> contextlib.AbstractAsyncContextManager[AsyncResponse]:
        method, path = route.replace("…", "/v1/boxes/{box}").split()
        path = _PLACEHOLDER.sub(lambda found: _segment(given.pop(found[1], self._names.get(found[1]))), path)
        fields = {
            name: None if value is NULL else os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in given.items()
            if value is not None
        }
        if method in ("GET", "DELETE") or _content is not None:
            for text in fields.values():
                if isinstance(text, str) and _HALF_A_CHARACTER.search(text):  # in a URL it would name something else
                    raise InvalidRequestError("invalid_request", f"{text[:80]!a} is not valid Unicode.")
            return self._connection.open(method, path, query=fields, content=_content, accept=_accept, wait=_wait)
        return self._connection.open(method, path, query=_query, body=fields, accept=_accept, wait=_wait)

    async def _json(self, route: str, /, **given: Any) -> Any:
        async with self._open(route, **given) as response:
            return await response.json()

    async def _one(self, shape: type[Shape], route: str, /, **given: Any) -> Shape:
        return read_as(shape, await self._json(route, **given))

    async def _many(self, shape: type[Shape], key: str, route: str, /, **given: Any) -> list[Shape]:
        return [read_as(shape, item) for item in (await self._json(route, **given))[key]]

    async def _bytes(self, route: str, /, **given: Any) -> bytes:
        async with self._open(route, **given) as response:
            return await response.read()

    async def _follow(self, report: OnProgress | None, route: str, /, **given: Any) -> Any:
        """The result at the end of a stream of progress."""
        async with self._open(route, _accept="application/x-ndjson", _wait=SLOW, **given) as response:
            async for event in response.events():
                match event.get("type"):
                    case "result":
                        return event["result"]
                    case "error":
                        raise error_of(event["code"], event["detail"])
                    case "progress":
                        await async_notify(report, read_as(Progress, event))
        raise specific(lost(EOFError()))


NULL = object()
"""For a field whose null means something."""


async def save(response: AsyncResponse, target: AnyPath, most: int | None = None, *, unpack: bool = False) -> None:
    """A download that breaks off changes nothing here."""
    with Draft(target, unpack=unpack) as draft:
        async for piece in response.pieces(most):
            draft.write(piece)
        await async_offload(draft.commit)


@contextlib.asynccontextmanager
async def opened(source: AnyPath | AsyncContent) -> AsyncGenerator[AsyncContent]:
    """Text is taken for a path."""
    if isinstance(source, str | os.PathLike):
        with await async_offload(lambda: Path(source).open("rb")) as file:
            yield file
    else:
        yield source


def _segment(name: object) -> str:
    text = "" if name is None else str(name)
    if text in ("", ".", "..") or "/" in text:  # it would lead to another route
        raise InvalidRequestError("invalid_request", f"{text[:80]!r} is not a name or an id.")
    return quote(text, safe="", errors="replace")
