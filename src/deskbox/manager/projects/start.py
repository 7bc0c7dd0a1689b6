"""What a project's box takes of the settings that waited, at the moment that it starts."""

import dataclasses

from ...base.errors import DeskboxError
from ...box.box import Box
from ...state.records import BoxRecord
from ...state.spec import BoxSpec
from .. import paths
from . import merge
from .settings import ProjectSettings
from .update import START_KEYS


async def updated(box: Box, applied: ProjectSettings, wanted: ProjectSettings) -> tuple[BoxRecord, ProjectSettings]:
    """Returns the record to start with, and what that has of the settings. It expects the box's lock."""
    record, done = box.record, set(START_KEYS)
    spec = record.spec.model_copy(update=merge.spec_fields(record.spec, applied, wanted, START_KEYS))
    if await _loses_work(box, spec):
        done -= {"hide_paths", "share_paths"}
        spec = await _without_loss(box, spec)
    template = record.template
    # Services may need what a new setup installs, or be written for another image.
    if all(getattr(applied, key) == getattr(wanted, key) for key in ("setup", "image", "template")):
        done.add("services")
        if applied.services != wanted.services:
            start = merge.merged_list(template.start, applied.services, wanted.services)
            template = template.model_copy(update={"start": start})
    applied = applied.model_copy(update={key: getattr(wanted, key) for key in done})
    return dataclasses.replace(record, spec=spec, template=template), applied


async def _without_loss(box: Box, wanted: BoxSpec) -> BoxSpec:
    """Returns the spec with the box's present paths, and each tightening of them that loses none of its work."""
    present = box.record.spec
    spec = wanted.model_copy(update={"hide_paths": present.hide_paths, "share_paths": present.share_paths})
    for pattern in (each for each in wanted.hide_paths if each not in present.hide_paths):
        tighter = spec.model_copy(update={"hide_paths": [*spec.hide_paths, pattern]})
        spec = spec if await _loses_work(box, tighter) else tighter
    for pattern in (each for each in present.share_paths if each not in wanted.share_paths):
        tighter = spec.model_copy(update={"share_paths": [each for each in spec.share_paths if each != pattern]})
        spec = spec if await _loses_work(box, tighter) else tighter
    return spec


async def _loses_work(box: Box, spec: BoxSpec) -> bool:
    try:
        await paths.require_no_loss(box, spec)
    except DeskboxError as error:
        if error.code != "in_use":
            raise
        return True
    return False
