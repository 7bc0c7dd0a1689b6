"""attach: a box's terminal in the person's own."""

from .session import run

__all__ = ["run"]
