"""Resolving an E2B template name to one of the server's templates, or to a snapshot."""

from ....auth.principal import Principal
from ....base.errors import DeskboxError
from ....manager.manager import Boxes
from ....state.template import Template
from . import snapshots

USER = "user"


def resolve(boxes: Boxes, principal: Principal, reference: str) -> tuple[dict[str, str], Template]:
    """Returns the `BoxSpec` fields that select a template or snapshot, and the template that then applies."""
    templates, name = boxes.templates, reference.removesuffix(":default")
    if name in snapshots.STOCK_TEMPLATES and name not in templates.own:
        name = "base" if "base" in templates.own else boxes.settings.template or "base"
    if name not in templates.all:
        try:
            snapshot = snapshots.find(boxes, principal, name)
        except DeskboxError as error:
            if error.code != "snapshot_not_found":
                raise
        else:
            return {"snapshot": snapshot.id}, snapshot.template
    template = templates.get(name)
    # Files and start commands that were made for another user would not work as this one.
    keeps_its_user = template.user or template.start or template.snapshot
    return {"template": name} | ({} if keeps_its_user else {"user": USER}), template
