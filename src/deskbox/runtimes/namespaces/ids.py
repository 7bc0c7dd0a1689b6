"""The mapping of a box's user and group ids to the host's. It is recorded, because files on disk carry those ids."""

import contextlib
import dataclasses
import os
import pwd
import shutil
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.state_file import StateFile

COUNT = 65536
# Above the ranges that useradd and systemd hand out, and below 2**31, where some programs break.
_FIRST_ID_FOR_ROOT = 29000 * COUNT
_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Ids:
    """The id maps of all boxes. Each row is: first id inside, first id outside, count."""

    privileged: bool
    """Whether the server is the machine's root. An ordinary user's boxes have that user as their root."""
    uids: list[list[int]]
    gids: list[list[int]]

    @property
    def root(self) -> tuple[int, int]:
        return self.uids[0][1], self.gids[0][1]

    @property
    def single_user(self) -> bool:
        return sum(count for _, _, count in self.uids) == 1

    def outside(self, ids: tuple[int, int], swap: tuple[int, int]) -> tuple[int, int]:
        """Returns what a box's uid and gid are to the launcher's jobs."""
        if self.privileged:
            return self.root[0] + ids[0], self.root[1] + ids[1]
        uid, gid = ({0: other, other: 0}.get(own, own) for own, other in zip(ids, swap, strict=True))
        return uid, gid


def is_host_root() -> bool:
    return os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]


def available_ids() -> Ids:
    if is_host_root():
        first = _FIRST_ID_FOR_ROOT
        taken = [(start, count) for name in ("subuid", "subgid") for _, start, count in _subordinate_ranges(name)]
        for start, count in sorted(taken):
            if start < first + COUNT and first < start + count:
                first = start + count
        return Ids(True, [[0, first, COUNT]], [[0, first, COUNT]])
    uids, gids = [[0, os.geteuid(), 1]], [[0, os.getegid(), 1]]
    first_uid, first_gid = _first_subordinate("subuid"), _first_subordinate("subgid")
    if first_uid and first_gid and shutil.which("newuidmap") and shutil.which("newgidmap"):
        uids.append([1, first_uid, COUNT - 1])
        gids.append([1, first_gid, COUNT - 1])
    return Ids(False, uids, gids)


def recorded_ids(home: Home) -> Ids:
    """Returns the ids that this home uses. Refuses if they are no longer available and files have them."""
    file = StateFile(home.path / "ids.json", _FORMAT)
    available = available_ids()
    if stored := file.read():
        recorded = Ids(stored["privileged"], stored["uids"], stored["gids"])
        if recorded == available or (recorded.privileged and available.privileged):
            return recorded
        # Gaining subordinate ids changes no file's owner.
        if not (recorded.single_user and recorded.root == available.root) and _has_files(home):
            raise DeskboxError(
                "runtime_unavailable",
                f"The boxes in {home.path} were made with the ids {recorded.uids}, but this user has {available.uids}. "
                "Restore /etc/subuid, /etc/subgid and the uidmap package, or set another DESKBOX_HOME.",
            )
    file.save(dataclasses.asdict(available))
    return available


def _has_files(home: Home) -> bool:
    patterns = "boxes/*", "images/layers/*", "volumes/*", "snapshots/layers/*"
    return any(any(home.path.glob(pattern)) for pattern in patterns)


def _subordinate_ranges(name: str) -> list[tuple[str, int, int]]:
    ranges = []
    with contextlib.suppress(OSError):
        for line in Path("/etc", name).read_text().splitlines():
            with contextlib.suppress(ValueError):
                owner, start, count = line.split(":")
                ranges.append((owner, int(start), int(count)))
    return ranges


def _first_subordinate(name: str) -> int | None:
    try:
        names = str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return None
    ours = (start for owner, start, count in _subordinate_ranges(name) if owner in names and count >= COUNT - 1)
    return next(ours, None)
