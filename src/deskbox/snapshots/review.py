"""Review mode: the changes that a box proposes for a host directory, and applying or discarding them."""

import stat
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..guest.shared import names
from ..projects.protection.hazards import Hazard, hazard_of
from ..runtimes import DiffQuery, Proposal, Reviews
from ..state.records import Snapshot
from ..state.spec import Documented
from .listing import paths_in
from .snapshots import Snapshots

Versions = Mapping[str, str]
"""The version of each change that a person has seen, by path."""

_NO_LIMIT = 1_000_000
_FAILURE_REASONS = {
    "changed_on_host": "it changed on this machine meanwhile. Merge by hand, or use overwrite",
    "open_on_host": "a program on this machine has it open for writing. Apply again when that has finished",
    "changed_in_box": "the box changed it since you looked. Look again",
    "blocked": "a symlink, a mount or another file is in the way, or its folder is closed to you",
    "unsupported": "it is neither a file, a directory nor a symlink",
}


class FlaggedPath(BaseModel):
    path: str
    reason: str


class Applied(Documented):
    applied: list[str]
    refused: list[FlaggedPath]
    hazards: list[FlaggedPath]
    """The applied files that the host could execute."""


async def apply(
    principal: Principal, box: Box, paths: Sequence[str], seen: Versions | None, *, overwrite: bool, trust: bool
) -> Applied:
    """Applies the changes under `paths` to the host. With `seen`, only those paths, and only in those versions."""
    principal.require_owner("apply changes to this machine")
    reviews, under = await _reviews_of(box), paths_in(box, paths)

    async def work() -> Applied:
        config = box.defaults.config_with_limits(box.record)
        selected = _select(await reviews.proposals(config, DiffQuery(limit=_NO_LIMIT)), under, seen)
        hazards = {each.path: hazard for each in selected if (hazard := _hazard(each))}
        untrusted = {
            path: f"{each.reason}. Read it, then use trust"
            for path, each in hazards.items()
            if each.runs_automatically and not trust
        }
        versions = {each.path: (seen or {}).get(names.spell(each.path), each.version) for each in selected}
        versions = {path: version for path, version in versions.items() if path not in untrusted}
        failed = await reviews.apply(config, versions, box.frozen, overwrite=overwrite) if versions else {}
        done = [path for path in versions if path not in failed]
        box.timeline.record(box.record, principal, "apply", applied=len(done), refused=len(failed) + len(untrusted))
        return Applied(
            applied=list(map(names.spell, done)),
            refused=_remarks(untrusted | {path: _FAILURE_REASONS[why] for path, why in failed.items()}),
            hazards=_remarks({path: hazards[path].reason for path in done if path in hazards}),
        )

    return await box.exclusively(work)


async def discard(snapshots: Snapshots, principal: Principal, box: Box, paths: Sequence[str]) -> Snapshot:
    """Discards changes and returns a snapshot from before. The box restarts, as its files cannot change live."""
    box.control.require(principal)
    snapshots.require_space(principal, box)
    reviews, under = await _reviews_of(box), paths_in(box, paths)

    async def work() -> Snapshot:
        config = box.defaults.config_with_limits(box.record)
        _select(await reviews.proposals(config, DiffQuery(under=under, limit=_NO_LIMIT)), under, None)
        async with box.stopped():
            snapshot = await snapshots.take_locked(box, principal, "discard")
            await reviews.discard(config, under)
            box.timeline.record(box.record, principal, "discard", paths=list(under))
        return snapshot

    return await box.exclusively(work, by=principal)


def _select(found: Sequence[Proposal], under: Sequence[str], seen: Versions | None) -> list[Proposal]:
    """Returns the proposals under these paths, along with the new directories that contain them."""
    named: set[str] = set()
    for path in under or ["/"]:
        below = {each.path for each in found if f"{each.path}/".startswith(f"{path.rstrip('/')}/")}
        if under and not below:
            raise DeskboxError(
                "not_found", f"No change is waiting at {names.spell(path)}. `deskbox diff` lists those that are."
            )
        named |= {path for path in below if seen is None or names.spell(path) in seen}
    parents = {path[:end] for path in named for end, mark in enumerate(path) if mark == "/"}
    return [each for each in found if each.path in named or (each.path in parents and _is_new_folder(each))]


def _is_new_folder(found: Proposal) -> bool:
    return stat.S_ISDIR(found.new_mode or 0) and not stat.S_ISDIR(found.old_mode or 0)


def _hazard(found: Proposal) -> Hazard | None:
    if found.new_mode is None or stat.S_ISDIR(found.new_mode):
        return None
    return hazard_of(found.inner_path, found.link)


def _remarks(reasons: Mapping[str, str]) -> list[FlaggedPath]:
    return [FlaggedPath(path=names.spell(path), reason=reason) for path, reason in sorted(reasons.items())]


async def _reviews_of(box: Box) -> Reviews:
    reviews = (await box.runtime()).reviews
    if reviews is None or not any(mount.review for mount in box.record.spec.mounts):
        message = f"Box {box.name!r} has no folder under review. Use `serve --review`, or mount one with :review."
        raise DeskboxError("invalid_request", message)
    if box.record.image_id is None:
        await box.running()
    return reviews
