"""The browser's REST routes, its live view and its DevTools proxy."""

from . import cdp, live_view, routes

__all__ = ["cdp", "live_view", "routes"]
