"""Commands that are under way: in the background, or streaming their output."""

import base64
import contextlib
import os
import signal as signals
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Unpack

from ...base.errors import DeskboxError
from .. import models
from ..exceptions import TimedOutError, error_of, specific
from ..http import lost
from ..options import AnyPath, CommandOptions, only
from ..primitives import AsyncContent, async_chunks, async_shielded
from ..responses import read_as
from ..results import MAX_OUTPUT, Capture, CommandResult, Output, StreamName
from .connection import AsyncConnection, AsyncResponse
from .resource import SLOW, AsyncPart

Command = str | Sequence[AnyPath]
"""A script for the shell, or a program and its arguments."""

COMMAND_SECONDS = 600

_STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")
_POLL_SECONDS = 30
# Small enough for a server whose cap on a request is at its least.
_INPUT_PIECE = 512 << 10


class AsyncProcess(AsyncPart):
    """A command in a box. It runs on whatever becomes of this object."""

    def __init__(self, connection: AsyncConnection, box: str, info: models.ProcessInfo) -> None:
        super().__init__(connection, box=box, process_id=info.id)
        self.id = info.id
        self.info = info
        """As it was last seen."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.info.command[:60]!r}>"

    async def poll(self, wait: float = 0) -> int | None:
        """Its exit code, or None if it still runs after `wait` seconds."""
        self.info = await self._one(models.ProcessInfo, "GET …/processes/{process_id}", wait=wait, _wait=wait)
        return self.info.exit_code

    async def wait(self, timeout: float | None = COMMAND_SECONDS, *, max_output: int = MAX_OUTPUT) -> CommandResult:
        """Its result, with the output from the start. Raises TimedOutError, and leaves it running, after `timeout`."""
        return await self.stream(timeout, max_output=max_output).wait()

    def stream(self, timeout: float | None = COMMAND_SECONDS, *, max_output: int = MAX_OUTPUT) -> "AsyncOutputStream":
        """Its output from the start, as it comes. Raises TimedOutError, and leaves it running, after `timeout`."""
        return AsyncOutputStream(self, None, timeout, max_output)

    async def write(self, data: AsyncContent, *, timeout: float = 30) -> None:
        """To one that has `keep_stdin_open`. Gives up when it has read nothing for `timeout` seconds."""
        async for chunk in async_chunks(data):
            for start in range(0, len(chunk), _INPUT_PIECE):
                piece = _encoded(chunk[start : start + _INPUT_PIECE])
                route = "POST …/processes/{process_id}/stdin"
                await self._json(route, data=piece, encoding="base64", timeout=timeout, _wait=timeout + SLOW)

    async def close_stdin(self) -> None:
        await self._json("POST …/processes/{process_id}/stdin", close=True)

    async def signal(self, signal: str | int | signals.Signals = "TERM") -> None:
        """To the command and everything that it started."""
        name = signal.name if isinstance(signal, signals.Signals) else signal  # the numbers differ between systems
        self.info = await self._one(models.ProcessInfo, "POST …/processes/{process_id}/signal", signal=name)

    async def resize(self, cols: int, rows: int) -> None:
        """For one that has a `pty`."""
        await self._json("POST …/processes/{process_id}/resize", cols=cols, rows=rows)

    async def kill(self) -> None:
        """Ends it and everything that it started, with SIGTERM first. Its output stays readable."""
        self.info = await self._one(models.ProcessInfo, "DELETE …/processes/{process_id}")

    async def _page(self, offsets: Sequence[int], wait: float) -> models.ProcessOutput:
        page = await self._one(
            models.ProcessOutput,
            "GET …/processes/{process_id}/output",
            stdout_offset=offsets[0],
            stderr_offset=offsets[1],
            encoding="base64",
            wait=wait,
            _wait=wait,
        )
        self.info = page.process
        return page


class AsyncOutputStream:
    """A command's output as it comes. Iterate over it, or wait for the result, or do one and then the other."""

    def __init__(
        self, process: AsyncProcess, events: AsyncIterator[models.Json] | None, timeout: float | None, max_output: int
    ) -> None:
        self.process = process
        """For its input and signals."""
        self._captures = {name: Capture(name, max_output) for name in _STREAMS}
        self._note: str | None = None
        self._has_ended = False
        self._offsets = dict.fromkeys(_STREAMS, 0)
        self._pieces = self._polled(timeout) if events is None else self._pushed(events)

    def __aiter__(self) -> AsyncIterator[Output]:
        return self._pieces

    async def lines(self) -> AsyncGenerator[Output]:
        """The same, a line at a time, with its line break. One of over 1 MiB comes in pieces."""
        rest = dict.fromkeys(_STREAMS, b"")
        async for output in self:
            *whole, rest[output.stream] = (rest[output.stream] + output.data).split(b"\n")
            lines = [line + b"\n" for line in whole]
            if len(rest[output.stream]) > 1 << 20:
                lines.append(rest[output.stream])
                rest[output.stream] = b""
            for line in lines:
                yield Output(output.stream, line, line.decode(errors="replace"))
        for name, line in rest.items():
            if line:
                yield Output(name, line, line.decode(errors="replace"))

    async def wait(self) -> CommandResult:
        """Reads to the end. The result also has the output that was iterated over."""
        async for _ in self:
            pass
        info, (stdout, stderr) = self.process.info, self._captures.values()
        if not self._has_ended or info.exit_code is None:
            raise DeskboxError("outcome_unknown", "This stream was cut short. Wait for its process instead.")
        return CommandResult(
            command=info.command,
            exit_code=-1 if info.timed_out else info.exit_code,
            stdout_bytes=stdout.value(),
            stderr_bytes=stderr.value(),
            timed_out=info.timed_out,
            out_of_memory=info.out_of_memory,
            truncated=stdout.truncated or stderr.truncated,
            process_id=info.id,
            note=self._note,
        )

    def _hung_up(self) -> None:
        """The server now ends the command, and its log has what was not read."""
        if not self._has_ended:
            self._pieces = self._polled(COMMAND_SECONDS)

    async def _pushed(self, events: AsyncIterator[models.Json]) -> AsyncGenerator[Output]:
        async for event in events:
            match event["type"]:
                case "stdout" | "stderr":
                    data = base64.b64decode(event["data"])
                    self._offsets[event["type"]] += len(data)
                    yield self._captures[event["type"]].add(data)
                case "gap":
                    self._offsets[event["stream"]] += event["bytes"]
                    self._captures[event["stream"]].truncated = True
                case "exit":
                    self.process.info, self._note = read_as(models.ProcessInfo, event["process"]), event.get("note")
                    for output in self._end():
                        yield output
                case "error":
                    raise error_of(event["code"], event["detail"])
        if not self._has_ended:
            raise specific(lost(EOFError()))

    async def _polled(self, timeout: float | None) -> AsyncGenerator[Output]:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        offsets, final_sizes = [*self._offsets.values()], None
        while final_sizes is None or offsets[0] < final_sizes[0] or offsets[1] < final_sizes[1]:
            page = await self.process._page(offsets, max(0, min(_POLL_SECONDS, deadline - time.monotonic())))
            parts = page.stdout, page.stderr
            offsets = [part.next_offset for part in parts]
            for capture, part in zip(self._captures.values(), parts, strict=True):
                capture.truncated |= part.skipped > 0
                if part.data:
                    yield capture.add(base64.b64decode(part.data))
            if page.process.exit_code is not None:
                # A child in the background may go on writing for ever, and is not waited for.
                final_sizes = final_sizes or (page.process.stdout_bytes, page.process.stderr_bytes)
            elif time.monotonic() >= deadline:
                raise TimedOutError("timeout", f"The command still runs after {timeout:g} s. Wait again, or kill it.")
        for output in self._end():
            yield output

    def _end(self) -> list[Output]:
        self._has_ended = True
        return [output for capture in self._captures.values() for output in capture.unfinished()]


class AsyncProcesses(AsyncPart):
    """A box's commands, whoever started them."""

    async def get(self, process_id: str) -> AsyncProcess:
        return self._handle(await self._one(models.ProcessInfo, "GET …/processes/{process_id}", process_id=process_id))

    async def list(self) -> list[AsyncProcess]:
        """Those that run, and the last 200 that ended."""
        return [self._handle(info) for info in await self._many(models.ProcessInfo, "processes", "GET …/processes")]

    async def _spawn(
        self,
        command: Command,
        stdin: AsyncContent | None,
        keep_stdin_open: bool,
        timeout: float | None,
        **options: Unpack[CommandOptions],
    ) -> AsyncProcess:
        fields = _fields(command, stdin, keep_stdin_open, timeout)
        process = self._handle(
            await self._one(models.ProcessInfo, "POST …/processes", **fields, **only(CommandOptions, options))
        )
        if stdin is not None and "stdin" not in fields:
            try:
                await self._feed(process, stdin, keep_stdin_open, timeout)
            except BaseException:
                await _abandon(process)  # it would take half of its input for the whole
                raise
        return process

    async def _feed(self, process: AsyncProcess, stdin: AsyncContent, keep_open: bool, timeout: float | None) -> None:
        try:
            await process.write(stdin, timeout=(timeout or 0) + SLOW)
            if not (keep_open or process.info.pty):
                await process.close_stdin()
        except DeskboxError as error:
            if error.code != "stdin_closed":  # it need not read all, as `head` does not
                raise

    @contextlib.asynccontextmanager
    async def _stream(
        self,
        command: Command,
        stdin: AsyncContent | None,
        keep_stdin_open: bool,
        timeout: float | None,
        max_output: int,
        **options: Unpack[CommandOptions],
    ) -> AsyncGenerator[AsyncOutputStream]:
        if keep_stdin_open or not (stdin is None or _fits(stdin)):
            # The server holds a streamed command back while nobody reads, and we cannot read while we write.
            process = await self._spawn(command, stdin, keep_stdin_open, timeout, **options)
            try:
                yield process.stream(None, max_output=max_output)
            finally:
                await _abandon(process)
            return
        fields = _fields(command, stdin, False, timeout)
        async with self._open("POST …/shell/stream", **fields, **only(CommandOptions, options)) as response:
            stream = await self._started(response, max_output)
            try:
                yield stream
            finally:
                stream._hung_up()

    async def _started(self, response: AsyncResponse, max_output: int) -> AsyncOutputStream:
        events = response.events()
        first: models.Json = await anext(events, {})
        return AsyncOutputStream(
            self._handle(read_as(models.ProcessInfo, first.get("process"))), events, None, max_output
        )

    def _handle(self, info: models.ProcessInfo) -> AsyncProcess:
        return AsyncProcess(self._connection, self._names["box"], info)


async def _abandon(process: AsyncProcess) -> None:
    if process.info.exit_code is None:
        with async_shielded(), contextlib.suppress(DeskboxError):
            await process.kill()


def _fits(stdin: AsyncContent) -> bool:
    """Whether it goes in the request that starts the command."""
    return isinstance(stdin, str | bytes) and len(stdin) <= _INPUT_PIECE // 4


def _fields(command: Command, stdin: AsyncContent | None, keep_stdin_open: bool, timeout: float | None) -> models.Json:
    fields: models.Json = (
        {"cmd": command} if isinstance(command, str) else {"argv": [os.fspath(word) for word in command]}
    )
    if isinstance(stdin, str | bytes) and _fits(stdin) and not keep_stdin_open:
        fields["stdin"] = _encoded(stdin.encode() if isinstance(stdin, str) else stdin)
    elif stdin is not None:
        keep_stdin_open = True
    return fields | {"encoding": "base64", "keep_stdin_open": keep_stdin_open, "timeout": timeout}


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
