"""Suspending a box and setting how long it is then retained, with access checks."""

from ..auth.principal import Principal
from ..box.box import Box


async def suspend(box: Box, principal: Principal, *, keep_memory: bool) -> bool:
    """Pauses or stops the box for its retention period. Returns False if it was already suspended."""
    box.control.require(principal)
    if box.record.made_by == "owner" and box.record.spec.on_expiry == "delete":
        principal.require_owner("lengthen a lifetime that the owner set")
    return await box.suspend(keep_memory=keep_memory, by=principal)


async def set_retention(box: Box, principal: Principal, seconds: float | None) -> None:
    box.control.require(principal)
    principal.require_all_boxes("arrange for its box's deletion")
    if box.record.made_by == "owner":
        principal.require_owner("change how long the owner's box is kept")
    await box.amend({"retention_seconds": seconds}, by=principal)
