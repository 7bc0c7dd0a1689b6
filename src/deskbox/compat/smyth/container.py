"""Smyth Docker Commander's one container, shared by all its clients: a box with a terminal."""

import asyncio
import logging
import re
from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...abilities.terminal import interaction
from ...abilities.terminal.registry import MAIN, Terminals, TerminalSpec
from ...abilities.terminal.session import Terminal
from ...abilities.terminal.wait import Wait
from ...api.routing.context import Body, WaitSeconds, principal_of, while_connected
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.tasks import Changes, ignore_progress
from ...box.box import Box
from ...images.names import canonical_name
from ...manager.manager import BoxManager
from ...state.spec import BoxSpec

BOX_NAME = "smyth-container"

_LABELS = {"deskbox.smyth": "container"}
# Smyth always waits at least this long, so its clients ask for less than they need.
_MIN_WAIT_SECONDS = 3
_MAX_WAIT_SECONDS = 3600
_ESCAPE = re.compile(
    r"\\(?:u(?P<unit>[0-9a-fA-F]{4})|x(?P<byte>[0-9a-fA-F]{2})|(?P<octal>[0-3][0-7]{2}|[0-7]{1,2})|(?P<named>[nrtbfv\\]))"
)
_NAMED = dict(zip("nrtbfv\\", "\n\r\t\b\f\v\\", strict=True))

log = logging.getLogger("deskbox")


def decode_escapes(text: str) -> str:
    """Decodes backslash escapes. It makes a single pass, so that an escaped backslash starts no further escape."""

    def character(found: re.Match[str]) -> str:
        if found["named"]:
            return _NAMED[found["named"]]
        return chr(int(found["octal"], 8) if found["octal"] else int(found["unit"] or found["byte"], 16))

    # By way of UTF-16, which joins the two halves of a character beyond U+FFFF.
    return _ESCAPE.sub(character, text).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def is_container(box: Box) -> bool:
    return box.name == BOX_NAME and box.record.spec.labels == _LABELS


async def buffer_of(terminal: Terminal) -> str:
    """Returns Smyth's buffer: the newest raw output, escape codes included. A full one drops its older half."""
    found = await terminal.ask("raw", since=terminal.buffer_start, characters=terminal.box.settings.smyth_buffer_chars)
    terminal.buffer_start = found["start"]
    text: str = found["text"]
    return text


class Container:
    """The one container. A box token gets its own box's terminal instead, and neither creates nor deletes a box."""

    def __init__(self, boxes: BoxManager) -> None:
        self.spawns = Changes()
        self._boxes = boxes
        self._lock = asyncio.Lock()

    async def terminal(self, principal: Principal) -> Terminal | None:
        box = self._box(principal)
        terminal = (await Terminals.of(box)).find(MAIN) if box and box.state != "stopped" else None
        return terminal if terminal and terminal.is_running else None

    async def spawn(self, principal: Principal, image: str | None) -> str:
        """Starts the container. Returns a remark, which is empty unless its image is not the one Smyth would use."""
        async with self._lock:
            if await self.terminal(principal):
                raise DeskboxError("already_exists", "a container is already active. Use it, or destroy it first.")
            box = self._box(principal)
            if principal.role == "box" and image:
                principal.require_all_boxes("choose an image")
            # A box whose shell has exited is replaced. One that a server restart stopped still has someone's files.
            has_other_image = box and image and canonical_name(image) != box.record.image
            if box and principal.role != "box" and (box.state != "stopped" or has_other_image):
                if image and has_other_image:  # a misspelt name must not cost those files
                    await self._boxes.images.obtain(principal.role, None, image, ignore_progress)
                await self._boxes.delete(principal, BOX_NAME)
                box = None
            box = box or await self._create(principal, image)
            await box.start()
            await interaction.open_and_wait(await Terminals.of(box), principal, TerminalSpec())
        self.spawns.notify()
        default_image = self._boxes.settings.smyth_image
        is_expected = image or principal.role == "box" or box.record.image == canonical_name(default_image)
        return "" if is_expected else f"with the image {box.record.image}, not {default_image}"

    async def _create(self, principal: Principal, image: str | None) -> Box:
        spec = BoxSpec(name=BOX_NAME, labels=_LABELS)
        if image:
            return await self._boxes.create(principal, spec.model_copy(update={"image": canonical_name(image)}))
        try:
            default_image = canonical_name(self._boxes.settings.smyth_image)
            await self._boxes.images.obtain("owner", None, default_image, ignore_progress)
        except DeskboxError as error:
            log.info("SpawnContainer uses the default image. %s", error)
            return await self._boxes.create(principal, spec)
        return await self._boxes.create(principal, spec.model_copy(update={"image": default_image}))

    async def send(self, principal: Principal, text: str, seconds: float | None) -> str:
        """Types into the terminal, waits up to `seconds` for the prompt, and returns the buffer."""
        terminal = await self.terminal(principal)
        if terminal is None:
            raise DeskboxError("terminal_not_found", "No container is active. Call SpawnContainer first.")
        wait = Wait(until="none")
        if seconds is not None:
            wait = Wait(until="sure", timeout=min(max(seconds, _MIN_WAIT_SECONDS), _MAX_WAIT_SECONDS))
        if not text and seconds is not None and terminal.shell.at_prompt:
            # There is no prompt to wait for, so the caller must be waiting on a job in the background.
            before = terminal.offset
            await terminal.changes.until(lambda: terminal.offset != before or not terminal.is_running, wait.timeout)
        await interaction.send(terminal, principal, interaction.Input(raw=text), wait)
        return await buffer_of(terminal)

    async def buffer(self, principal: Principal) -> str:
        terminal = await self.terminal(principal)
        return await buffer_of(terminal) if terminal else ""

    async def destroy(self, principal: Principal) -> str:
        async with self._lock:
            if principal.role != "box":
                if self._box(principal):
                    await self._boxes.delete(principal, BOX_NAME)
            elif terminal := await self.terminal(principal):
                await (await Terminals.of(terminal.box)).close(principal, MAIN)
        return "Container stopped successfully"

    def _box(self, principal: Principal) -> Box | None:
        if principal.role == "box":
            return self._boxes.get(principal)
        return next(filter(is_container, self._boxes.list(principal, _LABELS)), None)


class Spawns(Body):
    count: int
    box: str


def build_router(container: Container) -> APIRouter:
    """Returns the route by which `deskbox attach` follows the boxes that SpawnContainer creates."""
    router = APIRouter(tags=["terminals"])

    @router.get("/v1/smyth/spawns")
    async def wait_for_spawn(request: Request, after: Annotated[int, Query(ge=0)] = 0, wait: WaitSeconds = 0) -> Spawns:
        """Count the boxes that SpawnContainer has created, waiting up to `wait` seconds for a count past `after`."""
        principal_of(request).require_all_boxes("follow others")
        with while_connected(request):
            await container.spawns.after(after, wait)
        return Spawns(count=container.spawns.count, box=BOX_NAME)

    return router
