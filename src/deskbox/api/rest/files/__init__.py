"""The REST routes for files: JSON operations, uploads and downloads."""

from . import routes, transfers

__all__ = ["routes", "transfers"]
