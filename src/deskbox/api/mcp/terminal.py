"""The MCP tools for terminals, and for asking a person to take over."""

from typing import Annotated, Literal

from pydantic import Field

from ...abilities.budget import MARKER
from ...abilities.terminal import interaction
from ...abilities.terminal.interaction import ScreenView, WaitResult
from ...abilities.terminal.registry import MAIN, Cols, Name, Rows, Terminals, TerminalSpec
from ...abilities.terminal.session import Terminal
from ...abilities.terminal.wait import Origin, Until, Wait, wait_for
from ...base.errors import DeskboxError
from ...state.records import Message
from ...state.spec import SystemText, Text
from ..dashboard.links import help_link
from .handover import describe_answer
from .shell import MAX_WAIT_SECONDS
from .tool import AcceptSingleItem, Caller, InBox, tool, with_note

_REASONS = {
    "prompt": "the prompt is back",
    "input": "still running, and waiting for input",
    "pattern": "the pattern matched",
    "quiet": "the output went quiet",
    "deadline": "the time ran out; wait on with ReadTerminal",
    "exit": "the terminal has ended",
    "sent": "sent",
}


class InTerminal(InBox):
    terminal: Name = MAIN


class WaitArguments(InTerminal):
    wait_for: Until | None = None
    pattern: Text | None = Field(None, max_length=2000)
    """Wait for this regular expression."""
    timeout_seconds: float = Field(30, ge=0)
    """At most 50."""

    def wait(self) -> Wait:
        return Wait.of(self.wait_for, self.pattern, Wait.quiet, min(self.timeout_seconds, MAX_WAIT_SECONDS))


class SendArguments(WaitArguments):
    text: Text = ""
    """Typed. End it with a line break to press Enter."""
    paste: Text = ""
    keys: Annotated[list[Text], AcceptSingleItem] = Field(default_factory=list, max_length=1000)
    """Pressed last: Enter, Escape, Ctrl+C, Up, F5, q..."""


@tool("SendTerminal", read_only=False, open_world=True)
async def send_terminal(caller: Caller, args: SendArguments) -> str:
    """Type in a persistent terminal that a person can share, for interactive programs (vim, REPLs, ssh, prompts). It
    opens on first use. By default this waits until the prompt is back or the program wants input."""
    terminals, wait = await Terminals.of(caller.box(args.box)), args.wait()
    spec = TerminalSpec(name=args.terminal)
    terminal = terminals.find(spec.name) or await interaction.open_and_wait(
        terminals, caller.principal, spec, or_existing=True
    )
    typed = interaction.Input(text=args.text, paste=args.paste, keys=args.keys)
    try:
        origin, outcome = await interaction.send(terminal, caller.principal, typed, wait)
    except DeskboxError as error:
        if error.code != "terminal_ended":
            raise
        advice = f'Call ManageTerminal with action="open" and terminal="{spec.name}", then send this again.'
        raise DeskboxError(error.code, f"{error} {advice}") from None
    limit = caller.max_output_chars
    result = await interaction.result_of(terminal, origin, outcome, limit)
    while not caller.budget.with_margin().fits(result.output):  # the limit counts neither bytes nor lines
        result = await interaction.result_of(terminal, origin, outcome, limit := limit * 2 // 3)
    turn = _format_turn(result)
    return with_note(turn, await terminal.box.folders.note_after_input(turn))


class ReadArguments(WaitArguments):
    view: Literal["screen", "scrollback", "list"] = "screen"
    since: int | None = Field(None, ge=0, lt=1 << 60)
    """Get only the output after this offset."""


@tool("ReadTerminal", read_only=True)
async def read_terminal(caller: Caller, args: ReadArguments) -> str:
    """See a terminal's screen, its scrollback or what is new, or list the terminals. It waits first if given waitFor or
    pattern."""
    terminals, limit = await Terminals.of(caller.box(args.box)), caller.max_output_chars
    if args.view == "list":
        return "\n".join(map(_format_terminal, terminals.all())) or "no terminals are open"
    terminal, heading = terminals.get(args.terminal), ""
    await terminal.caught_up()
    if args.wait_for or args.pattern:
        origin = Origin.at(terminal, args.since)
        outcome = await wait_for(terminal, args.wait(), origin)
        heading = _format_reason(await interaction.result_of(terminal, origin, outcome, 2)) + "\n"
    if args.since is not None:
        page = await terminal.ask("page", since=args.since, limit=limit)
        while not caller.budget.fits(page["text"]):  # the limit is in raw bytes, and counts no lines
            page = await terminal.ask("page", since=args.since, limit=(limit := limit * 2 // 3))
        lost = f"[{page['skipped']} bytes are no longer kept]\n" if page["skipped"] else ""
        more = " (there is more)" if page["next_offset"] < terminal.offset else ""
        return f"{heading}offset={page['next_offset']}{more}\noutput:\n{lost}{page['text'] or '(empty)'}"
    if args.view == "scrollback":
        text = (await terminal.ask("history", lines=limit))["text"]
        newest = caller.budget.end_of(text)
        marker = f"{MARKER}\n" if len(newest) < len(text) else ""
        return f"{heading}offset={terminal.offset}\nscrollback:\n{marker}{newest}"
    return heading + _format_screen(await interaction.read_screen(terminal), None if heading else terminal.exit_code)


def _format_terminal(terminal: Terminal) -> str:
    state = "running" if terminal.is_running else f"ended with exitCode={terminal.exit_code}"
    watching = f", attached: {', '.join(viewer.name for viewer in terminal.viewers)}" if terminal.viewers else ""
    return f"{terminal.name}: {(terminal.command or 'shell')[:100]!r} {state}{watching}"


def _format_reason(turn: WaitResult) -> str:
    code = "" if turn.exit_code is None else f" exitCode={turn.exit_code}"
    explanation = "the shell wants the rest of the command" if turn.wants_more else _REASONS[turn.reason]
    return f"reason={turn.reason}{code} ({explanation})"


def _format_turn(turn: WaitResult) -> str:
    screen = turn.screen
    if screen.full_screen or turn.redrawn:
        return f"{_format_reason(turn)}\n{_format_screen(screen)}"
    foreground = f" foreground={screen.foreground}" if screen.running and turn.reason != "prompt" else ""
    return f"{_format_reason(turn)}\noffset={screen.offset}{foreground}\noutput:\n{turn.output or '(empty)'}"


def _format_screen(screen: ScreenView, exit_code: int | None = None) -> str:
    if screen.running:
        state = f"foreground={screen.foreground}"
    else:
        state = "ended" if exit_code is None else f"ended exitCode={exit_code}"
    cursor = f"cursor={screen.cursor.row + 1}:{screen.cursor.col + 1}"
    header = f"offset={screen.offset} {state} size={screen.cols}x{screen.rows} {cursor}"
    if screen.full_screen:
        header += " fullScreen"
    return f"{header}\nscreen:\n{screen.text or '(empty)'}"


class ManageArguments(InTerminal):
    action: Literal["open", "resize", "close"]
    command: SystemText | None = Field(None, max_length=16_000)
    """Default: a shell."""
    cwd: SystemText | None = None
    cols: Cols | None = None
    rows: Rows | None = None


@tool("ManageTerminal", read_only=False, open_world=True)
async def manage_terminal(caller: Caller, args: ManageArguments) -> str:
    """Open a terminal (again, if it has ended), resize it or close it."""
    terminals = await Terminals.of(caller.box(args.box))
    if args.action == "close":
        await terminals.close(caller.principal, args.terminal)
        return f"terminal {args.terminal} is closed"
    if args.action == "open":
        cwd = args.cwd and (await caller.scope(args.box)).absolute(args.cwd)
        given = args.model_dump(include={"command", "cols", "rows"}, exclude_none=True)
        spec = TerminalSpec(name=args.terminal, cwd=cwd, **given)
        terminal = await interaction.open_and_wait(terminals, caller.principal, spec)
    else:
        if not (args.cols or args.rows):
            raise DeskboxError("invalid_request", "Give cols, rows or both.")
        terminal = terminals.get(args.terminal)
        terminal.box.control.require(caller.principal)
        await terminal.caught_up()
        await terminal.resize(args.cols or terminal.size[0], args.rows or terminal.size[1])
    return _format_screen(await interaction.read_screen(terminal), terminal.exit_code)


class AskArguments(InBox):
    message: Message | None = None
    """What they should do. Leave it out to go on waiting."""
    terminal: Name | None = None
    """Default: the last you typed in."""
    wait_seconds: float = Field(MAX_WAIT_SECONDS, ge=0)
    withdraw: bool = False


@tool("AskPerson", read_only=False)
async def ask_person(caller: Caller, args: AskArguments) -> str:
    """Ask a person to take over the box, say to type a password or sign in, and wait until they give control back."""
    box = caller.box(args.box)
    terminal = None
    if box.state == "running":
        terminals = await Terminals.of(box)
        name = args.terminal or (None if args.message else box.control.handover.terminal) or ""
        terminal = terminals.get(name) if args.terminal else terminals.find(name) or terminals.last_typed_in()
    is_attended = terminal is not None and any(viewer.is_person and not viewer.read_only for viewer in terminal.viewers)
    if args.withdraw:
        await box.control.withdraw()
    elif args.message:
        await box.control.ask(args.message, terminal.name if terminal else None)
    # If nobody is attached, return at once, so that the agent can tell its user how to attach.
    should_wait = (is_attended or not args.message) and not args.withdraw
    handover = await box.control.wait(min(args.wait_seconds, MAX_WAIT_SECONDS) if should_wait else 0)
    if answer := describe_answer(caller, box, handover):
        return answer
    target = box.name + (f" -t {handover.terminal}" if handover.terminal else "")
    link = help_link(caller.url, box)
    advice = f"Nobody is attached: tell your user to open {link} or run `deskbox attach {target}`. "
    if is_attended:
        advice = f"Your user can answer in their terminal, or at {link} in a browser. "
    return f"state=asked (nobody has answered yet)\n{advice}Call AskPerson with no message to wait on."
