"""Google Messages through an OpenMessage server that the user runs."""

from .channel import OpenMessage

__all__ = ["OpenMessage"]
