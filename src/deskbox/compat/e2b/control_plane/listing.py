"""Describing sandboxes to E2B's clients: their details, filtered and paginated lists, and resource usage."""

import collections
import datetime
import math
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

from starlette.responses import JSONResponse, Response

from ....auth.principal import Principal
from ....base.errors import DeskboxError
from ....box import info
from ....box.box import Box
from ....manager.manager import BoxManager
from ....state.spec import MAX_DURATION_SECONDS
from ..sandboxes import egress, labels
from ..sandboxes.lifecycle import is_paused
from ..sandboxes.models import Page, Period, SandboxQuery

ENVD_VERSION = "0.6.4"
"""The earliest envd version that has every feature that the SDK uses."""

_MAX_SAMPLES = 720
_Item = TypeVar("_Item")


def iso_time(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()


def resources(box: Box) -> dict[str, int]:
    limits = box.defaults.effective_limits(box.record)
    return {
        "cpuCount": math.ceil(limits.get("cpus") or os.cpu_count() or 1),
        "memoryMB": int(limits.get("memory_mb", 0)),
        "diskSizeMB": int(limits.get("disk_mb", 0)),
    }


def identity(box: Box) -> dict[str, str]:
    template = box.record.spec.labels[labels.TEMPLATE]
    return {"sandboxID": box.record.id, "templateID": template, "clientID": "deskbox", "envdVersion": ENVD_VERSION}


def describe(box: Box) -> dict[str, Any]:
    record, spec, network = box.record, box.record.spec, egress.describe(box)
    return {
        **identity(box),
        "alias": spec.labels[labels.TEMPLATE],
        "state": _state(box),
        "metadata": labels.metadata_of(box),
        "startedAt": iso_time(record.created_at),
        "endAt": iso_time(record.suspended_at or record.expires_at or record.created_at + MAX_DURATION_SECONDS),
        "expiresAt": iso_time(record.expires_at) if box.is_suspended and record.expires_at else None,
        "pausedRetentionSeconds": spec.retention_seconds and math.ceil(spec.retention_seconds),
        "lifecycle": {"onTimeout": "kill" if spec.on_expiry == "delete" else "pause", "autoResume": spec.resume_on_use},
        "allowInternetAccess": not network,
        "network": network,
        **({"pauseMode": "full" if box.state == "paused" else "filesystem"} if is_paused(box) else {}),
        **resources(box),
    }


def matching(boxes: BoxManager, principal: Principal, query: SandboxQuery) -> list[Box]:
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


def page(
    items: Mapping[tuple[float, str], _Item], to_json: Callable[[_Item], object], query: Page, *, newest_first: bool
) -> Response:
    """Responds with one page of items, which are keyed by their time and id, and with the token for the next."""
    # The token is a key and not a count, so deleting items while paging skips none.
    keys = sorted(items, reverse=newest_first)
    if query.next_token:
        when, _, last_id = query.next_token.partition("_")
        try:
            last = float(when), last_id
        except ValueError:
            raise DeskboxError("invalid_request", "That nextToken is not one of ours. List from the start.") from None
        keys = [key for key in keys if (key < last if newest_first else key > last)]
    headers = {"X-Next-Token": "{!r}_{}".format(*keys[query.limit - 1])} if len(keys) > query.limit else None
    return JSONResponse([to_json(items[key]) for key in keys[: query.limit]], headers=headers)


def _state(box: Box) -> str:
    return "paused" if is_paused(box) else "running"


class _Series:
    def __init__(self, started_at: float) -> None:
        self.samples = collections.deque[dict[str, Any]](maxlen=_MAX_SAMPLES)
        self.last_at, self.cpu_seconds = started_at, 0.0


class Metrics:
    """Sandboxes' resource usage. It is sampled only on request, so that an unwatched sandbox costs nothing."""

    def __init__(self) -> None:
        self._series = weakref.WeakKeyDictionary[Box, _Series]()

    async def read(self, box: Box, period: Period) -> list[dict[str, Any]]:
        series = self._series.setdefault(box, _Series(box.record.created_at))
        # Taken first, as a caller's `end` is often the moment of its call.
        now = box.clock.now()
        usage = (await info.inspect(box)).usage if box.state == "running" else None
        if usage and now > series.last_at:
            sizes = resources(box)
            # A box that has started again counts from nothing.
            used = usage.cpu_seconds - (series.cpu_seconds if usage.cpu_seconds >= series.cpu_seconds else 0)
            sample = {
                "timestamp": iso_time(now),
                "timestampUnix": int(now),
                "cpuCount": sizes["cpuCount"],
                "cpuUsedPct": min(100, round(100 * used / (now - series.last_at) / sizes["cpuCount"], 2)),
                "memUsed": usage.memory_bytes,
                "memTotal": sizes["memoryMB"] << 20,
                "memCache": 0,
                "diskUsed": usage.disk_bytes,
                "diskTotal": sizes["diskSizeMB"] << 20,
            }
            series.samples.append(sample)
            series.last_at, series.cpu_seconds = now, usage.cpu_seconds
        end = now if period.end is None else period.end
        return [sample for sample in series.samples if period.start <= sample["timestampUnix"] <= end]
