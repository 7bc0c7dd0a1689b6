"""The desktop's size, environment variables and open windows."""

import dataclasses

from ...box.box import Box
from . import service, windows
from .coordinates import Space


@dataclasses.dataclass(frozen=True)
class Screen:
    width: int
    height: int
    scaled_width: int
    scaled_height: int
    environment: dict[str, str]


async def screen(box: Box) -> Screen:
    async with service.display(box) as (connection, display):
        space = await Space.of(connection, scaled=True)
        return Screen(*space.screen, *space.size, display.environment)


async def open_windows(box: Box, *, scaled: bool) -> list[windows.Window]:
    async with service.display(box) as (connection, _):
        return await windows.list_all(connection, await Space.of(connection, scaled))
