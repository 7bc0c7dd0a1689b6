"""Boxes that are started before anybody asks. Each is used once, and nothing of a caller's has run in it.

Nobody has to say which kind to keep: a kind that is created twice in a row is likely to be created again.
"""

import asyncio
import contextlib
import dataclasses
import secrets
from collections.abc import Callable

from ..base.errors import DeskboxError
from ..box import lifecycle_requests
from ..box.box import Box, Provision
from ..box.noted_box import NotedBox
from ..box.services import Services
from ..state.database import BoxRecord
from ..state.spec import BoxSpec

_KEPT_SECONDS = 300
# So that the box which took the last one has the machine to itself for its first command.
_PAUSE_BEFORE_REFILL = 0.05
# Neither the runtime nor the guest hears of these. A field that is not listed makes another kind.
_THE_SERVERS_OWN = {
    name: BoxSpec.model_fields[name].default
    for name in (
        *("labels", "lifetime_seconds", "on_expiry", "retention_seconds", "resume_on_use", "lease_seconds"),
        *("idle_timeout_seconds", "auto_snapshot_seconds", "start_on_use"),
    )
}


class Spare(NotedBox):
    """It is stored like any box, so one that a crash leaves is found, and deleted."""

    async def prepare(self) -> None:
        await self.create()
        await lifecycle_requests.read_profile(await self.link_as_it_is())

    @property
    def is_ready(self) -> bool:
        return self.state == "running" and not self._lock.locked()

    def assign(self, record: BoxRecord) -> None:
        """`create` must follow."""
        name = self.record.name
        self.record = dataclasses.replace(record, id=self.record.id, name=name, image_id=self.record.image_id)

    async def _start(self, is_new: bool = False) -> None:
        if not is_new or self.record.is_spare:
            await super()._start(is_new)
        elif await self._is_as_a_new_one():
            self.record = dataclasses.replace(self.record, starts_with_server=bool(self.record.template.start))
            await self.services.store.save(self.record)
            self._time.touch()
            await self._finish_start()
            self.on_new_state("stopped", None)
        else:
            await self._start_again()

    async def _is_as_a_new_one(self) -> bool:
        """Its image's name, the package hosts or its secrets may have changed while it waited."""
        image_id = await self._provision(dataclasses.replace(self.record, image_id=None))
        record = dataclasses.replace(self.record, image_id=image_id)
        config = self.services.defaults.config(record, (await self.runtime()).capabilities)
        return self.state == "running" and await self._wired(config) == self._started_with

    async def _start_again(self) -> None:
        was_running = self.state == "running"
        await self._stop(None, gently=False)
        await (await self.runtime()).remove(self._identity())
        self.record = dataclasses.replace(self.record, image_id=None)
        await super()._start(is_new=True)
        if was_running:
            self.on_new_state("stopped", None)


class Spares:
    def __init__(self, services: Services, on_gone: Callable[[Box], None], provision: Provision) -> None:
        self._services, self._on_gone, self._provision = services, on_gone, provision
        self._boxes: list[Spare] = []
        self._last: BoxRecord | None = None
        self._wanted: BoxRecord | None = None
        self._waiting: dict[Spare, BoxRecord] = {}
        """Those that can be taken, with their kinds."""
        self._aligning: asyncio.Task[None] | None = None
        self._dropping = asyncio.Lock()

    @property
    def ready(self) -> int:
        return sum(box.is_ready for box in self._waiting)

    def take(self, record: BoxRecord) -> Spare | None:
        kind = _kind_of(record)
        box = next((box for box, its_kind in self._waiting.items() if box.is_ready and its_kind == kind), None)
        if box:
            del self._waiting[box]
            self._boxes.remove(box)
            box.assign(record)
        return box

    async def note_made(self, record: BoxRecord) -> None:
        services, kind = self._services, _kind_of(record)
        is_usual, self._last = kind in (self._last, self._wanted), kind
        if not (kind and is_usual and services.settings.spare_boxes) or services.vault.bound_to(record):
            return
        if (await services.runtime(record.runtime)).capabilities.spares and not self._dropping.locked():
            self._wanted = kind
            if self._aligning is None or self._aligning.done():
                self._aligning = services.spawn(self._align(), quiet=True)

    async def drop(self) -> None:
        """Returns once there are none."""
        async with self._dropping:
            self._wanted = None
            if self._aligning:
                await asyncio.wait([self._aligning])
            await self._delete_unwanted()

    async def _align(self) -> None:
        """One at a time, so that boxes which are asked for come first."""
        await asyncio.sleep(_PAUSE_BEFORE_REFILL)
        while not self._services.closing:
            await self._delete_unwanted()
            if (kind := self._wanted) is None or len(self._waiting) >= self._services.settings.spare_boxes:
                return
            box_id, now = secrets.token_hex(6), self._services.clock.now()
            record = dataclasses.replace(
                kind,
                id=box_id,
                name=box_id,
                created_at=now,
                expires_at=now + _KEPT_SECONDS,
                template=kind.template.model_copy(update={"start": []}),
            )
            box = Spare(record, self._services, self._on_gone, self._provision)
            self._boxes.append(box)
            try:
                await box.prepare()
            except lifecycle_requests.FAILURES:  # whoever next asks for one is told why
                self._wanted = None
            else:
                self._waiting[box] = kind

    async def _delete_unwanted(self) -> None:
        self._waiting = {box: kind for box, kind in self._waiting.items() if kind == self._wanted and box.instance}
        for box in [box for box in self._boxes if box not in self._waiting]:
            with contextlib.suppress(DeskboxError):  # the next server deletes it
                await box.delete()
            self._boxes.remove(box)


def _kind_of(record: BoxRecord) -> BoxRecord | None:
    """What boxes that can stand for each other have in common. None if it has a name, or files from elsewhere."""
    spec = record.spec
    if spec.name or spec.mounts or spec.ssh_agent or record.volumes or record.snapshot:
        return None
    return BoxRecord(
        id="",
        name="",
        runtime=record.runtime,
        spec=spec.model_copy(update=_THE_SERVERS_OWN),
        image=record.image,
        template_name=record.template_name,
        template=record.template,
        made_by=record.made_by,
        created_at=0,
        is_spare=True,
    )
