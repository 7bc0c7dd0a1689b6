"""Runs in the box: moves the Python kernel into the project's virtual environment, if that works in this box."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

_NAMES = (".venv", "venv")
_IS_SUPPORTED = "import sys; sys.exit(sys.version_info < (3, 9))"
# The box's own Python, which tells the next process that it has been moved already.
_STARTED_BY = "DESKBOX_KERNEL_STARTED_BY"


class ProjectVenv:
    def __init__(self, workspace: str) -> None:
        cwd, top = Path.cwd(), Path(workspace).resolve()
        self._folders = [cwd, *(parent for parent in cwd.parents if parent.is_relative_to(top))]
        self._box_python = os.environ.pop(_STARTED_BY, None)
        """Set if the kernel has been moved."""

    def enter(self) -> None:
        """Replaces this process with one of the environment's Python, or activates the environment if it is that."""
        venv = self._find()
        if venv and self._is_in_use(venv):
            os.environ.pop("PYTHONHOME", None)
            os.environ.update(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{os.environ.get('PATH', os.defpath)}")
        elif venv and not self._box_python and _works(venv):
            replace_process(f"{venv}/bin/python", dict(os.environ))

    def leave(self) -> None:
        """Goes back to the box's own Python, if the kernel has been moved."""
        if self._box_python and (venv := self._find()) and self._is_in_use(venv):
            env = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
            replace_process(self._box_python, env | {"PATH": env["PATH"].removeprefix(f"{venv}/bin:")})

    def why_not_in_use(self) -> str | None:
        """Returns what to do about an environment that the kernel does not run in, if there is one."""
        venv = self._find()
        if venv is None or self._is_in_use(venv):
            return None
        if not _works(venv):
            advice = "It has no Python 3.9 or later that runs in this box. Create it again here"
        elif self._box_python:
            advice = "It has no ipykernel, and none could be fetched. Install ipykernel in it"
        else:
            return f"This context started before {venv} was there. Restart the context to use it."
        return f"This context does not use {venv}. {advice}, and restart the context."

    def _find(self) -> Path | None:
        candidates = (folder / name for folder in self._folders for name in _NAMES)
        return next((venv for venv in candidates if os.path.isfile(venv / "pyvenv.cfg")), None)

    @staticmethod
    def _is_in_use(venv: Path) -> bool:
        return os.path.realpath(sys.prefix) == os.path.realpath(venv)


def _works(venv: Path) -> bool:
    """An environment that was made on the machine may point to a Python that the box lacks."""
    try:
        argv = [f"{venv}/bin/python", "-I", "-S", "-c", _IS_SUPPORTED]
        return subprocess.run(argv, capture_output=True, timeout=30, check=False).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def replace_process(python: str, env: dict[str, str]) -> None:
    """Starts the kernel again in another Python, from which it will not move into the environment."""
    os.execve(python, [python, *sys.argv], env | {_STARTED_BY: sys.executable})
