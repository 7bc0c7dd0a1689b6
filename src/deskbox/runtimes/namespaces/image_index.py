"""The index of the namespaces runtime's images: their names, layers and configurations."""

import dataclasses
from pathlib import Path
from typing import Any

from ...base.state_file import StateFile
from ...images.config import ImageConfig
from ...images.names import is_id

_FORMAT = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """What is stored about one image. The field names are the keys in the file."""

    layers: list[str]
    """Folders under layers/, from the bottom up."""
    config: ImageConfig
    size_bytes: int
    created_at: float
    on_host_image: bool = False
    """Whether its layers are stacked on the host's own programs."""


class Index:
    """The images by id and their ids by name, kept in one state file."""

    def __init__(self, path: Path) -> None:
        self._file = StateFile(path, _FORMAT)
        self.images, self.names = self._file.load(_parse) or ({}, {})

    def id_of(self, name_or_id: str) -> str | None:
        if not is_id(name_or_id):
            return self.names.get(name_or_id)
        id_prefix = f"sha256:{name_or_id.removeprefix('sha256:')}"
        return next((image_id for image_id in self.images if image_id.startswith(id_prefix)), None)

    def replace(self, images: dict[str, Entry], names: dict[str, str]) -> None:
        """Replaces the whole index. Nothing changes unless it can be saved."""
        names = {name: image_id for name, image_id in names.items() if image_id in images}
        entries = {image_id: dataclasses.asdict(entry) for image_id, entry in images.items()}
        self._file.save({"images": entries, "names": names})
        self.images, self.names = images, names


def _parse(fields: dict[str, Any]) -> tuple[dict[str, Entry], dict[str, str]]:
    entries = fields["images"].items()
    images = {image_id: Entry(**entry | {"config": ImageConfig(**entry["config"])}) for image_id, entry in entries}
    return images, fields["names"]
