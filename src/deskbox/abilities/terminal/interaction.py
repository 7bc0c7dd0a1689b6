"""A program's use of a terminal: send, wait, and read."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...state.spec import Documented
from ..shell.output import MARKER
from ..text import printable
from . import keys
from .audit import NOT_ECHOED, record_input
from .registry import Terminals, TerminalSpec
from .session import Activity, Terminal
from .wait import Origin, Outcome, Reason, Wait, check, wait_for

_MAX_SHOWN_INPUT = 60
_MAX_ECHO_LENGTH = 4000
_WRITE_TIMEOUT = 10
_ECHO_TIMEOUT = 2
_START_TIMEOUT = 10


class Cursor(Documented):
    row: int
    """The cursor's row. Rows and columns count from 0."""
    col: int
    visible: bool


class ScreenView(Documented):
    text: str
    cols: int
    rows: int
    cursor: Cursor
    full_screen: bool
    """Whether a program such as vim has the alternate screen up."""
    foreground: str
    running: bool
    offset: int
    """The current offset in the output. Pass it as `since` to get only later output."""


class WaitResult(Documented):
    reason: Reason
    """What ended the wait."""
    exit_code: int | None
    """The exit code of the last command after `prompt`, and of the terminal itself after `exit`."""
    wants_more: bool
    """The prompt is the shell's request for the rest of a command."""
    match: str | None
    output: str
    """What was printed, as plain text."""
    redrawn: bool
    """The program drew over earlier lines, so the screen tells more than `output` does."""
    screen: ScreenView


@dataclasses.dataclass(frozen=True, kw_only=True)
class Input:
    """What to send to a terminal, in the order of these fields."""

    text: str = ""
    paste: str = ""
    keys: Sequence[str] = ()
    raw: str = ""
    """Text that is sent unchanged, line breaks included."""

    def parts(self, terminal: Terminal) -> list[str]:
        """Returns the input as separate writes. A lone Escape ends one, or with the next key it would read as Alt."""
        parts = [keys.typed(self.text) + (self.paste and keys.pasted(self.paste, bracketed=terminal.bracketed_paste))]
        for key in self.keys:
            encoded = keys.encode(key, application_cursor=terminal.application_cursor)
            if parts[-1].endswith(keys.ESCAPE) or "\x03" in (encoded, parts[-1]):
                parts.append("")
            parts[-1] += encoded
        parts[-1] += self.raw
        return [part for part in parts if part]

    @property
    def words(self) -> str:
        """The start of what may be echoed, and may be a secret."""
        spelled = (keys.encode(key, application_cursor=False) for key in self.keys if keys.types_a_character(key))
        return "".join(part[:_MAX_ECHO_LENGTH] for part in (self.text, self.paste, "".join(spelled), self.raw))


async def open_and_wait(
    terminals: Terminals, principal: Principal, spec: TerminalSpec, *, or_existing: bool = False
) -> Terminal:
    """Opens a terminal and waits for a new shell's prompt: earlier input would be echoed twice, or dropped."""
    terminal = await terminals.open(principal, spec, or_existing=or_existing)
    if not terminal.shell.has_marks:
        is_shell = terminal.command is None or terminal.command.rpartition("/")[2] == "bash"
        await wait_for(terminal, Wait(timeout=_START_TIMEOUT if is_shell else 1), Origin(0))
    return terminal


async def send(terminal: Terminal, principal: Principal, given: Input, wait: Wait) -> tuple[Origin, Outcome]:
    await terminal.caught_up()
    parts, words, before = given.parts(terminal), given.words, None
    if terminal.exit_code is not None and parts:
        raise terminal.ended_error(terminal.exit_code)
    await check(terminal, wait)
    if parts:
        await terminal.before_input("".join(parts).encode())
    was_at_prompt, timeout = terminal.shell.at_prompt, min(max(1, wait.timeout), _WRITE_TIMEOUT)
    for count, part in enumerate(parts, 1):
        terminal.box.control.require(principal)
        state = await terminal.write(part.encode(), timeout=timeout, until_read=count < len(parts))
        if before is None:
            before = state
            record_input(terminal, principal, words, given.keys, before)
    if before is None:
        origin = Origin.at(terminal, None)
    else:
        is_one_line = sum(part.count("\r") + part.count("\n") for part in parts) == 1 or bool(given.paste)
        origin = Origin(before.size, words, was_at_prompt and is_one_line)
        terminal.typed_at = time.monotonic()
        _show_to_viewers(terminal, words.strip(), given.keys, before)
    try:
        return origin, await wait_for(terminal, wait, origin)
    except DeskboxError as error:
        if not parts:
            raise
        raise DeskboxError(error.code, f"The input was sent, so do not repeat it. {error}") from None


async def result_of(terminal: Terminal, origin: Origin, outcome: Outcome, limit: int) -> WaitResult:
    exit_code = {"prompt": terminal.shell.exit_code, "exit": terminal.exit_code}.get(outcome.reason)
    text = await terminal.ask("text", since=origin.offset, limit=limit, command_only=origin.began_command)
    gap = f"\n{MARKER}\n[Read on from offset {origin.offset}.]\n" if text["cut"] else ""
    return WaitResult(
        reason=outcome.reason,
        exit_code=exit_code,
        wants_more=outcome.reason == "prompt" and terminal.shell.wants_more,
        match=outcome.match,
        output=text["head"] + gap + text["tail"],
        redrawn=text["redrawn"],
        screen=await read_screen(terminal, outcome.activity),
    )


async def read_screen(terminal: Terminal, activity: Activity | None = None) -> ScreenView:
    if activity is None and terminal.is_running:
        activity = await terminal.activity()
    seen = await terminal.ask("look")
    return ScreenView(**seen, foreground=activity.foreground if activity else "", running=terminal.is_running)


def _show_to_viewers(terminal: Terminal, words: str, pressed: Sequence[str], before: Activity) -> None:
    """Shows an agent's input to viewers once it is echoed: the one test for a password that also holds over ssh."""
    first_line = keys.typed(words).partition("\r")[0][:_MAX_SHOWN_INPUT]
    shown = printable(first_line)
    named = [f"<{key}>" for key in pressed[:10] if not keys.types_a_character(key)]

    def show(text: str) -> None:
        terminal.agent_input = " ".join(filter(None, [text, *named]))
        terminal.changes.notify()

    async def reveal(placeholder: str) -> None:
        with contextlib.suppress(DeskboxError):
            for _ in range(20):
                offset = terminal.offset
                if offset > before.size and (await terminal.ask("echoed", since=before.size, typed=shown))["echoed"]:
                    if terminal.agent_input is placeholder:
                        show(shown if words == shown else f"{shown}...")
                    return
                if not await terminal.changes.until(lambda offset=offset: terminal.offset != offset, _ECHO_TIMEOUT):  # type: ignore[misc]
                    return

    show(NOT_ECHOED if words else "")
    if shown and (before.echo or not before.line_mode):
        terminal.box.tasks.spawn(reveal(terminal.agent_input))
