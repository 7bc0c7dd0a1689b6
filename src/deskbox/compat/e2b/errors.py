"""Our errors, in the statuses and words by which E2B's SDK picks its exceptions."""

from ...base.errors import DeskboxError

NOT_FOUND = "The sandbox was not found"
"""Without `was not found`, the SDK takes a dead sandbox for one that is out of reach."""

_DEAD = ("box_not_found", "box_paused", "box_stopped", "box_lost")
# The SDK would try again by status alone, and none of the others goes away by itself within seconds.
_PASSING = ("too_many_boxes", "quota_exceeded", "server_unavailable", "unschedulable")


def is_dead(error: DeskboxError) -> bool:
    return error.code in _DEAD


def may_pass(error: DeskboxError) -> bool:
    return error.code in _PASSING


def lacking(what: str, instead: str) -> DeskboxError:
    return DeskboxError("unsupported", f"Deskbox does not support {what}. {instead}")


def key_reused() -> DeskboxError:
    return DeskboxError("already_exists", "That Idempotency-Key came with another request before. Use a new one.")
