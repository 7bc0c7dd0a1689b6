"""Progress reports of long jobs."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import TypeVar

_INTERVAL = 0.2

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class Progress:
    step: str
    done: int = 0
    total: int | None = None
    """The size of the step in bytes, if it is known."""


Report = Callable[[Progress], None]


async def with_progress(work: Awaitable[_Result], measure: Callable[[], Progress], report: Report) -> _Result:
    """Awaits `work` while polling `measure` for its progress. If `measure` raises, the work is cancelled."""
    task = asyncio.ensure_future(work)
    try:
        while not task.done():
            report(measure())
            await asyncio.wait([task], timeout=_INTERVAL)
        return task.result()
    finally:
        if task.cancel():
            await asyncio.wait([task])
