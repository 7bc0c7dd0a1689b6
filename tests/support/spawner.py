"""The `host` runtime's spawner, as the tests' own user."""

import contextlib
import subprocess
import sys

from .server import SYSTEM_PATH


@contextlib.contextmanager
def running_spawner(folder):
    """Yields the path of its socket. The boxes' files are in `folder`/boxes."""
    socket_path = folder / "spawner.sock"
    argv = [sys.executable, "-m", "deskbox.runtimes.host_spawner", socket_path, folder]
    with subprocess.Popen(argv, env={"PATH": SYSTEM_PATH, "HOME": str(folder)}) as process:
        try:
            yield socket_path
        finally:
            process.kill()
