"""Changes in a folder, as they happen. A watch lives in the box, so it outlasts the server."""

import secrets
from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from pydantic import Field

from ...base.errors import DeskboxError
from ...box.box import Box
from ...box.requests import TIMEOUT, Reply, call
from ...guest.shared.protocol import GuestError
from ...guest.shared.requests import WATCH_READ, WATCH_START, WATCH_STOP
from .. import HEARTBEAT
from . import filesystem
from .paths import Scope

_MAX_BATCH_SIZE = 10_000


class Change(Reply):
    type: Literal["create", "write", "remove", "rename", "chmod"]
    """A move is a `rename` of the old path and a `create` of the new one."""
    path: str
    """The path relative to the watched directory, which is itself `.`."""
    entry: filesystem.Entry | None
    """The file's entry, if entries were requested and the file still existed."""


class _Changes(Reply):
    changes: Annotated[list[Change], Field(max_length=_MAX_BATCH_SIZE)]
    more: bool


def _explain(error: GuestError) -> DeskboxError | None:
    if error.code == "no_watch":
        return DeskboxError("not_found", "There is no such watch. It was stopped, or its box was. Start another.")
    if error.code == "watch_failed":
        return DeskboxError("file_error", f"The watch has missed changes, as {error}. Stop it, and start another.")
    return None


async def start(scope: Scope, path: str, *, recursive: bool, entries: bool) -> str:
    """Starts watching a folder, and returns the watch's id."""
    watch_id, target = secrets.token_hex(8), filesystem.Target(scope, path, "watch")
    await target.call(WATCH_START(**target.args, id=watch_id, recursive=recursive, entries=entries), Reply)
    return watch_id


async def read(box: Box, watch_id: str, wait: float = 0) -> list[Change]:
    """Returns the changes since the last read, after waiting up to `wait` seconds for one."""
    changes: list[Change] = []
    while True:
        request = WATCH_READ(id=watch_id, wait=0 if changes else wait, has_some=bool(changes))
        page = await call(box, request, _Changes, timeout=wait + TIMEOUT, explain=_explain)
        changes += page.changes
        if not (page.more and page.changes) or len(changes) >= _MAX_BATCH_SIZE:
            return changes


async def stop(box: Box, watch_id: str) -> None:
    await call(box, WATCH_STOP(id=watch_id), Reply, explain=_explain, background=True)


async def follow(scope: Scope, path: str, *, recursive: bool, entries: bool) -> AsyncGenerator[list[Change]]:
    """Yields batches of changes. An empty batch comes first, once the watch is active, and after each silence."""
    watch_id = await start(scope, path, recursive=recursive, entries=entries)
    try:
        yield []
        while True:
            await scope.box.require_running()
            yield await read(scope.box, watch_id, HEARTBEAT)
    finally:
        if scope.box.instance and not scope.box.tasks.closing:
            scope.box.tasks.spawn(stop(scope.box, watch_id), quiet=True)
