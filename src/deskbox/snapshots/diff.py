"""What has changed in a box's mounted folders and in its own files, and what waits for review."""

import contextlib
import functools
from collections.abc import Sequence

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..guest.shared import names
from ..projects.files.folder import is_under
from ..projects.mounted import MountedFolder
from ..runtimes import Difference, DiffQuery
from ..state.records import Snapshot, left_out_of
from . import own_files
from .folder_changes import FolderChanges, Since, SnapshotState
from .listing import Change, Listing, Page, Query
from .snapshots import Snapshots


class Diff(Listing):
    changes: list[Change]


class ProposedChange(Change):
    host_path: str
    version: str
    """Pass this version to apply, to be sure of applying the change that you saw."""


class Review(Listing):
    changes: list[ProposedChange]


async def diff(snapshots: Snapshots, principal: Principal, box: Box, reference: str | None, query: Query) -> Diff:
    """Lists the changes since a snapshot, or since the box was created."""
    page = Page(query)
    await snapshots.require_started(box)
    with contextlib.ExitStack() as stack:
        snapshot = snapshots.get(principal, reference, box.record.id) if reference else None
        if snapshot:
            snapshots.require_same_image(box, snapshot)
            stack.enter_context(snapshots.pinned(snapshot))
        folders = await _writable_folders(box)
        left_out = _uncovered(box, folders)
        for number, folder in enumerate(folders):
            start = SnapshotState(snapshot.id, snapshots.folders.saved(snapshot.id, folder.mount)) if snapshot else None
            if (changes := FolderChanges(folder, box.record.id, page, number)).is_wanted:
                left_out += await folder.run(functools.partial(changes.list_since, start))
        if page.reaches(len(folders)) and (not query.under or _outside(query.under, folders)):
            left_out += await _list_own_files(snapshots, box, snapshot, page, len(folders))
    return Diff(**page.fields(), left_out=left_out)


async def since_checkpoint(box: Box, since: Since, query: Query) -> Diff:
    """Lists the changes in the mounted folders alone, which takes no work of the runtime's."""
    page, folders = Page(query), await _writable_folders(box)
    if not folders:
        raise DeskboxError("invalid_request", f"Box {box.name!r} has no checkpoints. Use `deskbox diff --all`.")
    if outside := _outside(query.under, folders):
        message = f"Checkpoints do not cover {names.spell(outside[0])}. Use `deskbox diff --all`."
        raise DeskboxError("invalid_request", message)
    if since != "last_run":  # each folder numbers its own, so a number is the workspace's unless paths say otherwise
        named = [folder for folder in folders if any(is_under(path, [folder.mount.target]) for path in query.under)]
        chosen = named or [folder for folder in folders if folder.mount.target == box.workspace] or folders
        if len(chosen) > 1 or not chosen[0].history:
            raise DeskboxError("invalid_request", "A checkpoint belongs to one live folder. Name a path in that one.")
        folders = chosen
    left_out = [
        f"the mounted folder {each.mount.target}, as checkpoints are off"
        for each in folders
        if not (each.history or each.mount.awaits_apply)
    ]
    for number, folder in enumerate(folders):
        if (changes := FolderChanges(folder, box.record.id, page, number)).is_wanted:
            left_out += await folder.run(functools.partial(changes.list_since, since))
    return Diff(**page.fields(), left_out=left_out)


async def pending(box: Box, query: Query) -> Review:
    """Lists what waits to be applied: all changes to a folder under review, and those to a live one's guarded paths."""
    page, folders = Page(query, ProposedChange), await _writable_folders(box)
    if not folders:
        message = f"Box {box.name!r} has no folder under review. Use `serve --review`, or mount one with :review."
        raise DeskboxError("invalid_request", message)
    left_out = []
    for number, folder in enumerate(folders):
        if (changes := FolderChanges(folder, box.record.id, page, number)).is_wanted:
            left_out += await folder.run(changes.list_pending)
    return Review(**page.fields(), left_out=left_out)


async def _writable_folders(box: Box) -> list[MountedFolder]:
    """Returns them up to date, with the workspace first."""
    await box.folders.sync()
    folders = (folder for folder in box.folders.mounted if not folder.mount.read_only)
    return sorted(folders, key=lambda folder: folder.mount.target != box.workspace)


def _uncovered(box: Box, folders: Sequence[MountedFolder]) -> list[str]:
    return left_out_of(box.record, [folder.mount.source for folder in folders if folder.history])[1:]


def _outside(paths: Sequence[str], folders: Sequence[MountedFolder]) -> list[str]:
    return [path for path in paths if not is_under(path, [folder.mount.target for folder in folders])]


async def _list_own_files(
    snapshots: Snapshots, box: Box, snapshot: Snapshot | None, page: Page, number: int
) -> list[str]:
    store, config = await snapshots.store_of(box.record.runtime), box.defaults.config_with_limits(box.record)

    async def compare(query: DiffQuery) -> Sequence[Difference]:
        async with box.clocks_stopped():
            return await store.compare(config, snapshot.id if snapshot else None, query)

    return await own_files.fill(page, number, box, lambda query: box.exclusively(lambda: compare(query)))
