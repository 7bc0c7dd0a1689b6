"""Running commands: to the end, as a stream, or in the background."""

import dataclasses
from collections.abc import AsyncGenerator, Mapping, Sequence

from ...base.errors import DeskboxError
from ...box.audit import Event
from ...box.requests import TIMEOUT, ErrorTranslator, call, open_request
from ...guest.shared.protocol import CHUNK, WINDOW, GuestError
from ...guest.shared.requests import PROCESS_RUN, PROCESS_START, ProcessStart
from ...state.spec import MAX_DURATION_SECONDS
from .. import HEARTBEAT
from ..files.paths import Scope
from . import hints, output, processes
from .output import Excerpt
from .processes import OutputRead, Process, Size


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command:
    """Either a script for the shell or a program's arguments."""

    script: str | None = None
    argv: Sequence[str] | None = None
    cwd: str | None = None
    """Default: the workspace."""
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    stdin: bytes | None = None
    keep_stdin_open: bool = False
    timeout: float | None = None
    pty: Size | None = None
    """Runs the command on a pseudo-terminal of this size, whose raw bytes are its input and its stdout."""
    tag: str | None = None
    memo: str = ""
    """Text that the box stores with `tag` while the command runs, for whoever started it."""


@dataclasses.dataclass(frozen=True)
class Result:
    process: Process
    streams: list[Excerpt]
    note: str | None
    """What the network policy denied meanwhile, or how else the box has differed from the machine, and the way out."""


async def run(
    scope: Scope, command: Command, budget: int, *, wait: float | None = None, process_id: str | None = None
) -> Result:
    """Runs a command to its end, and returns up to `budget` bytes of each stream. Cancelling terminates it.

    One that still runs after `wait` seconds goes on in the background, and the result has its output so far.
    """
    if command.pty and command.stdin:
        raise DeskboxError("invalid_request", "To type into a PTY, stream the command or start it in the background.")
    if command.keep_stdin_open:  # the caller gets no handle to write to before the end
        command = dataclasses.replace(command, keep_stdin_open=False)
    limit = command.timeout if wait is None else wait
    timeout = None if limit is None else limit + TIMEOUT
    mark = scope.box.traffic.denial_count
    request = PROCESS_RUN(**_args(scope, command, process_id), inline=min(budget, WINDOW), wait=wait)
    audit, explain = Event.of_command(request), _explainer(scope, command)
    async with open_request(scope.box, request, audit=audit, timeout=timeout, explain=explain) as channel:
        if command.stdin:
            await channel.send(command.stdin)
            channel.end()
        first = OutputRead.of(*await channel.result())
    denials = scope.box.traffic.hint_since(mark)
    if all(len(piece.data) == size for piece, size in zip(first.chunks, first.process.sizes, strict=True)):
        streams = [Excerpt(piece.data) for piece in first.chunks]
    else:
        streams = await output.excerpts(scope.box, first, (budget, budget))
    stdout, stderr = (stream.tail or stream.head for stream in streams)
    return Result(first.process, streams, hints.note(scope.box, first.process, stdout, stderr, denials))


async def start(scope: Scope, command: Command, *, paced: bool = False) -> Process:
    """Starts a command in the background. A `paced` one is blocked while its reader is behind, to lose no output."""
    if (command.keep_stdin_open or command.pty) and command.stdin:
        process = await start(scope, dataclasses.replace(command, stdin=None), paced=paced)
        writing = processes.write(scope.box, process.id, command.stdin, close=False, timeout=MAX_DURATION_SECONDS)
        scope.box.tasks.spawn(writing, quiet=True)
        return process
    args, explain = _args(scope, command), _explainer(scope, command)
    args["paced"] = paced
    request, stdin = PROCESS_START(**args), command.stdin or None
    return await call(scope.box, request, Process, stdin, audit=Event.of_command(request), explain=explain)


async def follow(
    scope: Scope, process: Process, offsets: tuple[int, int] = (0, 0), *, pacing: bool = True
) -> AsyncGenerator[OutputRead]:
    """Yields all of a process's output as it comes. The last reading has its exit code."""
    final_sizes = None
    while True:
        with scope.box.folders.in_foreground():
            reading = await processes.read(
                scope.box, process.id, offsets, CHUNK, wait=HEARTBEAT, eager=True, pacing=pacing
            )
        yield reading
        offsets = reading.chunks[0].end, reading.chunks[1].end
        if not reading.process.running:
            # A background child may go on writing for ever, and is not waited for.
            final_sizes = final_sizes or reading.process.sizes
            if offsets[0] >= final_sizes[0] and offsets[1] >= final_sizes[1]:
                return
        await scope.box.require_running()


def abandon(scope: Scope, process: Process) -> None:
    """Terminates a streamed command whose reader has gone and frees its buffers, unless the server is shutting down."""
    if scope.box.state == "running" and not scope.box.tasks.closing:
        scope.box.tasks.spawn(processes.cancel(scope.box, process.id, reader_left=True), quiet=True)


def release(scope: Scope, process: Process) -> None:
    """Lets a paced command continue without its reader."""
    if scope.box.instance and not scope.box.tasks.closing:
        scope.box.tasks.spawn(processes.release(scope.box, process.id), quiet=True)


def _cwd(scope: Scope, command: Command) -> str:
    return scope.absolute(command.cwd) if command.cwd else scope.workspace


def _args(scope: Scope, command: Command, process_id: str | None = None) -> ProcessStart:
    if not (command.argv or (command.script or "").strip()):
        raise DeskboxError("invalid_request", "command is required")
    args: ProcessStart = {
        "id": process_id or processes.new_id(),
        "cwd": _cwd(scope, command),
        "root": scope.root,
        "user": scope.user,
        "env": dict(command.env),
        "stdin": "open" if command.keep_stdin_open and not command.pty else "given" if command.stdin else "none",
        "pty": (command.pty.cols, command.pty.rows) if command.pty else None,
        "tag": command.tag,
        "memo": command.memo,
        "timeout": command.timeout,
    }
    if command.argv:
        args["argv"] = command.argv
    else:
        args["command"] = command.script or ""
    return args


def _explainer(scope: Scope, command: Command) -> ErrorTranslator:
    def explain(error: GuestError) -> DeskboxError | None:
        code, cwd, name = "cannot_run", _cwd(scope, command), str(error)
        match error.code:
            case "outside_workspace":
                return scope.escapes(command.cwd or cwd)
            case "no_cwd":
                message = f"Cannot run in {cwd}: there is no such directory. Create it, or set cwd."
            case "closed_cwd":
                code, message = "permission_denied", f"Cannot run in {cwd}: permission denied. Set another cwd."
            case "not_executable":
                code = "permission_denied"
                message = f"Cannot run {name!r}: permission denied. It is not an executable file."
            case "no_program" if command.argv and name == command.argv[0]:
                message = f"The box has no program {name!r}. Install it, or give its path."
            case "no_program":
                message = f"The box has no shell {name!r}. Set SANDBOX_SHELL to one it has."
            case "too_many_commands":
                code = "too_many_commands"
                message = f"The box runs {error} commands already. End one, or raise DESKBOX_MAX_COMMANDS."
            case _:
                return None
        return DeskboxError(code, message)

    return explain
