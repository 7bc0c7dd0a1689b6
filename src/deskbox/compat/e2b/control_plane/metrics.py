"""A sandbox's resource usage. It is sampled only on request, so that an unwatched sandbox costs nothing."""

import collections
import weakref
from typing import Any

from ....box import info
from ....box.box import Box
from ..sandboxes.models import Period
from .listing import iso_time, resources

_MAX_SAMPLES = 720


class _Series:
    def __init__(self, started_at: float) -> None:
        self.samples = collections.deque[dict[str, Any]](maxlen=_MAX_SAMPLES)
        self.last_at, self.cpu_seconds = started_at, 0.0


class Metrics:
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
