"""Routes that run commands and manage their processes."""

import base64
import codecs
import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import AliasChoices, Field, model_validator

from ...abilities.files.paths import Scope
from ...abilities.shell import commands, hints, output, processes
from ...abilities.shell.processes import Process, Size
from ...base.errors import DeskboxError
from ...box.requests import home_of
from ...guest.shared.protocol import WINDOW
from ...state.spec import MAX_DURATION_SECONDS, Environment, Label, StrictModel, SystemText
from ..routing.context import Body, Offset, WaitSeconds, box_of, scope_of, while_connected
from ..routing.streaming import NDJSON, json_events, json_line

MAX_STREAM_BYTES = 4 << 20
"""How much of stdout, and of stderr, the response to a finished command carries."""
# Enough for that many line breaks, quotes or backslashes, which take two bytes each.
_MAX_STREAM_JSON_BYTES = 2 * MAX_STREAM_BYTES

Encoding = Literal["text", "base64"]

per_box = APIRouter(tags=["shell"])


class CommandBody(Body):
    cmd: SystemText | None = Field(None, validation_alias=AliasChoices("cmd", "command"))
    """A script for the shell. It may also be named `command`."""
    argv: list[SystemText] | None = Field(None, min_length=1)
    """Instead of `cmd`: a program and its arguments, with no shell."""
    cwd: SystemText | None = None
    """Default: the workspace, except that /v1/shell/execute and /v1/shell/run start in the home folder."""
    env: Environment | None = None
    user: Label | None = None
    """A name or number, with a group after a colon if wanted. Default: the box's own user."""
    stdin: str | None = None
    encoding: Encoding = "text"
    """The encoding of `stdin` and the output. Text is UTF-8, with U+FFFD for other bytes; base64 is exact."""
    timeout: float | None = Field(None, le=MAX_DURATION_SECONDS)
    """Seconds until the command and its child processes are terminated."""
    keep_stdin_open: bool = False
    """Only for a streamed or background command. One that runs to completion gets `stdin`, then end of file."""
    pty: Size | None = None
    """Run it on a pseudo-terminal of this size. All that it prints is then `stdout`, and its input stays open."""

    @model_validator(mode="after")
    def _one_command(self) -> Self:
        if (self.cmd is None) == (self.argv is None):
            raise ValueError("give either cmd or argv")
        return self

    def command(self, default_cwd: str | None = None) -> commands.Command:
        return commands.Command(
            # An empty command does nothing, and succeeds.
            script=self.cmd if self.cmd is None or self.cmd.strip() else ":",
            argv=self.argv,
            cwd=self.cwd or default_cwd,
            env=self.env or {},
            stdin=None if self.stdin is None else decode_data(self.stdin, self.encoding),
            keep_stdin_open=self.keep_stdin_open,
            pty=self.pty,
            timeout=None if self.timeout is None else max(0, self.timeout),
        )


class ExecuteBody(CommandBody):
    timeout: float | None = Field(30, le=MAX_DURATION_SECONDS)
    """Seconds until the command and its child processes are terminated; null for no limit."""


class CommandResult(Body):
    stdout: str
    stderr: str
    exit_code: int | None
    """-1 after a timeout, and minus the signal's number if one killed it."""
    timed_out: bool
    out_of_memory: bool
    truncated: bool
    """Whether the middle of a stream over 4 MiB, or 8 MiB as JSON, was left out. The process's output route has it."""
    process_id: str
    note: str | None
    """What the network policy denied meanwhile, or how else the box has differed from the machine, and the way out."""


class StreamPage(Body):
    data: str
    next_offset: int
    skipped: int
    """Bytes before `data` that the log no longer holds."""


class ProcessOutput(Body):
    process: Process
    stdout: StreamPage
    stderr: StreamPage


class ProcessList(Body):
    processes: list[Process]


class InputBody(StrictModel):
    data: str = ""
    encoding: Encoding = "text"
    close: bool = False
    timeout: float = Field(30, gt=0, le=MAX_DURATION_SECONDS)
    """Give up when the command has read nothing for this long."""


class SignalBody(StrictModel):
    signal: str | int = "TERM"


def with_timeout_note(stderr: str, seconds: float | None) -> str:
    separator = "\n" if stderr and not stderr.endswith("\n") else ""
    return f"{stderr}{separator}Command timed out after {seconds:g}s"


def decode_data(data: str, encoding: Encoding) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True) if encoding == "base64" else data.encode()
    except ValueError as error:
        raise DeskboxError("invalid_request", f"The data is not valid {encoding}: {error}.") from None


def _encode_data(data: bytes, encoding: Encoding) -> str:
    return base64.b64encode(data).decode() if encoding == "base64" else output.decode(data)


@per_box.post("/shell/execute")
@per_box.post("/shell/run")
async def execute(request: Request, body: ExecuteBody) -> CommandResult:
    """Run a command to completion. Disconnecting terminates it."""
    scope = await scope_of(request, body.user)
    with while_connected(request):
        cwd = None if request.path_params or body.user else await home_of(scope.box)
        result = await commands.run(scope, body.command(cwd), MAX_STREAM_BYTES)
    process, streams = result.process, result.streams
    if body.encoding == "text":
        streams = [output.within_json_size(part, _MAX_STREAM_JSON_BYTES) for part in streams]
        hint = f"Get them from processes/{process.id}/output with {{}}_offset={{}}."
        stdout, stderr = (
            part.text(hint.format(name, len(part.head))) for name, part in zip(output.STREAMS, streams, strict=True)
        )
        if process.timed_out:
            stderr = with_timeout_note(stderr, body.timeout)
    else:
        stdout, stderr = (_encode_data(part.head + part.tail, "base64") for part in streams)
    return CommandResult(
        stdout=stdout,
        stderr=stderr,
        exit_code=-1 if process.timed_out else process.exit_code,
        timed_out=process.timed_out,
        out_of_memory=process.out_of_memory,
        truncated=any(part.omitted for part in streams),
        process_id=process.id,
        note=result.note,
    )


@per_box.post("/shell/stream", response_class=Response, responses={200: {"content": {NDJSON: {}}}})
async def stream(request: Request, body: CommandBody) -> Response:
    """Run a command and get all of its output as it comes, one JSON event a line. Disconnecting terminates it.

    Each has a `type`: `start` and `exit` carry `process`, `stdout` and `stderr` carry `data`, `gap` carries `stream`
    and `bytes`, `error` carries `code` and `detail`, and `alive` comes during a silence. `exit` also has a
    `note`, such as what the network policy denied meanwhile.
    """
    return await json_events(_events(await scope_of(request, body.user), body))


async def _events(scope: Scope, body: CommandBody) -> AsyncGenerator[bytes]:
    def line(kind: str, **fields: object) -> bytes:
        return json_line({"type": kind, **fields})

    denied_before = scope.box.traffic.denial_count
    process = await commands.start(scope, body.command(), paced=True)
    decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in output.STREAMS]
    offsets, tails, is_complete = [0, 0], [b"", b""], False
    try:
        yield line("start", process=process.model_dump())
        async with contextlib.aclosing(commands.follow(scope, process)) as readings:
            async for reading in readings:
                process, lines = reading.process, []
                for index, (name, chunk) in enumerate(zip(output.STREAMS, reading.chunks, strict=True)):
                    if chunk.start > offsets[index]:
                        lines.append(line("gap", stream=name, bytes=chunk.start - offsets[index]))
                    offsets[index], tails[index] = chunk.end, tails[index][-hints.TAIL_BYTES :] + chunk.data
                    is_text = body.encoding == "text"
                    if data := decoders[index].decode(chunk.data) if is_text else _encode_data(chunk.data, "base64"):
                        lines.append(line(name, data=data))
                yield b"".join(lines) or (line("alive") if process.running else b"")
        is_complete = True
        for name, decoder in zip(output.STREAMS, decoders, strict=True):
            if rest := decoder.decode(b"", final=True):
                yield line(name, data=rest)
        note = hints.note(scope.box, process, tails[0], tails[1], scope.box.traffic.hint_since(denied_before))
        yield line("exit", process=process.model_dump(), note=note)
    finally:
        if not is_complete:
            commands.abandon(scope, process)


@per_box.post("/processes", status_code=201)
async def start_process(request: Request, body: CommandBody) -> Process:
    """Start a command in the background."""
    return await commands.start(await scope_of(request, body.user), body.command())


@per_box.get("/processes")
async def list_processes(request: Request) -> ProcessList:
    """List the running commands and the last 200 that ended."""
    return ProcessList(processes=await processes.list_all(box_of(request)))


@per_box.get("/processes/{process_id}")
async def get_process(request: Request, process_id: str, wait: WaitSeconds = 0) -> Process:
    """Get a process's state, after waiting up to `wait` seconds for it to exit."""
    with while_connected(request):
        return (await processes.read(box_of(request), process_id, (0, 0), 0, wait=wait)).process


@per_box.get("/processes/{process_id}/output")
async def read_output(
    request: Request,
    process_id: str,
    stdout_offset: Offset = 0,
    stderr_offset: Offset = 0,
    wait: WaitSeconds = 0,
    limit: Annotated[int, Query(ge=output.MAX_CHARACTER_BYTES, le=WINDOW)] = WINDOW,
    encoding: Encoding = "text",
) -> ProcessOutput:
    """Read a process's output from these byte offsets, after waiting up to `wait` seconds for there to be any."""
    offsets = stdout_offset, stderr_offset
    with while_connected(request):
        process, pages = await output.pages(
            box_of(request), process_id, offsets, limit, wait=wait, eager=True, as_text=encoding == "text"
        )
    stdout, stderr = (
        StreamPage(data=_encode_data(page.data, encoding), next_offset=page.next_offset, skipped=page.skipped)
        for page in pages
    )
    return ProcessOutput(process=process, stdout=stdout, stderr=stderr)


@per_box.post("/processes/{process_id}/stdin")
async def write_input(request: Request, process_id: str, body: InputBody) -> Process:
    """Write to the stdin of a command that was started with `keep_stdin_open`."""
    data = decode_data(body.data, body.encoding)
    with while_connected(request):
        return await processes.write(box_of(request), process_id, data, close=body.close, timeout=body.timeout)


@per_box.post("/processes/{process_id}/resize")
async def resize_process(request: Request, process_id: str, body: Size) -> Process:
    """Resize the pseudo-terminal of a command that was started with `pty`."""
    return await processes.resize(box_of(request), process_id, body)


@per_box.post("/processes/{process_id}/signal")
async def signal_process(request: Request, process_id: str, body: SignalBody) -> Process:
    """Signal the command and everything that it started."""
    return await processes.send_signal(box_of(request), process_id, str(body.signal))


@per_box.delete("/processes/{process_id}")
async def cancel_process(request: Request, process_id: str) -> Process:
    """Terminate the command and everything that it started. Its output stays readable."""
    return await processes.cancel(box_of(request), process_id)
