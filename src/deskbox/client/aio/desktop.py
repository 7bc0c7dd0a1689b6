"""The SDK's methods for the desktop."""

from typing import Literal, Unpack

from .. import models
from ..encoding import id_of
from ..options import Button, ImageFormat, PointerOptions, check_options
from ..results import Image
from .resource import SLOW_CALL_TIMEOUT, AsyncResource


class AsyncDesktop(AsyncResource):
    """A box's graphical desktop, which starts on first use. An action returns the window that is active afterwards."""

    async def state(self) -> models.DesktopState:
        """Returns whether the box can have a desktop, and whether it is running. This does not start it."""
        return await self._model(models.DesktopState, "GET …/desktop")

    async def start(self) -> models.DesktopScreen:
        """Starts the desktop. Returns its size, and the environment variables that put a program on it."""
        return await self._model(models.DesktopScreen, "POST …/desktop")

    async def stop(self) -> None:
        """Stops the desktop, and terminates the programs on it."""
        await self._json("DELETE …/desktop")

    async def screenshot(
        self,
        region: tuple[int, int, int, int] | None = None,
        *,
        scaled: bool = False,
        format: ImageFormat = "png",  # noqa: A002
    ) -> Image:
        """Captures the screen, or a `region` of x, y, width and height. `scaled` sizes the image for a model."""
        area = ",".join(map(str, region)) if region else None
        data = await self._bytes("GET …/desktop/screenshot", region=area, scaled=scaled, format=format)
        return Image(data, f"image/{format}")

    async def move(self, x: int, y: int, **how: Unpack[PointerOptions]) -> models.DesktopActionResult:
        """Moves the pointer."""
        return await self._point("POST …/desktop/move", how, x=x, y=y)

    async def click(
        self, x: int, y: int, *, button: Button = "left", count: int = 1, **how: Unpack[PointerOptions]
    ) -> models.DesktopActionResult:
        return await self._point("POST …/desktop/click", how, x=x, y=y, button=button, count=count)

    async def drag(
        self, x: int, y: int, to_x: int, to_y: int, *, button: Button = "left", **how: Unpack[PointerOptions]
    ) -> models.DesktopActionResult:
        return await self._point("POST …/desktop/drag", how, x=x, y=y, to_x=to_x, to_y=to_y, button=button)

    async def scroll(
        self,
        x: int,
        y: int,
        direction: Literal["up", "down", "left", "right"] = "down",
        count: int = 3,
        **how: Unpack[PointerOptions],
    ) -> models.DesktopActionResult:
        """Turns the mouse wheel by `count` notches at a point."""
        return await self._point("POST …/desktop/scroll", how, x=x, y=y, direction=direction, count=count)

    async def _point(self, route: str, how: PointerOptions, /, **fields: object) -> models.DesktopActionResult:
        return await self._model(models.DesktopActionResult, route, **fields, **check_options(PointerOptions, how))

    async def type(self, text: str) -> models.DesktopActionResult:
        """Types any text into the active window. A line break presses Enter."""
        return await self._model(models.DesktopActionResult, "POST …/desktop/type", text=text, _wait=SLOW_CALL_TIMEOUT)

    async def press(self, *keys: str) -> models.DesktopActionResult:
        """Presses keys and chords, such as Ctrl+L or Enter."""
        return await self._model(models.DesktopActionResult, "POST …/desktop/keys", keys=keys)

    async def clipboard(self) -> str:
        return await self._field(str, "text", "GET …/desktop/clipboard")

    async def set_clipboard(self, text: str) -> None:
        await self._json("PUT …/desktop/clipboard", text=text)

    async def launch(self, command: str, *, wait: float = 30, scaled: bool = False) -> models.LaunchedProgram:
        """Starts a command on the desktop, in the background, and waits up to `wait` seconds for its window."""
        route = "POST …/desktop/launch"
        return await self._model(models.LaunchedProgram, route, cmd=command, wait=wait, scaled=scaled, _wait=wait)

    async def windows(self, *, scaled: bool = False) -> list[models.Window]:
        """Lists the windows, the frontmost first."""
        return await self._models(models.Window, "windows", "GET …/desktop/windows", scaled=scaled)

    async def focus(self, window: int | models.Window) -> None:
        await self._json("POST …/desktop/windows/{window}/focus", window=id_of(window))

    async def close_window(self, window: int | models.Window) -> bool:
        """Asks a window to close. Returns False if it stays open, as one does that asks whether to save."""
        return await self._field(bool, "closed", "DELETE …/desktop/windows/{window}", window=id_of(window))
