# Generated from ../aio/desktop.py by scripts/generate_sdk.py. Do not edit.
"""A box's desktop."""

from typing import Literal, Unpack

from .. import models
from ..options import Button, ImageFormat, Pointing, only
from ..results import Image
from .resource import SLOW, Part


class Desktop(Part):
    """Started on first use. An action tells which window is active afterwards."""

    def state(self) -> models.DesktopState:
        """Whether there can be a desktop, and whether it runs. This does not start it."""
        return self._one(models.DesktopState, "GET …/desktop")

    def start(self) -> models.DesktopScreen:
        """Its size, and the variables that put a program on it."""
        return self._one(models.DesktopScreen, "POST …/desktop")

    def stop(self) -> None:
        """Also ends the programs on it."""
        self._json("DELETE …/desktop")

    def screenshot(
        self,
        region: tuple[int, int, int, int] | None = None,
        *,
        scaled: bool = False,
        format: ImageFormat = "png",  # noqa: A002
    ) -> Image:
        """Of the screen, or of x, y, width and height. A `scaled` one has a size that suits a model."""
        area = ",".join(map(str, region)) if region else None
        data = self._bytes("GET …/desktop/screenshot", region=area, scaled=scaled, format=format)
        return Image(data, f"image/{format}")

    def move(self, x: int, y: int, **how: Unpack[Pointing]) -> models.Acted:
        return self._one(models.Acted, "POST …/desktop/move", x=x, y=y, **only(Pointing, how))

    def click(
        self, x: int, y: int, *, button: Button = "left", count: int = 1, **how: Unpack[Pointing]
    ) -> models.Acted:
        return self._one(
            models.Acted, "POST …/desktop/click", x=x, y=y, button=button, count=count, **only(Pointing, how)
        )

    def drag(
        self, x: int, y: int, to_x: int, to_y: int, *, button: Button = "left", **how: Unpack[Pointing]
    ) -> models.Acted:
        return self._one(
            models.Acted, "POST …/desktop/drag", x=x, y=y, to_x=to_x, to_y=to_y, button=button, **only(Pointing, how)
        )

    def scroll(
        self,
        x: int,
        y: int,
        direction: Literal["up", "down", "left", "right"] = "down",
        count: int = 3,
        **how: Unpack[Pointing],
    ) -> models.Acted:
        """Turns the wheel by `count` notches."""
        return self._one(
            models.Acted, "POST …/desktop/scroll", x=x, y=y, direction=direction, count=count, **only(Pointing, how)
        )

    def type(self, text: str) -> models.Acted:
        """Any text, into the active window. A line break is Enter."""
        return self._one(models.Acted, "POST …/desktop/type", text=text, _wait=SLOW)

    def press(self, *keys: str) -> models.Acted:
        """Keys and chords, such as Ctrl+L or Enter."""
        return self._one(models.Acted, "POST …/desktop/keys", keys=keys)

    def clipboard(self) -> str:
        return (self._one(models.DesktopText, "GET …/desktop/clipboard")).text

    def set_clipboard(self, text: str) -> None:
        self._json("PUT …/desktop/clipboard", text=text)

    def launch(self, command: str, *, wait: float = 30, scaled: bool = False) -> models.Launched:
        """Runs a command on the desktop, in the background, and waits for its window."""
        return self._one(models.Launched, "POST …/desktop/launch", cmd=command, wait=wait, scaled=scaled, _wait=wait)

    def windows(self, *, scaled: bool = False) -> list[models.Window]:
        """The frontmost first."""
        return self._many(models.Window, "windows", "GET …/desktop/windows", scaled=scaled)

    def focus(self, window: int | models.Window) -> None:
        self._json("POST …/desktop/windows/{window}/focus", window=_id(window))

    def close_window(self, window: int | models.Window) -> bool:
        """False if it stays, as one does that asks whether to save."""
        return (self._one(models.Closing, "DELETE …/desktop/windows/{window}", window=_id(window))).closed


def _id(window: int | models.Window) -> int:
    return window.id if isinstance(window, models.Window) else window
