"""Helpers for the tests. Start with `server` (a real server and its boxes) and `beds` (prerequisites and polling)."""
