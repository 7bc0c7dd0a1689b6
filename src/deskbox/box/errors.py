"""The errors that say why a box cannot be used or did not start, each with a next step."""

import os

from ..base.errors import DeskboxError
from ..guest.shared.protocol import GuestError
from ..runtimes import Instance
from ..state.records import BoxRecord

FOR_DISK = "disk"
"""The `paused_by` of a box that the reserve paused."""


def unusable(record: BoxRecord, state: str) -> DeskboxError:
    if state == "gone":
        return DeskboxError("box_not_found", f"Box {record.name!r} has been deleted. Create another.")
    if state == "paused" and record.paused_by == FOR_DISK:
        step = "The owner can delete boxes or snapshots, resume it anyway, or stop and start it to delete its files"
        message = f"Box {record.name!r} is paused, as {record.stop_reason}. It resumes when there is room. {step}."
        return DeskboxError("disk_full", message)
    if state == "paused":
        step = "The owner paused it, and can resume it" if record.paused_by == "owner" else "Resume it"
        return DeskboxError("box_paused", f"Box {record.name!r} is paused. {step}; then try again.")
    why = f", as {record.stop_reason}" if record.stop_reason else ""
    return DeskboxError("box_stopped", f"Box {record.name!r} is stopped{why}. Start it, then try again.")


def cannot_pause(record: BoxRecord) -> DeskboxError:
    return DeskboxError("unsupported", f"The {record.runtime} runtime cannot pause. Stop the box instead.")


def require_remountable(record: BoxRecord, folder: str) -> None:
    problem = f"{folder}, which box {record.name!r} mounts,"
    if not os.path.exists(folder):
        raise DeskboxError("mount_replaced", f"{problem} is gone. Put it back, then try again.")
    if not record.spec.start_on_use:
        raise DeskboxError("mount_replaced", f"{problem} was replaced. Stop the box and start it again.")


def not_started(record: BoxRecord, instance: Instance, error: Exception) -> DeskboxError:
    if isinstance(error, GuestError) and error.code in ("no_user", "no_program"):
        what = error if error.code == "no_user" else f"it has no shell {error}"
        return DeskboxError("cannot_run", f"Box {record.name!r} did not start: {what}. Choose another.")
    return DeskboxError("runtime_unavailable", f"Box {record.name!r} did not start. {instance.explain_failure()}")


def cannot_restart_paused(record: BoxRecord) -> DeskboxError:
    message = f"Box {record.name!r} is paused, and would have to restart. Resume it or stop it first."
    return DeskboxError("box_paused", message)
