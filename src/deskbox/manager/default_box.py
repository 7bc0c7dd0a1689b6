"""The default box, which always exists and follows the server's settings."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable

from ..base.errors import DeskboxError
from ..box.box import Box
from ..box.config import Defaults
from ..box.mounts import with_added_mounts
from ..snapshots.unapplied import with_unapplied_work
from ..state.database import Store
from ..state.records import BoxRecord
from ..state.spec import DEFAULT_BOX
from .registry import BoxRegistry
from .resolver import SpecResolver

_FIELDS_FROM_SETTINGS = ("spec", "runtime", "image", "template_name", "template")

log = logging.getLogger("deskbox")


@dataclasses.dataclass
class DefaultBox:
    registry: BoxRegistry
    resolver: SpecResolver
    defaults: Defaults
    store: Store
    new_box: Callable[[BoxRecord], Box]

    def add_new(self) -> Box:
        """Registers an empty default box, which starts on first use. The caller saves its record."""
        record = self.resolver.owner_record(self.defaults.default_box())
        record = dataclasses.replace(record, granted_ports=self.defaults.default_granted_ports)
        return self.registry.add(self.new_box(record))

    async def reconcile(self) -> Box:
        """Makes the default box match the settings. It keeps its files if they still fit its image."""
        fresh = self.resolver.owner_record(self.defaults.default_box())
        box = self.registry.find(DEFAULT_BOX) or self.registry.add(self.new_box(fresh))
        current = box.record
        fresh = dataclasses.replace(fresh, spec=with_added_mounts(fresh.spec, current.spec))
        desired = dataclasses.replace(current, **{name: getattr(fresh, name) for name in _FIELDS_FROM_SETTINGS})
        if desired != current:
            await _warn_of_pending_review(box, desired)
            await box.stop()
            has_same_base = _base_of(desired) == _base_of(current)
            if not has_same_base and any(self.defaults.base_config(current).folder.glob("*")):
                return await self._replace(box)
            box.record = dataclasses.replace(desired, image_id=current.image_id if has_same_base else None)
            if box.record.starts_with_server:
                box.tasks.spawn(box.start())
        await self.store.save(box.record)
        return box

    async def _replace(self, old: Box) -> Box:
        """Keeps the old default box under another name, and returns a new one."""
        name = f"{DEFAULT_BOX}-{old.record.id[:6]}"
        spec = old.record.spec.model_copy(update={"name": name, "start_on_use": False})
        old.record = dataclasses.replace(old.record, name=name, spec=spec, starts_with_server=False)
        self.registry.add(old)
        box = self.add_new()
        await self.store.save(old.record, box.record)
        log.warning("The default box has another runtime, image or setup now. Its old files are in box %r.", name)
        return box


async def _warn_of_pending_review(box: Box, desired: BoxRecord) -> None:
    dropped = [mount for mount in box.record.spec.mounts if mount.review and mount not in desired.spec.mounts]
    with contextlib.suppress(DeskboxError):
        if waiting := await with_unapplied_work(box, dropped):
            log.warning("Changes to %s wait for review. Serve it with --review again to see them.", waiting[0].source)


def _base_of(record: BoxRecord) -> object:
    """Returns a value that identifies the base that a box's files are layered on."""
    return record.runtime, record.image, record.snapshot, record.template.setup and record.template.setup_key("")
