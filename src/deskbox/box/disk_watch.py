"""Soft disk limits. Boxes are not polled: one is measured only when the disk has lost as much as it had left to use."""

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
_SHARE_OF_TIME = 0.02
# Room for a box that is over its limit to start and delete something.
_SLACK = 4 << 20

log = logging.getLogger("deskbox")


class Measurable(Protocol):
    @property
    def name(self) -> str: ...

    async def disk_usage(self) -> int: ...

    async def stop(self, reason: str | None = None, *, gently: bool = True) -> None: ...


@dataclasses.dataclass
class _Account:
    limit: int
    headroom: int
    """How much more the disk may lose before the box is measured."""
    due_at: float | None
    """For a box on a disk that we cannot watch: when to measure it next."""


class DiskWatch:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._accounts: dict[Measurable, _Account] = {}
        self._over: weakref.WeakKeyDictionary[Measurable, int] = weakref.WeakKeyDictionary()
        """The usage at which each box was last stopped."""
        self._task: asyncio.Task[None] | None = None

    def add(self, box: Measurable, limit_mb: float, *, on_our_disk: bool, is_empty: bool) -> None:
        if limit := int(limit_mb) << 20:
            self._accounts[box] = _Account(limit, limit if is_empty else _SLACK, None if on_our_disk else 0)
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._watch(shutil.disk_usage(self._home).free))

    def discard(self, box: Measurable) -> None:
        self._accounts.pop(box, None)

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _watch(self, free: int) -> None:
        while self._accounts:
            await asyncio.sleep(_INTERVAL)
            before, free = free, shutil.disk_usage(self._home).free
            for box, account in list(self._accounts.items()):
                # What one box frees can hide what another writes, so any change counts.
                account.headroom -= abs(before - free)
                began = time.monotonic()
                is_due = account.headroom < 0 if account.due_at is None else began >= account.due_at
                if is_due and self._accounts.get(box) is account:
                    with contextlib.suppress(DeskboxError):
                        await self._measure(box, account)
                    if account.due_at is not None:
                        account.due_at = began + (time.monotonic() - began) / _SHARE_OF_TIME

    async def _measure(self, box: Measurable, account: _Account) -> None:
        usage = await box.disk_usage()
        if usage <= account.limit:
            self._over.pop(box, None)
        ceiling = max(account.limit, self._over.get(box, -_SLACK) + _SLACK)
        if usage > ceiling:
            self._over[box] = usage
            reason = f"its files take {usage >> 20} MB, over its disk_mb of {account.limit >> 20} (delete some)"
            log.warning("Box %r stopped, as %s.", box.name, reason)
            await box.stop(reason, gently=False)
        account.headroom = ceiling - usage
