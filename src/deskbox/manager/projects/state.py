"""What the server remembers of a project. It is in DESKBOX_HOME, where no box can change it."""

import contextlib
import hashlib
import os
from pathlib import Path

from pydantic import BaseModel

from ...base.errors import DeskboxError
from ...base.state_file import StateFile
from .settings import ProjectSettings

_FORMAT = 1


class ProjectState(BaseModel):
    folder: str
    trusted: ProjectSettings = ProjectSettings()
    """The settings as the owner last trusted them."""
    in_force: ProjectSettings = ProjectSettings()
    """Those, with all that has been tightened since."""
    boxes: dict[str, ProjectSettings] = {}
    """By id, what each box has of the settings. Changes are made relative to it, which keeps those made by hand."""
    secret_placeholders: dict[str, str] = {}
    """By name, those of the project's secrets. A secret that was deleted and stored again has another."""
    latest_ids: dict[str, str] = {}
    """The id of the last `live` box and of the last `review` box, whose runs the next one inherits."""
    seen: str = ""
    """A digest of the file as it was last read, so that notes about it are given once."""


class States:
    def __init__(self, home: Path) -> None:
        self._folder = home / "projects" / "settings"

    def load(self, folder: Path) -> ProjectState | None:
        return self._file(folder).load(ProjectState.model_validate)

    def folders(self) -> list[Path]:
        """Returns the folder of every project that has been opened, even if its box is gone."""
        found: list[Path] = []
        for path in self._folder.glob("*.json"):
            with contextlib.suppress(DeskboxError):  # opening that project says what is wrong
                found += filter(None, [StateFile(path, _FORMAT).load(lambda fields: Path(fields["folder"]))])
        return found

    def save(self, state: ProjectState) -> None:
        self._file(Path(state.folder)).save(state.model_dump(exclude_defaults=True))

    def _file(self, folder: Path) -> StateFile:
        path = self._folder / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}.json"
        return StateFile(path, _FORMAT, "Delete it, and run `deskbox trust` in the project.")
