"""A box's connection attempts: its recent denials, and a rate-limited record of all of them in the timeline."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Protocol

from ..base.phrases import abbreviate
from ..base.tasks import BackgroundTasks
from ..egress.policy import Attempt
from ..state.clock import Clock
from ..state.records import BoxRecord
from ..timeline.recorder import Timeline

_MAX_DENIALS, _MAX_REACHED = 100, 1000
_MAX_DENIALS_IN_HINT = 5
# In each period the timeline gets this many destinations of each verdict, and then how often they were repeated.
_PERIOD, _MAX_EVENTS_PER_PERIOD = 60, 30


@dataclasses.dataclass
class Denial:
    host: str
    port: int | None
    """Null if the name was refused when it was looked up."""
    reason: str
    count: int
    last_at: float
    rule: str | None
    """The rule that would allow the connection. Null if no rule may."""

    def __str__(self) -> str:
        return f"{self.host}{f':{self.port}' if self.port else ''} ({self.reason})"


class _Box(Protocol):
    """The part of a box that `Traffic` uses."""

    record: BoxRecord

    @property
    def state(self) -> str: ...


class Traffic:
    def __init__(self, box: _Box, clock: Clock, timeline: Timeline, tasks: BackgroundTasks) -> None:
        self.denial_count = 0
        """The number of denial reports so far. Callers save it as a mark, to ask for later denials."""
        self._box, self._clock, self._timeline, self._tasks = box, clock, timeline, tasks
        self._denials: dict[Attempt, tuple[int, Denial]] = {}
        self._reached: dict[str, float] = {}
        self._repeats: dict[bool, collections.Counter[Attempt]] = {}

    @property
    def denials(self) -> list[Denial]:
        """The recent denials, newest first."""
        return [denial for _, denial in reversed(self._denials.values())]

    def reached_since(self, start: float) -> list[str]:
        """Returns the hosts that the box has connected to since then, as far as this server has seen."""
        return sorted(host for host, last_at in self._reached.items() if last_at >= start)

    def add(self, attempt: Attempt, count: int) -> None:
        if attempt.allowed and attempt.port is not None:
            self._reached.pop(attempt.host, None)
            self._reached[attempt.host] = self._clock.now()
            if len(self._reached) > _MAX_REACHED:
                del self._reached[next(iter(self._reached))]
        elif not attempt.allowed:
            self.denial_count += 1
            earlier = self._denials.pop(attempt)[1].count if attempt in self._denials else 0
            now, reason = self._clock.now(), attempt.reason or ""
            denial = Denial(attempt.host, attempt.port, reason, earlier + count, now, attempt.rule)
            self._denials[attempt] = self.denial_count, denial
            if len(self._denials) > _MAX_DENIALS:
                del self._denials[next(iter(self._denials))]
        self._record_throttled(attempt, count)

    def forget(self, is_now_allowed: Callable[[Denial], bool]) -> None:
        self._denials = {key: entry for key, entry in self._denials.items() if not is_now_allowed(entry[1])}

    def hint_since(self, mark: int) -> str | None:
        """Returns a hint about the denials after report number `mark`, to add to a command's result."""
        if mark == self.denial_count:
            return None
        return self._hint([denial for number, denial in self._denials.values() if number > mark])

    def hint_between(self, start: float, end: float | None) -> str | None:
        return self._hint([each for each in self.denials if start <= each.last_at <= (end or each.last_at) + 1])

    def _hint(self, denials: list[Denial]) -> str | None:
        if not denials:
            return None
        shown = denials[:_MAX_DENIALS_IN_HINT]
        hint = f"Deskbox blocked {abbreviate(denials, _MAX_DENIALS_IN_HINT)}."
        if rules := " ".join(dict.fromkeys(denial.rule for denial in shown if denial.rule)):
            hint += f" If you need it, ask the owner to run: deskbox network allow -b {self._box.record.name} {rules}"
        return hint

    def _record_throttled(self, attempt: Attempt, count: int) -> None:
        if not self._repeats:
            self._clock.call_at(self._clock.now() + _PERIOD, self._end_period)
        repeats = self._repeats.setdefault(attempt.allowed, collections.Counter())
        if attempt in repeats:
            repeats[attempt] += count
        elif len(repeats) < _MAX_EVENTS_PER_PERIOD:
            repeats[attempt] = 0
            self._write(attempt, count)
        else:
            repeats[Attempt("(other hosts)", None, attempt.allowed, "too many to list")] += count

    def _end_period(self) -> None:
        ended, self._repeats = self._repeats, {}
        if not (self._box.state == "gone" or self._tasks.closing):
            for repeats in ended.values():
                for attempt, count in (+repeats).items():
                    self._write(attempt, count)

    def _write(self, attempt: Attempt, count: int) -> None:
        facts = {"host": attempt.host, "port": attempt.port, "allowed": attempt.allowed, "reason": attempt.reason}
        self._timeline.record(self._box.record, None, "connection", **facts, count=count)
