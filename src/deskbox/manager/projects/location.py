"""Finding the project that a client is in, and the project's box."""

import dataclasses
import os
from pathlib import Path

from pydantic import Field

from ...auth.principal import OWNER
from ...base import workspace
from ...base.errors import DeskboxError
from ...base.settings import Settings, load
from ...box.box import Box
from ...box.mounts import resolve_source
from ...state.spec import AbsolutePath, Label, StrictModel, SystemText
from ..manager import BoxManager


class ProjectPlace(StrictModel):
    cwd: AbsolutePath
    """The client's current folder."""
    root: AbsolutePath | None = None
    """The project's folder, which is then shared even if it holds the person's home. Default: found from `cwd`."""
    search_parents: bool = True
    """If false, the project's folder is `cwd` itself."""
    variables: dict[Label, SystemText] = Field(default={}, max_length=200)
    """The client's settings, as its environment variables. Its image, template, review and containers apply."""


@dataclasses.dataclass(frozen=True)
class Location:
    folder: Path
    """It has no symlink in it."""
    target: Path
    """Where a new box sees the folder."""
    cwd: Path
    unsafe_reason: str | None
    settings: Settings
    """The client's. The server's may have come from the environment of another project's client."""

    def box_name(self, review: bool) -> str:
        return workspace.own_box_name(self.target) + self._suffix(review)

    def find_box(self, boxes: BoxManager, review: bool) -> Box | None:
        name, ending = self.box_name(review), workspace.own_name_ending(self.folder) + self._suffix(review)
        # Any agent can create a box of any name, and could lie in wait for this project's work.
        if any(box.name == name and box.record.made_by != "owner" for box in boxes.list(OWNER)):
            raise DeskboxError("already_exists", f"An agent made the box {name}. Run: deskbox rm {name}")
        found = (box for box in owners_boxes(boxes) if box.name.endswith(ending))
        return min(found, key=lambda box: box.name != name, default=None)

    def _suffix(self, review: bool) -> str:
        return workspace.PRIVATE_SUFFIX if self.unsafe_reason else workspace.REVIEW_SUFFIX if review else ""


def locate(boxes: BoxManager, place: ProjectPlace) -> Location:
    settings = load({"home": str(boxes.settings.home)}, place.variables)
    records = [box.record for box in boxes.list(OWNER)]
    if place.root:
        workspace.default_workspace(dataclasses.replace(settings, root=Path(place.root)))  # checks and creates it
        cwd = Path(os.path.realpath(place.cwd))
        return Location(resolve_source(place.root, records), Path(place.root), cwd, None, settings)
    folder = cwd = resolve_source(place.cwd, records)
    if place.search_parents:
        names = [box.name for box in owners_boxes(boxes)]
        folder = workspace.enclosing_project(cwd, settings.home, names) or cwd
    return Location(folder, folder, cwd, workspace.unsafe_reason(folder, settings.home), settings)


def owners_boxes(boxes: BoxManager) -> list[Box]:
    owned = (box for box in boxes.list(OWNER) if box.record.made_by == "owner")
    return [box for box in owned if not box.record.spec.labels.keys() & workspace.SIDE_BOX_LABELS]
