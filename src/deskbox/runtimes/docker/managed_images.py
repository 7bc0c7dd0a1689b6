"""The images that hold the files of boxes and snapshots.

Whoever needs one has a tag of their own on it, and the engine frees it with the last tag. A tag says whose it is and
which home made it. A label could not, as several share an image.
"""

import json
import secrets
from collections.abc import Collection
from typing import Any, Literal

from ...images.engine import Engine, EngineError
from ...images.names import LOCAL
from .state import Installation

OWN_REPOSITORY = f"{LOCAL}/deskbox-internal"
"""Where the runtime keeps images that are no business of the user's."""

# An engine stacks about 125, and each commit adds one.
MOST_LAYERS = 100


class OwnImages:
    """Of one kind of holder. Each method that makes a tag returns it."""

    def __init__(self, engine: Engine, installation: Installation, kind: Literal["box", "snapshot", "diff"]) -> None:
        self._engine = engine
        self._start, self._home = f"{OWN_REPOSITORY}/{kind}-", f"{installation.label}-"

    def repository(self, holder: str) -> str:
        return self._start + holder

    def new_name(self, holder: str) -> str:
        return f"{self.repository(holder)}:{self._home}{secrets.token_hex(4)}"

    async def share(self, image: str, holder: str) -> str:
        """Only of an image of ours: such a tag would hide one of the user's."""
        name = self.new_name(holder)
        await self._engine.call("POST", f"/images/{image}/tag", **_parts(name))
        return name

    async def save(self, container: str, holder: str) -> str:
        name = self.new_name(holder)
        try:
            await self._engine.call(
                "POST", "/commit", {}, timeout=None, container=container, pause=True, **_parts(name)
            )
        except EngineError:  # it cannot add a layer to an image that it has dropped
            return await self.flatten(container, holder)
        return name

    async def flatten(self, container: str, holder: str) -> str:
        name = self.new_name(holder)
        async with self._engine.stream("GET", f"/containers/{container}/export", timeout=None) as files:
            options: dict[str, Any] = {"fromSrc": "-", "repo": name, "content": files.aiter_bytes(), "timeout": None}
            async for _ in self._engine.events("/images/create", **options):
                pass
        return name

    async def remove(self, holder: str, but: Collection[str | None] = ()) -> bool:
        """Whether all of them went."""
        repository, have_gone = self.repository(holder), True
        for name in await self._names(filters=json.dumps({"reference": [repository]})):
            if name.startswith(f"{repository}:") and name not in but:
                try:
                    await self._engine.call("DELETE", f"/images/{name}", timeout=None)
                except EngineError:  # a container has it, so it is left for the next sweep
                    have_gone = False
        return have_gone

    async def holders(self) -> set[str]:
        """Those of this home."""
        ours = (_parts(name.removeprefix(self._start)) for name in await self._names() if name.startswith(self._start))
        return {parts["repo"] for parts in ours if parts["tag"].startswith(self._home)}

    async def _names(self, **query: Any) -> list[str]:
        images = await self._engine.call("GET", "/images/json", **query)
        return [name for image in images for name in image.get("RepoTags") or ()]


def is_deep(image: dict[str, Any]) -> bool:
    return len(image["RootFS"]["Layers"]) >= MOST_LAYERS


def _parts(name: str) -> dict[str, Any]:
    repository, _, tag = name.rpartition(":")
    return {"repo": repository, "tag": tag}
