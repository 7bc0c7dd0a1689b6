"""envd's Process service. A pid is looked up in the box each time, so it holds across a restart of the server."""

import asyncio
import base64
import contextlib
import json
import posixpath
import signal
from collections.abc import AsyncGenerator, AsyncIterator

from .....abilities.files.paths import Scope
from .....abilities.shell import commands, output, processes
from .....abilities.shell.processes import Process, RunningCommand
from .....base.errors import DeskboxError
from .....box.box import Box
from . import messages
from .messages import Reply, from_home

_BASH = "/bin/bash"
_LOGIN_SCRIPT = ["-l", "-c"]
_LOGIN_PROMPT = ["-i", "-l"]
# The sync SDK reads a background command only once it is waited for. That must not hold up a server for ever.
_READER_TIMEOUT = 10
_INPUT_TIMEOUT = 300
_MAX_MEMO_ARGUMENTS = 4
_MAX_MEMO_ARGUMENT_CHARS = 100


async def start(scope: Scope, request: messages.Start, timeout: float | None) -> AsyncGenerator[Reply]:
    """Starts a command and streams its events. It shares the call's timeout, and survives a disconnect."""
    process = await commands.start(scope, _command(scope, request, timeout), paced=True)
    loop = asyncio.get_running_loop()
    try:
        async with contextlib.aclosing(_events(scope, process, is_first=True)) as events:
            async for event in events:
                stalled = loop.call_later(_READER_TIMEOUT, commands.release, scope, process)
                try:
                    yield event
                finally:
                    stalled.cancel()
    except BaseException:
        commands.release(scope, process)
        raise


def _command(scope: Scope, request: messages.Start, timeout: float | None) -> commands.Command:
    config = request.process
    script, argv = None, [config.cmd, *config.args]
    # Every command has a login shell's environment already. Reading the profile again is slow, and resets PATH.
    if config.cmd == _BASH and config.args == _LOGIN_PROMPT:
        argv = [_BASH, "-i"]
    elif argv[:-1] == [_BASH, *_LOGIN_SCRIPT]:
        argv = [_BASH, "-c", argv[-1]]
        if posixpath.basename(scope.box.settings.shell) == "bash":
            script, argv = argv[-1] if argv[-1].strip() else ":", []
    return commands.Command(
        script=script,
        argv=argv,
        cwd=from_home(config.cwd or ""),
        env=config.envs,
        keep_stdin_open=request.stdin,
        timeout=timeout,
        pty=request.pty.size if request.pty else None,
        tag=request.tag,
        memo=_memo(config),
    )


def _memo(config: messages.Config) -> str:
    """Serializes a command's configuration, for List to report later. A long one is abbreviated."""
    serialized = json.dumps(config.model_dump(exclude_none=True))
    if len(serialized) <= processes.MAX_MEMO_LENGTH:
        return serialized
    cmd, *args = (word[:_MAX_MEMO_ARGUMENT_CHARS] for word in (config.cmd, *config.args[:_MAX_MEMO_ARGUMENTS]))
    return json.dumps({"cmd": cmd, "args": args})


async def connect(scope: Scope, request: messages.ProcessRequest) -> AsyncGenerator[Reply]:
    """Streams a running command's output from now on."""
    async with contextlib.aclosing(_events(scope, await _find(scope.box, request.process), is_first=False)) as events:
        async for event in events:
            yield event


async def _events(scope: Scope, process: Process, *, is_first: bool) -> AsyncGenerator[Reply]:
    def data(stream: str, content: bytes) -> Reply:
        return {"event": {"data": {"pty" if process.pty else stream: base64.b64encode(content).decode()}}}

    yield {"event": {"start": {"pid": process.pid}}}
    offsets = (0, 0) if is_first else process.sizes
    async with contextlib.aclosing(commands.follow(scope, process, offsets, pacing=is_first)) as readings:
        async for reading in readings:
            process = reading.process
            for stream, chunk, offset in zip(output.STREAMS, reading.chunks, offsets, strict=True):
                if lost := max(0, chunk.start - offset):
                    yield data("stderr", f"\ndeskbox: {lost} bytes of {stream} were not read in time\n".encode())
                if chunk.data:
                    yield data(stream, chunk.data)
            offsets = reading.chunks[0].end, reading.chunks[1].end
            if process.running and not any(chunk.data for chunk in reading.chunks):
                yield {"event": {"keepalive": {}}}
    if process.timed_out and is_first:
        raise DeskboxError("timeout", "The command ran out of time, and was ended")
    yield {"event": {"end": _end(process)}}


def _end(process: Process) -> Reply:
    code = process.exit_code or 0
    status = f"exit status {code}"
    if code < 0:
        status = f"signal: {(signal.strsignal(-code) if -code < signal.NSIG else None) or -code}".lower()
    if process.out_of_memory:
        status += " (out of memory)"
    return {"exitCode": max(code, -1), "exited": code >= 0, "status": status, **({"error": status} if code else {})}


async def list_all(scope: Scope, _: messages.Message) -> Reply:
    return {"processes": [_listed(each) for each in await processes.running(scope.box)]}


def _listed(running: RunningCommand) -> Reply:
    try:
        config = messages.Config.parse(running.memo.encode())
    except DeskboxError:  # it was started through another API
        process = running.process
        config = messages.Config.model_construct(cmd=_BASH, args=["-c", process.command], cwd=process.cwd)
    tag = {} if running.tag is None else {"tag": running.tag}
    return {"pid": running.process.pid, "config": config.model_dump(exclude_none=True), **tag}


async def update(scope: Scope, request: messages.Update) -> Reply:
    process = await _find(scope.box, request.process)
    if request.pty:
        await processes.resize(scope.box, process.id, request.pty.size)
    return {}


async def send_input(scope: Scope, request: messages.SendInput) -> Reply:
    process = await _find(scope.box, request.process)
    await _write(scope.box, process, request.input, is_stream=process.pty)
    return {}


async def stream_input(scope: Scope, requests: AsyncIterator[messages.StreamInput]) -> Reply:
    process = None
    async for request in requests:
        if request.start:
            process = await _find(scope.box, request.start.process)
        elif request.data:
            if process is None:
                raise DeskboxError("invalid_request", "Input came before the start event that names its process.")
            await _write(scope.box, process, request.data.input, is_stream=True)
    return {}


async def _write(box: Box, process: Process, message: messages.Input, *, is_stream: bool) -> None:
    data = message.stdin + message.pty
    await processes.write(box, process.id, data, close=False, timeout=_INPUT_TIMEOUT, is_stream=is_stream)


async def close_stdin(scope: Scope, request: messages.ProcessRequest) -> Reply:
    await processes.write(scope.box, (await _find(scope.box, request.process)).id, b"", close=True)
    return {}


async def send_signal(scope: Scope, request: messages.SendSignal) -> Reply:
    process = await _find(scope.box, request.process)
    await processes.send_signal(scope.box, process.id, str(request.signal).removeprefix("SIGNAL_"))
    return {}


async def _find(box: Box, selector: messages.Selector) -> Process:
    if (selector.pid is None) == (selector.tag is None):
        raise DeskboxError("invalid_request", "Name the process by either its pid or its tag.")
    for found in await processes.running(box, pid=selector.pid, tag=selector.tag):
        return found.process
    name = f"pid {selector.pid}" if selector.tag is None else f"tag {selector.tag!r}"
    raise DeskboxError("process_not_found", f"No running command has the {name}. List the commands.")
