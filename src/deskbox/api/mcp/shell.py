"""The MCP tools that run commands and manage their processes."""

import signal
from typing import Annotated

from mcp import types
from pydantic import Field

from ...abilities.shell import commands, hints, output, processes
from ...abilities.shell.processes import Process
from ...base.errors import DeskboxError
from ...guest.shared.protocol import WINDOW
from ...state.spec import MAX_DURATION_SECONDS, Environment, SystemText, Text
from .tool import AcceptJsonText, Caller, InBox, ToolModel, ToolResult, text_result, tool

DEFAULT_TIMEOUT = 30
# Some clients give up on any call after 60 s.
MAX_WAIT_SECONDS = 50
_OUT_OF_MEMORY = "out of memory: the box reached its limit, and the kernel killed a process"


class ExecArguments(InBox):
    command: SystemText
    cwd: SystemText | None = None
    """Default: the workspace."""
    timeout_seconds: int = Field(0, le=MAX_DURATION_SECONDS, json_schema_extra={"default": None})
    """Default: 30, or none in the background."""
    env: Annotated[Environment, AcceptJsonText] = Field(default_factory=dict)
    stdin: Text | None = None
    background: bool = False
    """Return a processId at once. Use it for servers, and for anything over a minute."""
    keep_stdin_open: bool = False
    """In the background: let ControlProcess send more input."""


class ExecResult(ToolModel):
    cwd: str
    exit_code: int | None = None
    stdout: str
    stderr: str
    error: str | None = None
    process_id: str | None = None


@tool("ExecCommand", read_only=False, result=ExecResult, open_world=True)
async def exec_command(caller: Caller, args: ExecArguments) -> types.CallToolResult:
    """Run a shell command in your Linux box, where sudo works. Each call has a fresh shell; files and installs
    persist. Long output is cut to its head and tail."""
    scope = await caller.scope(args.box)
    timeout = args.timeout_seconds if args.timeout_seconds > 0 else None if args.background else DEFAULT_TIMEOUT
    command = commands.Command(
        script=args.command,
        cwd=args.cwd,
        env=args.env,
        stdin=args.stdin.encode() if args.stdin else None,
        keep_stdin_open=args.background and args.keep_stdin_open,
        timeout=timeout,
    )
    if args.background:
        started = await commands.start(scope, command)
        text = f"started in the background, processId={started.id}\nFollow it with ReadProcess."
        return text_result(text, ExecResult(cwd=started.cwd, stdout="", stderr="", process_id=started.id))
    budget = caller.max_output_chars
    result = await commands.run(scope, command, budget * output.MAX_CHARACTER_BYTES)
    process, parts = result.process, output.within_characters(result.streams, budget)
    stdout, stderr = (
        part.text(f"Get them with ReadProcess: processId={process.id}, {name}Offset={len(part.head)}.")
        for name, part in zip(output.STREAMS, parts, strict=True)
    )
    if result.note:
        stderr = f"{stderr}\n[{result.note}]" if stderr else f"[{result.note}]"
    code, problem = _exit_code(process), _problem(process, timeout)
    text = f"exitCode={code}\n{_format_streams(stdout, stderr)}"
    if problem or code:
        text += f"\nerror: {problem or f'exit status {code}'}"
    cut_id = process.id if any(part.omitted for part in parts) else None
    fields = ExecResult(cwd=process.cwd, exit_code=code, stdout=stdout, stderr=stderr, error=problem, process_id=cut_id)
    return text_result(text, fields)


def _exit_code(process: Process) -> int | None:
    return process.exit_code if process.exit_code is None or (process.exit_code >= 0 and not process.timed_out) else -1


def _problem(process: Process, timeout: int | None = None) -> str | None:
    """Returns what went wrong that the exit code alone does not tell: a timeout, a signal, or running out of memory."""
    if process.timed_out:
        return "command timed out" + (f" after {_go_duration(timeout)}" if timeout else "")
    problems = []
    if process.exit_code is not None and process.exit_code < 0:
        name = signal.strsignal(-process.exit_code) if -process.exit_code in signal.valid_signals() else None
        problems.append(f"signal: {(name or str(-process.exit_code)).partition(':')[0].lower()}")
    if process.out_of_memory:
        problems.append(_OUT_OF_MEMORY)
    return "; ".join(problems) or None


def _go_duration(seconds: int) -> str:
    """Formats a duration as Go does, such as 1m0s. Clients match that form."""
    hours, minutes = seconds // 3600, seconds // 60 % 60
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if seconds >= 60 else "") + f"{seconds % 60}s"


def _format_streams(stdout: str, stderr: str) -> str:
    return f"stdout:\n{stdout or '(empty)'}\nstderr:\n{stderr or '(empty)'}"


def _format_state(process: Process) -> str:
    problem = _problem(process)
    return "running" if process.running else f"exitCode={_exit_code(process)}" + (f" ({problem})" if problem else "")


class ReadArguments(InBox):
    process_id: str | None = None
    """Leave it out to list the box's commands."""
    stdout_offset: int = Field(0, ge=0, lt=1 << 60)
    stderr_offset: int = Field(0, ge=0, lt=1 << 60)
    wait_seconds: float = Field(0, ge=0)
    """Wait for the command to end; at most 50."""
    until_output: bool = False
    """Stop waiting as soon as there is new output."""


class ReadResult(ToolModel):
    running: bool
    exit_code: int | None
    error: str | None
    stdout: str
    stderr: str
    stdout_offset: int
    stderr_offset: int
    more: bool
    note: str | None


@tool("ReadProcess", read_only=True)
async def read_process(caller: Caller, args: ReadArguments) -> ToolResult:
    """Get a command's state and its output from byte offsets on: for background commands, and output that was cut.
    Pass back the offsets that it returns to get only what is new."""
    box = caller.box(args.box)
    if not args.process_id:
        listed = await processes.list_all(box)
        shown = [process for process in listed if process.running or process in listed[-20:]]
        return "\n".join(f"{p.id} {_format_state(p)}: {p.command[:100]!r}" for p in shown) or "no commands have run"
    budget, wait = caller.max_output_chars, min(args.wait_seconds, MAX_WAIT_SECONDS)
    offsets = args.stdout_offset, args.stderr_offset
    process, pages = await output.pages(
        box, args.process_id, offsets, min(budget, WINDOW), wait=wait, eager=args.until_output, as_text=True
    )
    pages = [output.shortened(page, max(budget // 2, budget - len(other.data))) for page, other in (pages, pages[::-1])]
    stdout, stderr = (
        (f"[{page.skipped} bytes are no longer kept]\n" if page.skipped else "") + output.decode(page.data)
        for page in pages
    )
    denials = box.traffic.hint_between(process.started_at, process.ended_at)
    result = ReadResult(
        running=process.running,
        exit_code=_exit_code(process),
        error=_problem(process),
        stdout=stdout,
        stderr=stderr,
        stdout_offset=pages[0].next_offset,
        stderr_offset=pages[1].next_offset,
        more=any(page.next_offset < size for page, size in zip(pages, process.sizes, strict=True)),
        note=hints.note(box, process, pages[0].data, pages[1].data, denials),
    )
    more = " (there is more)" if result.more else ""
    footer = f"stdoutOffset={result.stdout_offset} stderrOffset={result.stderr_offset}{more}"
    footer += f"\nnote: {result.note}" if result.note else ""
    return text_result(f"{_format_state(process)}\n{_format_streams(stdout, stderr)}\nnext: {footer}", result)


class ControlArguments(InBox):
    process_id: str
    stdin: Text | None = None
    close_stdin: bool = False
    signal: str | None = None
    """TERM, INT, KILL or another. It reaches all that the command started."""


@tool("ControlProcess", read_only=False, open_world=True)
async def control_process(caller: Caller, args: ControlArguments) -> str:
    """Send input or a signal to a background command."""
    box, process = caller.box(args.box), None
    if args.stdin or args.close_stdin:
        process = await processes.write(box, args.process_id, (args.stdin or "").encode(), close=args.close_stdin)
    if args.signal:
        process = await processes.send_signal(box, args.process_id, args.signal)
    if process is None:
        raise DeskboxError("invalid_request", "Give stdin, closeStdin or signal.")
    return f"sent; the command's state: {_format_state(process)}"
