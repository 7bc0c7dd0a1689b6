"""Coordinates: the screen's own pixels, or those of a screenshot that is small enough for a model."""

import dataclasses
import importlib.util
import math
from typing import Self

from ...base.errors import DeskboxError, install_hint
from .x11 import Connection, Rectangle, failure

# Model providers shrink a larger picture unannounced, and the model's clicks then miss.
_MAX_SCALED_SIDE, _MAX_SCALED_PIXELS = 1280, 1_100_000
_MAX_SCREEN_SIDE = 7680


@dataclasses.dataclass(frozen=True)
class Space:
    """A coordinate space. It follows from the screen's size alone, so every client and call has the same."""

    screen: tuple[int, int]
    size: tuple[int, int]

    @classmethod
    async def of(cls, connection: Connection, scaled: bool) -> Self:
        width, height = screen = await connection.size(connection.root)
        if not all(32 <= side <= _MAX_SCREEN_SIDE for side in screen):
            raise failure(f"claims a size of {width}x{height}")
        return cls.of_size(screen, scaled)

    @classmethod
    def of_size(cls, screen: tuple[int, int], scaled: bool) -> Self:
        width, height = screen
        if not scaled:
            return cls(screen, screen)
        scale = min(1, _MAX_SCALED_SIDE / max(screen), math.sqrt(_MAX_SCALED_PIXELS / (width * height)))
        return cls(screen, (round(width * scale), round(height * scale)))

    def to_screen(self, x: int, y: int) -> tuple[int, int]:
        if not (0 <= x < self.size[0] and 0 <= y < self.size[1]):
            raise self._outside(f"The point {x},{y} is")
        return int((x + 0.5) * self.screen[0] / self.size[0]), int((y + 0.5) * self.screen[1] / self.size[1])

    def from_screen(self, x: int, y: int) -> tuple[int, int]:
        across, down = self.size[0] / self.screen[0], self.size[1] / self.screen[1]
        return math.floor((x + 0.5) * across), math.floor((y + 0.5) * down)

    def area_to_screen(self, area: Rectangle) -> Rectangle:
        x, y, width, height = area
        if not (0 <= x < x + width <= self.size[0] and 0 <= y < y + height <= self.size[1]):
            raise self._outside(f"The region {x},{y},{width},{height} (x, y, width, height) is empty or partly")
        left, right = (edge * self.screen[0] // self.size[0] for edge in (x, x + width))
        top, bottom = (edge * self.screen[1] // self.size[1] for edge in (y, y + height))
        return Rectangle(left, top, right - left, bottom - top)

    def _outside(self, subject: str) -> DeskboxError:
        message = f"{subject} outside the screen, which is {self.size[0]}x{self.size[1]}."
        return DeskboxError("invalid_request", f"{message} Take coordinates from a screenshot of all of it.")


def require_pillow() -> None:
    if not importlib.util.find_spec("PIL"):
        raise DeskboxError("missing_program", f"Screenshots need Pillow on the server. {install_hint('desktop')}")
