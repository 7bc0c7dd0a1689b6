"""Commands that are under way: in the background, or streaming their output."""

import base64
import contextlib
import signal as signals
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from ...base.errors import DeskboxError
from .. import models
from ..encoding import STDIN_CHUNK_BYTES, stream_ended_early, to_base64
from ..exceptions import TimedOutError
from ..primitives import AsyncContent, async_chunks, async_shielded
from ..responses import parse_response
from ..results import MAX_OUTPUT_BYTES, Capture, CommandResult, Output, StreamName
from .connection import AsyncConnection
from .resource import LONG_POLL_SECONDS, SLOW_CALL_TIMEOUT, AsyncResource

COMMAND_TIMEOUT = 600

_STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")
_MAX_LINE_BYTES = 1 << 20


class AsyncProcess(AsyncResource):
    """A command in a box. It keeps running whatever becomes of this object."""

    def __init__(self, connection: AsyncConnection, box: str, info: models.ProcessInfo) -> None:
        super().__init__(connection, box=box, process_id=info.id)
        self.id = info.id
        self.info = info
        """The process as it was last seen."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.info.command[:60]!r}>"

    async def poll(self, wait: float = 0) -> int | None:
        """Returns the exit code, or None if the command is still running after `wait` seconds."""
        self.info = await self._model(models.ProcessInfo, "GET …/processes/{process_id}", wait=wait, _wait=wait)
        return self.info.exit_code

    async def wait(
        self, timeout: float | None = COMMAND_TIMEOUT, *, max_output: int = MAX_OUTPUT_BYTES
    ) -> CommandResult:
        """Waits for the result, with all output. After `timeout` it raises TimedOutError; the command runs on."""
        return await self.stream(timeout, max_output=max_output).wait()

    def stream(
        self, timeout: float | None = COMMAND_TIMEOUT, *, max_output: int = MAX_OUTPUT_BYTES
    ) -> "AsyncOutputStream":
        """Streams the output from its start. After `timeout` it raises TimedOutError; the command runs on."""
        return AsyncOutputStream(self, None, timeout, max_output)

    async def write(self, data: AsyncContent, *, timeout: float = 30) -> None:
        """Writes to stdin, which needs `keep_stdin_open`. Fails if nothing is read for `timeout` seconds."""
        async for chunk in async_chunks(data):
            for start in range(0, len(chunk), STDIN_CHUNK_BYTES):
                encoded = to_base64(chunk[start : start + STDIN_CHUNK_BYTES])
                route = "POST …/processes/{process_id}/stdin"
                await self._json(
                    route, data=encoded, encoding="base64", timeout=timeout, _wait=timeout + SLOW_CALL_TIMEOUT
                )

    async def close_stdin(self) -> None:
        await self._json("POST …/processes/{process_id}/stdin", close=True)

    async def signal(self, signal: str | int | signals.Signals = "TERM") -> None:
        """Sends a signal to the command and to everything that it started."""
        name = signal.name if isinstance(signal, signals.Signals) else signal  # the numbers differ between systems
        self.info = await self._model(models.ProcessInfo, "POST …/processes/{process_id}/signal", signal=name)

    async def resize(self, cols: int, rows: int) -> None:
        """Resizes the pseudo-terminal of a command that was started with `pty`."""
        await self._json("POST …/processes/{process_id}/resize", cols=cols, rows=rows)

    async def kill(self) -> None:
        """Terminates the command and everything that it started, with SIGTERM first. Its output stays readable."""
        self.info = await self._model(models.ProcessInfo, "DELETE …/processes/{process_id}")

    async def _read_output(self, offsets: Sequence[int], wait: float) -> models.ProcessOutput:
        page = await self._model(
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
        """The process, for writing to it and signalling it."""
        self._captures = {name: Capture(name, max_output) for name in _STREAMS}
        self._note: str | None = None
        self._has_ended = False
        self._offsets = dict.fromkeys(_STREAMS, 0)
        self._chunks = self._poll_output(timeout) if events is None else self._read_events(events)

    def __aiter__(self) -> AsyncIterator[Output]:
        return self._chunks

    async def lines(self) -> AsyncGenerator[Output]:
        """Yields the output a line at a time, with the line break. A line of over 1 MiB comes in several chunks."""
        partial = dict.fromkeys(_STREAMS, b"")
        async for output in self:
            *complete, partial[output.stream] = (partial[output.stream] + output.data).split(b"\n")
            lines = [line + b"\n" for line in complete]
            if len(partial[output.stream]) > _MAX_LINE_BYTES:
                lines.append(partial[output.stream])
                partial[output.stream] = b""
            for line in lines:
                yield Output(output.stream, line, line.decode(errors="replace"))
        for name, line in partial.items():
            if line:
                yield Output(name, line, line.decode(errors="replace"))

    async def wait(self) -> CommandResult:
        """Reads to the end, and returns the result. It includes the output that was iterated over already."""
        async for _ in self:
            pass
        info = self.process.info
        stdout, stderr = self._captures.values()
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

    def _on_disconnect(self) -> None:
        """Switches to polling: once the stream is closed, the server ends the command, and its log has the rest."""
        if not self._has_ended:
            self._chunks = self._poll_output(COMMAND_TIMEOUT)

    async def _read_events(self, events: AsyncIterator[models.Json]) -> AsyncGenerator[Output]:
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
                    self.process.info = parse_response(models.ProcessInfo, event["process"])
                    self._note = event.get("note")
                    for output in self._finish():
                        yield output
        if not self._has_ended:
            raise stream_ended_early()

    async def _poll_output(self, timeout: float | None) -> AsyncGenerator[Output]:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        offsets = list(self._offsets.values())
        final_sizes = None
        while final_sizes is None or offsets[0] < final_sizes[0] or offsets[1] < final_sizes[1]:
            page = await self.process._read_output(offsets, max(0, min(LONG_POLL_SECONDS, deadline - time.monotonic())))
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
        for output in self._finish():
            yield output

    def _finish(self) -> list[Output]:
        self._has_ended = True
        return [output for capture in self._captures.values() for output in capture.unfinished()]


class AsyncProcesses(AsyncResource):
    """A box's commands, whoever started them."""

    async def get(self, process_id: str) -> AsyncProcess:
        return self._wrap(await self._model(models.ProcessInfo, "GET …/processes/{process_id}", process_id=process_id))

    async def list(self) -> list[AsyncProcess]:
        """Lists the running processes, and the last 200 that ended."""
        return [self._wrap(info) for info in await self._models(models.ProcessInfo, "processes", "GET …/processes")]

    async def _spawn(self, fields: models.Json, stdin: AsyncContent | None, keep_open: bool) -> AsyncProcess:
        process = self._wrap(await self._model(models.ProcessInfo, "POST …/processes", **fields))
        if stdin is not None and "stdin" not in fields:
            try:
                await process.write(stdin, timeout=(fields["timeout"] or 0) + SLOW_CALL_TIMEOUT)
                if not (keep_open or process.info.pty):
                    await process.close_stdin()
            except BaseException as error:
                # A command such as `head` need not read all of its input.
                if not (isinstance(error, DeskboxError) and error.code == "stdin_closed"):
                    await _kill_if_running(process)  # it would take half of its input for the whole
                    raise
        return process

    @contextlib.asynccontextmanager
    async def _stream(
        self, fields: models.Json, stdin: AsyncContent | None, keep_open: bool, max_output: int
    ) -> AsyncGenerator[AsyncOutputStream]:
        if fields["keep_stdin_open"]:
            # The server holds a streamed command back while nobody reads, and we cannot read while we write.
            process = await self._spawn(fields, stdin, keep_open)
            try:
                yield process.stream(None, max_output=max_output)
            finally:
                await _kill_if_running(process)
            return
        async with self._open("POST …/shell/stream", **fields) as response:
            events = response.events()
            first: models.Json = await anext(events, {})
            process = self._wrap(parse_response(models.ProcessInfo, first.get("process")))
            stream = AsyncOutputStream(process, events, None, max_output)
            try:
                yield stream
            finally:
                stream._on_disconnect()

    def _wrap(self, info: models.ProcessInfo) -> AsyncProcess:
        return AsyncProcess(self._connection, self._path_values["box"], info)


async def _kill_if_running(process: AsyncProcess) -> None:
    if process.info.exit_code is None:
        with async_shielded(), contextlib.suppress(DeskboxError):
            await process.kill()
