"""The REST routes for terminals, the WebSocket that attaches to one, and their recordings."""

from . import attach, recordings, routes

__all__ = ["attach", "recordings", "routes"]
