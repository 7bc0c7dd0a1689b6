"""The MCP tools that run commands and manage their processes."""

import asyncio
import functools
import signal
from collections.abc import Callable
from typing import Annotated, TypeVar

from mcp import types
from pydantic import Field

from ...abilities.budget import Budget
from ...abilities.readable import fitting, rendering
from ...abilities.shell import commands, hints, output, processes
from ...abilities.shell.output import Excerpt, Page, ToText
from ...abilities.shell.processes import Process
from ...abilities.text import ellipsize, printable
from ...base.errors import DeskboxError
from ...box.box import Box
from ...guest.shared.protocol import WINDOW
from ...state.spec import MAX_DURATION_SECONDS, Environment, SystemText, Text
from .schemas import Connection, Variant
from .tool import AcceptJsonText, Caller, InBox, ToolModel, ToolResult, text_result, tool, with_note

DEFAULT_TIMEOUT = 30
# Some clients give up on any call after 60 s.
MAX_WAIT_SECONDS = 50
_OUT_OF_MEMORY = "out of memory: the box reached its limit, and the kernel killed a process"
# Far more than a result holds, as thousands of frames of a progress bar come down to one line.
_FETCHED_BYTES = 2 * WINDOW
_STATUS_BYTES, _STATUS_CHARS = 2048, 200

_Fitted = TypeVar("_Fitted")


class ExecArguments(InBox):
    command: SystemText
    cwd: SystemText | None = None
    """Default: the workspace."""
    timeout_seconds: int = Field(0, le=MAX_DURATION_SECONDS)
    """Kill it after this long. Without one, a slow command goes on in the background."""
    env: Annotated[Environment, AcceptJsonText] = Field(default_factory=dict)
    stdin: Text | None = None
    background: bool = False
    """Return a processId at once, as for a server."""
    keep_stdin_open: bool = False
    """In the background: let ControlProcess send more input."""


class ExecResult(ToolModel):
    cwd: str
    exit_code: int | None = None
    stdout: str
    stderr: str
    error: str | None = None
    process_id: str | None = None
    note: str | None = None


def _without_process_tools(connection: Connection) -> Variant | None:
    if "ReadProcess" in connection.tools:
        return None
    descriptions = {
        "timeoutSeconds": f"Default: {DEFAULT_TIMEOUT}, or none in the background.",
        "background": "Return at once, as for a server. Redirect its output to a file to read it.",
    }
    return Variant(without_arguments=["keepStdinOpen"], argument_descriptions=descriptions)


@tool("ExecCommand", read_only=False, result=ExecResult, open_world=True, variant=_without_process_tools)
async def exec_command(caller: Caller, args: ExecArguments) -> types.CallToolResult:
    """Run a shell command in your Linux box, where sudo works. Each call has a fresh shell; files and installs
    persist. Long output is cut to its head and tail."""
    scope, can_follow = await caller.scope(args.box), "ReadProcess" in caller.tools
    timeout = args.timeout_seconds if args.timeout_seconds > 0 else None
    if not (timeout or args.background or can_follow):  # nothing could read or stop it later
        timeout = DEFAULT_TIMEOUT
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
        text = f"started in the background, processId={started.id}" + "\nFollow it with ReadProcess." * can_follow
        return text_result(text, ExecResult(cwd=started.cwd, stdout="", stderr="", process_id=started.id))
    process_id, wait = processes.new_id(), None if timeout else caller.boxes.settings.background_after_seconds
    _report_latest_line(caller, scope.box, process_id)
    fetched = max(_FETCHED_BYTES, caller.max_output_chars)
    result = await commands.run(scope, command, fetched, wait=wait, process_id=process_id)
    size, budget = sum(result.process.sizes), caller.budget.sent_twice()
    return await _in_thread_if_large(size, budget, lambda: _exec_result(result, timeout, budget, can_follow))


def _exec_result(
    result: commands.Result, timeout: int | None, budget: Budget, can_follow: bool
) -> types.CallToolResult:
    process, streams, notes = result.process, result.streams, []
    if process.running:
        streams = [fitting.without_unfinished_end(stream) for stream in streams]
        notes.append(
            f"It goes on in the background. Wait for it with ReadProcess: processId={process.id}, "
            f"stdoutOffset={streams[0].size}, stderrOffset={streams[1].size}, waitSeconds={MAX_WAIT_SECONDS}. "
            "ControlProcess can end it."
        )

    def shown(to_text: ToText) -> tuple[str, str, bool]:
        parts = fitting.fit_excerpts(streams, budget, to_text)
        stdout, stderr = (
            part.text(_how_to_read_on(process, name, part, can_follow), to_text)
            for name, part in zip(output.STREAMS, parts, strict=True)
        )
        if result.note:
            stderr = f"{stderr}\n[{result.note}]" if stderr else f"[{result.note}]"
        return stdout, stderr, any(part.omitted for part in parts)

    stdout, stderr, is_cut = shown(rendering.render)
    code, problem = _exit_code(process), _problem(process, timeout)
    text = f"{'running' if process.running else f'exitCode={code}'}\n{_format_streams(stdout, stderr)}"
    if problem or code:
        text += f"\nerror: {problem or f'exit status {code}'}"
    if any(rendering.has_controls(stream.head + stream.tail) for stream in streams):
        if can_follow:
            notes.append(
                f"Shown as a terminal would. For the exact text: ReadProcess processId={process.id}, raw=true."
            )
        else:  # the structured result is then the only place for the exact text
            stdout, stderr, is_cut = shown(output.decode)
    note, handle = " ".join(notes) or None, process.id if is_cut or notes else None
    fields = ExecResult(
        cwd=process.cwd, exit_code=code, stdout=stdout, stderr=stderr, error=problem, process_id=handle, note=note
    )
    return text_result(with_note(text, note), fields)


def _how_to_read_on(process: Process, stream: str, part: Excerpt, can_follow: bool) -> str:
    if not can_follow:
        return "To read it all, redirect the output to a file."
    return f"Get them with ReadProcess: processId={process.id}, {stream}Offset={len(part.head)}."


async def _in_thread_if_large(size: int, budget: Budget, work: Callable[[], _Fitted]) -> _Fitted:
    """Rendering megabytes would hold up the server's other work, and a thread would slow down `echo`."""
    return work() if size <= budget.size else await asyncio.to_thread(work)


def _report_latest_line(caller: Caller, box: Box, process_id: str) -> None:
    if caller.progress:
        caller.progress.status = functools.partial(_latest_line, box, process_id)


async def _latest_line(box: Box, process_id: str) -> str:
    """Returns the last line of each stream, as either may be the one that tells how far the command is."""
    texts = (rendering.render(tail).strip() for tail in await output.tails(box, process_id, _STATUS_BYTES))
    return " | ".join(ellipsize(printable(text.rpartition("\n")[2], " "), _STATUS_CHARS) for text in texts if text)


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
    """Stop waiting at any new output."""
    raw: bool = False
    """Keep escape codes and overwritten text."""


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
    """Get a background command's state and output, or output that was cut. Pass back the byte offsets that it returns
    to get only what is new."""
    box = caller.box(args.box)
    if not args.process_id:
        listed = await processes.list_all(box)
        shown = [process for process in listed if process.running or process in listed[-20:]]
        return "\n".join(f"{p.id} {_format_state(p)}: {p.command[:100]!r}" for p in shown) or "no commands have run"
    budget, wait = caller.budget.sent_twice(), min(args.wait_seconds, MAX_WAIT_SECONDS)
    offsets, to_text = (args.stdout_offset, args.stderr_offset), output.decode if args.raw else rendering.render
    _report_latest_line(caller, box, args.process_id)
    process, fetched = await output.pages(
        box, args.process_id, offsets, WINDOW, wait=wait, eager=args.until_output, as_text=True
    )

    def fit() -> tuple[list[Page], list[str]]:
        pages = fitting.fit_pages(fetched, budget, to_text, is_growing=process.running and not args.raw)
        lost = (f"[{page.skipped} bytes are no longer kept]\n" if page.skipped else "" for page in pages)
        return pages, [before + to_text(page.data) for before, page in zip(lost, pages, strict=True)]

    pages, (stdout, stderr) = await _in_thread_if_large(sum(len(page.data) for page in fetched), budget, fit)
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
