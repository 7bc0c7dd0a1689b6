"""Review mode: what a box proposes for a folder of the machine, and the owner's decision on it."""

import asyncio
import stat
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..runtimes import Proposal, Question, Reviews
from ..state.snapshot import Snapshot
from . import diff
from .hazards import Hazard, hazard_of
from .snapshots import Snapshots

_ALL = 1_000_000
_WHY = {
    "changed_on_host": "it changed on this machine meanwhile. Merge by hand, or use overwrite",
    "changed_in_box": "the box changed it since you looked. Look again",
    "blocked": "a link, a mount or another file is in the way, or its folder is closed to you",
    "unsupported": "it is neither a file, a folder nor a link",
}


class ProposedChange(diff.Change):
    host_path: str
    version: str
    """Pass it to apply, to be sure of getting what you saw."""
    changed_on_host: bool
    hazard: str | None
    """How it would run on the machine."""
    needs_trust: bool


class Review(BaseModel):
    changes: list[ProposedChange]
    truncated: bool


class Remark(BaseModel):
    path: str
    reason: str


class Applied(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    applied: list[str]
    refused: list[Remark]
    hazards: list[Remark]
    """Those that were applied, and that would run on the machine."""


async def pending(box: Box, asked: Question) -> Review:
    reviews = await _reviews_of(box)
    found = await box.exclusively(lambda: reviews.proposals(box.defaults.wanted(box.record), asked))
    changes = await asyncio.to_thread(lambda: [_describe(each) for each in found[: asked.most]])
    return Review(changes=changes, truncated=len(found) > asked.most)


async def apply(
    principal: Principal,
    box: Box,
    paths: Sequence[str],
    seen: Mapping[str, str] | None,
    *,
    overwrite: bool,
    trust: bool,
) -> Applied:
    """With `seen`, only those paths, and only in those versions."""
    principal.require_owner("apply changes to this machine")
    reviews, under = await _reviews_of(box), diff.question(box, paths, _ALL, False).under

    async def work() -> Applied:
        config = box.defaults.wanted(box.record)
        chosen = _chosen(await reviews.proposals(config, Question(most=_ALL)), under, seen)
        hazards = {each.path: hazard for each in chosen if (hazard := _hazard(each))}
        held = {
            path: f"{each.reason}. Read it, then use trust"
            for path, each in hazards.items()
            if each.is_unasked and not trust
        }
        versions = {each.path: (seen or {}).get(diff.shown(each.path), each.version) for each in chosen}
        versions = {path: version for path, version in versions.items() if path not in held}
        failed = await reviews.apply(config, versions, box.frozen, overwrite=overwrite) if versions else {}
        done = [path for path in versions if path not in failed]
        box.timeline.note(box.record, principal, "apply", applied=len(done), refused=len(failed) + len(held))
        return Applied(
            applied=list(map(diff.shown, done)),
            refused=_remarks(held | {path: _WHY[why] for path, why in failed.items()}),
            hazards=_remarks({path: hazards[path].reason for path in done if path in hazards}),
        )

    return await box.exclusively(work)


async def discard(snapshots: Snapshots, principal: Principal, box: Box, paths: Sequence[str]) -> Snapshot:
    """Returns the snapshot of what it had before. The box's processes restart, as its view cannot change under them."""
    box.control.require(principal)
    snapshots.require_room(principal, box)
    reviews, under = await _reviews_of(box), diff.question(box, paths, _ALL, False).under

    async def work() -> Snapshot:
        config = box.defaults.wanted(box.record)
        _chosen(await reviews.proposals(config, Question(under=under, most=_ALL)), under, None)
        async with box.stopped():
            kept = await snapshots.take_now(box, principal, "discard")
            await reviews.discard(config, under)
            box.timeline.note(box.record, principal, "discard", paths=list(under))
        return kept

    return await box.exclusively(work, by=principal)


def _chosen(found: Sequence[Proposal], under: Sequence[str], seen: Mapping[str, str] | None) -> list[Proposal]:
    """With the new folders that they lie in."""
    named: set[str] = set()
    for path in under or ["/"]:
        below = {each.path for each in found if f"{diff.shown(each.path)}/".startswith(f"{path.rstrip('/')}/")}
        if under and not below:
            raise DeskboxError("not_found", f"No change is waiting at {path}. `deskbox diff` lists those that are.")
        named |= {path for path in below if seen is None or diff.shown(path) in seen}
    parents = {path[:end] for path in named for end, mark in enumerate(path) if mark == "/"}
    return [each for each in found if each.path in named or (each.path in parents and _is_new_folder(each))]


def _is_new_folder(found: Proposal) -> bool:
    return stat.S_ISDIR(found.new_mode or 0) and not stat.S_ISDIR(found.old_mode or 0)


def _hazard(found: Proposal) -> Hazard | None:
    if found.new_mode is None or stat.S_ISDIR(found.new_mode):
        return None
    return hazard_of(found.inner_path, found.link)


def _describe(found: Proposal) -> ProposedChange:
    hazard = _hazard(found)
    return ProposedChange(
        **vars(diff.describe(found)),
        host_path=diff.shown(found.host_path),
        version=found.version,
        changed_on_host=found.changed_on_host,
        hazard=hazard and hazard.reason,
        needs_trust=bool(hazard and hazard.is_unasked),
    )


def _remarks(reasons: Mapping[str, str]) -> list[Remark]:
    return [Remark(path=diff.shown(path), reason=reason) for path, reason in sorted(reasons.items())]


async def _reviews_of(box: Box) -> Reviews:
    reviews = (await box.runtime()).reviews
    if reviews is None or not any(mount.review for mount in box.record.spec.mounts):
        message = f"Box {box.name!r} has no folder under review. Use `serve --review`, or mount one with :review."
        raise DeskboxError("invalid_request", message)
    if box.record.image_id is None:
        await box.running()
    return reviews
