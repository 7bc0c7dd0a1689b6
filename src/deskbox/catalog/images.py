"""The image catalog: pulling, importing and removing images, with access checks."""

import asyncio
import contextlib
import fnmatch
import os
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings import Settings
from ..base.tasks import BackgroundTasks, SharedJobs
from ..box.open_runtimes import OpenRuntimes
from ..box.reserve import Reserve
from ..images.engine import Engine
from ..images.names import HOST_IMAGE, HUB, LOCAL, Name, canonical_name, is_id
from ..runtimes import Image, Images, Progress, Report
from ..state.records import BoxRecord, Snapshot
from ..state.spec import Documented
from ..state.template import LOCALLY_BUILT_IMAGES


class ImageInfo(Documented):
    id: str
    names: list[str]
    size_bytes: int
    """Layers that several images share are counted in each."""
    created_at: float
    boxes: list[str]


class ImageCatalog:
    """The images of every runtime. Each method takes the runtime's name, or None for the server's default."""

    def __init__(
        self,
        settings: Settings,
        runtimes: OpenRuntimes,
        reserve: Reserve,
        tasks: BackgroundTasks,
        records: Callable[[], Iterable[BoxRecord]],
        snapshots: Callable[[], Iterable[Snapshot]],
    ) -> None:
        self._settings, self._runtimes, self._reserve = settings, runtimes, reserve
        self._records, self._snapshots = records, snapshots
        self._jobs = SharedJobs[Progress](tasks)
        self._being_removed: set[str] = set()
        self.on_pull: Callable[[], None] = lambda: None
        """Called when a name may have come to mean another image."""
        self.before_removal: Callable[[], Awaitable[None]] | None = None
        """Awaited before an image is removed, so that the warm pool can give it up."""

    async def list(self, principal: Principal, runtime: str | None) -> Sequence[ImageInfo]:
        principal.require_all_boxes("list images")
        images = await (await self.images_of(runtime)).list()
        ordered = sorted(images, key=lambda image: (not image.names, image.names))
        return [self.describe(principal, image) for image in ordered]

    def describe(self, principal: Principal, image: Image) -> ImageInfo:
        return ImageInfo(
            **vars(image), boxes=[record.name for record in self._users(image) if principal.may_use(record)]
        )

    async def obtain(
        self,
        role: str,
        runtime: str | None,
        name: str,
        report: Report,
        *,
        fresh: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> Image:
        """Returns the local image, or else pulls it. With `fresh`, the registry is asked in any case."""
        images, name = await self.images_of(runtime), canonical_name(name)
        is_local = name == HOST_IMAGE or is_id(name) or name.startswith(f"{LOCAL}/")
        image = None if fresh and not is_local else await images.find(name)
        if image and image.id not in self._being_removed:
            return image
        if name in LOCALLY_BUILT_IMAGES:
            if images.pull_only:
                message = f"{name} is built from Deskbox's Dockerfile. Push it to a registry, and use that name."
                raise DeskboxError("image_not_found", message)
            return await self._jobs.join((runtime, name), partial(self._copy_local_build, runtime, name), report)
        if is_local:
            raise DeskboxError("image_not_found", f"There is no image {name}. `deskbox image ls` lists them.")
        anonymous = role != "owner" and self._is_anonymous_for_agents(Name.parse(name))
        # The name may be that of the owner's own build, and anyone can publish under a free name.
        if anonymous and fresh and await images.find(name):
            raise DeskboxError("forbidden", f"Only the owner can replace {name}, which is here. Use it as it is.")

        async def pull(report: Report) -> Image:
            async with self._within_reserve(runtime):
                return await images.with_options(options or {}).pull(name, report, anonymous=anonymous)

        image = await self._jobs.join((images, name, anonymous, repr(options or {})), pull, report)
        if fresh:
            self.on_pull()
        return image

    async def receive_archive(
        self, principal: Principal, runtime: str | None, content: AsyncIterable[bytes], name: str | None
    ) -> tuple[Path, str | None]:
        """Spools an uploaded archive to a file, which `load` then imports and deletes."""
        principal.require_owner("import an image")
        await self.images_of(runtime)
        name = name and str(Name.parse(name))
        with self.spool() as path, path.open("wb") as file:
            async with self._within_reserve(runtime):
                async for data in content:
                    await asyncio.to_thread(file.write, data)
            file.flush()
            return path.rename(path.with_suffix(".tar")), name

    async def load(self, runtime: str | None, archive: Path, name: str | None, report: Report) -> Sequence[Image]:
        try:
            async with self._within_reserve(runtime):
                return await (await self.images_of(runtime)).load(archive, name, report)
        except OSError as error:
            raise _disk_full(error) from None
        finally:
            archive.unlink(missing_ok=True)

    async def copy_from_engine(
        self, runtime: str | None, source: str, name: str | None, report: Report
    ) -> Sequence[Image]:
        source = canonical_name(source)
        name = str(Name.parse(name)) if name else None if is_id(source) else source
        with self.spool() as path:
            async with Engine.connected() as engine, self._within_reserve(runtime):
                await engine.save(source, path, report)
            return await self.load(runtime, path, name, report)

    async def remove(self, principal: Principal, runtime: str | None, name: str) -> None:
        principal.require_owner("remove an image")
        images, name = await self.images_of(runtime), canonical_name(name)
        image = None if name == HOST_IMAGE else await images.find(name)
        if image is None:
            raise DeskboxError("image_not_found", f"There is no image {name} to remove. `deskbox image ls` lists them.")
        Home(self._settings.home).ballast.make_room(urgent=True)  # the list of images is written before files go
        await (images.untag(name) if name in image.names and len(image.names) > 1 else self._remove(images, image))

    async def prune(self, principal: Principal, runtime: str | None, include_named: bool) -> Sequence[ImageInfo]:
        principal.require_owner("remove images")
        images, removed = await self.images_of(runtime), []
        Home(self._settings.home).ballast.make_room(urgent=True)
        for image in sorted(await images.prunable(include_named), key=lambda image: -image.created_at):
            try:
                await self._remove(images, image)
                removed.append(self.describe(principal, image))
            except DeskboxError as error:
                if error.code != "in_use":
                    raise
        await images.collect_garbage()
        return removed

    async def images_of(self, runtime: str | None) -> Images:
        name = runtime or self._settings.runtime
        if images := (await self._runtimes.get(name)).images:
            return images
        raise DeskboxError("unsupported", f"The {name} runtime has no images: it runs this machine's own programs.")

    def clear_spool(self) -> None:
        for path in self._settings.home.glob("run/import-*"):
            path.unlink()

    @contextlib.asynccontextmanager
    async def _within_reserve(self, runtime: str | None) -> AsyncIterator[None]:
        async with self._reserve.guarding(await self._runtimes.get(runtime or self._settings.runtime)):
            yield

    async def _remove(self, images: Images, image: Image) -> None:
        if self.before_removal:
            await self.before_removal()
        name = next(iter(image.names), image.id)
        if user := next(iter(self._users(image)), None):
            raise DeskboxError("in_use", f"Box {user.name!r} is made from {name}. Delete the box first.")
        if snapshot := next((each for each in self._snapshots() if each.image_id == image.id), None):
            raise DeskboxError("in_use", f"Snapshot {snapshot.id} is made from {name}. Delete the snapshot first.")
        self._being_removed.add(image.id)
        try:
            await images.remove(image)
        finally:
            self._being_removed.discard(image.id)

    async def _copy_local_build(self, runtime: str | None, name: str, report: Report) -> Image:
        try:
            return (await self.copy_from_engine(runtime, name, None, report))[0]
        except DeskboxError as error:
            if error.code not in ("image_not_found", "runtime_unavailable"):
                raise
            message = f"{name} is built from Deskbox's Dockerfile. Run `make docker-build`, or import it. {error}"
            raise DeskboxError("image_not_found", message) from None

    def _is_anonymous_for_agents(self, name: Name) -> bool:
        """Whether an agent must pull without credentials. Raises if it may not pull: the host makes that request."""
        settings = self._settings
        spellings = (name.full_name, name.repository, str(name))
        if any(fnmatch.fnmatchcase(spelling, pattern) for pattern in settings.agent_images for spelling in spellings):
            return False
        if name.registry != HUB or settings.network != "public":
            message = f"An agent cannot pull {name}. Ask the owner to pull it, or to add it to DESKBOX_AGENT_IMAGES."
            raise DeskboxError("forbidden", message)
        return True

    def _users(self, image: Image) -> Iterable[BoxRecord]:
        return (record for record in self._records() if record.image_id == image.id)

    @contextlib.contextmanager
    def spool(self) -> Iterator[Path]:
        fd, path = tempfile.mkstemp(prefix="import-", dir=self._settings.home / "run")
        os.close(fd)
        try:
            yield Path(path)
        except OSError as error:
            raise _disk_full(error) from None
        finally:
            Path(path).unlink(missing_ok=True)


def _disk_full(error: OSError) -> DeskboxError:
    return DeskboxError("disk_full", f"Cannot store the archive: {error.strerror}. Free some space.")
