"""A box's desktop."""

from typing import Literal, Unpack

from .. import models
from ..options import Button, ImageFormat, Pointing, only
from ..results import Image
from .resource import SLOW, AsyncPart


class AsyncDesktop(AsyncPart):
    """Started on first use. An action tells which window is active afterwards."""

    async def state(self) -> models.DesktopState:
        """Whether there can be a desktop, and whether it runs. This does not start it."""
        return await self._one(models.DesktopState, "GET …/desktop")

    async def start(self) -> models.DesktopScreen:
        """Its size, and the variables that put a program on it."""
        return await self._one(models.DesktopScreen, "POST …/desktop")

    async def stop(self) -> None:
        """Also ends the programs on it."""
        await self._json("DELETE …/desktop")

    async def screenshot(
        self,
        region: tuple[int, int, int, int] | None = None,
        *,
        scaled: bool = False,
        format: ImageFormat = "png",  # noqa: A002
    ) -> Image:
        """Of the screen, or of x, y, width and height. A `scaled` one has a size that suits a model."""
        area = ",".join(map(str, region)) if region else None
        data = await self._bytes("GET …/desktop/screenshot", region=area, scaled=scaled, format=format)
        return Image(data, f"image/{format}")

    async def move(self, x: int, y: int, **how: Unpack[Pointing]) -> models.Acted:
        return await self._one(models.Acted, "POST …/desktop/move", x=x, y=y, **only(Pointing, how))

    async def click(
        self, x: int, y: int, *, button: Button = "left", count: int = 1, **how: Unpack[Pointing]
    ) -> models.Acted:
        return await self._one(
            models.Acted, "POST …/desktop/click", x=x, y=y, button=button, count=count, **only(Pointing, how)
        )

    async def drag(
        self, x: int, y: int, to_x: int, to_y: int, *, button: Button = "left", **how: Unpack[Pointing]
    ) -> models.Acted:
        return await self._one(
            models.Acted, "POST …/desktop/drag", x=x, y=y, to_x=to_x, to_y=to_y, button=button, **only(Pointing, how)
        )

    async def scroll(
        self,
        x: int,
        y: int,
        direction: Literal["up", "down", "left", "right"] = "down",
        count: int = 3,
        **how: Unpack[Pointing],
    ) -> models.Acted:
        """Turns the wheel by `count` notches."""
        return await self._one(
            models.Acted, "POST …/desktop/scroll", x=x, y=y, direction=direction, count=count, **only(Pointing, how)
        )

    async def type(self, text: str) -> models.Acted:
        """Any text, into the active window. A line break is Enter."""
        return await self._one(models.Acted, "POST …/desktop/type", text=text, _wait=SLOW)

    async def press(self, *keys: str) -> models.Acted:
        """Keys and chords, such as Ctrl+L or Enter."""
        return await self._one(models.Acted, "POST …/desktop/keys", keys=keys)

    async def clipboard(self) -> str:
        return (await self._one(models.DesktopText, "GET …/desktop/clipboard")).text

    async def set_clipboard(self, text: str) -> None:
        await self._json("PUT …/desktop/clipboard", text=text)

    async def launch(self, command: str, *, wait: float = 30, scaled: bool = False) -> models.Launched:
        """Runs a command on the desktop, in the background, and waits for its window."""
        return await self._one(
            models.Launched, "POST …/desktop/launch", cmd=command, wait=wait, scaled=scaled, _wait=wait
        )

    async def windows(self, *, scaled: bool = False) -> list[models.Window]:
        """The frontmost first."""
        return await self._many(models.Window, "windows", "GET …/desktop/windows", scaled=scaled)

    async def focus(self, window: int | models.Window) -> None:
        await self._json("POST …/desktop/windows/{window}/focus", window=_id(window))

    async def close_window(self, window: int | models.Window) -> bool:
        """False if it stays, as one does that asks whether to save."""
        return (await self._one(models.Closing, "DELETE …/desktop/windows/{window}", window=_id(window))).closed


def _id(window: int | models.Window) -> int:
    return window.id if isinstance(window, models.Window) else window
