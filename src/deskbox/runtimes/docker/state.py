"""What the docker runtime records in DESKBOX_HOME."""

import dataclasses
import secrets
from pathlib import Path
from typing import Any, Self

from ...base.state_file import StateFile
from ..labels import home_label
from .layers import LayerFolder

KIT_LABEL, PLAN_LABEL = "deskbox.kit", "deskbox.plan"

FILE = "docker.json"
FORMAT = 1


class Installation:
    """The identity that tells this home's containers, volumes and images from all else in the engine."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.base_copies = home / "docker-images"
        """The folder with the copies of the images that boxes were made from."""
        self._file = StateFile(home / FILE, FORMAT)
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

    def spool_path(self) -> Path:
        """Returns a new path for a temporary archive, which the next server deletes after a crash."""
        return self.home / "run" / f"import-{secrets.token_hex(6)}"

    def volume(self, name: str) -> str:
        return f"deskbox-{self.id}-{name}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxState:
    """The stored state of one box, snapshot or base image. The field names are the keys in its file."""

    saved_as: str | None = None
    """The image that holds the files as they were at the last replacement of the container, or the last rollback."""
    origin: str | None = None
    """The managed image that the box was created from, if it was not created from the user's own."""
    has_container: bool = False
    """Whether the box's container holds files that are in no image."""
    image_config: dict[str, Any] | None = None
    """The configuration of the box's image. The engine can drop an image and keep its containers."""
    run: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What the box's last start gave it."""
    layers: list[str] = dataclasses.field(default_factory=list)
    """The layers of the latest copy of the files in DESKBOX_HOME."""
    is_copied: bool = False
    """Whether that copy is up to date. scripts/backup reads this too."""
    copied_run: float = 0
    """When the container had last started at the time of that copy, by the engine's clock."""
    saved_layers: list[str] = dataclasses.field(default_factory=list)
    """The layers of a box's `saved_as`, if it has a copy."""
    origin_layers: list[str] = dataclasses.field(default_factory=list)
    """The layers of the files that the box was created with, if they have a copy."""
    has_volumes_inline: bool = False
    """Whether the image's VOLUME paths are ordinary folders. An old release gave each a volume."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**StateFile(folder / FILE, FORMAT).read() or {})

    def write(self, folder: Path, **changes: Any) -> Self:
        changed = dataclasses.replace(self, **changes)
        StateFile(folder / FILE, FORMAT).save(dataclasses.asdict(changed))
        return changed

    def drop_unused_layers(self, folder: Path) -> None:
        LayerFolder(folder).keep_only({*self.layers, *self.saved_layers, *self.origin_layers})


def container_name(box_id: str) -> str:
    return f"deskbox-{box_id}"
