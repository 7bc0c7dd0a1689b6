"""Having a container that fits a box's present settings and holds all of its files."""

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
from .instance import end, is_running
from .managed_images import is_deep
from .plan import Body
from .state import PLAN_LABEL, Installation, Page, container_name

_LOOKS = 3
_WRITING_TO_THE_CONTAINER = ("runc", "crun")
_GVISORS_OVERLAY = ("/.gvisor.filestore.", "/.gvisor.overlay.img.")


class Containers:
    def __init__(self, engine: Engine, images: EngineImages, installation: Installation) -> None:
        self._engine = engine
        self._saved = images.of_boxes
        self._folders = Home(installation.home).boxes

    async def provide(self, box: BoxConfig, plan: Body) -> Page:
        """Each step is written down before the one that depends on it, so a crash loses nothing."""
        name, page = container_name(box.id), Page.read(box.folder)
        found = await self._engine.attempt("GET", f"/containers/{name}/json")
        if found and is_running(found):
            await end(self._engine, name, found)
        if found and page.has_container and found["Config"]["Labels"].get(PLAN_LABEL) == plan["Labels"][PLAN_LABEL]:
            return page
        if page.has_container and not found:
            raise self._lost(box)
        if page.has_container:
            page = page.write(box.folder, saved_as=await self._save(box), has_container=False)
        if found:
            await self._engine.call("DELETE", f"/containers/{name}", force=True)
        await self._saved.remove(box.id, but=(page.saved_as, page.origin))
        try:
            await self._engine.call(
                "POST", "/containers/create", plan | {"Image": page.saved_as or box.image}, name=name
            )
        except EngineError as error:
            if missing := next((mount for mount in box.mounts if mount.source in error.said), None):
                raise self._not_shared(missing) from None
            raise
        return page

    async def holding_files(self, box: BoxConfig) -> dict[str, Any] | None:
        """The box's container, unless all of its files are in an image."""
        name = container_name(box.id)
        if not Page.read(box.folder).has_container:
            return None
        found: dict[str, Any] | None = await self._engine.attempt("GET", f"/containers/{name}/json")
        if found is None:
            raise self._lost(box)
        if is_running(found) and found["HostConfig"].get("Runtime") not in _WRITING_TO_THE_CONTAINER:
            for start in _GVISORS_OVERLAY:
                if await self._engine.stat(name, start + found["Id"]):
                    message = f"gVisor keeps the files of box {box.name!r} from Docker. Give runsc --overlay2=none."
                    raise DeskboxError("unsupported", message)
        return found

    async def rebase(self, box: BoxConfig, image: str, config: dict[str, Any], *, is_new: bool) -> None:
        """Gives a stopped or new box the files of an image of ours. Writing its page is the one step that does it."""
        name = await self._saved.share(image, box.id)
        origin = {"origin": name, "image_config": config} if is_new else {}
        page = Page.read(box.folder).write(box.folder, saved_as=name, has_container=False, run={}, **origin)
        if not is_new:
            with contextlib.suppress(DeskboxError):  # its next start does this too
                await self._engine.attempt("DELETE", f"/containers/{container_name(box.id)}", force=True, timeout=None)
                await self._saved.remove(box.id, but=(page.saved_as, page.origin))

    async def require_shared(self, box: BoxConfig) -> None:
        """An engine elsewhere may have a folder of its own at the same path."""
        for mount in box.mounts:
            for _ in range(_LOOKS):  # someone may be writing in it
                theirs = await self._engine.stat(container_name(box.id), mount.target)
                changed = datetime.datetime.fromisoformat(theirs["mtime"]).timestamp() if theirs else 0
                ours = os.stat(mount.source).st_mtime
                # Some ways of sharing keep only whole seconds.
                if abs(changed - ours) < 1e-3 or changed == int(ours):
                    break
            else:
                raise self._not_shared(mount)

    async def remove(self, box_id: str) -> None:
        name = container_name(box_id)
        if found := await self._engine.attempt("GET", f"/containers/{name}/json"):
            if is_running(found):
                await end(self._engine, name, found)
            await self._engine.attempt("DELETE", f"/containers/{name}", force=True, v=True, timeout=None)
        listing = await self._engine.call("GET", "/volumes", filters=json.dumps({"label": [f"{BOX_LABEL}={box_id}"]}))
        for volume in listing["Volumes"] or ():
            await self._engine.attempt("DELETE", f"/volumes/{volume['Name']}", timeout=None)
        await self._saved.remove(box_id)

    async def sweep(self, box_ids: Collection[str]) -> None:
        """A box from a snapshot has its image and its folder before it has a record."""
        for box_id in (await self._saved.holders()).difference(box_ids):
            if (self._folders / box_id).exists():
                await self._saved.remove(box_id)
                shutil.rmtree(self._folders / box_id, ignore_errors=True)

    async def disk_usage(self, box: BoxConfig) -> int:
        found = await self._engine.attempt("GET", f"/containers/{container_name(box.id)}/json", size=True)
        # What it wrote before its container was replaced lies in the image below.
        page, earlier = Page.read(box.folder), 0
        if page.saved_as:
            images = (page.saved_as, page.origin or box.image)
            saved, first = [await self._engine.attempt("GET", f"/images/{image}/json") for image in images]
            earlier = max(0, saved["Size"] - first["Size"]) if saved and first else 0
        return int((found or {}).get("SizeRw") or 0) + earlier

    async def _save(self, box: BoxConfig) -> str:
        name = await self._saved.save(container_name(box.id), box.id)
        if is_deep(await self._engine.call("GET", f"/images/{name}/json")):
            return await self._saved.flatten(container_name(box.id), box.id)
        return name

    def _lost(self, box: BoxConfig) -> DeskboxError:
        return DeskboxError(
            "box_lost",
            f"Docker at {self._engine.address.host} no longer has the container "
            f"{container_name(box.id)}, which held the files of box "
            f"{box.name!r}. If that is the right engine, delete the box.",
        )

    def _not_shared(self, mount: Mount) -> DeskboxError:
        return DeskboxError(
            "unsupported",
            f"Docker at {self._engine.address.host} does not see this machine's "
            f"{mount.source}. Share it with the engine "
            "(in Docker Desktop: Settings, Resources, File sharing), or use a volume and `deskbox cp`.",
        )
