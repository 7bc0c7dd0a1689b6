"""All the boxes of one server."""

import asyncio
import dataclasses
import logging
import re
import secrets
from collections.abc import Awaitable, Iterable, Mapping
from typing import Literal

from ..errors import DeskboxError
from ..settings import Settings
from . import access
from .access import Principal
from .box import Box
from .clock import Clock
from .services import Services
from .spec import DEFAULT_BOX, BoxSpec
from .store import BoxRecord
from .tokens import Tokens

Action = Literal["start", "stop", "pause", "resume"]

_LIKE_AN_ID = re.compile(r"[0-9a-f]{12}")

log = logging.getLogger("deskbox")


class Boxes:
    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        self.settings = settings
        self.services = Services(settings, clock or Clock())
        self.tokens = Tokens(settings, self.services.store)
        self._by_id: dict[str, Box] = {}
        self._by_name: dict[str, Box] = {}

    async def open(self) -> None:
        await self.services.store.open()
        try:
            await self.tokens.load()
            runtime = await self.services.runtime(self.settings.runtime)
            records = await self.services.store.boxes()
            self.services.defaults.resolve_root(records)
            await _each(self._register(record).recover() for record in records)
            default = await self._align_default_box()
            self.services.defaults.config(default.record, runtime.capabilities)
        except BaseException:
            await self.close()
            raise

    async def let_go(self, *, keep_running: bool) -> None:
        """From here on no box starts."""
        self.services.closing = True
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
        if box is None or not principal.may_use(box.record.id):
            if principal.role == "box" and principal.box_id in self._by_id:
                principal.require_all_boxes("reach another")
            raise DeskboxError("box_not_found", f"There is no box {reference[:80]!r}. List the boxes, or create one.")
        return box

    def list(self, principal: Principal, labels: Mapping[str, str] | None = None) -> list[Box]:
        wanted = (labels or {}).items()
        boxes = self._by_id.values()
        return [box for box in boxes if principal.may_use(box.record.id) and wanted <= box.record.spec.labels.items()]

    async def create(self, principal: Principal, spec: BoxSpec) -> Box:
        self.services.require_open()
        spec = access.admit(principal, spec, self.settings, self.services.defaults.limits)
        others = [box.record for box in self._by_id.values()] if spec.mounts else []
        spec = self.services.defaults.with_checked_mounts(spec, others)
        if spec.name in self._by_name or spec.name in self._by_id:
            raise DeskboxError("already_exists", f"There is a box named {spec.name!r}. Use it, or choose another name.")
        # Or it would get the requests that are meant for a deleted box with that id.
        if principal.role != "owner" and _LIKE_AN_ID.fullmatch(spec.name or ""):
            raise DeskboxError("invalid_request", f"The name {spec.name!r} looks like a box's id. Add a prefix to it.")
        if len(self._by_id) - 1 >= self.settings.max_boxes:
            message = f"There are {self.settings.max_boxes} boxes already. Delete one, or raise DESKBOX_MAX_BOXES."
            raise DeskboxError("too_many_boxes", message)
        box = self._register(self._new_record(spec, principal.role))
        await box.create()
        return box

    async def change_state(self, principal: Principal, reference: str | None, action: Action) -> Box:
        box = self.get(principal, reference)
        box.control.require(principal)
        if action in ("pause", "resume"):
            await box.set_paused(action == "pause", by=principal)
        else:
            await (box.start(by=principal) if action == "start" else box.stop(by=principal))
        return box

    async def renew(self, principal: Principal, reference: str | None, lifetime: float) -> Box:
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
        await box.renew(lifetime, by=principal)
        return box

    async def delete(self, principal: Principal, reference: str | None) -> None:
        """The default box comes back empty; the folder that it works in is untouched."""
        box = self.get(principal, reference)
        principal.require_all_boxes("delete it")
        box.control.require(principal)
        await box.delete(by=principal)

    def _new_record(self, spec: BoxSpec, made_by: str) -> BoxRecord:
        box_id, now = secrets.token_hex(6), self.services.clock.now()
        return BoxRecord(
            id=box_id,
            name=spec.name or box_id,
            runtime=spec.runtime or self.settings.runtime,
            spec=spec,
            made_by=made_by,
            created_at=now,
            expires_at=spec.lifetime_seconds and now + spec.lifetime_seconds,
        )

    def _register(self, record: BoxRecord) -> Box:
        box = self._by_id[record.id] = self._by_name[record.name] = Box(record, self.services, self._forget)
        return box

    def _forget(self, box: Box) -> None:
        if self._by_id.pop(box.record.id, None):
            del self._by_name[box.name]
            self.tokens.forget_box(box.record.id)
            if box.name == DEFAULT_BOX:
                self.services.spawn(self.services.store.save(self._new_default_box().record))

    def _new_default_box(self) -> Box:
        return self._register(self._new_record(self.services.defaults.default_box(), "owner"))

    async def _align_default_box(self) -> Box:
        """The default box is whatever the settings now say, with the files that it had."""
        box = self._by_name.get(DEFAULT_BOX) or self._new_default_box()
        wanted = dataclasses.replace(
            box.record, spec=self.services.defaults.default_box(), runtime=self.settings.runtime
        )
        if wanted != box.record:
            await box.stop()
            box.record = wanted
        await self.services.store.save(box.record)
        return box


async def _each(changes: Iterable[Awaitable[None]]) -> None:
    """One box's trouble must not keep the others from their turn."""
    for outcome in await asyncio.gather(*changes, return_exceptions=True):
        if isinstance(outcome, Exception) and getattr(outcome, "code", None) != "box_not_found":
            log.warning("%s", outcome, exc_info=None if isinstance(outcome, DeskboxError) else outcome)
