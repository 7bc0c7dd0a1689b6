"""The MCP tools for snapshots, rollback, fork and diff."""

import datetime
from typing import Annotated, Literal

from pydantic import Field

from ...abilities.budget import Budget
from ...base.errors import DeskboxError
from ...manager import forks
from ...snapshots import diff as diffs
from ...snapshots import undo as undos
from ...snapshots.listing import Change, Query, paths_in
from ...state.records import SnapshotName
from ...state.spec import Label, SystemText
from .schemas import Connection, Variant
from .tool import AcceptSingleItem, Caller, InBox, tool

_MAX_PATHS = 300
_MAX_SNAPSHOTS = 20
_MAX_UNDO_LINES = 40


class SnapshotArguments(InBox):
    action: Literal["take", "rollback", "fork", "delete", "undo"]
    snapshot: SnapshotName | None = None
    """Id or name. For take, a new name."""
    count: int = Field(1, ge=1, le=forks.MAX_FORKS)
    paths: Annotated[list[SystemText], AcceptSingleItem] = []


class ChangesArguments(InBox):
    snapshot: Label | None = None
    """Default: since the box was made."""
    paths: Annotated[list[SystemText], AcceptSingleItem] = []
    patch: bool = False
    cursor: str | None = None


def _without_forks(connection: Connection) -> Variant | None:
    description = "Snapshot the box, roll back (processes restart), or undo project paths."
    return Variant(["count"], ["fork"], description) if connection.one_box else None


@tool("Snapshot", read_only=False, variant=_without_forks)
async def snapshot(caller: Caller, args: SnapshotArguments) -> str:
    """Snapshot a box, roll back (processes restart), fork, or undo project paths."""
    box, snapshots, agent = caller.box(args.box), caller.boxes.snapshots, caller.principal
    if args.action == "take":
        taken = await snapshots.take(agent, box, args.snapshot)
        return f"took snapshot {taken.id}\n{_format_left_out(taken.left_out)}"
    if args.action == "fork":
        boxes, left_out = await forks.fork(caller.boxes, agent, box, args.count, args.snapshot, None)
        return f"created boxes {', '.join(each.name for each in boxes)}\n{_format_left_out(left_out)}"
    if args.action == "undo":
        if args.snapshot:
            raise DeskboxError("invalid_request", "An undo takes no snapshot. Leave it out, or use rollback.")
        return _format_undo(await undos.undo(agent, box, undos.UndoRequest(paths=args.paths, limit=_MAX_UNDO_LINES)))
    if not args.snapshot:
        raise DeskboxError("invalid_request", f"Name the snapshot to {args.action}. ReadChanges lists them.")
    if args.action == "delete":
        await snapshots.delete(agent, snapshots.get(agent, args.snapshot, box.record.id).id)
        return f"deleted snapshot {args.snapshot}"
    restored, previous = await snapshots.roll_back(agent, box, args.snapshot)
    assert previous is not None
    remark = _format_left_out(restored.left_out)
    return f"rolled back to {restored.id}; what it had is in snapshot {previous.id}\n{remark}"


@tool("ReadChanges", read_only=True)
async def read_changes(caller: Caller, args: ChangesArguments) -> str:
    """List a box's snapshots, and the files changed since one."""
    box, snapshots = caller.box(args.box), caller.boxes.snapshots
    budget, under = caller.max_output_chars, paths_in(box, args.paths)
    query = Query(under=under, limit=_MAX_PATHS, with_patch=args.patch, cursor=args.cursor, page_bytes=budget)
    diff = await diffs.diff(snapshots, caller.principal, box, args.snapshot, query)
    lines = [*([_format_change(each, budget) for each in diff.changes] or ["no changes"]), *diff.notes]
    if diff.stale:
        lines.append("(the earlier pages are out of date: start again without a cursor)")
    if diff.cursor:
        lines.append(f"(there is more: repeat with cursor={diff.cursor})")
    if diff.left_out:
        lines.append(_format_left_out(diff.left_out))
    for each in snapshots.visible(caller.principal, box.record.id)[-_MAX_SNAPSHOTS:]:
        when = datetime.datetime.fromtimestamp(each.created_at, datetime.UTC).isoformat(timespec="seconds")
        lines.append(f"snapshot {each.id} {when} {each.name or f'({each.reason})'}")
    return "\n".join(lines)


def _format_change(change: Change, budget: int) -> str:
    line = f"{change.change} {change.path}"
    if fold := change.folded:
        counts = f"{fold.added} added, {fold.modified} modified, {fold.deleted} deleted"
        line += (
            f"/ ({fold.reason}: {counts}; pass its path to list them)"
            if fold.added or fold.modified or fold.deleted
            else f"/ ({fold.reason})"
        )
    elif change.git:
        line += f" ({'; '.join(change.git)})"
    elif change.patch:
        start = Budget.of(budget).start_of(change.patch)
        rest = len(change.patch) - len(start)
        line = start.removesuffix("\n") + (f"\n(cut: {rest} more characters)" if rest else "")
    elif change.no_patch and change.kind != "folder":
        line += f" (no patch: {change.no_patch})"
    return line + (
        f"\n({change.path} waits for the owner to apply it)" if change.version and change.needs_trust else ""
    )


def _format_undo(result: undos.Undo) -> str:
    verbs = {"restore": "restored", "revert": "reverted", "remove": "removed", "keep": "kept", "lose": "cannot restore"}
    lines = [f"{verbs[each.action]} {undos.describe(each)}" for each in (*result.changes, *result.kept, *result.lost)]
    ending = "undo again to redo" if result.changes or result.git else "nothing to undo"
    lines += [f"done in git: {phrase}" for phrase in result.git] + [f"kept in git: {each}" for each in result.git_kept]
    return "\n".join([*lines, *result.notes, ending])


def _format_left_out(left_out: list[str]) -> str:
    return f"not included: {'; '.join(left_out)}"
