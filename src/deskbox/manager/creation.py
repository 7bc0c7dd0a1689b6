"""Creating a box, from the caller's request to a running box."""

import dataclasses
import re
from collections.abc import Callable

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.metrics import Metrics
from ..base.tasks import BackgroundTasks
from ..box.box import Box
from ..box.config import Defaults
from ..state.records import BoxRecord
from ..state.spec import BoxSpec
from ..state.template import Template
from .admission import admit
from .capacity import Capacity
from .leases import Leases
from .registry import BoxRegistry
from .resolver import ResolvedTemplate, SpecResolver
from .warm_pool import WarmPool

_BOX_ID = re.compile(r"[0-9a-f]{12}")


@dataclasses.dataclass(kw_only=True)
class BoxCreator:
    """Takes a request through admission, the capacity check and the warm pool, and starts its box."""

    registry: BoxRegistry
    resolver: SpecResolver
    defaults: Defaults
    capacity: Capacity
    warm_pool: WarmPool
    leases: Leases
    metrics: Metrics
    tasks: BackgroundTasks
    new_box: Callable[[BoxRecord], Box]

    async def create(self, principal: Principal, spec: BoxSpec, inherited: Template | None, wait: float) -> Box:
        record = self._admit(principal, spec, inherited)
        if wait:
            await self.capacity.wait_for(principal, record, wait)
            record = self._admit(principal, spec, inherited)  # the name may be taken by now, or the snapshot deleted
        # There is no await from here until the box is registered, so nobody else can take its name or its slot.
        self.capacity.require(principal, record)
        box = self.registry.add(self.warm_pool.take(record) or self.new_box(record))
        box.timeline.note(box.record, principal, "box", action="create", image=record.image, snapshot=record.snapshot)
        try:
            with self.metrics.creating(record.runtime):
                await box.create()
        finally:  # the box is completed even if its caller has disconnected
            self.leases.restart(box)
        await self.warm_pool.on_created(box.record)
        return box

    def _admit(self, principal: Principal, spec: BoxSpec, inherited: Template | None) -> BoxRecord:
        """Checks that the principal may have this box, and returns its record."""
        self.tasks.require_open()
        principal.require_all_boxes("create another")
        spec = self.resolver.resolve_snapshot(principal, spec)
        resolved = ResolvedTemplate(None, inherited) if inherited else self.resolver.resolve_template(spec)
        template = resolved.template
        # The other image's shell would be handed the commands, which may hold secrets.
        if template.setup and spec.image not in (None, template.image):
            principal.require_owner("run a template's set-up in another image")
        spec = admit(principal, spec, self.defaults.settings_under(template), self.defaults.limits_under(template))
        spec = self.defaults.with_checked_mounts(spec, [box.record for box in self.registry] if spec.mounts else [])
        if spec.name:
            self._require_free_name(principal, spec.name)
        record = self.resolver.new_record(spec, principal.role, resolved)
        return dataclasses.replace(record, token_id=principal.token_id)

    def _require_free_name(self, principal: Principal, name: str) -> None:
        if self.registry.find(name):
            raise DeskboxError("already_exists", f"There is a box named {name!r}. Use it, or choose another name.")
        # Such a box would get the requests that are meant for a deleted box with that id.
        if principal.role != "owner" and _BOX_ID.fullmatch(name):
            raise DeskboxError("invalid_request", f"The name {name!r} looks like a box's id. Add a prefix to it.")
