"""Which CPUs a box with a CPU limit runs on. Programs count the CPUs that they may use, and few read a quota."""

import math
import os
import random
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...box_config import BoxConfig
from ...local import read_instance
from ..cgroups import Cgroup


class Claim(NamedTuple):
    cpus: list[int]
    limit: float


def least_claimed(available: Sequence[int], claims: Iterable[Claim], limit: float) -> list[int]:
    """Returns enough CPUs for `limit`. Ties go to neighbours from a random start, as other servers choose too."""
    load = dict.fromkeys(available, 0.0)
    for claim in claims:
        for cpu in load.keys() & claim.cpus:
            load[cpu] += claim.limit / len(claim.cpus)
    start = random.randrange(len(available))
    in_turn = [*available[start:], *available[:start]]
    return sorted(sorted(in_turn, key=load.__getitem__)[: math.ceil(limit)])


class CpuPlacement:
    def __init__(self, boxes: Path) -> None:
        self._lock = threading.Lock()
        # By the box's CPU cgroup, which exists from before its start until its end, however that comes.
        self._claims = {
            record["cgroup"]["folders"]["cpu"]: Claim(*record["cpu_claim"])
            for record in map(read_instance, boxes.iterdir())
            if record and record.get("cpu_claim")
        }

    def claim(self, box: BoxConfig, cgroup: Cgroup) -> Claim | None:
        """Chooses the CPUs of a box that is starting. Returns None if it may use them all."""
        available, limit = sorted(os.sched_getaffinity(0)), box.limits.get("cpus")
        if not limit or math.ceil(limit) >= len(available):
            return None
        own = cgroup.folders["cpu"]
        with self._lock:
            self._claims = {
                group: each for group, each in self._claims.items() if group != own and os.path.isdir(group)
            }
            self._claims[own] = Claim(least_claimed(available, self._claims.values(), limit), limit)
            return self._claims[own]
