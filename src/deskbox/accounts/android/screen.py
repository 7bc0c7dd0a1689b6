"""Seeing and touching a device's screen."""

import asyncio
import contextlib
import dataclasses
import io
import struct
from collections.abc import AsyncIterator

from ...abilities.desktop.coordinates import Space, require_pillow
from ...abilities.shell.output import decode
from ...base.errors import DeskboxError
from . import keys, storage, ui_tree
from .adb import time_limit
from .device import Device, failure

_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_MAX_SCREENSHOT_SIZE, _MAX_TREE_SIZE = 48 << 20, 4 << 20
_MAX_SIDE, _MAX_PIXELS = 7680, 4096 * 4096
_LOCK_TIMEOUT = 45
_LAUNCHER = ("-a", "android.intent.action.MAIN", "-c", "android.intent.category.LAUNCHER")


@dataclasses.dataclass(frozen=True)
class Locks:
    touching: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    """The input lock. Nothing may change the composer between its check and the press on Send."""
    describing: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    """Android runs one uiautomator at a time."""


@contextlib.asynccontextmanager
async def locked(lock: asyncio.Lock) -> AsyncIterator[None]:
    async with time_limit(_LOCK_TIMEOUT, "in_use", "The device is busy with other calls. Try again."):
        await lock.acquire()
    try:
        yield
    finally:
        lock.release()


@dataclasses.dataclass(frozen=True)
class Screen:
    """A device's screen. With `scaled`, screenshots and coordinates are of a size that suits a model."""

    device: Device
    locks: Locks
    scaled: bool

    async def space(self) -> Space:
        """Returns the coordinate space from a raw screenshot's header, which unlike `wm size` follows rotation."""
        result = await self.device.shell("screencap | head -c 8")
        if len(result.stdout.head) != 8:
            raise failure("screencap", result)
        return self._space_of(*struct.unpack("<II", result.stdout.head))

    async def screenshot(self) -> tuple[bytes, Space]:
        """Returns a screenshot as PNG, and its coordinate space."""
        data = await self.device.run("screencap", "-p", limit=_MAX_SCREENSHOT_SIZE)
        if not (data.startswith(_PNG) and data[-8:-4] == b"IEND"):
            raise _no_picture()
        space = self._space_of(*struct.unpack_from(">II", data, len(_PNG)))
        if space.size == space.screen:
            return data, space
        require_pillow()
        return await asyncio.to_thread(_shrink, data, space), space

    async def nodes(self) -> list[ui_tree.Node]:
        async with locked(self.locks.describing), storage.scratch_file(self.device, storage.SCRATCH, ".xml") as path:
            dumped = await self.device.attempt("uiautomator", "dump", path)
            if b"dumped to" not in dumped.stdout.head:  # it exits with 0 whatever happened
                problem = f"The device cannot describe its screen ({dumped.error_text})."
                raise DeskboxError("android_failed", f"{problem} Try again, or take a screenshot.")
            xml = await self.device.run("cat", path, limit=_MAX_TREE_SIZE)
        return await asyncio.to_thread(ui_tree.parse, xml)

    async def tap(self, x: int, y: int) -> None:
        await self._input(("tap", *(await self.space()).to_screen(x, y)))

    async def swipe(self, x: int, y: int, to_x: int, to_y: int, milliseconds: int) -> None:
        space = await self.space()
        await self._input(("swipe", *space.to_screen(x, y), *space.to_screen(to_x, to_y), milliseconds))

    async def type_text(self, text: str) -> None:
        await self._input(*keys.typing(text))

    async def press(self, *names: str) -> None:
        await self._input(*map(keys.press, names))

    async def launch(self, package: str) -> str:
        """Opens an app, and returns the activity that it started."""
        if not storage.is_package(package):
            message = f"{package[:100]!r} is not a package's name, such as com.android.settings. List the apps."
            raise DeskboxError("invalid_request", message)
        found = await self.device.attempt("cmd", "package", "resolve-activity", "--brief", *_LAUNCHER, package)
        activity = decode(found.stdout.head).strip().rpartition("\n")[2]
        if "/" not in activity:
            raise DeskboxError("not_found", f"{package} is not installed, or has nothing to open. List the apps.")
        async with locked(self.locks.touching):
            await start_activity(self.device, *_LAUNCHER, "-n", activity)
        return activity

    async def _input(self, *commands: tuple[str | int, ...]) -> None:
        async with locked(self.locks.touching):
            for command in commands:
                await self.device.run("input", *map(str, command))

    def _space_of(self, width: int, height: int) -> Space:
        if not all(32 <= side <= _MAX_SIDE for side in (width, height)) or width * height > _MAX_PIXELS:
            raise DeskboxError("android_failed", f"The device claims a screen of {width}x{height}. Check `wm size`.")
        return Space.of_size((width, height), self.scaled)


async def start_activity(device: Device, *intent: str) -> None:
    result = await device.attempt("am", "start", "-W", *intent)
    if result.exit_code or b"Status: " not in result.stdout.head:
        raise failure("Opening the app", result)


def _shrink(data: bytes, space: Space) -> bytes:
    from PIL import Image

    output = io.BytesIO()
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if image.size != space.screen:
                raise _no_picture()
            image.convert("RGB").resize(space.size, Image.Resampling.LANCZOS).save(output, "png", compress_level=3)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise _no_picture() from None
    return output.getvalue()


def _no_picture() -> DeskboxError:
    return DeskboxError("android_failed", "The device gave no picture. Some apps forbid it: read the UI tree instead.")
