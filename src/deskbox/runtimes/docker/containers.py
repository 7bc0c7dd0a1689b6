"""Keeping each box in a container that matches its current settings and holds all of its files."""

import datetime
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...base.home import Home
from ...images.engine import Engine, EngineError
from ..box_config import BoxConfig
from ..mount_protection import ProtectedMount
from .box_files import BoxFiles
from .instance import is_running, kill_container
from .plan import Body
from .state import PLAN_LABEL, BoxState, Installation, container_name

_STAT_ATTEMPTS = 3


class Containers:
    def __init__(self, engine: Engine, files: BoxFiles, installation: Installation) -> None:
        self._engine, self._files, self._box_images = engine, files, files.images
        self._boxes_folder = Home(installation.home).boxes

    async def ensure(self, box: BoxConfig, plan: Body, config: dict[str, Any]) -> BoxState:
        """Ensures that the box has a stopped container that matches `plan`, keeping the files of one that does not."""
        name, (state, container) = container_name(box.id), await self._files.locate(box)
        if container and is_running(container):
            await kill_container(self._engine, name, container)
        if container and container["Config"]["Labels"].get(PLAN_LABEL) == plan["Labels"][PLAN_LABEL]:
            return state
        body = plan | {"Image": await self._files.image_to_run(box, config)}
        await self._files.remove_replaced(box)
        try:
            await self._engine.call("POST", "/containers/create", body, name=name)
        except EngineError as error:
            sources = (mount["Source"] for mount in plan["HostConfig"]["Mounts"] if mount["Type"] == "bind")
            if missing := max((source for source in sources if source in error.detail), key=len, default=None):
                raise self._not_shared_error(missing) from None
            raise
        return BoxState.read(box.folder)

    async def require_shared_mounts(self, box: BoxConfig, folders: Sequence[ProtectedMount]) -> None:
        """Checks that the engine sees the host's mounts, as a remote one may have its own folder at the same path."""
        for mount in (folder.mount for folder in folders):
            await self._require_shared(box, mount.source, mount.target)
            # One tells for all. Podman cannot describe a mounted file.
            for cover in [each for each in mount.covers if os.path.isdir(each.source) or not self._engine.is_podman][
                :1
            ]:
                if os.path.realpath(path := f"{mount.source}/{cover.path}") == path and os.path.exists(path):
                    await self._require_shared(box, cover.source, f"{mount.target}/{cover.path}")

    async def _require_shared(self, box: BoxConfig, source: str, target: str) -> None:
        for _ in range(_STAT_ATTEMPTS):  # someone may be writing in it
            engine_stat = await self._engine.stat(container_name(box.id), target)
            engine_mtime = datetime.datetime.fromisoformat(engine_stat["mtime"]).timestamp() if engine_stat else 0
            host_mtime = os.stat(source).st_mtime
            # Some ways of sharing keep only whole seconds.
            if abs(engine_mtime - host_mtime) < 1e-3 or engine_mtime == int(host_mtime):
                return
        raise self._not_shared_error(source)

    async def remove(self, box_id: str) -> None:
        name = container_name(box_id)
        if container := await self._engine.container(name):
            if is_running(container):
                await kill_container(self._engine, name, container)
            await self._engine.call_or_none("DELETE", f"/containers/{name}", force=True, v=True, timeout=None)
        await self._files.remove_image_volumes(box_id)
        await self._box_images.remove(box_id)

    async def sweep(self, box_ids: Collection[str]) -> None:
        """Removes the images and folders of forks that never got a record, which is written after them."""
        for box_id in (await self._box_images.holders()).difference(box_ids):
            if (self._boxes_folder / box_id).exists():
                await self._box_images.remove(box_id)
                shutil.rmtree(self._boxes_folder / box_id, ignore_errors=True)

    def _not_shared_error(self, source: str) -> DeskboxError:
        unseen = f"Docker at {self._engine.address.host} does not see this machine's"
        advice = "Share it with the engine (in Docker Desktop: Settings, Resources, File sharing)"
        if Path(source).is_relative_to(self._boxes_folder):
            home = self._boxes_folder.parent
            problem = f"{unseen} DESKBOX_HOME, {home}, which has a box's own git directory and its copies of a project."
            in_container = "If the server runs in a container, bind-mount a folder that has the same path on the host"
            return DeskboxError("unsupported", f"{problem} {advice}. {in_container}, and set DESKBOX_HOME to it.")
        return DeskboxError("unsupported", f"{unseen} {source}. {advice}, or use a volume and `deskbox cp`.")
