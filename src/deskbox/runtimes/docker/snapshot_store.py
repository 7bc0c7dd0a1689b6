"""Snapshots as images of the engine. Each has a page, as a box has, that names its image."""

import asyncio
import contextlib
import logging
import secrets
import shutil
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.state_file import disk_errors
from ...images import archives
from ...images.config import ImageConfig
from ...images.engine import Engine, EngineError, pieces_of
from ..box_config import BoxConfig
from ..snapshots import Difference, Frozen, Question, Snapshots, Taken
from . import exports, plan
from .containers import Containers
from .diff import Comparison, Side
from .kits import Kits
from .managed_images import OwnImages, is_deep
from .state import Installation, Page, container_name

log = logging.getLogger("deskbox")

_COMPARING_TIMEOUT = 900


class EngineSnapshots(Snapshots):
    def __init__(self, engine: Engine, installation: Installation, containers: Containers, kits: Kits) -> None:
        self._engine, self._containers, self._kits = engine, containers, kits
        self._folder = installation.home / "docker-snapshots"
        self._images = OwnImages(engine, installation, "snapshot")
        self._passing = OwnImages(engine, installation, "diff")
        self._flattening = asyncio.Lock()

    async def take(self, box: BoxConfig, snapshot_id: str, frozen: Frozen) -> Taken:
        self._claim(snapshot_id)
        page, size = Page.read(box.folder), 0
        config = page.image_config if page.image_config is not None else (await self._image_of(box))["Config"] or {}
        if container := await self._containers.holding_files(box):
            async with frozen():
                name = await self._images.save(container_name(box.id), snapshot_id)
            size = await self._added_by(name, container["Image"])
        elif page.saved_as:
            name = await self._images.share(page.saved_as, snapshot_id)
        else:
            async with self._kits.unstarted((await self._image_of(box))["Id"]) as helper:
                name = await self._images.save(helper, snapshot_id)
        await self._write(snapshot_id, name, config)
        return Taken(size_bytes=size, left_out=[f"the image's volume {path}" for path in _own_volumes(box, config)])

    async def restore(self, box: BoxConfig, snapshot_id: str, *, is_new: bool) -> None:
        image, config = await self._shallow(snapshot_id)
        await self._containers.rebase(box, image["Id"], config, is_new=is_new)

    async def compare(self, box: BoxConfig, snapshot_id: str | None, question: Question) -> Sequence[Difference]:
        page = Page.read(box.folder)
        if snapshot_id:
            before = (await self._read(snapshot_id))[0]["Id"]
        else:
            before = page.origin or (await self._image_of(box))["Id"]
        async with self._as_it_is(box) as now, contextlib.AsyncExitStack() as stack:
            sides = []
            for image in (before, now):
                survey = await stack.enter_async_context(self._kits.survey(image))
                skipped = plan.own_volumes(box, page.image_config or {})
                sides.append(await stack.enter_async_context(Side.at(survey, question, skipped)))
            try:
                return await asyncio.wait_for(
                    Comparison(sides[0], sides[1], question).differences(), _COMPARING_TIMEOUT
                )
            except TimeoutError:
                message = f"Comparing took over {_COMPARING_TIMEOUT} s. Ask for some paths."
                raise DeskboxError("timeout", message) from None

    async def export(self, snapshot_id: str, image_id: str, archive: Path) -> None:
        image, config = await self._read(snapshot_id)
        with _beside(archive, "root") as root:
            async with self._kits.unstarted(image["Id"]) as helper:
                await self._engine.download(f"/containers/{helper}/export", root)
            oci_config = ImageConfig.parse(config).as_oci()
            await asyncio.to_thread(archives.write_image, archive, root, oci_config, image["Architecture"], dated=True)

    async def load(self, archive: Path, snapshot_id: str) -> str:
        self._claim(snapshot_id)
        name = self._images.new_name(snapshot_id)
        with _beside(archive, "plain") as plain_copy, _beside(archive, "ours") as renamed:
            await asyncio.to_thread(exports.rename, archive, plain_copy, renamed, name)
            content = pieces_of(renamed, "", lambda _: None)
            try:
                async for _ in self._engine.events("/images/load", content=content, timeout=None):
                    pass
            except EngineError as error:
                raise DeskboxError("invalid_request", f"Docker cannot read the export: {error.said}.") from None
        image = await self._engine.call("GET", f"/images/{name}/json")
        await self._write(snapshot_id, name, image["Config"])
        return f"sha256:{image['Id'].removeprefix('sha256:')}"

    async def remove(self, snapshot_id: str) -> None:
        if await self._images.remove(snapshot_id):
            shutil.rmtree(self._folder / snapshot_id, ignore_errors=True)

    async def sweep(self, snapshot_ids: Collection[str]) -> None:
        for holder in await self._passing.holders():
            await self._passing.remove(holder)
        claimed = {path.name for path in self._folder.glob("*")}
        for snapshot_id in claimed.difference(snapshot_ids):
            await self.remove(snapshot_id)
        for snapshot_id in (await self._images.holders()).difference(claimed, snapshot_ids):
            image = self._images.repository(snapshot_id)  # as when this home is from a backup that is older than it
            log.warning("The image %s has the files of an unknown snapshot. Delete it if you can spare them.", image)

    def _claim(self, snapshot_id: str) -> None:
        """Its folder comes before its image and goes after it, so a sweep can tell what a crash left half done."""
        with disk_errors():
            self._folder.mkdir(0o700, exist_ok=True)
            (self._folder / snapshot_id).mkdir(0o700, exist_ok=True)

    @contextlib.asynccontextmanager
    async def _as_it_is(self, box: BoxConfig) -> AsyncIterator[str]:
        """An image of the box's files."""
        if not await self._containers.holding_files(box):
            yield Page.read(box.folder).saved_as or (await self._image_of(box))["Id"]
            return
        holder = secrets.token_hex(6)
        try:
            yield await self._passing.save(container_name(box.id), holder)
        finally:
            with contextlib.suppress(DeskboxError):  # the next server sweeps it
                await self._passing.remove(holder)

    async def _shallow(self, snapshot_id: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """As `_read`, with room for more layers. Flattening when one is taken would copy everything every time."""
        image, config = await self._read(snapshot_id)
        if not is_deep(image):
            return image, config
        async with self._flattening:  # once for all of its forks
            if is_deep((await self._read(snapshot_id))[0]):
                async with self._kits.unstarted(image["Id"]) as helper:
                    await self._write(snapshot_id, await self._images.flatten(helper, snapshot_id), config)
        return await self._read(snapshot_id)

    async def _added_by(self, name: str, parent: str) -> int:
        new, old = [await self._engine.attempt("GET", f"/images/{image}/json") for image in (name, parent)]
        return max(0, int(new["Size"] - (old["Size"] if old else 0)))

    async def _image_of(self, box: BoxConfig) -> dict[str, Any]:
        image: dict[str, Any] | None = await self._engine.attempt("GET", f"/images/{box.image}/json")
        if image is None:
            message = f"Docker no longer has the image that box {box.name!r} was made from. Use one of its snapshots."
            raise DeskboxError("image_not_found", message)
        return image

    async def _read(self, snapshot_id: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its own image, and the configuration of the one that its boxes have."""
        page = Page.read(self._folder / snapshot_id)
        if page.saved_as and (image := await self._engine.attempt("GET", f"/images/{page.saved_as}/json")):
            return image, page.image_config or {}
        message = f"Docker at {self._engine.address.host} no longer has the image of snapshot {snapshot_id}."
        raise DeskboxError("snapshot_not_found", f"{message} If that is the right engine, use another snapshot.")

    async def _write(self, snapshot_id: str, name: str, config: dict[str, Any]) -> None:
        await asyncio.to_thread(Page().write, self._folder / snapshot_id, saved_as=name, image_config=config)


def _own_volumes(box: BoxConfig, config: dict[str, Any]) -> list[str]:
    covered = {each.target for each in box.mounts} | {each.target for each in box.volumes}
    return [path for path in plan.own_volumes(box, config) if path not in covered]


@contextlib.contextmanager
def _beside(archive: Path, ending: str) -> Iterator[Path]:
    """Named after it, so that it is cleared away with it after a crash."""
    path = archive.with_name(f"{archive.name}-{ending}")
    try:
        with disk_errors():
            yield path
    finally:
        path.unlink(missing_ok=True)
