"""What the docker runtime records in DESKBOX_HOME. The boxes' files are in the engine."""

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
    """The identity that tells this home's containers, volumes and images from all else in the engine."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._file = StateFile(home / _FILE, _FORMAT)
        stored = self._file.read()
        self.id: str = stored["id"] if stored else secrets.token_hex(4)
        self.added_images: frozenset[str] = frozenset(stored["images"] if stored else ())
        """The images that Deskbox pulled or loaded, which are the only ones that it may prune."""
        self.label = home_label(self.id, home)
        if not stored:
            self.set_added_images(self.added_images)

    def set_added_images(self, images: frozenset[str]) -> None:
        self._file.save({"id": self.id, "images": sorted(images)})
        self.added_images = images

    def volume(self, name: str) -> str:
        return f"deskbox-{self.id}-{name}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxState:
    """The stored state of one box or one snapshot. The field names are the keys in its file."""

    saved_as: str | None = None
    """The image that holds the files as they were at the last replacement of the container, or the last rollback."""
    origin: str | None = None
    """The image of the snapshot that the box was created from."""
    has_container: bool = False
    """Whether the box's container holds files that are nowhere else."""
    image_config: dict[str, Any] | None = None
    """The configuration of the box's image. The engine can drop an image and keep its containers."""
    run: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What the box's last start gave it."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**StateFile(folder / _FILE, _FORMAT).read() or {})

    def write(self, folder: Path, **changes: Any) -> Self:
        changed = dataclasses.replace(self, **changes)
        StateFile(folder / _FILE, _FORMAT).save(dataclasses.asdict(changed))
        return changed


def container_name(box_id: str) -> str:
    return f"deskbox-{box_id}"
