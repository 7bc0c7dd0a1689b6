"""Keeping each box in a container that matches its current settings and holds all of its files."""

import contextlib
import datetime
import json
import os
import shutil
from collections.abc import Collection
from typing import Any

from ...base.errors import DeskboxError
from ...base.home import Home
from ...images.engine import Engine, EngineError
from ..box_config import BoxConfig, Mount
from ..labels import BOX_LABEL
from .image_store import EngineImages
from .instance import is_running, kill_container
from .managed_images import has_too_many_layers
from .plan import Body
from .state import PLAN_LABEL, BoxState, Installation, container_name

_STAT_ATTEMPTS = 3
_RUNTIMES_WITHOUT_OWN_OVERLAY = ("runc", "crun")
_GVISOR_OVERLAY_PREFIXES = ("/.gvisor.filestore.", "/.gvisor.overlay.img.")


class Containers:
    def __init__(self, engine: Engine, images: EngineImages, installation: Installation) -> None:
        self._engine = engine
        self._box_images = images.box_images
        self._boxes_folder = Home(installation.home).boxes

    async def ensure(self, box: BoxConfig, plan: Body) -> BoxState:
        """Ensures that the box has a stopped container that matches `plan`, keeping the files of one that does not.

        Each step is recorded before the one that depends on it, so a crash loses nothing.
        """
        name, state = container_name(box.id), BoxState.read(box.folder)
        container = await self._engine.container(name)
        if is_running(container):
            await kill_container(self._engine, name, container)
        digest = plan["Labels"][PLAN_LABEL]
        if container and state.has_container and container["Config"]["Labels"].get(PLAN_LABEL) == digest:
            return state
        if state.has_container and not container:
            raise self._lost_error(box)
        if state.has_container:
            state = state.write(box.folder, saved_as=await self._save(box), has_container=False)
        if container:
            await self._engine.call("DELETE", f"/containers/{name}", force=True)
        await self._box_images.remove(box.id, keep=(state.saved_as, state.origin))
        try:
            body = plan | {"Image": state.saved_as or box.image}
            await self._engine.call("POST", "/containers/create", body, name=name)
        except EngineError as error:
            if missing := next((mount for mount in box.mounts if mount.source in error.detail), None):
                raise self._not_shared_error(missing) from None
            raise
        return state

    async def container_with_files(self, box: BoxConfig) -> dict[str, Any] | None:
        """Returns the box's container, or None if all of its files are in an image."""
        name = container_name(box.id)
        if not BoxState.read(box.folder).has_container:
            return None
        container: dict[str, Any] | None = await self._engine.container(name)
        if container is None:
            raise self._lost_error(box)
        if is_running(container) and container["HostConfig"].get("Runtime") not in _RUNTIMES_WITHOUT_OWN_OVERLAY:
            for prefix in _GVISOR_OVERLAY_PREFIXES:
                if await self._engine.stat(name, prefix + container["Id"]):
                    message = f"gVisor keeps the files of box {box.name!r} from Docker. Give runsc --overlay2=none."
                    raise DeskboxError("unsupported", message)
        return container

    async def rebase(self, box: BoxConfig, image: str, config: dict[str, Any], *, is_new: bool) -> None:
        """Gives a stopped or new box the files of a managed image. One write of its state file does that atomically."""
        name = await self._box_images.share(image, box.id)
        origin = {"origin": name, "image_config": config} if is_new else {}
        state = BoxState.read(box.folder).write(box.folder, saved_as=name, has_container=False, run={}, **origin)
        if not is_new:
            with contextlib.suppress(DeskboxError):  # its next start does this too
                route = f"/containers/{container_name(box.id)}"
                await self._engine.call_or_none("DELETE", route, force=True, timeout=None)
                await self._box_images.remove(box.id, keep=(state.saved_as, state.origin))

    async def require_shared_mounts(self, box: BoxConfig) -> None:
        """Checks that the engine sees the host's mounts, as a remote one may have its own folder at the same path."""
        for mount in box.mounts:
            for _ in range(_STAT_ATTEMPTS):  # someone may be writing in it
                engine_stat = await self._engine.stat(container_name(box.id), mount.target)
                engine_mtime = datetime.datetime.fromisoformat(engine_stat["mtime"]).timestamp() if engine_stat else 0
                host_mtime = os.stat(mount.source).st_mtime
                # Some ways of sharing keep only whole seconds.
                if abs(engine_mtime - host_mtime) < 1e-3 or engine_mtime == int(host_mtime):
                    break
            else:
                raise self._not_shared_error(mount)

    async def remove(self, box_id: str) -> None:
        name = container_name(box_id)
        if container := await self._engine.container(name):
            if is_running(container):
                await kill_container(self._engine, name, container)
            await self._engine.call_or_none("DELETE", f"/containers/{name}", force=True, v=True, timeout=None)
        listing = await self._engine.call("GET", "/volumes", filters=json.dumps({"label": [f"{BOX_LABEL}={box_id}"]}))
        for volume in listing["Volumes"] or ():
            await self._engine.call_or_none("DELETE", f"/volumes/{volume['Name']}", timeout=None)
        await self._box_images.remove(box_id)

    async def sweep(self, box_ids: Collection[str]) -> None:
        """Removes the images and folders of forks that never got a record, which is written after them."""
        for box_id in (await self._box_images.holders()).difference(box_ids):
            if (self._boxes_folder / box_id).exists():
                await self._box_images.remove(box_id)
                shutil.rmtree(self._boxes_folder / box_id, ignore_errors=True)

    async def disk_usage(self, box: BoxConfig) -> int:
        container = await self._engine.container(container_name(box.id), size=True)
        # What it wrote before its container was replaced lies in the image below.
        state, saved_bytes = BoxState.read(box.folder), 0
        if state.saved_as:
            images = (state.saved_as, state.origin or box.image)
            saved, first = [await self._engine.image(image) for image in images]
            saved_bytes = max(0, saved["Size"] - first["Size"]) if saved and first else 0
        return int((container or {}).get("SizeRw") or 0) + saved_bytes

    async def _save(self, box: BoxConfig) -> str:
        name = await self._box_images.save(container_name(box.id), box.id)
        if has_too_many_layers(await self._engine.call("GET", f"/images/{name}/json")):
            return await self._box_images.flatten(container_name(box.id), box.id)
        return name

    def _lost_error(self, box: BoxConfig) -> DeskboxError:
        problem = f"Docker at {self._engine.address.host} no longer has the container {container_name(box.id)}"
        advice = "If that is the right engine, delete the box."
        return DeskboxError("box_lost", f"{problem}, which held the files of box {box.name!r}. {advice}")

    def _not_shared_error(self, mount: Mount) -> DeskboxError:
        problem = f"Docker at {self._engine.address.host} does not see this machine's {mount.source}."
        advice = "Share it with the engine (in Docker Desktop: Settings, Resources, File sharing)"
        return DeskboxError("unsupported", f"{problem} {advice}, or use a volume and `deskbox cp`.")
