"""Turning terminal output into a screen. It is hostile and may be heavy, so the server runs this in a worker."""
