"""Creating a project's box, and replacing it when the project needs another image."""

import contextlib
import dataclasses
import sys
from collections.abc import Mapping
from pathlib import Path

from ...auth.principal import Principal
from ...base import workspace
from ...base.errors import DeskboxError
from ...base.settings import OPTIONS, Settings
from ...box.box import Box
from ...box.requests import home_of
from ...images.names import canonical_name
from ...projects.histories import SharedHistory
from ...runtimes import Report
from ...state.spec import BoxSpec, MountSpec
from ...state.template import Template
from .. import branch_settings
from ..manager import BoxManager
from . import merge
from .location import Location
from .settings import ProjectSettings
from .update import require_no_symlink, set_binding

BASE_KEYS = ("image", "template", "runtime", "user")
"""What a box's files are layered on or owned by, and so cannot change."""
NOTHING_APPLIED = ProjectSettings(idle_timeout_seconds=0)

_USER = "user"

Base = dict[str, str | None]


def base_of(
    project: ProjectSettings, client: Settings, variables: Mapping[str, str], templates: Mapping[str, Template]
) -> tuple[Base, list[str]]:
    """Returns what the project, or else the client's settings, ask the box to be made from, and notes on that."""
    image = client.image and canonical_name(client.image)
    is_runtime_set = client.runtime != Settings.runtime or OPTIONS["runtime"].variable in variables
    base = {"image": project.image, "template": project.template, "user": project.user}
    base["runtime"] = project.runtime or (client.runtime if is_runtime_set else None)
    if not (project.image or project.template):
        template = templates.get(client.template or "", Template())
        return base | {"template": client.template, "image": None if template.image or template.snapshot else image}, []
    unused = [
        OPTIONS[key].variable
        for key, value in (("image", image), ("template", client.template))
        if OPTIONS[key].variable in variables and value != base[key]
    ]
    return base, [f"{name} is not used, as the project's settings say what its box is made from." for name in unused]


def outdated_keys(box: Box, base: Base, applied: ProjectSettings) -> list[str]:
    """Returns what differs from the box. One client's variable is not taken back by another client that lacks it."""
    record = box.record
    present = {"image": record.image, "template": record.template_name, "runtime": record.runtime, "user": record.user}
    return [key for key in BASE_KEYS if (base[key] != present[key] if base[key] else getattr(applied, key))]


def new_spec(location: Location, review: bool) -> BoxSpec:
    """Returns the spec of a project's box, without any of the project's settings."""
    label = location.target.name[:200].encode(errors="replace").decode()
    spec = BoxSpec(name=location.box_name(review), start_on_use=True, labels={workspace.PROJECT_LABEL: label})
    if location.unsafe_reason:
        return spec
    mount = MountSpec(source=str(location.folder), target=str(location.target), review=review)
    return spec.model_copy(update={"mounts": [mount], "workspace": mount.target})


async def inherit_runs(box: Box, predecessor_id: str) -> None:
    """Has `diff` and `undo` of the box cover what the project's earlier box did, which may have been deleted."""

    def hand_over(shared: SharedHistory | None) -> None:
        if shared:
            shared.history.hand_over(predecessor_id, box.record.id)

    for folder in await box.folders.open():
        if not folder.mount.read_only:
            await folder.run_with_history(hand_over)


async def _retire(box: Box) -> None:
    """No later setting reaches a replaced box, so this leaves it nothing that one could take away."""
    capabilities = (await box.runtime()).capabilities
    fields: dict[str, object] = {"mounts": [], "workspace": None, "volumes": [], "shared": False}
    if capabilities.egress:
        fields |= {"network": "none", "host_ports": [], "ssh_agent": False}
    if capabilities.isolated and not box.record.user:
        # Its user followed from the folder's owner. Root can read that user's files, and ~ should still lead to them.
        fields["user"] = "0"
        with contextlib.suppress(DeskboxError):  # it may be replaced because it does not start
            fields["env"] = box.record.spec.env | {"HOME": await home_of(box)}
        await box.stop()
    await box.amend(fields)


@dataclasses.dataclass(frozen=True)
class Creation:
    boxes: BoxManager
    by: Principal
    folder: Path
    base: Base
    settings: ProjectSettings
    trusted: ProjectSettings
    containers: bool | None
    report: Report

    async def create(self, spec: BoxSpec) -> tuple[Box, ProjectSettings]:
        """Returns a new box, and what it has of the settings."""
        spec, applied = await self._prepare(spec, NOTHING_APPLIED)
        return await self.boxes.create(self.by, spec), applied

    async def replace(self, old: Box, applied: ProjectSettings) -> tuple[Box, ProjectSettings]:
        """Like `create`, with the name, options and secrets of `old`, which keeps its files under another name."""
        spec, applied = await self._prepare(old.record.spec, applied)
        await old.stop(by=self.by)
        was = old.record
        kept_as = f"{was.name[:30].rstrip('-')}-old-{was.id[:6]}"
        labelled = was.spec.model_copy(update={"labels": {workspace.REPLACED_LABEL: was.name}})
        await self.boxes.rename(old, kept_as, labelled, was.template.model_copy(update={"start": []}))
        try:
            await _retire(old)
            box = await self.boxes.create(self.by, spec)
        except Exception:
            await self.boxes.rename(old, was.name, was.spec, was.template)
            raise
        for secret in self.boxes.vault.bound_to(was).keys() - self.boxes.vault.bound_to(box.record).keys():
            await set_binding(self.boxes, self.by, secret, box, is_bound=True)
        for branch in (each for each in self.boxes.list(self.by) if each.record.project_id == was.id):
            with contextlib.suppress(DeskboxError):  # it then has no secrets until its next run
                await branch_settings.follow(box, branch)
        for name in [name for name, secret in self.boxes.vault.all.items() if was.id in secret.boxes]:
            await set_binding(self.boxes, self.by, name, old, is_bound=False)
        return box, applied

    async def _prepare(self, spec: BoxSpec, applied: ProjectSettings) -> tuple[BoxSpec, ProjectSettings]:
        require_no_symlink(self.settings.mounts, self.folder)
        fields = merge.spec_fields(spec, applied, self.settings, merge.SPEC_KEYS, self.trusted.mounts)
        fields |= self.base | {"snapshot": None}
        if self.containers is not None:
            fields["containers"] = self.containers
        spec = spec.model_copy(update=fields)
        record = await self.boxes.prepare_image(spec, self.report)
        if not record.user and await self._needs_user(record.runtime, spec):
            spec = spec.model_copy(update={"user": _USER})
        done = {key: getattr(self.settings, key) for key in (*merge.SPEC_KEYS, *BASE_KEYS)}
        return spec, applied.model_copy(update=done | {"setup": [], "services": []})

    async def _needs_user(self, runtime: str, spec: BoxSpec) -> bool:
        """On Linux, a container runs as the mounted folder's owner without being asked to."""
        runs_as_owner = runtime != "namespaces" and spec.workspace and sys.platform == "linux"
        return (await self.boxes.runtime(runtime)).capabilities.isolated and not runs_as_owner
