"""Finding the user's runtime directory, where systemd's bus, rootless engines and registry logins are."""

import contextlib
import os
from pathlib import Path

ENV_VAR = "XDG_RUNTIME_DIR"

_RUNTIME_DIRECTORIES = Path("/run/user")


def standard_directory() -> Path | None:
    """Returns the directory that the system made for this user at login, if there is one."""
    path = _RUNTIME_DIRECTORIES / str(os.geteuid())
    with contextlib.suppress(OSError):
        if path.stat().st_uid == os.geteuid():
            return path
    return None


def export() -> None:
    """Names the directory to the programs that we run, so that it is the same whatever environment we were given."""
    if path := standard_directory():
        os.environ[ENV_VAR] = str(path)
