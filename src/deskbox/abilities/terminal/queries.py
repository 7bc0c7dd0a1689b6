"""Answering each of a program's queries once: a person's terminal answers those that reach it, the emulator others."""

import collections
from collections.abc import Iterable

_MAX_HELD = 64


class Queries:
    def __init__(self) -> None:
        self.passed = range(0)
        """The end offsets of the queries that were sent to a person's terminal."""
        self._held: collections.deque[tuple[int, str]] | None = None

    def hold(self) -> None:
        """Keeps the emulator's answers back from now on, as a person's terminal will probably get the queries."""
        if self._held is None:
            self._held = collections.deque(maxlen=_MAX_HELD)

    def due(self, answers: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        """Takes the emulator's answers, each with its query's end offset. Returns those that are to be sent now."""
        unanswered = [answer for answer in answers if answer[0] not in self.passed]
        if self._held is None:
            return unanswered
        self._held += (answer for answer in unanswered if answer[0] >= self.passed.start)
        return [answer for answer in unanswered if answer[0] < self.passed.start]

    def pass_from(self, offset: int) -> list[tuple[int, str]]:
        """Says that a person's terminal gets the output from `offset` on. Returns the answers to earlier queries."""
        held = self.release()
        self.passed = range(offset + 1, offset + 1)
        self.hold()
        return self.due(held)

    def pass_until(self, offset: int) -> None:
        self.passed = range(self.passed.start, offset + 1)

    def release(self) -> list[tuple[int, str]]:
        """Ends the hold, and returns the answers to the queries that no terminal got."""
        held, self._held = self._held or (), None
        return self.due(held)
