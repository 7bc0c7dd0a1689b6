"""The docker runtime's image store, which is the engine's own."""

import asyncio
import base64
import contextlib
import datetime
import json
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.state_file import disk_errors
from ...images import archives
from ...images.config import ImageConfig
from ...images.engine import Engine, EngineError, read_with_progress
from ...images.names import HOST_IMAGE, Name, canonical_name
from ...images.progress import Progress, Report
from ...images.registry import credentials_for, pull_failure
from ..box_config import BoxConfig
from ..interface import Image, Images
from .layers import LayerFolder
from .managed_images import MANAGED_REPOSITORY, ManagedImages
from .state import BoxState, Installation, container_name

_STALL_TIMEOUT = 600


class EngineImages(Images):
    """The user's images in the engine. Those that the runtime manages for itself are hidden."""

    def __init__(self, engine: Engine, installation: Installation) -> None:
        self._engine = engine
        self._installation = installation
        self._base_images = ManagedImages(engine, installation, "base")

    async def find(self, name_or_id: str) -> Image | None:
        if name_or_id == HOST_IMAGE:
            raise DeskboxError("unsupported", "The image `host` needs the namespaces runtime. Name another image.")
        details = await self._engine.image(name_or_id)
        return image if details and not _is_managed(image := _describe(details)) else None

    async def list(self) -> Sequence[Image]:
        images = map(_describe, await self._engine.call("GET", "/images/json"))
        return [image for image in images if not _is_managed(image)]

    async def pull(self, name: str, report: Report, *, anonymous: bool) -> Image:
        parsed, before = Name.parse(name), await self._ids()
        # Podman falls back on its user's login, and cannot be told not to. Docker's official images are all public.
        if anonymous and self._engine.is_podman and not parsed.path.startswith("library/"):
            message = f"Podman would pull {name} as the owner. Ask them to pull it, or to set DESKBOX_AGENT_IMAGES."
            raise DeskboxError("forbidden", message)
        report(Progress(f"looking up {name}"))
        headers = {}
        if credentials := None if anonymous else await asyncio.to_thread(credentials_for, parsed.registry):
            fields = {"username": credentials.username, "password": credentials.password}
            fields |= {"identitytoken": credentials.identity_token, "serveraddress": parsed.registry}
            headers["X-Registry-Auth"] = base64.urlsafe_b64encode(json.dumps(fields).encode()).decode()
        layers: dict[str, tuple[int, int]] = {}
        options = {"fromImage": parsed.repository, "tag": parsed.digest or parsed.tag, "headers": headers}
        try:
            async for event in self._engine.events("/images/create", timeout=_STALL_TIMEOUT, **options):
                status, detail = event.get("status"), event.get("progressDetail") or {}
                if status == "Downloading":
                    layers[event["id"]] = detail.get("current", 0), max(0, detail.get("total", 0))
                elif status == "Download complete" and event["id"] in layers:
                    layers[event["id"]] = (layers[event["id"]][1],) * 2
                done, total = map(sum, zip((0, 0), *layers.values(), strict=True))
                report(Progress(f"downloading {name}", done, total or None))
        except EngineError as error:
            raise pull_failure(parsed, error.detail, anonymous=anonymous) from None
        return await self._register(parsed.full_name, before)

    async def load(self, archive: Path, name: str | None, report: Report) -> Sequence[Image]:
        contents, before = await asyncio.to_thread(archives.examine, archive), await self._ids()
        all_names = archives.import_names(contents, name)
        content, loaded = read_with_progress(archive, "sending the archive to Docker", report), []
        route, query = ("/images/create", {"fromSrc": "-"}) if contents.kind == "root" else ("/images/load", {})
        try:
            async for event in self._engine.events(route, content=content, timeout=None, **query):
                detail = event.get("stream") or event.get("status") or ""
                loaded += re.findall(r"(?:^Loaded image.*?: |^(?=(?:sha256:)?[0-9a-f]{64}$))(\S+)", detail, re.M)
        except EngineError as error:
            hint = " Docker reads OCI archives from version 25 on." if contents.kind == "oci" else ""
            raise DeskboxError("invalid_request", f"Docker cannot read the archive: {error.detail}.{hint}") from None
        if name and loaded:
            await self._tag(loaded[0], name)
        return [await self._register(names[0], before) for names in all_names]

    async def commit(self, box: BoxConfig, name: str) -> Image:
        config = BoxState.read(box.folder).image_config or {}
        if not await self._engine.commits_every_edit():
            await self._export_as_image(container_name(box.id), config, name)
            return await self._register(name, ())
        # Without these, the image would keep the user and folder that the guest is started with.
        changes = [f"USER {config.get('User') or 'root'}", f"WORKDIR {config.get('WorkingDir') or '/'}"]
        if preload := ImageConfig.parse(config).env.get("LD_PRELOAD", "").split():  # Podman 4 would keep quotes
            changes.append(f"ENV LD_PRELOAD={shlex.quote(':'.join(preload))}")
        repository, _, tag = name.rpartition(":")
        options = {"container": container_name(box.id), "repo": repository, "tag": tag, "changes": changes}
        await self._engine.call("POST", "/commit", {}, timeout=None, **options)
        return await self._register(name, ())

    async def untag(self, name: str) -> None:
        try:
            await self._engine.call_or_none("DELETE", f"/images/{name}")
        except EngineError as error:
            if error.http_status != 409:
                raise
            message = f"Docker keeps {name}: {error.detail}. Remove the container that uses it first."
            raise DeskboxError("in_use", message) from None

    async def remove(self, image: Image) -> None:
        for name in image.names or [image.id]:
            await self.untag(name)
        self._installation.set_added_images(self._installation.added_images - {image.id})
        await self.collect_garbage()

    async def collect_garbage(self) -> None:
        """Deletes the copies of base images that the engine no longer has, and that no box or snapshot is built on."""
        for folder in list(self._installation.base_copies.glob("*")):
            if not await self._engine.image(f"sha256:{folder.name}") and not LayerFolder(folder).is_shared():
                shutil.rmtree(folder, ignore_errors=True)
                await self._base_images.remove(folder.name)

    async def prunable(self, named_too: bool) -> Collection[Image]:
        return [image for image in await super().prunable(named_too) if image.id in self._installation.added_images]

    async def _export_as_image(self, container: str, config: dict[str, Any], name: str) -> None:
        root, archive = self._installation.spool_path(), self._installation.spool_path()
        oci_config, architecture = ImageConfig.parse(config).as_oci(), self._engine.version["Arch"]
        try:
            with disk_errors():
                await self._engine.download(f"/containers/{container}/export", root)
                await asyncio.to_thread(archives.write_image, archive, root, oci_config, architecture, tags=[name])
            await self._engine.load(archive)
        finally:
            root.unlink(missing_ok=True)
            archive.unlink(missing_ok=True)

    async def _tag(self, image: str, name: str) -> None:
        parsed = Name.parse(name)
        if parsed.digest:
            raise DeskboxError("invalid_request", "An imported image cannot be named by a digest. Use a tag.")
        await self._engine.call("POST", f"/images/{image}/tag", repo=parsed.repository, tag=parsed.tag)

    async def _ids(self) -> set[str]:
        return {image.id for image in await self.list()}

    async def _register(self, name: str, before: Collection[str]) -> Image:
        """Returns a newly pulled or loaded image, and records it as ours to prune unless it is in `before`."""
        image = await self.find(name)
        if image is None:
            raise DeskboxError("pull_failed", f"Docker reported no failure, yet has no image {name}. Try again.")
        if image.id not in before:
            self._installation.set_added_images(self._installation.added_images | {image.id})
        # With the containerd store, only the list has the size on disk. An image's details have that of its download.
        return next((listed for listed in await self.list() if listed.id == image.id), image)


def _is_managed(image: Image) -> bool:
    return any(name.startswith(MANAGED_REPOSITORY) for name in image.names)


def _describe(details: dict[str, Any]) -> Image:
    names = []
    for name in details.get("RepoTags") or ():
        with contextlib.suppress(DeskboxError):  # such as <none>:<none>
            names.append(canonical_name(name))
    created = details.get("Created") or 0
    seconds = datetime.datetime.fromisoformat(created).timestamp() if isinstance(created, str) else created
    image_id = "sha256:" + details["Id"].removeprefix("sha256:")
    return Image(id=image_id, names=tuple(names), size_bytes=details.get("Size", 0), created_at=seconds)
