"""What the docker runtime writes down in DESKBOX_HOME. The boxes' files are the engine's."""

import dataclasses
import secrets
from pathlib import Path
from typing import Any, Self

from ...base.state_file import StateFile
from ..labels import home_label

KIT_LABEL, PLAN_LABEL = "deskbox.kit", "deskbox.plan"

_FILE = "docker.json"
_FORMAT = 1


class Installation:
    """Tells this home's containers, volumes and images from all else in the engine."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._file = StateFile(home / _FILE, _FORMAT)
        stored = self._file.read()
        self.id: str = stored["id"] if stored else secrets.token_hex(4)
        self.brought: frozenset[str] = frozenset(stored["images"] if stored else ())
        """The images that the engine has because of us, which alone we may prune."""
        self.label = home_label(self.id, home)
        if not stored:
            self.set_brought(self.brought)

    def set_brought(self, images: frozenset[str]) -> None:
        self._file.save({"id": self.id, "images": sorted(images)})
        self.brought = images

    def volume(self, name: str) -> str:
        return f"deskbox-{self.id}-{name}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Page:
    """One box's, or one snapshot's."""

    saved_as: str | None = None
    """The image that holds its files as they were when its container was last replaced, or it was rolled back."""
    origin: str | None = None
    """The image of the snapshot that it was made from."""
    has_container: bool = False
    """Its container holds files that are nowhere else."""
    image_config: dict[str, Any] | None = None
    """Its image's. The engine can drop an image and keep the containers that were made from it."""
    run: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What its last start gave it."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**StateFile(folder / _FILE, _FORMAT).read() or {})

    def write(self, folder: Path, **changes: Any) -> Self:
        changed = dataclasses.replace(self, **changes)
        StateFile(folder / _FILE, _FORMAT).save(dataclasses.asdict(changed))
        return changed


def container_name(box_id: str) -> str:
    return f"deskbox-{box_id}"
