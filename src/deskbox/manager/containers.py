"""Turning `containers` on or off for a box that exists. Its confinement is set at its start, so it restarts."""

import dataclasses

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box import errors
from ..box.box import Box
from ..state.spec import DEFAULT_BOX
from .leases import resume_if_lapsed


async def set_containers(principal: Principal, box: Box, enabled: bool) -> None:
    """Changes the option. If the box does not start with it, the box keeps the option that it had."""
    principal.require_owner("choose whether a box may run containers")
    box.control.require(principal)
    await resume_if_lapsed(principal, box)

    async def change() -> None:
        old = box.record.spec
        new = dataclasses.replace(box.record, spec=old.model_copy(update={"containers": enabled}))
        if new.containers != enabled:
            raise DeskboxError("unsupported", f"Box {box.name!r} has containers from its template. Create another.")
        if box.record.containers == enabled:
            return
        if box.name == DEFAULT_BOX:
            raise DeskboxError(
                "unsupported", "The default box follows DESKBOX_CONTAINERS. Set it, and restart the server."
            )
        if box.state == "paused":
            raise errors.cannot_restart_paused(box.record)
        box.defaults.config(new, (await box.runtime()).capabilities)
        was_running = box.instance is not None
        async with box.stopped(graceful=True):
            await box.change_record(not enabled, spec=new.spec)
            try:
                if was_running:
                    await box.start_locked()
            except Exception:
                if enabled:
                    box.enforce(spec=old)
                raise
        box.timeline.record(box.record, principal, "box", action="containers", enabled=enabled)
        if box.guest:
            box.announcement.restarted(f"turned containers {'on' if enabled else 'off'}")

    await box.exclusively(change, by=principal)
    await box.confirm_saved()
