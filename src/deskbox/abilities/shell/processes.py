"""A command's handle: its state, its output by offset, its input and its signals."""

import contextlib
import dataclasses
import signal
from typing import Annotated, Unpack

from pydantic import BaseModel, Field

from ...auth import calls
from ...base.errors import DeskboxError
from ...box.audit import Audit, Event, Unaudited, record_raw_input
from ...box.box import Box
from ...box.requests import TIMEOUT, ErrorTranslator, Reply, call, checked, open_request
from ...guest.shared import requests
from ...guest.shared.protocol import GuestError
from ...transport import Fields

MAX_MEMO_LENGTH = 8000
SERVICE_AUDIT = Unaudited("the ability that uses a service audits that use")

_Count = Annotated[int, Field(ge=0, lt=1 << 62)]


class Size(BaseModel):
    cols: Annotated[int, Field(ge=1, le=0xFFFF)]
    rows: Annotated[int, Field(ge=1, le=0xFFFF)]


class Process(Reply):
    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    pid: _Count
    command: str
    cwd: str
    user: str | None = None
    """The user that the command runs as. Null for the box's own user."""
    pty: bool = False
    """Whether the command runs on a pseudo-terminal, so that all its output is `stdout`."""
    started_at: float
    ended_at: float | None
    exit_code: Annotated[int, Field(ge=-255, le=255)] | None
    """The exit code: null while the command runs, and minus the signal's number if a signal killed it."""
    timed_out: bool
    cancelled: bool
    out_of_memory: bool
    """Whether the kernel killed the command, or one of its children, because memory ran out."""
    stdout_bytes: _Count
    stderr_bytes: _Count

    @property
    def running(self) -> bool:
        return self.exit_code is None

    @property
    def sizes(self) -> tuple[int, int]:
        return self.stdout_bytes, self.stderr_bytes


class _Listing(Reply):
    processes: list[Process]


class RunningCommand(Reply):
    """A running command, with the tag and memo that it was started with."""

    process: Process
    tag: str | None
    memo: str


class _Found(Reply):
    found: list[RunningCommand]


class _Output(Reply):
    process: Process
    starts: tuple[_Count, _Count]
    split: _Count


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Part of one stream. It starts later than was asked when the log no longer holds what came between."""

    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


@dataclasses.dataclass(frozen=True)
class OutputRead:
    process: Process
    chunks: tuple[Chunk, Chunk]
    """The chunks of stdout and of stderr."""

    @classmethod
    def of(cls, fields: Fields, blob: bytes) -> "OutputRead":
        output = checked(_Output, fields)
        stdout, stderr = Chunk(output.starts[0], blob[: output.split]), Chunk(output.starts[1], blob[output.split :])
        return cls(output.process, (stdout, stderr))


def _explain(error: GuestError) -> DeskboxError | None:
    if error.code == "no_process":
        message = f"There is no process {str(error)!r} in this box. A box forgets them when it stops, and the oldest"
        return DeskboxError("process_not_found", f"{message} as new ones end. List its processes.")
    if error.code == "stdin_closed":
        message = f"The process takes no input: {error}. Only one started with stdin kept open does."
        return DeskboxError("stdin_closed", message)
    return None


def is_service(process_id: str) -> bool:
    return process_id.startswith("service-")


async def read(
    box: Box,
    process_id: str,
    offsets: tuple[int, int],
    limit: int,
    *,
    wait: float = 0,
    eager: bool = False,
    **more: Unpack[requests.ReadOptions],
) -> OutputRead:
    """Reads up to `limit` bytes of each stream. It first waits `wait` seconds for the end or, if `eager`, output."""
    request = requests.PROCESS_READ(id=process_id, offsets=offsets, limit=limit, wait=wait, eager=eager, **more)
    async with open_request(box, request, timeout=wait + TIMEOUT, explain=_explain) as channel:
        return OutputRead.of(*await channel.result())


async def state_of(box: Box, process_id: str, wait: float = 0) -> Process | None:
    """Returns a process after waiting up to `wait` seconds for its end, or None if the box has forgotten it."""
    try:
        return (await read(box, process_id, (0, 0), 0, wait=wait)).process
    except DeskboxError as error:
        if error.code != "process_not_found":
            raise
        return None


async def list_all(box: Box, *, background: bool = False) -> list[Process]:
    return (await call(box, requests.PROCESS_LIST(), _Listing, background=background)).processes


async def running(box: Box, *, pid: int | None = None, tag: str | None = None) -> list[RunningCommand]:
    """Returns the running commands other than the box's services, or those with this pid or tag."""
    return (await call(box, requests.PROCESS_FIND(pid=pid, tag=tag), _Found)).found


async def write(
    box: Box, process_id: str, data: bytes, *, close: bool, timeout: float = 30, is_stream: bool = False
) -> Process:
    """Writes to a command's input, and gives up when it has read nothing for `timeout` seconds.

    With `is_stream` this is one of many small writes, such as keys, which the timeline does not record one by one.
    """
    args, explain = _acting_on(box, process_id)
    request = requests.PROCESS_WRITE(**args, close=close, patience=timeout)
    audit = _audit("input", process_id)
    auditing: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if is_stream and (current := calls.CURRENT.get()) and not args["keyboard_is_taken"]:
        await record_raw_input(box, current.principal, "command", action="input", process=process_id)
        current.is_audited, auditing = True, calls.unaudited()
    with auditing:
        return await call(box, request, Process, data, audit=audit, timeout=timeout + TIMEOUT, explain=explain)


async def resize(box: Box, process_id: str, size: Size) -> Process:
    args, explain = _acting_on(box, process_id)
    request = requests.PROCESS_RESIZE(**args, size=(size.cols, size.rows))
    return await call(box, request, Process, audit=_audit("resize", process_id), explain=explain)


async def send_signal(box: Box, process_id: str, name: str) -> Process:
    """Sends a signal to the command and all its descendants."""
    name = _signal_name(name)
    args, explain = _acting_on(box, process_id)
    request = requests.PROCESS_SIGNAL(**args, signal=name)
    return await call(box, request, Process, audit=_audit("signal", process_id, signal=name), explain=explain)


async def cancel(box: Box, process_id: str, *, reader_left: bool = False) -> Process:
    """Sends SIGTERM, then SIGKILL for whatever is left. Returns once all has ended."""
    args, explain = _acting_on(box, process_id)
    args["keyboard_is_taken"] &= not reader_left
    request = requests.PROCESS_CANCEL(**args, reader_left=reader_left)
    return await call(box, request, Process, audit=_audit("cancel", process_id), explain=explain)


async def release(box: Box, process_id: str) -> None:
    """Stops blocking a paced command when its reader is behind."""
    await call(box, requests.PROCESS_RELEASE(id=process_id), Reply, explain=_explain, background=True)


def require_keyboard(box: Box) -> None:
    """Refuses an agent's input to a PTY while a person has control."""
    if caller := calls.caller():
        box.control.require(caller)


def _audit(action: str, process_id: str, **facts: str) -> Audit:
    return SERVICE_AUDIT if is_service(process_id) else Event("command", action, process=process_id, **facts)


def _acting_on(box: Box, process_id: str) -> tuple[requests.OnProcess, ErrorTranslator]:
    """Returns the arguments of a request that acts on a process, and the mapping of its errors.

    Only the guest knows whether the command is on a PTY, so it is told whether to refuse if so.
    """
    taken = None
    try:
        require_keyboard(box)
    except DeskboxError as error:
        taken = error

    def explain(error: GuestError) -> DeskboxError | None:
        return taken if error.code == "keyboard_is_taken" else _explain(error)

    return {"id": process_id, "keyboard_is_taken": taken is not None}, explain


def _signal_name(given: str) -> str:
    for known in signal.Signals:
        if given.strip().upper() in (known.name, known.name.removeprefix("SIG"), str(known.value)):
            return known.name
    message = f"{given[:40]!r} is not a signal. Use TERM, INT, KILL, HUP, STOP, CONT or the like."
    raise DeskboxError("invalid_request", message)
