"""The last step of a program that stands in front of another of the same name."""

import os

from ..shared import signals


def exec_wrapped(argv: list[str], wrappers: str) -> None:
    """Executes the program that PATH has behind the folder `wrappers`. Raises OSError if it cannot."""
    signals.restore_defaults()
    leave_out_of_path(wrappers)
    os.execvp(argv[0], argv)


def leave_out_of_path(wrappers: str) -> None:
    os.environ["PATH"] = ":".join(entry for entry in os.get_exec_path() if entry != wrappers)
