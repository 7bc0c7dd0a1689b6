"""The browser's REST routes, its live view and its DevTools proxy."""
