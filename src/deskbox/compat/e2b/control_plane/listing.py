"""Describing, filtering and paginating sandboxes for E2B's clients."""

import datetime
import math
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

from ....auth.principal import Principal
from ....base.errors import DeskboxError
from ....box.box import Box
from ....manager.manager import Boxes
from ....state.spec import LONGEST_SECONDS
from ..sandboxes import egress, labels
from ..sandboxes.lifecycle import is_paused
from ..sandboxes.models import Page, SandboxQuery

ENVD_VERSION = "0.6.4"
"""The earliest envd version that has every feature that the SDK uses."""

_Item = TypeVar("_Item")


def iso_time(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()


def resources(box: Box) -> dict[str, int]:
    limits = box.defaults.wanted_limits(box.record)
    return {
        "cpuCount": math.ceil(limits.get("cpus") or os.cpu_count() or 1),
        "memoryMB": int(limits.get("memory_mb", 0)),
        "diskSizeMB": int(limits.get("disk_mb", 0)),
    }


def describe(box: Box) -> dict[str, Any]:
    record, spec, network = box.record, box.record.spec, egress.describe(box)
    return {
        "sandboxID": record.id,
        "templateID": spec.labels[labels.TEMPLATE],
        "alias": spec.labels[labels.TEMPLATE],
        "clientID": "deskbox",
        "envdVersion": ENVD_VERSION,
        "state": _state(box),
        "metadata": labels.metadata_of(box),
        "startedAt": iso_time(record.created_at),
        "endAt": iso_time(record.suspended_at or record.expires_at or record.created_at + LONGEST_SECONDS),
        "expiresAt": iso_time(record.expires_at) if box.is_suspended and record.expires_at else None,
        "pausedRetentionSeconds": spec.retention_seconds and math.ceil(spec.retention_seconds),
        "lifecycle": {"onTimeout": "kill" if spec.on_expiry == "delete" else "pause", "autoResume": spec.resume_on_use},
        "allowInternetAccess": not network,
        "network": network,
        **({"pauseMode": "full" if box.state == "paused" else "filesystem"} if is_paused(box) else {}),
        **resources(box),
    }


def matching(boxes: Boxes, principal: Principal, query: SandboxQuery) -> list[Box]:
    # The SDK quotes each key and value, and then the whole.
    required_labels = {unquote(key): unquote(value) for key, value in parse_qsl(query.metadata, keep_blank_values=True)}
    if query.metadata and "=" not in query.metadata:
        raise DeskboxError("invalid_request", "Write metadata as key=value, with & between pairs.")
    if query.template:
        required_labels[labels.TEMPLATE] = query.template
    after = query.started_after.timestamp() if query.started_after else 0
    return [
        box
        for box in boxes.list(principal, required_labels)
        if labels.is_sandbox(box) and round(box.record.created_at, 6) >= after
        if not query.state or _state(box) in query.state
    ]


def paginate(
    items: Iterable[_Item], sort_key: Callable[[_Item], tuple[float, str]], page: Page, *, newest_first: bool
) -> tuple[list[_Item], str | None]:
    """Returns one page of items, and the token for the next.

    The token is a sort key and not a count, so deleting items while paging skips none.
    """
    ordered = sorted(items, key=sort_key, reverse=newest_first)
    if page.next_token:
        when, _, last_id = page.next_token.partition("_")
        try:
            last = float(when), last_id
        except ValueError:
            raise DeskboxError("invalid_request", "That nextToken is not one of ours. List from the start.") from None
        ordered = [item for item in ordered if (sort_key(item) < last if newest_first else sort_key(item) > last)]
    selected = ordered[: page.limit]
    return selected, "{!r}_{}".format(*sort_key(selected[-1])) if len(ordered) > page.limit else None


def _state(box: Box) -> str:
    return "paused" if is_paused(box) else "running"
