"""Capacity: the server's box limit, each token's quota, and the queue of creates that wait for either."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..base.tasks import BackgroundTasks
from ..box.box import Box
from ..box.config import Defaults
from ..state.database import Store
from ..state.records import BoxRecord
from ..state.spec import Documented, StrictModel
from .registry import BoxRegistry

MAX_QUEUE_SECONDS = 86400

_MAX_WAITING = 10_000
_UNITS = {"boxes": "boxes", "memory_mb": "MB of memory", "cpus": "CPUs"}
# Ten boxes of 0.1 CPUs must fit in 1.
_ROUNDING = 1e-6

log = logging.getLogger("deskbox")


class Quota(StrictModel):
    """Limits on a token's boxes, running or not. Leave a field out for the server's default. 0 is no limit."""

    boxes: Annotated[int, Field(ge=0, le=1 << 30)] | None = None
    memory_mb: Annotated[int, Field(ge=0, le=1 << 40)] | None = None
    """The sum of their memory limits."""
    cpus: Annotated[float, Field(ge=0, le=1 << 30)] | None = None
    """The sum of their CPU limits."""


class Quotas:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        self._default = Quota(boxes=settings.quota_boxes, memory_mb=settings.quota_memory_mb, cpus=settings.quota_cpus)
        self._by_token: dict[str, Quota] = {}

    async def load(self) -> None:
        await self._store.execute(
            "DELETE FROM quotas WHERE token_id NOT IN (SELECT id FROM tokens UNION VALUES ('agent'), ('no-auth'))"
        )
        rows = await self._store.execute("SELECT * FROM quotas")
        self._by_token = {row["token_id"]: Quota.model_validate_json(row["quota"]) for row in rows}

    def of(self, principal: Principal) -> dict[str, float]:
        """Returns the limits that apply to the principal, leaving out those that are 0."""
        if principal.role != "agent" or principal.token_role == "owner":
            return {}
        parts = dict(self._default) | self._by_token.get(principal.token_id, Quota()).model_dump(exclude_none=True)
        return {name: limit for name, limit in parts.items() if limit}

    async def put(self, holder: Principal, quota: Quota) -> None:
        """Sets a token's quota. Its existing boxes stay, even if they exceed it."""
        require_agent(holder.role)
        values = [holder.token_id, quota.model_dump_json(exclude_none=True)]
        await self._store.execute("INSERT OR REPLACE INTO quotas VALUES (?, ?)", values)
        self._by_token[holder.token_id] = quota


def require_agent(role: str) -> None:
    if role != "agent":
        message = "Only an agent token has a quota: the owner has none, and a box token makes no boxes."
        raise DeskboxError("invalid_request", message)


class QuotaInfo(Documented):
    quota: dict[str, int | float]
    """The limits in force, out of `boxes`, `memory_mb` and `cpus`."""
    used: dict[str, int | float]
    waiting: int
    """The number of the token's creates that wait for capacity."""


@dataclasses.dataclass(eq=False)
class _Waiter:
    principal: Principal
    record: BoxRecord
    turn: asyncio.Future[None]


class Capacity:
    def __init__(self, boxes: BoxRegistry, quotas: Quotas, defaults: Defaults, tasks: BackgroundTasks) -> None:
        self._boxes, self._defaults, self._tasks = boxes, defaults, tasks
        self.quotas = quotas
        self._queue: dict[_Waiter, None] = {}
        self._reserved: set[_Waiter] = set()
        """The waiters whose turn has come. Their slots are reserved until they wake."""
        self._abandoned: dict[Box, None] = {}
        """The boxes that may be deleted to make room, those whose client left first at the front."""
        self._reclaim_lock = asyncio.Lock()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    @property
    def abandoned(self) -> int:
        return len(self._abandoned)

    async def offer(self, box: Box) -> None:
        """Lets creates take the slot of a box whose client has long been gone, starting with those that wait."""
        if box in self._abandoned:  # later creates call `reclaim` themselves
            return
        self._abandoned[box] = None
        for waiter in list(self._queue):
            is_waiting = functools.partial(self._queue.__contains__, waiter)
            await self._tasks.run_shielded(self.reclaim(waiter.principal, waiter.record, is_waiting))

    def withdraw(self, box: Box) -> None:
        self._abandoned.pop(box, None)

    async def reclaim(
        self, principal: Principal, record: BoxRecord, is_wanted: Callable[[], bool] = lambda: True
    ) -> None:
        """Deletes as few abandoned boxes as it takes for this one to fit."""
        async with self._reclaim_lock:
            while self._abandoned and is_wanted() and (box := self._abandoned_box_in_the_way(principal, record)):
                self.withdraw(box)
                log.info("Box %r is deleted to make room, as nobody renewed its lease.", box.name)
                with contextlib.suppress(DeskboxError):
                    await box.delete(keep_work=True)

    def _abandoned_box_in_the_way(self, principal: Principal, record: BoxRecord) -> Box | None:
        self._check_quota(principal, record, 1, dict.fromkeys(_UNITS, 0))  # no deletion would help
        try:
            self.require(principal, record)
        except DeskboxError as error:
            idle = [box for box in self._abandoned if box.state != "running" and box.control.handover.state != "person"]
            own = [box for box in idle if box.record.token_id == principal.token_id]
            return next(iter(own or (idle if error.code == "too_many_boxes" else ())), None)
        return None

    def require(self, principal: Principal, record: BoxRecord, count: int = 1) -> None:
        """Raises unless `count` more boxes like this one fit on the server and in the principal's quota."""
        self.require_on_server(count)
        if self.quotas.of(principal):
            self._check_quota(principal, record, count, self._used_by(principal))

    def require_on_server(self, count: int) -> None:
        limit = self._defaults.settings.max_boxes
        if len(self._boxes) - 1 + len(self._reserved) + count > limit:  # the default box does not count
            message = f"There can be {limit} boxes. Delete some, or raise DESKBOX_MAX_BOXES."
            raise DeskboxError("too_many_boxes", message)

    async def wait_for(self, principal: Principal, record: BoxRecord, seconds: float) -> None:
        """Waits in line for a slot or until the timeout. The slot stays free only until the caller next awaits."""
        self._check_quota(principal, record, 1, dict.fromkeys(_UNITS, 0))  # no wait would help
        if len(self._queue) >= _MAX_WAITING:
            raise DeskboxError("too_many_boxes", f"{_MAX_WAITING} creates are waiting already. Try again later.")
        loop = asyncio.get_running_loop()
        waiter = _Waiter(principal, record, loop.create_future())
        self._queue[waiter] = None
        try:
            self.wake_waiters()
            await asyncio.wait([waiter.turn], timeout=seconds)
        finally:
            self._queue.pop(waiter, None)
            self._reserved.discard(waiter)
            loop.call_soon(self.wake_waiters)  # the slot may go unused

    def wake_waiters(self) -> None:
        """Gives free slots to waiters, in order. A token that is at its quota blocks only its own creates."""
        blocked_tokens: set[str] = set()
        for waiter in list(self._queue):
            if waiter.principal.token_id in blocked_tokens:
                continue
            try:
                if not self._tasks.closing:
                    self.require(waiter.principal, waiter.record)
            except DeskboxError as error:
                if error.code == "too_many_boxes":
                    return
                blocked_tokens.add(waiter.principal.token_id)
            else:
                del self._queue[waiter]
                self._reserved.add(waiter)
                waiter.turn.set_result(None)

    async def set_quota(self, principal: Principal, holder: Principal, quota: Quota) -> None:
        principal.require_owner("set a quota")
        await self.quotas.put(holder, quota)
        self.wake_waiters()

    def describe(self, holder: Principal) -> QuotaInfo:
        used = self._used_by(holder)
        return QuotaInfo(
            quota=self.quotas.of(holder),
            used={name: round(used[name], 6) for name in _UNITS},
            waiting=sum(waiter.principal.token_id == holder.token_id for waiter in self._queue),
        )

    def _check_quota(self, principal: Principal, record: BoxRecord, count: int, used: dict[str, float]) -> None:
        quota = self.quotas.of(principal)
        share = self._share_of(record) if quota else {}
        for name, limit in quota.items():
            allowance = f"This token's quota is {limit:.10g} {_UNITS[name]}"
            if name not in share:
                message = f"{allowance}, so each of its boxes needs limits.{name}. Give one."
                raise DeskboxError("quota_exceeded", message)
            if used[name] + count * share[name] > limit + _ROUNDING:
                advice = "Delete some of its boxes" if count * share[name] <= limit else "Ask for less"
                facts = f"It uses {used[name]:.10g}, and this needs {count * share[name]:.10g}"
                raise DeskboxError("quota_exceeded", f"{allowance}. {facts}. {advice}, or have the owner raise it.")

    def _used_by(self, principal: Principal) -> dict[str, float]:
        records = [box.record for box in self._boxes] + [waiter.record for waiter in self._reserved]
        shares = [self._share_of(record) for record in records if record.token_id == principal.token_id]
        return {name: sum(share.get(name, 0) for share in shares) for name in _UNITS}

    def _share_of(self, record: BoxRecord) -> dict[str, float]:
        return {"boxes": 1, **self._defaults.effective_limits(record)}
