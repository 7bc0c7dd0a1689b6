"""Resolving a spec into the record of a new box: its snapshot, template, runtime and image."""

import dataclasses
import secrets
from typing import NamedTuple

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..catalog.templates import Templates
from ..images.names import canonical_name
from ..runtimes.registry import runtime_class
from ..snapshots.snapshots import Snapshots
from ..state.clock import Clock
from ..state.records import BoxRecord
from ..state.spec import BoxSpec
from ..state.template import Template


class ResolvedTemplate(NamedTuple):
    name: str | None
    template: Template


class SpecResolver:
    def __init__(self, settings: Settings, clock: Clock, templates: Templates, snapshots: Snapshots) -> None:
        self._settings, self._clock = settings, clock
        self._templates, self._snapshots = templates, snapshots

    def resolve_snapshot(self, principal: Principal, spec: BoxSpec) -> BoxSpec:
        """Returns the spec with the id and the runtime of the snapshot that it names, if it names one."""
        if not spec.snapshot:
            return spec
        snapshot = self._snapshots.get(principal, spec.snapshot)
        if spec.image or spec.runtime not in (None, snapshot.runtime):
            raise DeskboxError("invalid_request", "A snapshot brings its own image and runtime. Leave those out.")
        runtime = None if snapshot.runtime == self._settings.runtime else snapshot.runtime
        return spec.model_copy(update={"snapshot": snapshot.id, "runtime": runtime})

    def resolve_template(self, spec: BoxSpec) -> ResolvedTemplate:
        """Returns the template that the spec names, or else its snapshot's, or else the server's default."""
        if spec.snapshot and not spec.template:
            return ResolvedTemplate(None, self._snapshots.all[spec.snapshot].template)
        follows_settings = not spec.image and spec.runtime in (None, self._settings.runtime)
        name = spec.template or (self._settings.template if follows_settings else None)
        return ResolvedTemplate(name, self._templates.get(name) if name else Template())

    def new_record(self, spec: BoxSpec, made_by: str, resolved: ResolvedTemplate) -> BoxRecord:
        settings, box_id, now = self._settings, secrets.token_hex(6), self._clock.now()
        runtime = spec.runtime or settings.runtime
        default_image = (runtime == settings.runtime and settings.image) or runtime_class(runtime).default_image
        record = BoxRecord(
            id=box_id,
            name=spec.name or box_id,
            runtime=runtime,
            spec=spec,
            image=spec.image or resolved.template.image or canonical_name(default_image),
            template_name=resolved.name,
            template=resolved.template,
            made_by=made_by,
            created_at=now,
            expires_at=spec.lifetime_seconds and now + spec.lifetime_seconds,
        )
        snapshot = self._snapshots.all.get(record.snapshot or "")
        return dataclasses.replace(record, runtime=snapshot.runtime, image=snapshot.image) if snapshot else record

    def owner_record(self, spec: BoxSpec) -> BoxRecord:
        """Returns the record for a spec that the server itself wrote, which needs no admission."""
        return self.new_record(spec, "owner", self.resolve_template(spec))
