"""What can be done in a box. Each ability is written once, and every API calls it."""

HEARTBEAT = 15
"""Seconds of silence after which a stream yields an empty item, which keeps proxies from closing it."""
