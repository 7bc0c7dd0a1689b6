"""The operations on templates that involve more than the catalog: defining one, and building it ahead of time."""

import dataclasses

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..catalog.provision import Provisioner
from ..catalog.templates import Templates
from ..runtimes import Report
from ..runtimes.registry import runtime_class
from ..snapshots.snapshots import Snapshots
from ..state.spec import BoxSpec
from ..state.template import Template
from .resolver import SpecResolver


@dataclasses.dataclass
class TemplateBuilder:
    """Defines and builds templates for the owner."""

    settings: Settings
    templates: Templates
    snapshots: Snapshots
    resolver: SpecResolver
    provisioner: Provisioner

    async def define(self, principal: Principal, name: str, template: Template) -> None:
        """Validates and saves a template. One with a snapshot inherits that snapshot's settings."""
        principal.require_owner("define a template")
        if template.snapshot:
            if template.image or template.setup:
                raise DeskboxError("invalid_request", "A template with a snapshot takes no image and no setup.")
            snapshot = self.snapshots.get(principal, template.snapshot)
            given = template.model_dump(exclude_defaults=True)
            inherited = snapshot.template.model_dump(exclude_defaults=True)
            template = Template.model_validate(inherited | given | {"snapshot": snapshot.id})
        runtime_class(self.settings.runtime).check_options(template.runtime_options)
        await self.templates.put(principal, name, template)

    async def build(
        self, principal: Principal, name: str, runtime: str | None, report: Report, *, rebuild: bool
    ) -> str | None:
        """Pulls the template's image and runs its set-up, so that its first box need not. Returns the image's id."""
        principal.require_owner("build a template")
        record = self.resolver.owner_record(BoxSpec(template=name, runtime=runtime))
        if snapshot := self.snapshots.all.get(record.snapshot or ""):
            return snapshot.image_id
        return await self.provisioner.image_for(record, report, rebuild=rebuild)
