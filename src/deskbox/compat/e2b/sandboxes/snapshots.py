"""Snapshots and templates. To E2B, a snapshot is a template too."""

from typing import Any

from ....auth.principal import Principal
from ....base.errors import DeskboxError
from ....box.box import Box
from ....manager.manager import BoxManager
from ....state.records import Snapshot
from ....state.template import Template
from .. import errors
from . import labels
from .models import NewSnapshot, SnapshotQuery

USER = "user"
STOCK_TEMPLATES = ("base", "code-interpreter-v1")

_DEFAULT_TAG = ":default"


def find(boxes: BoxManager, principal: Principal, reference: str) -> Snapshot:
    """Returns the snapshot with this id, or the caller's latest one with this name, of any sandbox."""
    reference = reference.removesuffix(_DEFAULT_TAG)
    visible = boxes.snapshots.visible(principal)
    own = [each for each in visible if (each.name, each.made_by) == (reference, principal.role)]
    return boxes.snapshots.get(principal, reference, own[-1].box_id if own else None)


async def take(boxes: BoxManager, principal: Principal, box: Box, request: NewSnapshot) -> Snapshot:
    if request.memory:
        raise errors.unsupported("snapshots of memory", 'Leave the mode out, or pass mode="filesystem".')
    name = request.name and request.name.removesuffix(_DEFAULT_TAG)
    if name in (*boxes.templates.all, *STOCK_TEMPLATES):
        message = f"{name!r} is a template, and would hide the snapshot. Choose another name."
        raise DeskboxError("invalid_request", message)
    return await boxes.snapshots.take(principal, box, name)


def matching(boxes: BoxManager, principal: Principal, query: SnapshotQuery) -> list[Snapshot]:
    name = query.name and query.name.removesuffix(_DEFAULT_TAG)
    return [each for each in _of_sandboxes(boxes, principal, query.sandbox_id) if name in (None, each.name, each.id)]


async def delete(boxes: BoxManager, principal: Principal, reference: str) -> None:
    """Deletes a snapshot or, by name, all that the caller took under that name: an older one would take its place."""
    if reference in boxes.templates.all:
        raise DeskboxError("forbidden", f"{reference!r} is a template. The owner has `deskbox template rm` for those.")
    latest, candidates = find(boxes, principal, reference), _of_sandboxes(boxes, principal)
    if latest not in candidates:
        raise DeskboxError("snapshot_not_found", "That snapshot is not of a sandbox. Use `deskbox snapshot rm`.")
    is_by_name = reference.removesuffix(_DEFAULT_TAG) != latest.id
    for each in candidates:
        if each is latest or (is_by_name and (each.name, each.made_by) == (latest.name, latest.made_by)):
            await boxes.snapshots.delete(principal, each.id)


def _of_sandboxes(boxes: BoxManager, principal: Principal, sandbox_id: str | None = None) -> list[Snapshot]:
    """Returns the snapshots of sandboxes, and none of other boxes, since programs delete whatever they list."""
    found = boxes.snapshots.visible(principal, sandbox_id)
    return [each for each in found if each.is_permanent and labels.TEMPLATE in each.box_labels]


def describe(snapshot: Snapshot) -> dict[str, Any]:
    return {"snapshotID": snapshot.id, "names": [snapshot.name] if snapshot.name else []}


def resolve_template(boxes: BoxManager, principal: Principal, reference: str) -> tuple[dict[str, str], Template]:
    """Returns the `BoxSpec` fields that select a template or snapshot, and the template that then applies."""
    templates, name = boxes.templates, reference.removesuffix(_DEFAULT_TAG)
    if name in STOCK_TEMPLATES and name not in templates.own:
        name = "base" if "base" in templates.own else boxes.settings.template or "base"
    if name not in templates.all:
        try:
            snapshot = find(boxes, principal, name)
        except DeskboxError as error:
            if error.code != "snapshot_not_found":
                raise
        else:
            return {"snapshot": snapshot.id}, snapshot.template
    template = templates.get(name)
    # Files and start commands that were made for another user would not work as this one.
    keeps_its_user = template.user or template.start or template.snapshot
    return {"template": name} | ({} if keeps_its_user else {"user": USER}), template
