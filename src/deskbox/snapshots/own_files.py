"""The changes to a box's own files, which its runtime finds, as the last section of a diff."""

import asyncio
import dataclasses
import stat
from collections.abc import Awaitable, Callable, Sequence
from pathlib import PurePosixPath

from ..box.box import Box
from ..guest.shared.locations import GIT_DIRECTORIES, GIT_INCLUDE, GIT_SETTINGS, KIT, PROGRAM_LINKS
from ..projects.changes import FileChange, FileVersion
from ..projects.diffs.entries import Entry, Rules, arrange
from ..projects.files.folder import is_under
from ..runtimes import Difference, DiffQuery
from ..runtimes.diff_policy import MAX_TEXT_BYTES
from .listing import Page, Section

MAX_CHANGES = 500_000
# A runtime that is left with this much of its budget has refused no file for lack of it.
_SPARE_BYTES = 2 * MAX_TEXT_BYTES + 1
_RUNTIME_MOUNTS = ("/proc", "/sys", "/dev/shm", "/run/deskbox", "/run/lock", KIT, GIT_DIRECTORIES)
# The paths that starting a box adds to it, which a diff hides.
_RUNTIME_PATHS = (*_RUNTIME_MOUNTS, *PROGRAM_LINKS, GIT_SETTINGS, "/workspace", "/root")
# Where git and package managers keep their files.
_GENERATED_NAMES = frozenset({".git", ".cache", ".npm", "site-packages", "dist-packages"})

Compare = Callable[[DiffQuery], Awaitable[Sequence[Difference]]]


async def fill(page: Page, number: int, box: Box, compare: Compare) -> list[str]:
    """Adds the changes to a page, and returns what it leaves out.

    A runtime reads files in the order of their names until its budget is spent, which is enough for most diffs. If it
    was not, the runtime is asked again for just the texts that this page shows.
    """
    query, section = page.query, Section(number, "/")
    budget = query.page_bytes + _SPARE_BYTES if query.with_patch else 0
    request = DiffQuery(under=query.under, limit=MAX_CHANGES, text_bytes=budget)
    found = await compare(request)
    entries = await asyncio.to_thread(_arrange, box, found[:MAX_CHANGES], query.under)
    end = None
    if query.with_patch and sum(len(text.encode()) for each in found for text in each.texts or ()) > query.page_bytes:
        unread = {each.path[1:]: each for each in found if each.texts is None and _may_be_text(each)}
        wanted, end = _next_texts(entries, page.first_of(section, entries), unread, page)
        if wanted:
            again = await compare(dataclasses.replace(request, text_paths=[f"/{path}" for path in wanted]))
            read = {each.path[1:]: _change(each) for each in again if each.path[1:] in wanted}
            entries = [
                dataclasses.replace(each, change=read[each.change.path]) if each.change.path in read else each
                for each in entries
            ]
    await asyncio.to_thread(page.fill, section, entries, end)
    page.is_cut = len(found) > MAX_CHANGES
    return [f"the box's own files past the first {MAX_CHANGES:,} changes, so name some paths"] if page.is_cut else []


def _next_texts(
    entries: Sequence[Entry], first: int, unread: dict[str, Difference], page: Page
) -> tuple[set[str], int | None]:
    """Returns the unread paths whose texts fit in one request, and the index of the first entry that is left over."""
    wanted: set[str] = set()
    room = page.query.page_bytes
    for at, entry in enumerate(entries[first : first + page.query.limit], first):
        if found := unread.get(entry.change.path):
            if room < 0:
                return wanted, at
            wanted.add(entry.change.path)
            room -= sum(found.sizes)
    return wanted, None


def _arrange(box: Box, found: Sequence[Difference], under: Sequence[str]) -> list[Entry]:
    record = box.record
    mounted = [mount.target or "/" for mount in record.spec.mounts] + [volume.target for volume in record.volumes]
    targets = map(PurePosixPath, (*_RUNTIME_PATHS, *mounted))
    added_paths = {str(path) for target in targets for path in (target, *target.parents)}
    changes = [_change(each) for each in found if not (each.path in added_paths and _is_runtime_addition(each))]
    workspace = [box.workspace.lstrip("/")]
    rules = Rules(may_be_source=lambda path: is_under(path, workspace), generated_names=_GENERATED_NAMES)
    return arrange(changes, rules, [path[1:] for path in under])


def _is_runtime_addition(found: Difference) -> bool:
    if found.path == GIT_SETTINGS:
        old, new = found.texts or ("", GIT_INCLUDE)
        has_grown_by_it = found.sizes[1] - found.sizes[0] - len(GIT_INCLUDE) in (1, 2)
        return has_grown_by_it and new.replace(GIT_INCLUDE, "").strip() == old.strip()
    program = PROGRAM_LINKS.get(found.path)
    if program and (not stat.S_ISLNK(found.new_mode or 0) or (found.texts or [program])[-1] != program):
        return False
    return found.old_mode is None


def _may_be_text(found: Difference) -> bool:
    sides = zip((found.old_mode, found.new_mode), found.sizes, strict=True)
    sizes = [size for mode, size in sides if mode and not stat.S_ISDIR(mode)]
    return bool(sizes) and max(sizes) <= MAX_TEXT_BYTES


def _change(found: Difference) -> FileChange:
    def version(mode: int | None, side: int) -> FileVersion | None:
        if mode is None:
            return None
        if found.texts is not None:
            return FileVersion(mode=mode, read=found.texts[side].encode)  # with no size, it is not taken for a rename
        too_large = f"it is over {MAX_TEXT_BYTES >> 20} MiB"
        return FileVersion(
            mode=mode, withheld="it is not text, or cannot be read" if _may_be_text(found) else too_large
        )

    return FileChange(path=found.path[1:], old=version(found.old_mode, 0), new=version(found.new_mode, 1))
