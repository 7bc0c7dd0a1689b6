"""The settings that a branch's box has from the project's box, at first and whenever those change."""

import asyncio
import functools
import logging
import weakref
from collections.abc import Iterable
from typing import Any

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.phrases import abbreviate
from ..base.state_file import StateFile
from ..box.box import Box
from ..projects.mounted import in_thread
from ..state.records import BoxRecord
from ..state.spec import BRANCH_LABEL, PROJECT_BOX_LABEL, BoxSpec

_IDLE_SECONDS = 30 * 60
_AT_ONCE = {"network", "allow", "host_ports", "ssh_agent", "auto_snapshot_seconds"}
_AT_A_START = {"env", "limits", "containers", "mounts", "volumes", "runtime_options"}
_LOCKS = weakref.WeakKeyDictionary[Box, asyncio.Lock]()

log = logging.getLogger("deskbox")


def inheritable(project: BoxRecord) -> dict[str, Any]:
    """Returns the project's settings as JSON, without its workspace and the volumes that two boxes must not share."""
    spec = project.spec
    others = {
        "mounts": [mount for mount in spec.mounts if mount.target != spec.workspace],
        "volumes": [volume for volume in spec.volumes if volume.read_only],
    }
    return spec.model_copy(update=others).model_dump(mode="json", include=_AT_ONCE | _AT_A_START)


def initial(project: BoxRecord, branch: str) -> dict[str, object]:
    """Returns the fields in which a new branch box differs from a plain fork."""
    spec, private = project.spec, {"review": True, "detached": True, "branch": branch}
    labels = {name: value for name, value in spec.labels.items() if not name.startswith("deskbox.")}
    return {
        "mounts": [each.model_copy(update=private) if each.target == spec.workspace else each for each in spec.mounts],
        "workspace": spec.workspace,
        "labels": labels | {BRANCH_LABEL: branch, PROJECT_BOX_LABEL: project.id},
        "start_on_use": True,
        "idle_timeout_seconds": spec.idle_timeout_seconds or _IDLE_SECONDS,
        "lifetime_seconds": None,
    }


async def follow(project: Box, box: Box, *, by: Principal | None = None, may_restart: bool = False) -> list[str]:
    """Gives a branch's box what has changed in the project's. Its own changes stay. Returns notes for the person."""
    async with _LOCKS.setdefault(box, asyncio.Lock()):
        before, now = _file(box).read() or inheritable(box.record), inheritable(project.record)
        changed = {name for name, value in now.items() if value != before.get(name)}
        waiting = changed & _AT_A_START if box.instance and not may_restart else set()
        changed -= waiting

        def changes() -> dict[str, Any]:
            own = box.record.spec.model_dump(mode="json")
            fields = {name: _merged(name, before.get(name), now[name], own[name]) for name in changed}
            if "mounts" in fields:
                fields["mounts"] = [each for each in own["mounts"] if each["branch"]] + fields["mounts"]
            fields["labels"] = own["labels"] | {PROJECT_BOX_LABEL: project.record.id}  # that box may be a new one
            return {"spec": BoxSpec.model_validate(own | fields)}

        if changed or box.record.project_id != project.record.id:
            if changed & _AT_A_START:
                await box.stop()
            await box.reconfigure(changes, by=by)
            await remember(box, before | {name: now[name] for name in changed})
    notes = [f"The box gets the project's new {', '.join(sorted(waiting))} once nothing runs in it."] if waiting else []
    if newly_hidden := [each for each in project.record.spec.hide_paths if each not in box.record.spec.hide_paths]:
        problem = f"The box still has its copy of {abbreviate(newly_hidden)}, which the project hides now."
        notes.append(f"{problem} For a box without it, run: deskbox rm {box.name}")
    if project.record.image_id not in (None, box.record.image_id):
        notes.append(f"The project's box has another image now. To get that here, run: deskbox rm {box.name}")
    return notes


async def pass_on(boxes: Iterable[Box], project: Box) -> None:
    """Has the boxes of a project's branches follow its new network rules at once."""
    for box in [each for each in boxes if each.record.project_id == project.record.id]:
        try:
            await follow(project, box)
        except DeskboxError as error:
            log.warning("Box %r lacks the new settings of %r until its next run: %s", box.name, project.name, error)


async def remember(box: Box, inherited: dict[str, Any]) -> None:
    await in_thread(functools.partial(_file(box).save, inherited))


def _file(box: Box) -> StateFile:
    """Returns the file with the project's settings as they were last passed on."""
    return StateFile(box.folders.state_folder / "inherited.json", 1, "Delete it.")


def _merged(name: str, before: Any, now: Any, own: Any) -> Any:
    """A rule or a port that was added to the branch's box alone stays, and one that was removed there stays away."""
    if name not in ("allow", "host_ports") or now is None or own is None:
        return now
    added, removed = [each for each in own if each not in (before or ())], set(before or ()).difference(own)
    return list(dict.fromkeys([*(each for each in now if each not in removed), *added]))
