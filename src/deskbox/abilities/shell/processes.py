"""A command's handle: its state, its output by offset, its input and its signals."""

import contextlib
import dataclasses
import secrets
import signal
from typing import Annotated, Unpack

from pydantic import BaseModel, Field

from ...auth import calls
from ...base.errors import DeskboxError
from ...box.audit import Audit, Event, Unaudited, record_raw_input
from ...box.box import Box
from ...box.requests import TIMEOUT, Reply, call, checked, open_request
from ...guest.shared import requests
from ...guest.shared.protocol import GuestError
from ...transport import Fields

MAX_MEMO_LENGTH = 8000
SERVICE_AUDIT = Unaudited("the ability that uses a service audits that use")

# A command's id says that the owner started it, so that is still known after the server is replaced.
_OWNERS_PREFIX = "owner-"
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
        return _not_found(str(error))
    if error.code == "stdin_closed":
        message = f"The process takes no input: {error}. Only one started with stdin kept open does."
        return DeskboxError("stdin_closed", message)
    return None


def _not_found(process_id: str) -> DeskboxError:
    message = f"There is no process {process_id!r} in this box. A box forgets them when it stops, and the oldest"
    return DeskboxError("process_not_found", f"{message} as new ones end. List its processes.")


def new_id() -> str:
    caller = calls.caller()
    return (_OWNERS_PREFIX if caller and caller.is_person else "") + secrets.token_hex(5)


def _is_visible(process_id: str) -> bool:
    """Whether the caller may know of the process. The owner's commands are hidden from agents."""
    caller = calls.caller()
    return caller is None or caller.is_person or not process_id.startswith(_OWNERS_PREFIX)


def _visible_id(process_id: str) -> str:
    if not _is_visible(process_id):
        raise _not_found(process_id)
    return process_id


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
    process_id = _visible_id(process_id)
    request = requests.PROCESS_READ(id=process_id, offsets=offsets, limit=limit, wait=wait, eager=eager, **more)
    async with open_request(box, request, timeout=wait + TIMEOUT, explain=_explain) as channel:
        reading = OutputRead.of(*await channel.result())
    if not reading.process.running:
        await box.folders.settle()
    return reading


async def state_of(box: Box, process_id: str, wait: float = 0) -> Process | None:
    """Returns a process after waiting up to `wait` seconds for its end, or None if the box has forgotten it."""
    try:
        return (await read(box, process_id, (0, 0), 0, wait=wait)).process
    except DeskboxError as error:
        if error.code != "process_not_found":
            raise
        return None


async def list_all(box: Box, *, background: bool = False) -> list[Process]:
    listing = await call(box, requests.PROCESS_LIST(), _Listing, background=background)
    return [process for process in listing.processes if _is_visible(process.id)]


async def running(box: Box, *, pid: int | None = None, tag: str | None = None) -> list[RunningCommand]:
    """Returns the running commands other than the box's services, or those with this pid or tag."""
    found = (await call(box, requests.PROCESS_FIND(pid=pid, tag=tag), _Found)).found
    return [command for command in found if _is_visible(command.process.id)]


async def write(
    box: Box, process_id: str, data: bytes, *, close: bool, timeout: float = 30, is_stream: bool = False
) -> Process:
    """Writes to a command's input, and gives up when it has read nothing for `timeout` seconds.

    With `is_stream` this is one of many small writes, such as keys, which the timeline does not record one by one.
    """
    request = requests.PROCESS_WRITE(id=_visible_id(process_id), close=close, patience=timeout)
    audit = _audit(box, "input", process_id)
    auditing: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if is_stream and (current := calls.CURRENT.get()):
        await record_raw_input(box, current.principal, "command", action="input", process=process_id)
        current.is_audited, auditing = True, calls.unaudited()
    with auditing:
        return await call(box, request, Process, data, audit=audit, timeout=timeout + TIMEOUT, explain=_explain)


async def resize(box: Box, process_id: str, size: Size) -> Process:
    request = requests.PROCESS_RESIZE(id=_visible_id(process_id), size=(size.cols, size.rows))
    return await call(box, request, Process, audit=_audit(box, "resize", process_id), explain=_explain)


async def send_signal(box: Box, process_id: str, name: str) -> Process:
    """Sends a signal to the command and all its descendants."""
    name = _signal_name(name)
    request = requests.PROCESS_SIGNAL(id=_visible_id(process_id), signal=name)
    return await call(box, request, Process, audit=_audit(box, "signal", process_id, signal=name), explain=_explain)


async def cancel(box: Box, process_id: str, *, reader_left: bool = False) -> Process:
    """Sends SIGTERM, then SIGKILL for whatever is left. Returns once all has ended."""
    request = requests.PROCESS_CANCEL(id=_visible_id(process_id), reader_left=reader_left)
    audit = _audit(box, "cancel", process_id, is_abandoned=reader_left)
    return await call(box, request, Process, audit=audit, explain=_explain)


async def release(box: Box, process_id: str) -> None:
    """Stops blocking a paced command when its reader is behind."""
    await call(box, requests.PROCESS_RELEASE(id=process_id), Reply, explain=_explain, background=True)


def _audit(box: Box, action: str, process_id: str, **facts: object) -> Audit:
    if not is_service(process_id):
        return Event("command", action, process=process_id, **facts)
    box.control.require_caller()
    return SERVICE_AUDIT


def _signal_name(given: str) -> str:
    wanted = given.strip().upper()
    for known in signal.Signals:
        if wanted in (known.name, known.name.removeprefix("SIG"), str(known.value)):
            return known.name
    message = f"{given[:40]!r} is not a signal. Use TERM, INT, KILL, HUP, STOP, CONT or the like."
    raise DeskboxError("invalid_request", message)
