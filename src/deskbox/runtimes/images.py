"""The interface of a runtime's image store."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..images.progress import Report
from .box_config import BoxConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class Image:
    id: str
    """The image's id, which always stands for the same files, whatever becomes of the names."""
    names: tuple[str, ...] = ()
    size_bytes: int = 0
    created_at: float = 0


class Images(ABC):
    """A runtime's image store. Names arrive validated, as `docker images` shows them. Calls may overlap."""

    pull_only: bool = False
    """Whether images can only be pulled. Then `load` and `commit` refuse, and no template can have a set-up."""

    def with_options(self, runtime_options: Mapping[str, Any]) -> "Images":
        """Returns a view of this store that pulls as a box with these options needs."""
        return self

    @abstractmethod
    async def find(self, name_or_id: str) -> Image | None: ...

    @abstractmethod
    async def list(self) -> Sequence[Image]: ...

    @abstractmethod
    async def pull(self, name: str, report: Report, *, anonymous: bool) -> Image:
        """Pulls an image, with the user's login unless `anonymous`. Raises `image_not_found` or `pull_failed`."""

    @abstractmethod
    async def load(self, archive: Path, name: str | None, report: Report) -> Sequence[Image]:
        """Imports an OCI, `docker save` or `docker export` archive. `name` replaces the archive's own."""

    @abstractmethod
    async def commit(self, box: BoxConfig, name: str) -> Image:
        """Creates an image from a stopped box. The box cannot be used afterwards."""

    @abstractmethod
    async def untag(self, name: str) -> None:
        """Removes a name. The image's files must stay while a box needs them."""

    @abstractmethod
    async def remove(self, image: Image) -> None:
        """Deletes an image. The caller has checked that no box needs it."""

    async def collect_garbage(self) -> None:  # noqa: B027
        """Frees what belongs to no image, such as the layers of a pull that failed."""

    async def prunable(self, named_too: bool) -> Collection[Image]:
        """Returns the images that may be deleted if no box needs them."""
        return [image for image in await self.list() if named_too or not image.names]
