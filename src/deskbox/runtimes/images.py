"""What a runtime that has images must do with them."""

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
    """It never stands for other files, whatever becomes of the names."""
    names: tuple[str, ...] = ()
    size_bytes: int = 0
    created_at: float = 0


class Images(ABC):
    """Names arrive checked, and in the short form that `docker images` shows. Calls may overlap."""

    only_pulls: bool = False
    """Its images' files are out of reach, so `load` and `commit` refuse, and no template can have a set-up."""

    def under(self, runtime_options: Mapping[str, Any]) -> "Images":
        """The same images, pulled as a box with these options needs."""
        return self

    @abstractmethod
    async def find(self, name_or_id: str) -> Image | None: ...

    @abstractmethod
    async def list(self) -> Sequence[Image]: ...

    @abstractmethod
    async def pull(self, name: str, report: Report, *, anonymous: bool) -> Image:
        """Raises `image_not_found` or `pull_failed`. Unless `anonymous`, it uses the user's Docker credentials."""

    @abstractmethod
    async def load(self, archive: Path, name: str | None, report: Report) -> Sequence[Image]:
        """From what `docker save` or `docker export` writes, or an OCI archive. `name` replaces the archive's own."""

    @abstractmethod
    async def commit(self, box: BoxConfig, name: str) -> Image:
        """Makes an image of a stopped box, which is of no more use afterwards."""

    @abstractmethod
    async def untag(self, name: str) -> None:
        """Takes the name away. The files must stay while a box needs them."""

    @abstractmethod
    async def remove(self, image: Image) -> None:
        """It has been checked that no box needs it."""

    async def tidy(self) -> None:  # noqa: B027
        """Frees what belongs to no image, such as the layers of a pull that failed."""

    async def prunable(self, named_too: bool) -> Collection[Image]:
        """Those that may go if no box needs them."""
        return [image for image in await self.list() if named_too or not image.names]
