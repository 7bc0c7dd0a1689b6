"""All the boxes of one server."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import re
import secrets
from collections.abc import Awaitable, Iterable, Mapping
from pathlib import Path
from typing import Literal

from ..auth import calls
from ..auth.principal import OWNER, Principal
from ..auth.tokens import Tokens
from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..base.workspace import search_path_without
from ..box.box import Box
from ..box.noted_box import NotedBox
from ..box.services import Services
from ..catalog.images import Library
from ..catalog.provision import SETUP, Provisioner
from ..catalog.templates import Templates
from ..catalog.volumes import Volumes
from ..images.names import usual_form
from ..runtimes import Question, Report
from ..runtimes.registry import runtime_class
from ..snapshots import review
from ..snapshots.snapshots import Snapshots
from ..state.clock import Clock
from ..state.database import BoxRecord
from ..state.spec import DEFAULT_BOX, BoxSpec
from ..state.template import Template
from .admission import admit
from .capacity import Room
from .leases import Leases
from .runtime_pool import Warmth
from .warm_pool import Spares

Action = Literal["start", "stop", "pause", "resume"]

_FROM_SETTINGS = ("spec", "runtime", "image", "template_name", "template")
_LIKE_AN_ID = re.compile(r"[0-9a-f]{12}")

log = logging.getLogger("deskbox")


class Boxes:
    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        self.settings = settings
        self._by_id: dict[str, Box] = {}
        self._by_name: dict[str, Box] = {}
        self.services = Services(
            settings,
            clock or Clock(),
            box_ids=self._by_id.keys(),
            name_of_token=self._name_of_token,
            before_change=self._before_change,
        )
        self.tasks, self.clock, self.store = self.services, self.services.clock, self.services.store
        self.timeline, self.defaults = self.services.timeline, self.services.defaults
        self.metrics, self.runtime = self.services.metrics, self.services.runtime
        self.tokens = Tokens(settings, self.services.store)
        self.templates = Templates(self.services.store, settings.template)
        self.snapshots = Snapshots(self.services, lambda: self.templates.own)
        self._spares = Spares(self.services, self._forget, self._provision)
        self.library = Library(self.services, self._records, self.snapshots.all.values, self._spares.drop)
        self.volumes = Volumes(self.services, self._records)
        self._provisioner = Provisioner(self.services, self.library)
        self._warmth = Warmth(
            self.services, self.templates, self.library, self._provisioner, lambda spec: self._new_record(spec, "owner")
        )
        self.leases = Leases()
        self.room = Room(self.services, self._by_id.values())
        self.services.metrics.watch(self._by_id.values(), lambda: self.room.waiting, lambda: self._spares.ready)

    async def open(self) -> None:
        await self.services.store.open()
        try:
            await self.tokens.load()
            await self.room.quotas.load()
            await self.services.timeline.open()
            await self.templates.load()
            await self.snapshots.load()
            self.library.clear_spool()
            records = await self.services.store.boxes()
            for record in records:
                _distrust_programs_in(record)
            runtime = await self.services.runtime(self.settings.runtime)
            self.services.defaults.resolve_root(records, runtime.capabilities)
            await _each(self._add(self._box_for(record)).recover() for record in records)
            unseen = [box for box in self._by_id.values() if box.record.made_by == SETUP or box.record.is_spare]
            await _each(box.delete() for box in unseen)
            await _each(opened.sweep(set(self._by_id)) for opened in self.services.opened_runtimes)
            await self.snapshots.sweep()
            default = await self._align_default_box()
            self.services.timeline.keep_expiring()
            for box in self._by_id.values():
                self.leases.start_afresh(box)
            self.services.defaults.config(default.record, runtime.capabilities)
            self._warmth.start()
        except BaseException:
            await self.close()
            raise

    async def let_go(self, *, keep_running: bool) -> None:
        """From here on no box starts."""
        self.services.begin_to_close()
        self.room.call_next()
        self.services.timeline.changes.notify()  # or its followers would hold the server up
        await self._spares.drop()
        if not keep_running:
            await _each(box.stop() for box in list(self._by_id.values()))
        await _each(box.release() for box in list(self._by_id.values()))

    async def close(self) -> None:
        await self.let_go(keep_running=True)
        await self.services.close()

    def get(self, principal: Principal, reference: str | None = None) -> Box:
        """By id or name. With neither, the principal's own box or else the default one."""
        reference = reference or principal.box_id or DEFAULT_BOX
        box = self._by_id.get(reference) or self._by_name.get(reference)
        if box is None or not principal.may_use(box.record):
            if principal.role == "box" and principal.box_id in self._by_id:
                principal.require_all_boxes("reach another")
            raise DeskboxError("box_not_found", f"There is no box {reference[:80]!r}. List the boxes, or create one.")
        if call := calls.CURRENT.get():
            call.box = box.record
        return box

    def list(self, principal: Principal, labels: Mapping[str, str] | None = None) -> list[Box]:
        wanted = (labels or {}).items()
        boxes = self._by_id.values()
        return [box for box in boxes if principal.may_use(box.record) and wanted <= box.record.spec.labels.items()]

    async def create(
        self, principal: Principal, spec: BoxSpec, inherited: Template | None = None, *, wait: float = 0
    ) -> Box:
        """If there is no room, it waits its turn for up to `wait` seconds."""
        record = self._admitted(principal, spec, inherited)
        if wait:
            await self.room.wait_for(principal, record, wait)
            record = self._admitted(principal, spec, inherited)  # its name or its snapshot may have gone meanwhile
        self.room.require(principal, record)
        box = self._add(self._spares.take(record) or self._new_box(record))
        self.services.timeline.note(
            box.record, principal, "box", action="create", image=record.image, snapshot=record.snapshot
        )
        try:
            with self.services.metrics.creating(record.runtime):
                await box.create()
        finally:  # a box is finished even if its caller has left
            self.leases.start_afresh(box)
        await self._spares.note_made(box.record)
        return box

    def _admitted(self, principal: Principal, spec: BoxSpec, inherited: Template | None) -> BoxRecord:
        self.services.require_open()
        principal.require_all_boxes("create another")
        if spec.snapshot:
            spec = self._with_snapshot(principal, spec)
        defaults, template = self.services.defaults, inherited or self._template_for(spec)[1]
        if template.setup and spec.image not in (None, template.image):  # its shell would be handed the commands
            principal.require_owner("run a template's set-up in another image")
        spec = admit(principal, spec, defaults.settings_under(template), defaults.limits_under(template))
        others = [box.record for box in self._by_id.values()] if spec.mounts else []
        spec = self.services.defaults.with_checked_mounts(spec, others)
        if spec.name in self._by_name or spec.name in self._by_id:
            raise DeskboxError("already_exists", f"There is a box named {spec.name!r}. Use it, or choose another name.")
        # Or it would get the requests that are meant for a deleted box with that id.
        if principal.role != "owner" and _LIKE_AN_ID.fullmatch(spec.name or ""):
            raise DeskboxError("invalid_request", f"The name {spec.name!r} looks like a box's id. Add a prefix to it.")
        record = self._new_record(spec, principal.role)
        return dataclasses.replace(record, template=template, token_id=principal.token_id)

    async def define_template(self, principal: Principal, name: str, template: Template) -> None:
        principal.require_owner("define a template")
        if template.snapshot:
            if template.image or template.setup:
                raise DeskboxError("invalid_request", "A template with a snapshot takes no image and no setup.")
            snapshot = self.snapshots.get(principal, template.snapshot)
            given = template.model_dump(exclude_defaults=True)
            stored = snapshot.template.model_dump(exclude_defaults=True)
            template = Template.model_validate(stored | given | {"snapshot": snapshot.id})
        runtime_class(self.settings.runtime).check_options(template.runtime_options)
        await self.templates.put(principal, name, template)

    def _with_snapshot(self, principal: Principal, spec: BoxSpec) -> BoxSpec:
        snapshot = self.snapshots.get(principal, spec.snapshot or "")
        if spec.image or spec.runtime not in (None, snapshot.runtime):
            raise DeskboxError("invalid_request", "A snapshot brings its own image and runtime. Leave those out.")
        runtime = None if snapshot.runtime == self.settings.runtime else snapshot.runtime
        return spec.model_copy(update={"snapshot": snapshot.id, "runtime": runtime})

    async def build(
        self, principal: Principal, template: str, runtime: str | None, report: Report, *, again: bool
    ) -> str | None:
        """Does ahead of time what the first box from a template would wait for."""
        principal.require_owner("build a template")
        record = self._new_record(BoxSpec(template=template, runtime=runtime), "owner")
        if snapshot := self.snapshots.all.get(record.snapshot or ""):
            return snapshot.image_id
        return await self._provisioner.image_for(record, report, again=again)

    async def change_state(self, principal: Principal, reference: str | None, action: Action) -> Box:
        box = self.get(principal, reference)
        box.control.require(principal)
        if action in ("pause", "resume"):
            await box.set_paused(action == "pause", by=principal)
        else:
            await (box.start(by=principal) if action == "start" else box.stop(by=principal))
        return box

    async def renew(
        self, principal: Principal, reference: str | None, lifetime: float, *, unless_suspended: bool = False
    ) -> Box:
        box = self.get(principal, reference)
        if box.name == DEFAULT_BOX:
            raise DeskboxError("unsupported", "The default box has no lifetime. Create a box with one.")
        box.control.require(principal)
        if box.record.expires_at is None:
            principal.require_all_boxes("arrange for its box's deletion")
        elif self.services.clock.now() + lifetime < box.record.expires_at:
            principal.require_all_boxes("shorten its box's lifetime")
        elif box.record.made_by == "owner":
            principal.require_owner("lengthen a lifetime that the owner set")
        await box.renew(lifetime, by=principal, unless_suspended=unless_suspended)
        self.services.timeline.note(box.record, principal, "box", action="renew", lifetime_seconds=lifetime)
        return box

    async def delete(self, principal: Principal, reference: str | None) -> None:
        """The default box comes back empty; the folder that it works in is untouched."""
        box = self.get(principal, reference)
        principal.require_all_boxes("delete it")
        box.control.require(principal)
        await box.delete(by=principal)

    async def _before_change(self, box: Box) -> None:
        await self.snapshots.before_change(box)

    def _name_of_token(self, token_id: str) -> str:
        return next((info.name for info in self.tokens.list(OWNER) if info.id == token_id), "")

    def _records(self) -> Iterable[BoxRecord]:
        return [*(box.record for box in self._by_id.values()), *self._provisioner.records]

    async def _provision(self, record: BoxRecord) -> str | None:
        lay_foundation = self.snapshots.lay_under if record.snapshot else self._provisioner.image_for
        image_id = record.image_id or await lay_foundation(record)
        await self.volumes.note(record)
        return image_id

    def _template_for(self, spec: BoxSpec) -> tuple[str | None, Template]:
        if spec.snapshot and not spec.template:
            return None, self.snapshots.all[spec.snapshot].template
        follows_settings = not spec.image and spec.runtime in (None, self.settings.runtime)
        name = spec.template or (self.settings.template if follows_settings else None)
        return name, self.templates.get(name) if name else Template()

    def _new_record(self, spec: BoxSpec, made_by: str) -> BoxRecord:
        box_id, now = secrets.token_hex(6), self.services.clock.now()
        runtime, (template_name, template) = spec.runtime or self.settings.runtime, self._template_for(spec)
        usual = (runtime == self.settings.runtime and self.settings.image) or runtime_class(runtime).default_image
        record = BoxRecord(
            id=box_id,
            name=spec.name or box_id,
            runtime=runtime,
            spec=spec,
            image=spec.image or template.image or usual_form(usual),
            template_name=template_name,
            template=template,
            made_by=made_by,
            created_at=now,
            expires_at=spec.lifetime_seconds and now + spec.lifetime_seconds,
        )
        snapshot = self.snapshots.all.get(record.snapshot or "")
        return dataclasses.replace(record, runtime=snapshot.runtime, image=snapshot.image) if snapshot else record

    def _new_box(self, record: BoxRecord) -> Box:
        _distrust_programs_in(record)
        return self._box_for(record)

    def _box_for(self, record: BoxRecord) -> Box:
        return NotedBox(record, self.services, self._forget, self._provision)

    def _add(self, box: Box) -> Box:
        self._by_id[box.record.id] = self._by_name[box.name] = box
        return box

    def _forget(self, box: Box) -> None:
        if self._by_id.pop(box.record.id, None):
            del self._by_name[box.name]
            self.leases.forget(box)
            self.tokens.forget_box(box.record.id)
            if box.name == DEFAULT_BOX:
                self.services.spawn(self.services.store.save(self._new_default_box().record))
            self.room.call_next()

    def _new_default_box(self) -> Box:
        return self._add(self._new_box(self._new_record(self.services.defaults.default_box(), "owner")))

    async def _align_default_box(self) -> Box:
        """The default box is whatever the settings now say, with the files that it had if they can be kept."""
        fresh = self._new_record(self.services.defaults.default_box(), "owner")
        box = self._by_name.get(DEFAULT_BOX) or self._add(self._new_box(fresh))
        record = box.record
        wanted = dataclasses.replace(record, **{name: getattr(fresh, name) for name in _FROM_SETTINGS})
        if wanted != record:
            await _mention_pending(box, wanted)
            await box.stop()
            if _foundation(wanted) != _foundation(record) and any(
                self.services.defaults.identity(record).folder.glob("*")
            ):
                return await self._replace_default_box(box)
            image_id = record.image_id if _foundation(wanted) == _foundation(record) else None
            box.record = dataclasses.replace(wanted, image_id=image_id)
            if box.record.starts_with_server:
                self.services.spawn(box.start())
        await self.services.store.save(box.record)
        return box

    async def _replace_default_box(self, old: Box) -> Box:
        name = f"{DEFAULT_BOX}-{old.record.id[:6]}"
        spec = old.record.spec.model_copy(update={"name": name, "start_on_use": False})
        old.record = dataclasses.replace(old.record, name=name, spec=spec, starts_with_server=False)
        self._by_name[name] = old
        box = self._new_default_box()
        await self.services.store.save(old.record, box.record)
        log.warning("The default box has another runtime, image or set-up now. Its old files are in box %r.", name)
        return box


async def _mention_pending(box: Box, wanted: BoxRecord) -> None:
    dropped = [mount for mount in box.record.spec.mounts if mount.review and mount not in wanted.spec.mounts]
    with contextlib.suppress(DeskboxError):
        if dropped and box.record.image_id and (await review.pending(box, Question(most=1))).changes:
            log.warning("Changes to %s wait for review. Serve it with --review again to see them.", dropped[0].source)


def _distrust_programs_in(record: BoxRecord) -> None:
    for mount in record.spec.mounts:
        if not mount.read_only:
            os.environ["PATH"] = search_path_without(Path(mount.source))


def _foundation(record: BoxRecord) -> object:
    """What a box's files are changes to."""
    return record.runtime, record.image, record.snapshot, record.template.setup and record.template.setup_key("")


async def _each(changes: Iterable[Awaitable[None]]) -> None:
    """One box's trouble must not keep the others from their turn."""
    for outcome in await asyncio.gather(*changes, return_exceptions=True):
        if isinstance(outcome, Exception) and getattr(outcome, "code", None) != "box_not_found":
            log.warning("%s", outcome, exc_info=None if isinstance(outcome, DeskboxError) else outcome)
