"""The images that hold the files of boxes and snapshots.

Each holder of an image has a tag of its own on it, and the engine frees the image with the last tag. A tag names its
holder and the home that created it. A label could not, as several holders share an image.
"""

import contextlib
import json
import secrets
from collections.abc import Collection
from typing import Any, Literal

from ...images.engine import Engine, EngineError
from ...images.names import LOCAL
from .state import Installation

MANAGED_REPOSITORY = f"{LOCAL}/deskbox-internal"
"""The repository of the runtime's own images, which are hidden from the user."""

# An engine stacks about 125, and each commit adds one.
MAX_LAYERS = 100

Kind = Literal["base", "box", "snapshot", "diff", "volume"]


class ManagedImages:
    """The managed images of one kind of holder. Each method that creates a tag returns it."""

    def __init__(self, engine: Engine, installation: Installation, kind: Kind) -> None:
        self._engine = engine
        self._repository_prefix, self._tag_prefix = f"{MANAGED_REPOSITORY}/{kind}-", f"{installation.label}-"

    def repository(self, holder: str) -> str:
        return self._repository_prefix + holder

    def new_name(self, holder: str) -> str:
        return f"{self.repository(holder)}:{self._tag_prefix}{secrets.token_hex(4)}"

    async def share(self, image: str, holder: str) -> str:
        """Tags a managed image for another holder. On one of the user's images, such a tag would hide it."""
        name = self.new_name(holder)
        await self._engine.call("POST", f"/images/{image}/tag", **_parts(name))
        return name

    async def save(self, container: str, holder: str) -> str:
        """Makes an image of a container's files, by a commit if that can be trusted, or else from all of them."""
        name = self.new_name(holder)
        if await self._engine.commits_every_edit():
            with contextlib.suppress(EngineError):  # it cannot add a layer to an image that it has dropped
                options = {"container": container, "pause": True, **_parts(name)}
                await self._engine.call("POST", "/commit", {}, timeout=None, **options)
                return name
        async with self._engine.stream("GET", f"/containers/{container}/export", timeout=None) as files:
            source: dict[str, Any] = {"fromSrc": "-", "repo": name, "content": files.aiter_bytes(), "timeout": None}
            async for _ in self._engine.events("/images/create", **source):
                pass
        return name

    async def remove(self, holder: str, keep: Collection[str | None] = ()) -> bool:
        """Deletes a holder's tags, except those in `keep`. Returns whether all of them could be deleted."""
        repository, all_removed = self.repository(holder), True
        for name in await self._names(filters=json.dumps({"reference": [repository]})):
            if name.startswith(f"{repository}:") and name not in keep:
                try:
                    await self._engine.call("DELETE", f"/images/{name}", timeout=None)
                except EngineError:  # a container has it, so it is left for the next sweep
                    all_removed = False
        return all_removed

    async def holders(self) -> set[str]:
        """Returns the holders that have a tag from this home."""
        prefix = self._repository_prefix
        references = (_parts(name.removeprefix(prefix)) for name in await self._names() if name.startswith(prefix))
        return {parts["repo"] for parts in references if parts["tag"].startswith(self._tag_prefix)}

    async def _names(self, **query: Any) -> list[str]:
        images = await self._engine.call("GET", "/images/json", **query)
        return [name for image in images for name in image.get("RepoTags") or ()]


def _parts(name: str) -> dict[str, Any]:
    repository, _, tag = name.rpartition(":")
    return {"repo": repository, "tag": tag}
