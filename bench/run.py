"""How long `deskbox run` takes to start a command."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.git import git
from tests.support.server import Server, stop_detached_server

from .core import user_env
from .measuring import Figure, at_most, medians, milliseconds

_COLD_LIMIT = 2
_COMMAND = [Path(sys.executable).with_name("deskbox"), "run", "--", "true"]


def run(_):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        # It is never started here: the first `deskbox run` does that, with default settings.
        server = Server(Path(folder), env=user_env())
        git(server.workspace, "init", "-q")
        git(server.workspace, "commit", "-q", "--allow-empty", "-m", "First")
        controller, terminal = os.openpty()

        def action(argv, stream=subprocess.DEVNULL, then=None):
            def start():
                subprocess.run(argv, cwd=server.workspace, env=server.env, stdin=stream, stdout=stream, check=True)
                return then

            return start

        try:
            (cold,) = medians(10, action(_COMMAND, then=lambda: stop_detached_server(server)))
            measure = "`deskbox run -- true` with no server running"
            yield Figure(measure, milliseconds(cold), "", "", f"at most {_COLD_LIMIT} s", cold <= _COLD_LIMIT)
            bare = action([sys.executable, "-c", "pass"])
            piped, on_terminal, python = medians(50, action(_COMMAND), action(_COMMAND, terminal), bare)
            yield at_most("`deskbox run -- true`, against `python -c pass`", piped, python, 8)
            yield at_most("the same on a terminal", on_terminal, python, 8)
        finally:
            stop_detached_server(server)
            os.close(controller)
            os.close(terminal)
