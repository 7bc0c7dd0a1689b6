"""A bounded in-memory cache, for values that unauthenticated clients can add."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class ExpiringCache(Generic[_Value]):
    """Holds each value for a fixed time. When full it evicts the oldest, so a flood blocks nothing once it stops."""

    def __init__(self, max_size: int, seconds: float) -> None:
        self._max_size = max_size
        self._seconds = seconds
        self._entries: dict[str, tuple[float, _Value]] = {}

    def put(self, key: str, value: _Value) -> None:
        self._entries[key] = time.time() + self._seconds, value
        if len(self._entries) > self._max_size:
            del self._entries[next(iter(self._entries))]

    def get(self, key: str) -> _Value | None:
        expires_at, value = self._entries.get(key, (0, None))
        return value if time.time() < expires_at else None

    def pop(self, key: str) -> _Value | None:
        value = self.get(key)
        self._entries.pop(key, None)
        return value

    def discard_where(self, condition: Callable[[_Value], bool]) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if not condition(entry[1])}
