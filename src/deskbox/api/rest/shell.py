"""Commands and processes."""

import base64
import binascii
import codecs
import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Query, Request
from pydantic import AliasChoices, Field, model_validator
from starlette.responses import Response

from ...abilities.files.paths import Scope
from ...abilities.shell import commands, output, processes
from ...abilities.shell.processes import Process, Size
from ...base.errors import DeskboxError
from ...box.requests import home_of
from ...guest.shared.protocol import WINDOW
from ...state.spec import LONGEST_SECONDS, Environment, Label, Strict, SystemText
from ..http.errors import error_event
from ..routing.context import Body, Offset, WaitSeconds, box_of, scope_of, while_connected
from ..routing.streaming import LINES, UNBUFFERED, Stream, json_line

LARGEST_STREAM = 4 << 20
"""How much of each stream a finished command's answer carries."""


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
    """That of `stdin` and of the output. Text is UTF-8, with U+FFFD for other bytes; base64 is exact."""
    timeout: float | None = Field(None, le=LONGEST_SECONDS)
    """Seconds until the command and all that it started are ended."""
    keep_stdin_open: bool = False
    """For a stream or a background command. One that is run to its end gets `stdin`, and then the end of input."""
    pty: Size | None = None
    """Run it on a pseudo-terminal of this size. All that it prints is then `stdout`, and its input stays open."""

    @model_validator(mode="after")
    def _one_command(self) -> Self:
        if (self.cmd is None) == (self.argv is None):
            raise ValueError("give either cmd or argv")
        return self

    def command(self, default_cwd: str | None = None) -> commands.Command:
        return commands.Command(
            # Agent Sandbox runs an empty command, and succeeds.
            script=self.cmd if self.cmd is None or self.cmd.strip() else ":",
            argv=self.argv,
            cwd=self.cwd or default_cwd,
            env=self.env or {},
            stdin=None if self.stdin is None else decoded(self.stdin, self.encoding),
            keep_stdin_open=self.keep_stdin_open,
            pty=self.pty,
            timeout=None if self.timeout is None else max(0, self.timeout),
        )


class ExecuteBody(CommandBody):
    timeout: float | None = Field(30, le=LONGEST_SECONDS)
    """Seconds until the command and all that it started are ended; null for no limit."""


class Executed(Body):
    stdout: str
    stderr: str
    exit_code: int | None
    """-1 after a timeout, and minus the signal's number if one killed it."""
    timed_out: bool
    out_of_memory: bool
    truncated: bool
    """A stream of over 4 MiB lost its middle, which the process's output route has."""
    process_id: str
    note: str | None
    """What the network policy denied meanwhile, and how to ask for it."""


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


class InputBody(Strict):
    data: str = ""
    encoding: Encoding = "text"
    close: bool = False
    timeout: float = Field(30, gt=0, le=LONGEST_SECONDS)
    """Give up when the command has read nothing for this long."""


class SignalBody(Strict):
    signal: str | int = "TERM"


def with_timeout_note(stderr: str, seconds: float | None) -> str:
    """Appends a line to a command's stderr that says that it timed out."""
    separator = "\n" if stderr and not stderr.endswith("\n") else ""
    return f"{stderr}{separator}Command timed out after {seconds:g}s"


def decoded(data: str, encoding: Encoding) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True) if encoding == "base64" else data.encode()
    except (binascii.Error, ValueError) as error:
        raise DeskboxError("invalid_request", f"The data is not valid {encoding}: {error}.") from None


def _encoded(data: bytes, encoding: Encoding) -> str:
    return base64.b64encode(data).decode() if encoding == "base64" else output.decode(data)


@per_box.post("/shell/execute", response_model=Executed)
@per_box.post("/shell/run", response_model=Executed)
async def execute(request: Request, body: ExecuteBody) -> Response:
    """Run a command to its end. Hanging up ends it."""
    scope = await scope_of(request, body.user)
    with while_connected(request):
        cwd = None if request.path_params or body.user else await home_of(scope.box)
        result = await commands.run(scope, body.command(cwd), LARGEST_STREAM)
    process = result.process
    if body.encoding == "text":
        hint = f"Get them from processes/{process.id}/output with {{}}_offset={{}}."
        stdout, stderr = (
            part.text(hint.format(name, len(part.head)))
            for name, part in zip(output.STREAMS, result.streams, strict=True)
        )
        if process.timed_out:
            stderr = with_timeout_note(stderr, body.timeout)
    else:
        stdout, stderr = (_encoded(part.head + part.tail, "base64") for part in result.streams)
    answer = Executed(
        stdout=stdout,
        stderr=stderr,
        exit_code=-1 if process.timed_out else process.exit_code,
        timed_out=process.timed_out,
        out_of_memory=process.out_of_memory,
        truncated=any(part.omitted for part in result.streams),
        process_id=process.id,
        note=result.blocked,
    )
    return Response(Executed.__pydantic_serializer__.to_json(answer), media_type="application/json")


@per_box.post("/shell/stream", response_class=Response, responses={200: {"content": {LINES: {}}}})
async def stream(request: Request, body: CommandBody) -> Response:
    """Run a command and get all of its output as it comes, one JSON event a line. Hanging up ends it.

    Each has a `type`: `start` and `exit` carry `process`, `stdout` and `stderr` carry `data`, `gap` carries `stream`
    and `bytes`, `error` carries `code` and `detail`, and `alive` comes during a silence. `exit` also has a
    `note` of what the network policy denied meanwhile.
    """
    events = _events(await scope_of(request, body.user), body)
    return await Stream.of(events, LINES, UNBUFFERED)


async def _events(scope: Scope, body: CommandBody) -> AsyncGenerator[bytes]:
    def line(kind: str, **fields: object) -> bytes:
        return json_line({"type": kind, **fields})

    mark = scope.box.traffic.denied
    process = await commands.start(scope, body.command(), paced=True)
    decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in output.STREAMS]
    offsets, has_all = [0, 0], False
    try:
        yield line("start", process=process.model_dump())
        async with contextlib.aclosing(commands.follow(scope, process)) as readings:
            async for reading in readings:
                process, lines = reading.process, []
                for index, (name, piece) in enumerate(zip(output.STREAMS, reading.pieces, strict=True)):
                    if piece.start > offsets[index]:
                        lines.append(line("gap", stream=name, bytes=piece.start - offsets[index]))
                    offsets[index] = piece.end
                    if (
                        data := decoders[index].decode(piece.data)
                        if body.encoding == "text"
                        else _encoded(piece.data, "base64")
                    ):
                        lines.append(line(name, data=data))
                yield b"".join(lines) or line("alive") * process.running
        has_all = True
        for name, decoder in zip(output.STREAMS, decoders, strict=True):
            if rest := decoder.decode(b"", final=True):
                yield line(name, data=rest)
        yield line("exit", process=process.model_dump(), note=scope.box.traffic.note_since(mark))
    except DeskboxError as error:
        yield json_line(error_event(error))
    finally:
        if not has_all:
            commands.abandon(scope, process)


@per_box.post("/processes", status_code=201)
async def start_process(request: Request, body: CommandBody) -> Process:
    """Start a command in the background."""
    return await commands.start(await scope_of(request, body.user), body.command())


@per_box.get("/processes")
async def list_processes(request: Request) -> ProcessList:
    """The running commands and the last 200 that ended."""
    return ProcessList(processes=await processes.list_all(box_of(request)))


@per_box.get("/processes/{process_id}")
async def get_process(request: Request, process_id: str, wait: WaitSeconds = 0) -> Process:
    """Its state, after waiting up to `wait` seconds for it to end."""
    with while_connected(request):
        return (await processes.read(box_of(request), process_id, (0, 0), 0, wait=wait)).process


@per_box.get("/processes/{process_id}/output")
async def read_output(
    request: Request,
    process_id: str,
    stdout_offset: Offset = 0,
    stderr_offset: Offset = 0,
    wait: WaitSeconds = 0,
    limit: Annotated[int, Query(ge=output.LONGEST_CHARACTER, le=WINDOW)] = WINDOW,
    encoding: Encoding = "text",
) -> ProcessOutput:
    """Output from these byte offsets on, after waiting up to `wait` seconds for there to be any."""
    offsets = stdout_offset, stderr_offset
    with while_connected(request):
        process, pages = await output.pages(
            box_of(request), process_id, offsets, limit, wait=wait, eager=True, as_text=encoding == "text"
        )
    stdout, stderr = (
        StreamPage(data=_encoded(page.data, encoding), next_offset=page.next_offset, skipped=page.skipped)
        for page in pages
    )
    return ProcessOutput(process=process, stdout=stdout, stderr=stderr)


@per_box.post("/processes/{process_id}/stdin")
async def write_input(request: Request, process_id: str, body: InputBody) -> Process:
    """For a command started with `keep_stdin_open`."""
    data = decoded(body.data, body.encoding)
    with while_connected(request):
        return await processes.write(box_of(request), process_id, data, close=body.close, timeout=body.timeout)


@per_box.post("/processes/{process_id}/resize")
async def resize_process(request: Request, process_id: str, body: Size) -> Process:
    """For a command started with `pty`."""
    return await processes.resize(box_of(request), process_id, body)


@per_box.post("/processes/{process_id}/signal")
async def signal_process(request: Request, process_id: str, body: SignalBody) -> Process:
    """Signal the command and everything that it started."""
    return await processes.send_signal(box_of(request), process_id, str(body.signal))


@per_box.delete("/processes/{process_id}")
async def cancel_process(request: Request, process_id: str) -> Process:
    """End the command and everything that it started. Its output stays readable."""
    return await processes.cancel(box_of(request), process_id)
