"""Looking at the desktop: its size, its open windows and screenshots."""

import asyncio
import dataclasses
import io
from typing import Literal

from ...base.errors import DeskboxError
from ...box.box import Box
from . import service, windows
from .coordinates import Space, require_pillow
from .x11 import Rectangle

Format = Literal["png", "jpeg"]

_MAX_ZOOM = 4
# The box can enlarge its screen, and a picture is held in the server's memory.
_PIXELS_ALWAYS_ALLOWED = 4096 * 2160


@dataclasses.dataclass(frozen=True)
class Screenshot:
    data: bytes
    media_type: str
    space: Space
    pointer: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Screen:
    width: int
    height: int
    scaled_width: int
    scaled_height: int
    environment: dict[str, str]


async def describe(box: Box) -> Screen:
    async with service.display(box) as (connection, display):
        space = await Space.of(connection, scaled=True)
        return Screen(*space.screen, *space.size, display.environment)


async def open_windows(box: Box, *, scaled: bool) -> list[windows.Window]:
    async with service.display(box) as (connection, _):
        return await windows.list_all(connection, await Space.of(connection, scaled))


async def screenshot(box: Box, region: Rectangle | None, kind: Format, *, scaled: bool) -> Screenshot:
    """Takes a screenshot. A `scaled` region is enlarged, up to the size of a whole screenshot."""
    require_pillow()
    async with (await service.locks(box)).capturing, service.display(box) as (connection, _):
        space = await Space.of(connection, scaled)
        region = region or Rectangle(0, 0, *space.size)
        area, (width, height) = space.area_to_screen(region), box.settings.screen_size
        if area.width * area.height > max(width * height, _PIXELS_ALWAYS_ALLOWED):
            message = "The screen has been made too large for one picture. Give a region, or raise DESKBOX_SCREEN_SIZE."
            raise DeskboxError("too_large", message)
        zoom = min(space.size[0] / region.width, space.size[1] / region.height, _MAX_ZOOM) if scaled else 1
        size = round(region.width * zoom), round(region.height * zoom)
        pointer = await connection.pointer()
        data = await asyncio.to_thread(_encode, await connection.pixels(area), area, size, kind)
    return Screenshot(data, f"image/{kind}", space, space.from_screen(pointer.x, pointer.y))


def _encode(pixels: memoryview, area: Rectangle, size: tuple[int, int], kind: Format) -> bytes:
    from PIL import Image

    image, output = Image.frombytes("RGB", (area.width, area.height), bytes(pixels), "raw", "BGRX"), io.BytesIO()
    image.resize(size, Image.Resampling.LANCZOS).save(output, kind, quality=80, compress_level=3)
    return output.getvalue()
