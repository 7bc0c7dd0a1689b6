"""The box of `deskbox run --branch`."""

from typing import Any

from ..client.rest import RestClient, box_path
from ..guest.shared import names
from . import output


def open_branch(client: RestClient, project_box_id: str, branch: str) -> dict[str, Any]:
    """Returns the branch's box, which the first call forks from the project's."""
    opened = client.call("POST", box_path(project_box_id, "/branches"), {"branch": names.spell_typed(branch)})
    for note in opened["notes"]:
        output.print_note(output.printable(note))
    return dict(opened["box"])


def finish(client: RestClient, box_id: str) -> list[str]:
    """Brings the box's work back as its branch, and returns the lines that say so."""
    return list(map(output.printable, client.call("POST", box_path(box_id, "/branch/finish"))["lines"]))
