"""Soft disk limits. Measuring a box is slow, so it waits until the disk has changed enough to put the box over."""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
import time
import weakref
from pathlib import Path
from typing import Protocol

from ..base.errors import DeskboxError

_INTERVAL = 1.0
_MAX_DUTY_CYCLE = 0.02
# Extra space that lets a box over its limit start and delete something.
_SLACK = 4 << 20

log = logging.getLogger("deskbox")


class Measurable(Protocol):
    @property
    def name(self) -> str: ...

    async def disk_usage(self) -> int: ...

    async def stop(self, reason: str | None = None, *, graceful: bool = True) -> None: ...


@dataclasses.dataclass
class _Watch:
    limit: int
    headroom: int
    """How much more the disk may lose before the box is measured."""
    due_at: float | None
    """When to measure the box next, if it is on a disk that the server cannot watch."""
    may_be_over: bool
    """Whether the box may have been over the limit when it started, through no fault of its own."""


class DiskWatch:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._watches: dict[Measurable, _Watch] = {}
        self._over: weakref.WeakKeyDictionary[Measurable, int] = weakref.WeakKeyDictionary()
        """The usage at which each box was last stopped, or was first found over a default limit."""
        self._task: asyncio.Task[None] | None = None

    def add(self, box: Measurable, limit_mb: float, *, on_our_disk: bool, is_empty: bool, is_default: bool) -> None:
        """Watches a box. A default limit follows the free space, so on a fuller disk the box keeps what it has."""
        if limit := int(limit_mb) << 20:
            headroom, due_at = limit if is_empty else _SLACK, None if on_our_disk else 0
            self._watches[box] = _Watch(limit, headroom, due_at, is_default and not is_empty)
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._run(shutil.disk_usage(self._home).free))

    def discard(self, box: Measurable) -> None:
        self._watches.pop(box, None)

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self, free: int) -> None:
        while self._watches:
            await asyncio.sleep(_INTERVAL)
            before, free = free, shutil.disk_usage(self._home).free
            for box, watch in list(self._watches.items()):
                # What one box frees can hide what another writes, so any change counts.
                watch.headroom -= abs(before - free)
                started_at = time.monotonic()
                is_due = watch.headroom < 0 if watch.due_at is None else started_at >= watch.due_at
                if is_due and self._watches.get(box) is watch:
                    with contextlib.suppress(DeskboxError):
                        await self._measure(box, watch)
                    if watch.due_at is not None:
                        watch.due_at = started_at + (time.monotonic() - started_at) / _MAX_DUTY_CYCLE

    async def _measure(self, box: Measurable, watch: _Watch) -> None:
        usage = await box.disk_usage()
        if usage <= watch.limit:
            self._over.pop(box, None)
        elif watch.may_be_over:
            self._over.setdefault(box, usage)
        watch.may_be_over = False
        ceiling = max(watch.limit, self._over.get(box, -_SLACK) + _SLACK)
        if usage > ceiling:
            self._over[box] = usage
            reason = f"its files take {usage >> 20} MB, over its disk_mb of {watch.limit >> 20} (delete some)"
            log.warning("Box %r stopped, as %s.", box.name, reason)
            await box.stop(reason, graceful=False)
        watch.headroom = ceiling - usage
