"""Work that goes on in the background of the browser's worker."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

_Result = TypeVar("_Result")


def start(work: Awaitable[_Result]) -> asyncio.Future[_Result]:
    """Starts a task whose failure is not logged if nobody awaits it."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task
