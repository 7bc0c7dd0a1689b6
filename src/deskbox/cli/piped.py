"""Running a command in a box with no terminal: its input, its two outputs, signals and the exit code pass through."""

import binascii
import contextlib
import os
import select
import signal
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..base.errors import DeskboxError
from ..client.rest import RestClient, box_path
from . import console, output

# Docker uses this too, as a command in the box is unlikely to exit with it.
EXIT_FAILED = 125
_EXIT_TIMED_OUT = 124
_STDIN_CHUNK_BYTES = 1 << 20
_STDIN_TIMEOUT = 86400
# After these refusals nothing has been written, and a later try can succeed.
_TEMPORARY_REFUSALS = ("box_paused", "person_in_control", "too_many_commands", "too_many_connections")
_RETRY_SECONDS = 0.5
_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SIGNALS_BEFORE_TERMINATING = 2
SHELL = 'exec "${SHELL:-sh}"'

Sink = Callable[[bytes], object]


def run(client: RestClient, box: str, *, argv: Sequence[str], cwd: str | None, env: Mapping[str, str]) -> int:
    """Runs `argv`, or else a shell, and returns the exit code as a shell gives it.

    Standard input is forwarded unless it is a terminal, whose keys may be meant for a pager further down the pipe.
    """
    command = {"argv": list(argv)} if argv else {"cmd": SHELL}
    forwards_stdin = is_stdin(stat.S_ISFIFO, stat.S_ISREG, stat.S_ISSOCK)
    return stream(client, box, {**command, "cwd": cwd, "env": dict(env)}, forwards_stdin=forwards_stdin)


def stream(
    client: RestClient, box: str, command: Mapping[str, object], *, forwards_stdin: bool, as_json: bool = False
) -> int:
    """Runs the command that a request's body describes. With `as_json`, its output is printed at the end, as JSON."""
    body = {**command, "encoding": "base64", "keep_stdin_open": forwards_stdin}
    captured = {"stdout": bytearray(), "stderr": bytearray()}
    input_failed = threading.Event()
    with client.open("POST", box_path(box, "/shell/stream"), body) as response, contextlib.ExitStack() as stack:
        events = client.events(response)
        if (start := next(events, None)) is None:
            raise _connection_broke()
        path = box_path(box, f"/processes/{start['process']['id']}")
        stack.enter_context(console.handling(_FORWARDED_SIGNALS, _signal_forwarder(client, path)))
        if forwards_stdin:
            threading.Thread(target=_forward_stdin, args=(client, path, input_failed), daemon=True).start()
        sinks = {
            name: captured[name].extend if as_json else stack.enter_context(_sink(fd))
            for fd, name in enumerate(captured, 1)
        }
        try:
            last, has_lost_output = _follow(events, sinks)
        except BrokenPipeError:
            client.call("DELETE", path)
            return 128 + signal.SIGPIPE
    if as_json:
        output.print_json(last["process"] | {name: data.decode(errors="replace") for name, data in captured.items()})
    exit_code = _report_exit(last)
    return EXIT_FAILED if has_lost_output or input_failed.is_set() else exit_code


def is_stdin(*kinds: Callable[[int], bool]) -> bool:
    """Whether standard input is of one of these kinds, each a function of the `stat` module."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return any(is_kind(mode) for is_kind in kinds)


def _follow(events: Iterator[dict[str, Any]], sinks: Mapping[str, Sink]) -> tuple[dict[str, Any], bool]:
    """Passes the output on. Returns the `exit` event, and whether any output was lost."""
    has_lost_output = False
    for event in events:
        if sink := sinks.get(event["type"]):
            sink(binascii.a2b_base64(event["data"]))
        elif event["type"] == "gap":
            has_lost_output = True
            lost = f"{event['bytes']} bytes of {event['stream']}"
            output.print_note(f"deskbox: {lost} were lost; the box's disk may be full.")
        elif event["type"] == "exit":
            return event, has_lost_output
    raise _connection_broke()


def _connection_broke() -> DeskboxError:
    return DeskboxError("outcome_unknown", "The connection to the server broke. The command may still be running.")


@contextlib.contextmanager
def _sink(fd: int) -> Iterator[Sink]:
    """Yields what writes to a descriptor: exact bytes to a pipe or a file, and only harmless ones to a terminal."""
    if not os.isatty(fd):
        yield lambda data: console.write(data, fd)
        return
    from .tty.output_filter import OutputFilter

    output_filter = OutputFilter(interactive=False)
    try:
        yield lambda data: console.write(output_filter.feed(data), fd)
    finally:
        with contextlib.suppress(OSError):  # the window may have been closed
            console.write(output_filter.undo(), fd)


def _signal_forwarder(client: RestClient, path: str) -> Callable[[int], None]:
    received: list[int] = []

    def forward(number: int) -> None:
        received.append(number)
        if len(received) > _SIGNALS_BEFORE_TERMINATING:
            raise KeyboardInterrupt  # hanging up terminates a command that ignores the signal
        with contextlib.suppress(DeskboxError):  # the command has exited
            client.call("POST", f"{path}/signal", {"signal": signal.Signals(number).name})

    return forward


def _forward_stdin(client: RestClient, path: str, failed: threading.Event) -> None:
    try:
        while data := _read_stdin():
            encoded = binascii.b2a_base64(data, newline=False).decode()
            _send_input(client, path, {"data": encoded, "encoding": "base64", "timeout": _STDIN_TIMEOUT})
        _send_input(client, path, {"close": True})
    except (DeskboxError, OSError) as error:
        if isinstance(error, DeskboxError) and error.code in ("stdin_closed", "process_not_found"):
            return  # the command has exited, or closed its input
        failed.set()
        try:
            output.print_note(f"deskbox: Ending the command, as its input could not be passed on: {error}")
        finally:
            with contextlib.suppress(DeskboxError):  # at an end of file, it would take a part for the whole input
                client.call("DELETE", path)


def _read_stdin() -> bytes:
    while True:
        try:
            return os.read(0, _STDIN_CHUNK_BYTES)
        except BlockingIOError:  # another program that shares the descriptor has made it non-blocking
            select.select([0], [], [])


def _send_input(client: RestClient, path: str, body: Mapping[str, object]) -> None:
    while True:
        try:
            client.call("POST", f"{path}/stdin", body)
        except DeskboxError as error:
            if error.code not in _TEMPORARY_REFUSALS:
                raise
            time.sleep(_RETRY_SECONDS)
        else:
            return


def _report_exit(event: dict[str, Any]) -> int:
    """Prints what an `exit` event says about how the command ended, and returns the exit code as a shell would."""
    process = event["process"]
    if note := event.get("note"):
        output.print_note(note)
    if process["out_of_memory"]:
        output.print_note("deskbox: the box ran out of memory, and the kernel killed a process.")
    if process["timed_out"]:
        output.print_note("deskbox: the command timed out.")
        return _EXIT_TIMED_OUT
    return console.shell_exit_code(process["exit_code"])
