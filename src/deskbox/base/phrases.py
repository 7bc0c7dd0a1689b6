"""Pieces of messages."""

from collections.abc import Sequence


def abbreviate(items: Sequence[object], limit: int = 3) -> str:
    """Returns a list such as `a, b, c and 2 more`."""
    more = len(items) - limit
    return ", ".join(map(str, items[:limit])) + (f" and {more:,} more" if more > 0 else "")
