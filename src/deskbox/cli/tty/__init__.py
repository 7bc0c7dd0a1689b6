"""Running a program in a box on the user's own terminal.

`run` and `rejoin` return the exit code as a shell gives it, or None if the user left while the program goes on.
"""

import contextlib
import os
from collections.abc import Mapping, Sequence

from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path, quote_segment
from .. import output

# The program has no exit code yet, and a script must not take that for success.
_EXIT_LEFT = 125
# Programs choose their colours and their keyboard protocol by these.
_TERMINAL_VARIABLES = (
    *("COLORTERM", "COLORFGBG", "NO_COLOR", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMINAL_EMULATOR"),
    *("LC_TERMINAL", "LC_TERMINAL_VERSION", "KITTY_WINDOW_ID", "KONSOLE_VERSION", "VTE_VERSION", "WT_SESSION"),
)


def is_available() -> bool:
    """Whether both standard input and standard output are a terminal. If not, use `piped.run`."""
    return os.isatty(0) and os.isatty(1)


def run(
    client: RestClient,
    box: str,
    *,
    name: str | None,
    argv: Sequence[str],
    cwd: str | None,
    env: Mapping[str, str],
    script: str | None = None,
) -> int | None:
    """Starts `argv`, or `script`, or else a shell, on the terminal of this name. None stands for a new name."""
    from . import session

    inherited = {variable: os.environ[variable] for variable in _TERMINAL_VARIABLES if variable in os.environ}
    program = {"argv": list(argv), "script": script, "cwd": cwd, "env": inherited | dict(env)}
    opening = {"type": "start", "term": os.environ.get("TERM") or None, **program}
    return session.run(client, _path(box, name or new_name()), opening)


def rejoin(client: RestClient, box: str, name: str) -> int | None:
    """Returns to a terminal, and takes it over from any other window that has it."""
    from . import session

    return session.run(client, _path(box, name), {"type": "join"})


def is_running(client: RestClient, box: str, name: str) -> bool:
    try:
        return bool(client.call("GET", _path(box, name))["running"])
    except DeskboxError as error:
        if error.code not in ("terminal_not_found", "box_not_found"):
            raise
        return False


def exit_code_or_advice(exit_code: int | None, box: str, name: str) -> int:
    """Returns the code to exit with, after saying how to return if the user has left."""
    if exit_code is not None:
        return exit_code
    with contextlib.suppress(OSError):  # the window may have been closed
        output.print_note(f"deskbox: it goes on in the box. To return: deskbox attach {box} -t {name} --passthrough")
    return _EXIT_LEFT


def new_name() -> str:
    return f"run-{os.urandom(3).hex()}"


def _path(box: str, name: str) -> str:
    return box_path(box, f"/terminals/{quote_segment(name)}")
