"""Forking: creating boxes that start with another box's files and settings."""

import asyncio
import contextlib
from collections.abc import Mapping

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..state.spec import ACCOUNTS_BOX, BRANCH_LABEL, PROJECT_BOX_LABEL, BoxSpec, Limits, MountSpec
from ..state.template import Template
from .admission import admit
from .manager import BoxManager

MAX_FORKS = 500

_NOT_INHERITED = {
    *("name", "image", "template", "snapshot", "runtime", "workspace", "mounts"),
    *("start_on_use", "lease_seconds", "shared"),
}
_MAX_CONCURRENT_STARTS = 8


async def fork(
    boxes: BoxManager,
    principal: Principal,
    source: Box,
    count: int,
    reference: str | None,
    lifetime: float | None,
    lease: float | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
) -> tuple[list[Box], list[str]]:
    """Creates `count` forks, or none if one fails. Returns them with a list of what they do not inherit.

    `overrides` replace fields of their spec.
    """
    principal.require_all_boxes("fork it")
    source.control.require(principal)
    if source.name == ACCOUNTS_BOX:
        raise DeskboxError("unsupported", "Agents could read the sign-ins in a fork of this box. Fork another.")
    boxes.capacity.require_on_server(count - boxes.capacity.abandoned)  # each create makes its own room

    async def work() -> tuple[list[Box], list[str]]:
        snapshots = boxes.snapshots
        temporary = await snapshots.take(principal, source, reason="fork") if reference is None else None
        snapshot = temporary or snapshots.get(principal, reference or "", source.record.id)
        try:
            await source.folders.open()
            template = source.record.template
            volumes = [volume for volume in template.volumes if volume.read_only]
            template = template.model_copy(update={"volumes": volumes, "setup": []})
            spec, dropped = _inherited(boxes, principal, source, template)
            timeouts = {"lifetime_seconds": lifetime or spec.lifetime_seconds, "lease_seconds": lease}
            spec = spec.model_copy(update={"snapshot": snapshot.id, **timeouts, **(overrides or {})})
            with snapshots.pinned(snapshot):
                created = await _create_all(boxes, principal, spec, template, count)
            boxes.timeline.record(source.record, principal, "fork", boxes=[box.name for box in created])
            return created, list(dict.fromkeys([*snapshot.left_out, *dropped]))
        finally:
            if temporary:
                await snapshots.remove(temporary)

    return await boxes.tasks.run_shielded(work())


async def _create_all(boxes: BoxManager, by: Principal, spec: BoxSpec, template: Template, count: int) -> list[Box]:
    slots = asyncio.Semaphore(_MAX_CONCURRENT_STARTS)
    failures: list[DeskboxError] = []

    async def create_one() -> Box | None:
        async with slots:
            try:
                box = None if failures else await boxes.create(by, spec, template)
            except DeskboxError as error:
                failures.append(error)
                return None
            if box:
                boxes.leases.forget(box)  # the lease must not run out before the client learns of the box
            return box

    created = [box for box in await asyncio.gather(*(create_one() for _ in range(count))) if box]
    for box in created:
        boxes.leases.restart(box)
    if failures:
        for box in created:
            with contextlib.suppress(DeskboxError):
                await box.delete()
        raise failures[0]
    return created


def _inherited(boxes: BoxManager, principal: Principal, source: Box, template: Template) -> tuple[BoxSpec, list[str]]:
    """Returns the forks' spec and what was dropped from it.

    Writable mounts and volumes are not shared, and an agent's forks get nothing that it could not request.
    """
    spec, defaults = source.record.spec, boxes.defaults
    fields = {name: value for name, value in spec if name not in _NOT_INHERITED} | {
        "volumes": [volume for volume in spec.volumes if volume.read_only],
        "labels": {name: value for name, value in spec.labels.items() if name not in (BRANCH_LABEL, PROJECT_BOX_LABEL)},
    }

    def is_admitted(**part: object) -> bool:
        try:
            alone = BoxSpec().model_copy(update=part)
            admit(principal, alone, defaults.settings_for(template), defaults.default_limits(template))
        except DeskboxError:
            return False
        return True

    limits = {name: value for name, value in spec.limits if is_admitted(limits=Limits(**{name: value}))}
    fields["limits"] = Limits(**limits)
    along_with = {"allow": {"network": spec.network}}  # rules are admitted for a mode
    refused = [name for name, value in fields.items() if not is_admitted(**{name: value}, **along_with.get(name, {}))]
    inherited = BoxSpec().model_copy(update={name: value for name, value in fields.items() if name not in refused})
    mounts, dropped = _inherited_mounts(principal, source)
    workspace = spec.workspace if any(mount.target == spec.workspace for mount in mounts) else None
    inherited = inherited.model_copy(update={"mounts": mounts, "workspace": workspace})
    refused += [name for name, _ in spec.limits if name not in limits]
    return inherited, [*dropped, *(f"its {name}, which only the owner can give a box" for name in refused)]


def _inherited_mounts(principal: Principal, source: Box) -> tuple[list[MountSpec], list[str]]:
    """Returns the forks' mounts and what was dropped. A workspace becomes a private copy, as it is at the fork."""
    spec, is_owner = source.record.spec, principal.role == "owner"
    projects = {folder.mount.target: folder for folder in source.folders.mounted}
    mounts, dropped = [], []
    for mount in (mount.model_copy(update={"branch": None}) for mount in spec.mounts):
        project = projects.get(mount.target or mount.source)
        can_copy = project and not mount.read_only and not source.settings.home.is_relative_to(mount.source)
        if is_owner and (mount.read_only or mount.review):
            mounts.append(mount)
        elif can_copy and mount.target == spec.workspace:
            mounts.append(mount.model_copy(update={"review": True, "detached": True}))
        elif mount.read_only or mount.review:
            dropped.append("its mounts, which only the owner can give a box")
        else:
            dropped.append(f"the mounted folder {mount.target}")
    return mounts, dropped
