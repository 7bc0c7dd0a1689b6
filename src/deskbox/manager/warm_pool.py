"""The warm pool: boxes that are started before anybody asks for them. It decides what is kept warm in two ways.

- By demand. A kind of box that is created twice in a row is likely to be created again, so the pool starts
  `spare_boxes` of that kind. Each spare box is used once, and nothing of a caller's has run in it.
- By configuration. A runtime that keeps its own instances warm, such as Kubernetes with its pods, names templates.
  The pool tells it what those templates mean, and tells it again whenever a template or an image changes.
"""

import asyncio
import contextlib
import dataclasses
import logging
import secrets
from collections.abc import Callable

from ..base.errors import DeskboxError
from ..base.tasks import BackgroundTasks
from ..box import guest_client
from ..box.box import Box
from ..box.runner import BoxRunner
from ..catalog.provision import Provisioner
from ..guest.shared.requests import PROCESS_PREPARE
from ..runtimes import BoxConfig
from ..state.clock import Clock
from ..state.records import BoxRecord
from ..state.spec import BoxSpec
from .resolver import SpecResolver

_SPARE_LIFETIME_SECONDS = 300
# The delay gives the box that was just taken the host to itself for its first command.
_REFILL_DELAY = 0.05
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 5, 300
_PERMANENT_ERRORS = ("template_not_found", "unsupported", "invalid_request")
_EXPIRY_FIELDS = ("lifetime_seconds", "on_expiry", "retention_seconds", "lease_seconds", "idle_timeout_seconds")
# Neither the runtime nor the guest sees these fields. A difference in any other field makes another kind of box.
_SERVER_SIDE_FIELDS = (*_EXPIRY_FIELDS, "labels", "shared", "resume_on_use", "start_on_use", "auto_snapshot_seconds")
_SERVER_SIDE_DEFAULTS = {name: BoxSpec.model_fields[name].default for name in _SERVER_SIDE_FIELDS}

log = logging.getLogger("deskbox")


class WarmPool:
    def __init__(
        self,
        runner: BoxRunner,
        resolver: SpecResolver,
        provisioner: Provisioner,
        tasks: BackgroundTasks,
        clock: Clock,
        new_box: Callable[[BoxRecord], Box],
    ) -> None:
        self._runner, self._resolver, self._provisioner = runner, resolver, provisioner
        self._tasks, self._clock, self._new_box = tasks, clock, new_box
        self._settings = runner.defaults.settings
        self._spares: list[Box] = []
        self._available: dict[Box, BoxRecord] = {}
        """The spare boxes that have finished starting, each with its kind."""
        self._last_kind: BoxRecord | None = None
        self._target_kind: BoxRecord | None = None
        self._drain_lock = asyncio.Lock()
        self._refill_task: asyncio.Task[None] | None = None
        self._template_task: asyncio.Task[None] | None = None

    @property
    def ready_count(self) -> int:
        return sum(box.is_ready for box in self._available)

    def take(self, record: BoxRecord) -> Box | None:
        """Gives the record to a spare box of its kind, if one is ready. The caller must then `create` that box."""
        kind = _kind_of(record)
        box = next(
            (
                box
                for box, its_kind in self._available.items()
                if its_kind == kind and box.is_ready and _is_current(box)
            ),
            None,
        )
        if box:
            del self._available[box]
            self._spares.remove(box)
            box.record = dataclasses.replace(record, id=box.record.id, name=box.name, image_id=box.record.image_id)
        return box

    async def on_created(self, record: BoxRecord) -> None:
        """Refills the pool with the kind of box that was just created, if that kind is in demand."""
        kind = _kind_of(record)
        is_in_demand = kind in (self._last_kind, self._target_kind)
        self._last_kind = kind
        if not (kind and is_in_demand and self._settings.spare_boxes) or self._runner.egress.vault.bound_to(record):
            return
        if (await self._runner.runtimes.get(record.runtime)).capabilities.warm_pool and not self._drain_lock.locked():
            self._target_kind = kind
            if self._refill_task is None or self._refill_task.done():
                self._refill_task = self._tasks.spawn(self._refill(), quiet=True)

    async def drain(self) -> None:
        async with self._drain_lock:
            self._target_kind = None
            if self._refill_task:
                await asyncio.wait([self._refill_task])
            await self._delete_stale_spares()

    def start(self) -> None:
        """Starts telling the server's runtime which templates to keep warm."""
        self._template_task = self._tasks.spawn(self._warm_templates(), quiet=True, is_long=True)

    def on_catalog_change(self) -> None:
        if self._template_task and not self._tasks.closing:
            self._template_task.cancel()
            self.start()

    async def _refill(self) -> None:
        """Starts spare boxes one at a time, so that the boxes which callers are waiting for come first."""
        await asyncio.sleep(_REFILL_DELAY)
        while not self._tasks.closing:
            await self._delete_stale_spares()
            if (kind := self._target_kind) is None or len(self._available) >= self._settings.spare_boxes:
                return
            box = self._new_spare(kind)
            self._spares.append(box)
            try:
                await box.create()
                # The guest reads the shell profile now, so that the first command need not wait for it.
                await (await box.background_link()).ask(PROCESS_PREPARE())
            except guest_client.FAILURES:  # the next caller who asks for such a box gets the error
                self._target_kind = None
            else:
                self._available[box] = kind

    def _new_spare(self, kind: BoxRecord) -> Box:
        """Returns a spare box. It is saved like any other, so that one left by a crash is found and deleted."""
        box_id, now = secrets.token_hex(6), self._clock.now()
        template, expires_at = kind.template.model_copy(update={"start": []}), now + _SPARE_LIFETIME_SECONDS
        return self._new_box(
            dataclasses.replace(kind, id=box_id, name=box_id, created_at=now, expires_at=expires_at, template=template)
        )

    async def _delete_stale_spares(self) -> None:
        target = self._target_kind
        self._available = {box: kind for box, kind in self._available.items() if kind == target and _is_current(box)}
        for box in [box for box in self._spares if box not in self._available]:
            with contextlib.suppress(DeskboxError):  # the next server deletes it
                await box.delete()
            self._spares.remove(box)

    async def _warm_templates(self) -> None:
        runtime, delay = await self._runner.runtimes.get(self._settings.runtime), _MIN_RETRY_DELAY
        while runtime.warm_templates:
            targets, should_retry = [], False
            for template, count in runtime.warm_templates.items():
                try:
                    targets.append((await self._sample_config(template), count))
                except DeskboxError as error:
                    log.warning("No box of %s is kept ready. %s", template or "the default template", error)
                    should_retry |= error.code not in _PERMANENT_ERRORS
            runtime.keep_warm(targets)
            if not should_retry:
                return
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RETRY_DELAY)

    async def _sample_config(self, template: str | None) -> BoxConfig:
        record = self._resolver.owner_record(BoxSpec(template=template))
        capabilities = (await self._runner.runtimes.get(record.runtime)).capabilities
        record = dataclasses.replace(record, image_id=await self._provisioner.image_for(record))
        return self._runner.defaults.config(record, capabilities)


def _is_current(box: Box) -> bool:
    """Whether a spare box is running, and the machine has not been upgraded since it started."""
    return box.instance is not None and not box.instance.notices()


def _kind_of(record: BoxRecord) -> BoxRecord | None:
    """Returns what interchangeable boxes have in common. None for a box with a name, or with files from elsewhere."""
    spec = record.spec
    if spec.name or spec.mounts or spec.ssh_agent or record.volumes or record.snapshot:
        return None
    return BoxRecord(
        id="",
        name="",
        runtime=record.runtime,
        spec=spec.model_copy(update=_SERVER_SIDE_DEFAULTS),
        image=record.image,
        template_name=record.template_name,
        template=record.template,
        made_by=record.made_by,
        created_at=0,
        is_spare=True,
    )
