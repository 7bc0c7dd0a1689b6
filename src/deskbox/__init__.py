"""Deskbox: a computer for every AI agent, on hardware you own."""

from .errors import DeskboxError

__version__ = "0.1.0"

__all__ = ["DeskboxError", "__version__"]
