"""Marking the beginning of a `deskbox run`, and getting its summary."""

from ..client.rest import RestClient, box_path
from .output import print_note, printable


def begin(client: RestClient, box_id: str, name: str) -> None:
    """Starts a new step for `diff` and `undo`. `name` is the run's terminal's, or else one that no other run has."""
    if lines := client.call("POST", box_path(box_id, "/runs/begin"), {"name": name})["earlier_lines"]:
        print_note("deskbox: An earlier run ended while its window was closed. This is its summary:")
        for line in lines:
            print_note(f"  {line}")


def summary(client: RestClient, box_id: str, name: str) -> list[str]:
    """Ends the run, and returns the lines that say what it did. There are none if nothing happened."""
    return list(map(printable, client.call("POST", box_path(box_id, "/runs/end"), {"name": name})["lines"]))
