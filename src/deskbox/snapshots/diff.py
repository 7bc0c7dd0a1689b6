"""Diffs of a box's files against its image or a snapshot."""

import asyncio
import contextlib
import posixpath
import stat
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Literal, TypeVar

from ..auth.principal import Principal
from ..base.json_size import json_size
from ..box.box import Box
from ..guest.shared import names
from ..guest.shared.locations import KIT, PROGRAM_LINKS
from ..runtimes import Difference, DiffQuery
from ..state.records import left_out_of
from ..state.spec import Documented
from .patch import patch
from .snapshots import Snapshots

TEXT_BYTES = 4 << 20

_RUNTIME_MOUNTS = ("/proc", "/sys", "/dev/shm", "/run/deskbox", "/run/lock", KIT)
# The paths that starting a box adds to it, which a diff hides.
_RUNTIME_PATHS = (*_RUNTIME_MOUNTS, *PROGRAM_LINKS, "/workspace", "/root")
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Change(Documented):
    path: str
    change: Literal["added", "modified", "deleted"]
    kind: Literal["file", "folder", "link", "other"]
    patch: str | None = None
    """The unified diff, if requested, for text files of up to 1 MiB, until the response holds 4 MiB."""


_Change = TypeVar("_Change", bound=Change)


class Diff(Documented):
    changes: list[Change]
    truncated: bool
    """Whether there are more changes. Ask for specific paths, or raise the limit."""
    left_out: list[str]


def make_query(box: Box, paths: Sequence[str], limit: int, with_patch: bool) -> DiffQuery:
    under = ["/" + posixpath.normpath(posixpath.join(box.workspace, names.parse(path))).lstrip("/") for path in paths]
    return DiffQuery(under=under, limit=limit, text_bytes=TEXT_BYTES if with_patch else 0)


async def diff(snapshots: Snapshots, principal: Principal, box: Box, reference: str | None, query: DiffQuery) -> Diff:
    await snapshots.require_started(box)
    store, record = await snapshots.store_of(box.record.runtime), box.record
    mounted = [mount.target or "/" for mount in record.spec.mounts] + [volume.target for volume in record.volumes]
    targets = map(PurePosixPath, (*_RUNTIME_PATHS, *mounted))
    added_paths = {str(path) for target in targets for path in (target, *target.parents)}
    wider = DiffQuery(under=query.under, limit=query.limit + len(added_paths), text_bytes=query.text_bytes)
    with contextlib.ExitStack() as stack:
        snapshot = snapshots.get(principal, reference, record.id) if reference else None
        if snapshot:
            snapshots.require_same_image(box, snapshot)
            stack.enter_context(snapshots.pinned(snapshot))
        config = box.defaults.config_with_limits(record)

        async def compare() -> Sequence[Difference]:
            async with box.clocks_stopped():
                return await store.compare(config, snapshot.id if snapshot else None, wider)

        found = await box.exclusively(compare)
    found = [each for each in found if not (each.path in added_paths and _is_runtime_addition(each))]
    changes = await asyncio.to_thread(lambda: within_budget(map(describe, found[: query.limit])))
    return Diff(changes=changes, truncated=len(found) > query.limit, left_out=left_out_of(record, ())[1:])


def within_budget(changes: Iterable[_Change]) -> list[_Change]:
    """Leaves out the patches that would make the response too large, as escapes can make text six times its size."""
    kept, room = [], 2 * TEXT_BYTES
    for change in changes:
        size = json_size(change.patch or "")
        kept.append(change if size <= room else change.model_copy(update={"patch": None}))
        room -= size if size <= room else 0
    return kept


def _is_runtime_addition(found: Difference) -> bool:
    program = PROGRAM_LINKS.get(found.path)
    if program and (not stat.S_ISLNK(found.new_mode or 0) or (found.texts or [program])[-1] != program):
        return False
    return found.old_mode is None


def describe(found: Difference) -> Change:
    change = "added" if found.old_mode is None else "deleted" if found.new_mode is None else "modified"
    kind = _KINDS.get(stat.S_IFMT(found.new_mode or found.old_mode or 0), "other")
    fields = {"path": names.spell(found.path), "change": change, "kind": kind, "patch": patch(found)}
    return Change.model_validate(fields)
