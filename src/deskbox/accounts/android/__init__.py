"""An Android phone or emulator, through the `adb` command."""

from .channel import Android

__all__ = ["Android"]
