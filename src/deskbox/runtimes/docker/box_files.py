"""Where a box's files are: in its container, in an image, and from each stop on in DESKBOX_HOME too."""

import contextlib
import datetime
import json
import logging
import secrets
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import DeskboxError
from ...images.engine import Engine
from ..box_config import BoxConfig
from ..labels import BOX_LABEL
from . import managed_images, plan
from .copies import Copies, Copy, can_run_box
from .instance import is_running, kill_container
from .layers import LayerFolder
from .managed_images import ManagedImages
from .state import BoxState, Installation, container_name

Container = dict[str, Any]

_RUNTIMES_WITHOUT_OWN_OVERLAY = ("runc", "crun")
_GVISOR_OVERLAY_PREFIXES = ("/.gvisor.filestore.", "/.gvisor.overlay.img.")

log = logging.getLogger("deskbox")


class BoxFiles:
    """Each step is recorded before the one that depends on it, so a crash loses nothing."""

    def __init__(self, engine: Engine, installation: Installation, copies: Copies) -> None:
        self._engine, self._copies = engine, copies
        self.images = ManagedImages(engine, installation, "box")
        self._temporary_images = ManagedImages(engine, installation, "diff")
        self._temporary_prefix = secrets.token_hex(4)

    async def locate(self, box: BoxConfig) -> tuple[BoxState, Container | None]:
        """Returns the box's state, and the container that has its files. If there is none, `saved_as` has them.

        Raises `box_lost` if the container is gone, and had files that are nowhere else.
        """
        name, state = container_name(box.id), BoxState.read(box.folder)
        container: Container | None = await self._engine.container(name) if state.has_container else None
        if container and state.is_copied and _started_at(container) > state.copied_run:
            aside = f"{name}-newer-{secrets.token_hex(2)}"  # as when this home has been restored from a backup
            await self._engine.call("POST", f"/containers/{name}/rename", name=aside)
            log.warning("The container %s has run without its box %r. Delete it if unneeded.", aside, box.name)
            container = None
        if state.has_container and not container:
            if not state.is_copied:
                raise self._lost_error(box)
            state = self._leave_container(box, state)
        if container and is_running(container):
            await self.require_visible(box, container)
        return state, container

    async def save(self, box: BoxConfig) -> None:
        """Copies a stopped box's files to DESKBOX_HOME, unless they are there."""
        state = BoxState.read(box.folder)
        if state.is_copied or not (state.has_container or state.saved_as):
            return
        container = await self._engine.container(container_name(box.id))
        if container and is_running(container):  # as after a crash in mid-start
            await kill_container(self._engine, container_name(box.id), container)
        container = (await self.locate(box))[1]
        async with self.current_image(box) as image:
            layers = await LayerFolder(box.folder).link(await self.copy(box, image, box.folder))
        run = _started_at(container) if container else 0
        state = BoxState.read(box.folder).write(box.folder, layers=layers, is_copied=True, copied_run=run, run={})
        if self.image_volumes(box):
            self._leave_container(box, state)
        elif not container:
            state.write(box.folder, saved_layers=layers)
        BoxState.read(box.folder).drop_unused_layers(box.folder)

    async def copy(self, box: BoxConfig, image: str, folder: Path) -> list[Path]:
        """Copies an image of the box's present files to `folder`, and returns its layers."""
        state = await self._copy_origin(box)
        if 0 < len(state.saved_layers) < managed_images.MAX_LAYERS - 1:
            parent: Copy | None = _copy_of(box, state, state.saved_as, state.saved_layers)
        else:
            parent = await self._copies.base(box.image, state.image_config or {})
        return await self._copies.store(image, parent, folder, self.image_volumes(box))

    async def last_copy(self, box: BoxConfig) -> list[Path]:
        """Returns the layers that the box's files had before its last start."""
        state = await self._copy_origin(box)
        if not (layers := state.layers or state.origin_layers):
            raise self._lost_error(box)
        return LayerFolder(box.folder).paths(layers)

    @contextlib.asynccontextmanager
    async def current_image(self, box: BoxConfig) -> AsyncIterator[str]:
        """Yields an image with the box's present files."""
        state, container = await self.locate(box)
        if not container:
            saved = _copy_of(box, state, state.saved_as, state.saved_layers) if state.saved_as else None
            yield await (self._copies.image(saved) if saved else self.first_image(box))
            return
        holder = self._temporary_prefix + secrets.token_hex(6)
        try:
            yield await self._temporary_images.save(container_name(box.id), holder)
        finally:
            with contextlib.suppress(DeskboxError):  # the next server sweeps it
                await self._temporary_images.remove(holder)

    async def first_image(self, box: BoxConfig) -> str:
        """Returns an image with the files that the box was created with."""
        state = BoxState.read(box.folder)
        if state.origin:
            return await self._copies.image(_copy_of(box, state, state.origin, state.origin_layers))
        if box.image and await self._engine.image(box.image):
            return box.image
        return await self._copies.image(await self._base(box, state.image_config or {}))

    async def image_to_run(self, box: BoxConfig, config: dict[str, Any]) -> str:
        """Returns the image for a new container of the box, with the files of the old one if there is one."""
        await self.save(box)
        state, container = await self.locate(box)
        if container:
            name = await self.images.save(container_name(box.id), box.id)
            state = state.write(box.folder, saved_as=name, saved_layers=state.layers, has_container=False)
        elif not state.saved_as:
            if box.image and (image := await self._engine.image(box.image)) and can_run_box(image):
                return box.image
            state = await self.rebase(box, await self._base(box, config), is_new=True)
        return await self._copies.image(_copy_of(box, state, state.saved_as, state.saved_layers), to_run=True)

    async def rebase(self, box: BoxConfig, copy: Copy, *, is_new: bool) -> BoxState:
        """Gives a stopped or new box the files of a managed image. One write of its state file does that atomically."""
        state = BoxState.read(box.folder) if is_new else await self._copy_origin(box)
        name = await self.images.share(await self._copies.image(copy, to_run=True), box.id)
        layers = await LayerFolder(box.folder).link(copy.layers)
        changes = {"saved_as": name, "saved_layers": layers, "layers": layers, "is_copied": True, "run": {}}
        if is_new:
            changes |= {"origin": name, "origin_layers": layers, "image_config": copy.config}
        state = state.write(box.folder, has_container=False, has_volumes_inline=True, **changes)
        state.drop_unused_layers(box.folder)
        return state

    async def remove_replaced(self, box: BoxConfig) -> None:
        """Removes the container, volumes and images that held the box's files before `saved_as` did."""
        state = BoxState.read(box.folder)
        await self._engine.call_or_none("DELETE", f"/containers/{container_name(box.id)}", force=True, timeout=None)
        if (state.image_config or {}).get("Volumes"):
            await self.remove_image_volumes(box.id)
        await self.images.remove(box.id, keep=(state.saved_as, state.origin))

    def image_volumes(self, box: BoxConfig) -> dict[str, str]:
        """Returns the volume at each VOLUME path of a box that has not been saved since an old release started it."""
        state = BoxState.read(box.folder)
        return {} if state.has_volumes_inline else plan.image_volumes(box, state.image_config or {})

    async def remove_image_volumes(self, box_id: str) -> None:
        listing = await self._engine.call("GET", "/volumes", filters=json.dumps({"label": [f"{BOX_LABEL}={box_id}"]}))
        for volume in listing["Volumes"] or ():
            await self._engine.call_or_none("DELETE", f"/volumes/{volume['Name']}", timeout=None)

    async def require_visible(self, box: BoxConfig, container: Container) -> None:
        """Refuses a running container whose writes the engine cannot see, and a stop would discard."""
        if container["HostConfig"].get("Runtime") not in _RUNTIMES_WITHOUT_OWN_OVERLAY:
            for prefix in _GVISOR_OVERLAY_PREFIXES:
                if await self._engine.stat(container_name(box.id), prefix + container["Id"]):
                    message = f"gVisor keeps the files of box {box.name!r} from Docker. Give runsc --overlay2=none."
                    raise DeskboxError("unsupported", message)

    async def sweep(self) -> None:
        """Removes an earlier server's temporary images. This server's own may be in use."""
        for holder in await self._temporary_images.holders():
            if not holder.startswith(self._temporary_prefix):
                await self._temporary_images.remove(holder)

    async def disk_usage(self, box: BoxConfig) -> int:
        container = await self._engine.container(container_name(box.id), size=True)
        state, folder = BoxState.read(box.folder), LayerFolder(box.folder)
        container = container if state.has_container else None
        # What it wrote before its container was replaced lies in the image below, whose size an engine may compress.
        saved_bytes = folder.size(state.saved_layers if container else state.layers) - folder.size(state.origin_layers)
        return int((container or {}).get("SizeRw") or 0) + max(0, saved_bytes)

    def _leave_container(self, box: BoxConfig, state: BoxState) -> BoxState:
        """Makes the copy the box's files. Its image is loaded when it is first needed."""
        changes = {"saved_as": self.images.new_name(box.id), "saved_layers": state.layers}
        return state.write(box.folder, has_container=False, has_volumes_inline=True, **changes)

    async def _copy_origin(self, box: BoxConfig) -> BoxState:
        """Keeps the files that the box was created with, for diffs, if they can still be had."""
        state = BoxState.read(box.folder)
        if state.origin_layers:
            return state
        base = await self._copies.base(box.image, state.image_config or {})
        layers = base.layers if base and not state.origin else []
        if state.origin and await self._engine.image(state.origin):
            layers = await self._copies.store(state.origin, base, box.folder)
        return state.write(box.folder, origin_layers=await LayerFolder(box.folder).link(layers))

    async def _base(self, box: BoxConfig, config: dict[str, Any]) -> Copy:
        if base := await self._copies.base(box.image, config, to_run=True):
            return base
        message = f"Docker no longer has the image that box {box.name!r} was made from. Use one of its snapshots."
        raise DeskboxError("image_not_found", message)

    def _lost_error(self, box: BoxConfig) -> DeskboxError:
        problem = f"Docker at {self._engine.address.host} no longer has the container {container_name(box.id)}"
        loss = f"which held what box {box.name!r} wrote since it last stopped"
        advice = "roll back to a snapshot (one taken now has the files from before), or delete the box."
        return DeskboxError("box_lost", f"{problem}, {loss}. If that is the right engine, {advice}")


def _copy_of(box: BoxConfig, state: BoxState, image: str | None, layers: Sequence[str]) -> Copy:
    assert image is not None
    return Copy(image, LayerFolder(box.folder).paths(layers), state.image_config or {})


def _started_at(container: Container) -> float:
    return datetime.datetime.fromisoformat(container["State"]["StartedAt"]).timestamp()
