"""Finding the lines that two texts share, in bounded time.

Myers's algorithm gives the shortest diff, and is quick while there are few edits. Where there are many, the texts are
first split at the lines that occur once in each, as in a patience diff. A box chooses the texts, so all the work has
one allowance. What remains when that is spent counts as replaced, which makes the diff longer but never wrong.
"""

import bisect
import collections
from collections.abc import Sequence
from typing import NamedTuple

_MAX_STEPS = 3_000_000
_BASE_STEPS = 300_000
_STEPS_PER_LINE = 10
_QUICK_STEPS = 2000

_Lines = Sequence[bytes]


class Span(NamedTuple):
    """A range of lines in the old text, and one in the new."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def edits(old: _Lines, new: _Lines) -> list[Span]:
    """Returns the spans that differ, in order. Between two of them is at least one equal line."""
    merged: list[Span] = []
    for span in sorted(_Search(old, new).run()):
        if merged and merged[-1].old_end == span.old_start:
            merged[-1] = merged[-1]._replace(old_end=span.old_end, new_end=span.new_end)
        else:
            merged.append(span)
    return merged


class _Search:
    def __init__(self, old: _Lines, new: _Lines) -> None:
        self._old, self._new = old, new
        self._steps = min(_MAX_STEPS, _BASE_STEPS + _STEPS_PER_LINE * (len(old) + len(new)))

    def run(self) -> list[Span]:
        found, pending = [], [Span(0, len(self._old), 0, len(self._new))]
        while pending:
            span = self._trimmed(pending.pop())
            old, new = self._old[span.old_start : span.old_end], self._new[span.new_start : span.new_end]
            if self._steps <= 0 or set(old).isdisjoint(new):
                found += [span] if old or new else []
                continue
            self._steps -= len(old) + len(new)
            shortest = self._shortest(old, new, _QUICK_STEPS + len(old) + len(new))
            if shortest is None and (anchors := _anchors(old, new)):
                pending += _moved(_between(anchors, len(old), len(new)), span)
                continue
            shortest = shortest or self._shortest(old, new, self._steps // 2)
            found += _moved(shortest, span) if shortest else [span]
        return found

    def _trimmed(self, span: Span) -> Span:
        old, new, (old_start, old_end, new_start, new_end) = self._old, self._new, span
        while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
            old_start, new_start = old_start + 1, new_start + 1
        while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
            old_end, new_end = old_end - 1, new_end - 1
        return Span(old_start, old_end, new_start, new_end)

    def _shortest(self, old: _Lines, new: _Lines, allowance: int) -> list[Span] | None:
        """Returns the fewest one-line edits, or None if finding them takes more steps than allowed.

        Round d holds, for each way to split d edits into deletions and insertions, the furthest old line they reach.
        """
        rounds: list[list[int]] = []
        stop_at, old_size, new_size = self._steps - allowance, len(old), len(new)
        while self._steps > stop_at:
            count, reached = len(rounds), []
            for deletions in range(count + 1):
                start = x = _last_edit(rounds[-1], deletions)[1] if count else 0
                y = x + count - 2 * deletions
                while x < old_size and y < new_size and old[x] == new[y]:
                    x, y = x + 1, y + 1
                if x >= old_size and y >= new_size:
                    return _trace(rounds, deletions)
                reached.append(x)
                self._steps -= 2 + x - start
            rounds.append(reached)
        return None


def _last_edit(previous: list[int], deletions: int) -> tuple[bool, int]:
    """Returns whether the best last edit is a deletion, and the old line that follows it."""
    if deletions == len(previous) or (deletions and previous[deletions - 1] >= previous[deletions]):
        return True, previous[deletions - 1] + 1
    return False, previous[deletions]


def _trace(rounds: list[list[int]], deletions: int) -> list[Span]:
    spans = []
    for previous in reversed(rounds):
        is_deletion, x = _last_edit(previous, deletions)
        y = x + len(previous) - 2 * deletions
        spans.append(Span(x - 1, x, y, y) if is_deletion else Span(x, x, y - 1, y))
        deletions -= is_deletion
    return spans


def _anchors(old: _Lines, new: _Lines) -> list[tuple[int, int]]:
    """Returns the places of the most lines that occur once in each text, and in the same order in both."""
    in_old, in_new = collections.Counter(old), collections.Counter(new)
    places = {line: y for y, line in enumerate(new) if in_new[line] == 1 and in_old.get(line) == 1}
    pairs = [(x, places[line]) for x, line in enumerate(old) if line in places]
    ends: list[int] = []  # for each length, the lowest place in `new` at which a rising run of that length ends
    lengths = []
    for _, y in pairs:
        lengths.append(length := bisect.bisect(ends, y))
        ends[length : length + 1] = [y]
    longest: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(longest) - 1:
            longest.append(pair)
    return longest[::-1]


def _between(anchors: list[tuple[int, int]], old_size: int, new_size: int) -> list[Span]:
    gaps = zip([(-1, -1), *anchors], [*anchors, (old_size, new_size)], strict=True)
    return [Span(x + 1, x_end, y + 1, y_end) for (x, y), (x_end, y_end) in gaps if x_end - x > 1 or y_end - y > 1]


def _moved(spans: list[Span], to: Span) -> list[Span]:
    x, y = to.old_start, to.new_start
    return [Span(x + each.old_start, x + each.old_end, y + each.new_start, y + each.new_end) for each in spans]
