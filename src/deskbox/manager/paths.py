"""Listing what is protected in a box's mounted folders, and changing which paths the owner hides and shares."""

import contextlib
from collections.abc import Sequence

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box import errors
from ..box.box import Box
from ..guest.shared import names
from ..projects.git.command import Git, GitError
from ..projects.mounted import in_thread
from ..projects.protection.patterns import Patterns
from ..projects.protection.protections import Protection
from ..state.spec import MAX_PATH_PATTERNS, BoxSpec, Documented, PathPatterns, StrictModel
from .leases import resume_if_lapsed


class PathChange(StrictModel):
    hide: PathPatterns = []
    """Patterns to add to `hide_paths`, and to take out of `share_paths`."""
    unhide: PathPatterns = []
    """Patterns to take out of `hide_paths`. One that is not there is added to `share_paths`."""


class ProtectedPath(Documented):
    path: str
    """As the box sees it."""
    protection: Protection
    """The box has a private copy of what is `run_unasked`, placeholders in a `secret`, and nothing of the `hidden`."""


class ProtectedPaths(Documented):
    paths: list[ProtectedPath]
    hide_paths: list[str]
    """The box's own list. The server's setting applies too."""
    share_paths: list[str]


class PathsChanged(ProtectedPaths):
    restarted: bool
    """Whether the box was running, and so was restarted. Its files are kept, and its processes were terminated."""
    notes: list[str]
    """What the change does not achieve."""


async def protected_paths(principal: Principal, box: Box) -> ProtectedPaths:
    principal.require_owner("list a box's protected paths")
    await box.folders.exchange(with_git=False)
    paths = [
        ProtectedPath(
            path=names.spell(f"{folder.mount.target}/{path}"),
            protection="secret" if protection == "run_unasked" and path in folder.protections.secrets else protection,
        )
        for folder in box.folders.mounted
        for path, protection in folder.protections.guarded.items()
    ]
    return ProtectedPaths(paths=paths, hide_paths=box.record.spec.hide_paths, share_paths=box.record.spec.share_paths)


async def change_paths(principal: Principal, box: Box, change: PathChange) -> PathsChanged:
    """Changes the lists. A cover cannot be taken from a running box, nor an open file, so the box restarts."""
    principal.require_owner("choose which paths a box sees")
    box.control.require(principal)
    if not (change.hide or change.unhide) or set(change.hide) & set(change.unhide):
        raise DeskboxError("invalid_request", "Name each path either to hide or to unhide.")
    await resume_if_lapsed(principal, box)

    async def apply() -> bool:
        if not await box.folders.open():
            raise DeskboxError("invalid_request", f"Box {box.name!r} mounts no project folder, so it has none to hide.")
        old = box.record.spec
        new = old.model_copy(update=_lists(box, change))
        if new == old:
            return False
        if box.state == "paused":
            raise errors.cannot_restart_paused(box.record)
        await _refuse_to_drop_work(box, change.hide, change.unhide)
        was_running = box.instance is not None
        async with box.stopped(graceful=True):
            await box.change_record(not change.unhide, spec=new)
        for action, patterns in (("hide", change.hide), ("unhide", change.unhide)):
            for pattern in patterns:
                box.timeline.record(box.record, principal, "box", action=action, path=pattern, restarted=was_running)
        if box.guest:
            box.announcement.restarted("changed which paths it sees")
        return was_running

    restarted = await box.exclusively(apply, by=principal)
    await box.confirm_saved()
    listing = await protected_paths(principal, box)
    return PathsChanged(**dict(listing), restarted=restarted, notes=await in_thread(lambda: _notes(box, change)))


def _lists(box: Box, change: PathChange) -> dict[str, list[str]]:
    spec = box.record.spec
    hide = [each for each in dict.fromkeys([*spec.hide_paths, *change.hide]) if each not in change.unhide]
    newly_shared = [each for each in change.unhide if each not in spec.hide_paths]
    share = [each for each in dict.fromkeys([*spec.share_paths, *newly_shared]) if each not in change.hide]
    if max(len(hide), len(share)) > MAX_PATH_PATTERNS:
        raise DeskboxError("too_large", f"A list can have {MAX_PATH_PATTERNS} patterns. Name folders, or use *.")
    Patterns(share)  # raises for a bad one
    for path in Patterns(change.hide).literal:
        if shared := next(
            (each for each in (*box.settings.share_paths, *share) if Patterns([each]).covers(path)), None
        ):
            raise DeskboxError("invalid_request", f"{path} is shared by the pattern {shared}. Hide that one first.")
    return {"hide_paths": hide, "share_paths": share}


async def require_no_loss(box: Box, new: BoxSpec) -> None:
    """Raises `in_use` if the box would lose work by taking the path patterns of this spec."""
    old = box.record.spec

    def missing(patterns: Sequence[str], among: Sequence[str]) -> list[str]:
        return [pattern for pattern in patterns if pattern not in among]

    hide = missing(new.hide_paths, old.hide_paths) + missing(old.share_paths, new.share_paths)
    unhide = missing(old.hide_paths, new.hide_paths) + missing(new.share_paths, old.share_paths)
    if (hide or unhide) and await box.folders.open():
        await _refuse_to_drop_work(box, hide, unhide)


async def _refuse_to_drop_work(box: Box, hide: Sequence[str], unhide: Sequence[str]) -> None:
    named = Patterns([*hide, *unhide])
    for folder in box.folders.mounted:
        for change in await folder.run(folder.copy.pending):
            if named.covers(change.path):
                problem = f"The box's change to {names.spell(change.path)} waits for review, and would be lost."
                raise DeskboxError("in_use", f"{problem} Run `deskbox apply` or `deskbox discard` for it first.")
        for path in [] if folder.mount.review else await folder.run(folder.copy.written_while_hidden):
            if Patterns(unhide).covers(path) or Patterns(unhide).covers(f"{path}/"):
                place = f"{box.name}:{names.spell(f'{folder.mount.target}/{path}')}"
                problem = f"What the box wrote to the hidden {names.spell(path)} would be lost."
                raise DeskboxError(
                    "in_use", f"{problem} Save it with `deskbox cp {place} DEST`, and empty it in the box."
                )


def _notes(box: Box, change: PathChange) -> list[str]:
    notes, folders = [], box.folders.mounted
    for pattern in change.hide:
        named = Patterns([pattern])
        if not any(
            named.covers(f"{path}/") or named.covers(path) for each in folders for path in each.protections.guarded
        ):
            notes.append(f"Nothing that the box sees matches {pattern} now. Whatever comes to match it is hidden.")
        for folder in folders:
            with contextlib.suppress(GitError, OSError):
                git = Git.of_person(folder.mount.source)
                if git.run("ls-files", "--cached", "--ignored", f"--exclude={pattern}", "--full-name"):
                    notes.append(
                        f"Git tracks {pattern}, so the box can read it in the history, and can commit it as it sees it."
                    )
    return notes
