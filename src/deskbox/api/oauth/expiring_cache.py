"""Memory that strangers can write to."""

import time
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Recent(Generic[_Value]):
    """Holds each value for a time. When it is full the oldest makes way, so a flood blocks nothing once it stops."""

    def __init__(self, most: int, seconds: float) -> None:
        self._most = most
        self._seconds = seconds
        self._held: dict[str, tuple[float, _Value]] = {}

    def put(self, key: str, value: _Value) -> None:
        self._held[key] = time.time() + self._seconds, value
        if len(self._held) > self._most:
            del self._held[next(iter(self._held))]

    def get(self, key: str) -> _Value | None:
        until, value = self._held.get(key, (0, None))
        return value if time.time() < until else None

    def pop(self, key: str) -> _Value | None:
        value = self.get(key)
        self._held.pop(key, None)
        return value
