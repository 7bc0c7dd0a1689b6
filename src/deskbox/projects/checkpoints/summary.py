"""Folding an undo's paths into a list that a person can read."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from ..files.folder import parents


class Outcome(NamedTuple):
    action: str
    reason: str | None = None
    is_folder: bool = False


class Line(NamedTuple):
    path: str
    """A path, or a folder that stands for some of those in it. It is empty for the top."""
    outcome: Outcome
    paths: int


def fold(outcomes: Mapping[str, Outcome], limit: int) -> list[Line]:
    """Returns about `limit` lines at most, which account for every path. Those with a reason come first."""
    holding = {(folder, outcome.action) for path, outcome in outcomes.items() if (folder := path.rpartition("/")[0])}
    # A folder goes without saying if the same happens to something in it.
    lines = [
        Line(path, outcome, 1)
        for path, outcome in outcomes.items()
        if outcome.reason or (path, outcome.action) not in holding
    ]
    if len(lines) > limit:
        lines = _folded(lines, limit)
    return sorted(lines, key=lambda line: (not line.outcome.reason, not line.path, line.path.split("/")))


def _folded(lines: list[Line], limit: int) -> list[Line]:
    """Starts with one line for each outcome, and opens folders, the smallest first, for as long as they fit."""
    totals: Counter[tuple[str, Outcome]] = Counter()
    inside: dict[tuple[str, Outcome], dict[str, Line | None]] = {}
    for line in lines:
        kind, steps = line.outcome._replace(is_folder=True), ["", *parents(line.path)]
        for folder, entry in zip(steps, [*steps[1:], line.path], strict=True):
            totals[folder, kind] += 1
            entries = inside.setdefault((folder, kind), {})
            entries[entry] = line if entry == line.path and entry not in entries else None
    closed = [key for key in totals if not key[0]]
    room, found = limit - len(closed), []
    while closed:
        closed.sort(key=totals.__getitem__, reverse=True)
        folder, kind = key = closed.pop()
        if len(inside[key]) - 1 > max(room, 0):
            found.append(Line(folder, kind, totals[key]))
            continue
        room -= len(inside[key]) - 1
        for entry, single in inside[key].items():
            if single:
                found.append(single)
            else:
                closed.append((entry, kind))
    return found
