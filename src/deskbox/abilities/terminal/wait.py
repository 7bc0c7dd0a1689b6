"""Waiting for a terminal to show a prompt, match a pattern, fall silent or exit."""

import dataclasses
from typing import Literal

from ...base.errors import DeskboxError
from .session import Activity, Terminal

Until = Literal["auto", "prompt", "pattern", "quiet", "deadline", "none"]
Reason = Literal["prompt", "input", "pattern", "quiet", "deadline", "exit", "sent"]

# How long a program must be silent to count as waiting for input. One that passes every key on, as ssh does, looks the
# same whether it waits or works, so it gets longer.
_SILENCE, _SILENCE_IF_UNSURE = 0.1, 0.4
_SHELLS = ("bash", "zsh", "fish", "ksh", "ash")
_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.002, 0.5
# Enough of the old output to match a pattern that new output completes.
_OVERLAP = 16 << 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wait:
    until: Until | Literal["sure"] = "auto"
    """`sure` is `auto` without the guess about programs that pass keys on."""
    pattern: str | None = None
    quiet: float = 0.5
    timeout: float = 30

    @classmethod
    def of(cls, until: Until | None, pattern: str | None, quiet: float, timeout: float) -> "Wait":
        """Builds a wait from a request's fields. A pattern implies waiting for it."""
        until = "pattern" if pattern and until in (None, "auto") else until or "auto"
        return cls(until=until, pattern=pattern, quiet=quiet, timeout=timeout)

    def __post_init__(self) -> None:
        if (self.until == "pattern") != bool(self.pattern):
            message = "Give a pattern to wait for one, and leave it out to wait for anything else."
            raise DeskboxError("invalid_request", message)


@dataclasses.dataclass(frozen=True)
class Outcome:
    reason: Reason
    match: str | None = None
    activity: Activity | None = None


@dataclasses.dataclass(frozen=True)
class Origin:
    """The moment that a wait counts from."""

    offset: int
    typed: str | None = None
    """None if nothing was sent, in which case a prompt that is already there will do."""
    began_command: bool = False
    on_screen: bool = False
    """Whether a pattern that the screen already shows will do."""

    @classmethod
    def at(cls, terminal: Terminal, since: int | None) -> "Origin":
        """Returns the origin of a wait that follows no input."""
        return cls(terminal.offset, on_screen=True) if since is None else cls(since)


async def wait_for(terminal: Terminal, wait: Wait, origin: Origin) -> Outcome:
    if wait.until == "none":
        return Outcome("sent")
    outcome = await _wait(terminal, wait, origin)
    await terminal.box.folders.settle(has_input_ended=outcome.reason in ("prompt", "exit"))
    return outcome


async def _wait(terminal: Terminal, wait: Wait, origin: Origin) -> Outcome:
    clock = terminal.box.run_clock.now
    deadline, output_at, seen_offset = clock() + wait.timeout, clock(), terminal.offset
    searched, pause = None, _MIN_POLL_INTERVAL
    while True:
        count, offset, exited = terminal.changes.count, terminal.offset, terminal.exit_code is not None
        if offset != seen_offset:
            seen_offset, output_at, pause = offset, clock(), _MIN_POLL_INTERVAL
        if wait.pattern and searched != offset:
            if (match := await _search(terminal, wait.pattern, origin, searched)) is not None:
                return Outcome("pattern", match)
            searched = offset
        if exited:
            return Outcome("exit")
        terminal.require_present()
        silence, next_poll = clock() - output_at, deadline - clock()
        if wait.until == "quiet":
            if silence >= wait.quiet:
                return Outcome("quiet")
            next_poll = wait.quiet - silence
        elif wait.until in ("auto", "sure", "prompt"):
            if outcome := await _settled(terminal, wait, origin, silence):
                return outcome
            # The kernel has no event for a program's return to its input, so that is polled, less and less often.
            next_poll = pause if _prompt_is_back(terminal, origin) else max(min(pause, silence / 2), _SILENCE - silence)
            pause = min(2 * max(pause, next_poll), _MAX_POLL_INTERVAL)
        if clock() >= deadline:
            return Outcome("deadline")
        await terminal.changes.after(count, min(next_poll, deadline - clock()))


def _prompt_is_back(terminal: Terminal, origin: Origin) -> bool:
    return terminal.shell.at_prompt and (origin.typed is None or terminal.shell.prompt_at > origin.offset)


async def _settled(terminal: Terminal, wait: Wait, origin: Origin, silence: float) -> Outcome | None:
    offset = terminal.offset
    if _prompt_is_back(terminal, origin):
        # With more lines typed ahead, this prompt is not the last. A line editor that has taken one leaves raw mode.
        activity = await terminal.activity()
        if activity.size == offset and not activity.busy and (not activity.line_mode or silence >= _MAX_POLL_INTERVAL):
            return Outcome("prompt", activity=activity)
    if silence < _SILENCE:
        return None
    activity = await terminal.activity(thorough=True)
    if activity.size != offset or activity.busy:
        return None
    # A nested shell has no marks, but shows that it is at its prompt by asking to be told of pastes.
    is_nested_prompt = activity.foreground in _SHELLS and terminal.bracketed_paste
    if wait.until == "prompt" and terminal.shell.has_marks and not is_nested_prompt:
        return None
    # A line editor, a pager or a password prompt shows itself by how it has set the terminal.
    is_sure = activity.reading or (activity.signals and not (activity.line_mode and activity.echo))
    # A program that has shown nothing yet may be collecting itself, as top does.
    is_new = origin.began_command and not activity.reading and silence < _SILENCE_IF_UNSURE
    if is_new and (await terminal.ask("is_blank", since=origin.offset, typed=origin.typed))["blank"]:
        return None
    if is_sure or (not activity.line_mode and wait.until == "auto" and silence >= _SILENCE_IF_UNSURE):
        return Outcome("input", activity=activity)
    return None


async def check(terminal: Terminal, wait: Wait) -> None:
    """Refuses a bad pattern before anything is sent. Even compiling one can take seconds, so the emulator does it."""
    if wait.pattern:
        await _search(terminal, wait.pattern, Origin(terminal.offset), None)


async def _search(terminal: Terminal, pattern: str, origin: Origin, searched: int | None) -> str | None:
    since, typed, on_screen = origin.offset, origin.typed or "", origin.on_screen
    window = since if searched is None else searched - _OVERLAP
    found = await terminal.ask("match", pattern=pattern, since=since, window=window, typed=typed, on_screen=on_screen)
    if "problem" in found:
        raise DeskboxError("invalid_request", f"The pattern {found['problem']}.")
    match: str | None = found["match"]
    return match
