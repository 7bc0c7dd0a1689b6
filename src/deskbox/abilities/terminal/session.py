"""One terminal, as the server knows it. The guest has the program and its log; the screen is drawn from that log."""

import asyncio
import contextlib
import logging
from typing import Annotated, Any, TypeVar, Unpack

from pydantic import Field

from ...base.errors import DeskboxError
from ...base.tasks import Changes
from ...base.workers import WorkerLostError
from ...box.audit import Unaudited
from ...box.box import Box
from ...box.requests import TIMEOUT, Data, Options, Reply, call, checked, open_request
from ...box.workers import BoxWorkers
from ...guest.shared import requests
from ...guest.shared.protocol import GuestError
from ...transport import Fields
from . import recordings
from .emulator import transcript
from .emulator.prompt_marks import Shell
from .emulator_client import Emulator
from .ended import LastScreen, SpareEmulator
from .queries import Queries

_Offset = Annotated[int, Field(ge=0, lt=1 << 62)]
_ExitCode = Annotated[int, Field(ge=-255, le=255)]
_Model = TypeVar("_Model", bound=Reply)

AUDIT = Unaudited("a terminal's opening, closing and input are audited where their caller is known")

_REPLAY_TIMEOUT = 10
# In a flood, waiting a moment for more is far cheaper than a round trip for each few lines.
_FLOOD_PAUSE = 0.02
_FLOOD = range(2 << 10, 1 << 20)

log = logging.getLogger("deskbox")


class Description(Reply):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{10}$")]
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,48}$")]
    command: str | None
    private: bool = False
    started_at: Annotated[float, Field(ge=0, lt=1 << 40)]
    exit_code: _ExitCode | None
    size: _Offset
    taken: _Offset
    cleared_at: _Offset


class Activity(Reply):
    size: _Offset
    foreground: Annotated[str, Field(max_length=64)] = ""
    busy: bool = False
    """The program is running, or has input left to read."""
    reading: bool = False
    line_mode: bool = True
    echo: bool = True
    signals: bool = True


class _Output(Reply):
    start: _Offset
    size: tuple[Annotated[int, Field(ge=0, le=65535)], Annotated[int, Field(ge=0, le=65535)]]
    exit_code: _ExitCode | None


class Terminal:
    def __init__(self, box: Box, description: Description, workers: BoxWorkers, spare: SpareEmulator) -> None:
        self.box = box
        self.id = description.id
        self.name = description.name
        self.command = description.command
        self.is_shared = not description.private
        self.started_at = description.started_at
        self.changes = Changes(box.run_clock)
        """Notified of output, and of everything else that a viewer shows."""
        self.offset = 0
        """How much of the output is on the screen."""
        self.size = 0, 0
        self.exit_code: int | None = None
        """Set once the screen shows the program's last output."""
        self.early_exit_code: int | None = None
        """Set once a passthrough has read the last output, which can be before the emulator has even started."""
        self.gone: DeskboxError | None = None
        self.shell = Shell()
        self.application_cursor = self.bracketed_paste = False
        self.agent_input = ""
        self.typed_at = 0.0
        """When a program last sent it input."""
        self.audit_lock = asyncio.Lock()
        """The lock that keeps the terminal's input in order on the way to the timeline."""
        self.viewers: list[Any] = []
        self.passthrough: Any = None
        """The viewer whose own terminal gets the program's bytes."""
        self.queries = Queries()
        self.buffer_start = 0
        """Where the raw buffer that Smyth's tools return begins."""
        self._known_size = description.size
        self._new_from = description.taken
        self._cleared_at = description.cleared_at
        self._emulator: Emulator | None = None
        self._last_screen: LastScreen | None = None
        self._workers, self._spare = workers, spare
        self._pump = box.tasks.spawn(self._run(has_ended=description.exit_code is not None))

    @property
    def is_running(self) -> bool:
        return self.exit_code is None and self.gone is None

    @property
    def is_live(self) -> bool:
        """Like `is_running`, but false as soon as anyone has been told of the end."""
        return self.is_running and self.early_exit_code is None

    @property
    def audit_fields(self) -> dict[str, str | None]:
        is_recorded = self.box.settings.recording_mb
        return {"terminal": self.name, "recording": recordings.id_of(self.box, self.id) if is_recorded else None}

    async def before_input(self, data: bytes) -> None:
        if data != b"\x03":  # which must work even when no snapshot can be taken
            await self.box.before_change()
            await self.box.folders.before_input()

    def ended_error(self, exit_code: object) -> DeskboxError:
        message = f"Terminal {self.name!r} has ended with exit code {exit_code}. Open it again to go on."
        return DeskboxError("terminal_ended", message)

    async def caught_up(self) -> None:
        """Waits until the screen has been drawn from the log, as it must be after a restart."""
        if self._pump.done() and not (self.gone or self._last_screen):
            self._pump = self.box.tasks.spawn(self._run())
        await self.changes.until(
            lambda: self.gone or self._last_screen or (self._emulator and not self._emulator.closed), _REPLAY_TIMEOUT
        )
        self.require_present()

    async def ask(self, op: str, **args: Any) -> Fields:
        """Sends a request to the emulator, retrying if it is restarted meanwhile."""
        for _ in range(3):
            await self.caught_up()
            with contextlib.suppress(WorkerLostError):
                if self._last_screen:
                    return await self._ask_ended(self._last_screen, op, **args)
                if self._emulator:
                    return await self._emulator.ask(op, **args)
        message = f"The screen of terminal {self.name!r} cannot be drawn. Send Ctrl+C, or close it."
        raise DeskboxError("timeout", message)

    async def _ask_ended(self, last: LastScreen, op: str, **args: Any) -> Fields:
        if op == "look":
            return last.look
        if op == "history":
            return last.history(**args)
        try:
            async with asyncio.timeout(TIMEOUT):  # a replay reads the guest's log, and the box may be paused
                return await self._spare.ask(self.id, self._emulate, op, **args)
        except TimeoutError:
            raise WorkerLostError from None

    async def call(
        self, request: requests.Request, model: type[_Model], data: Data | None = None, **options: Unpack[Options]
    ) -> _Model:
        """Sends a request about this terminal to the guest."""
        self.require_present()
        options |= {"audit": AUDIT, "explain": self._explain}
        return await call(self.box, request, model, data, **options)

    def require_present(self) -> None:
        if self.gone:
            raise DeskboxError(self.gone.code, self.gone.message)

    def _explain(self, error: GuestError) -> DeskboxError | None:
        if error.code == "no_terminal":
            return DeskboxError("terminal_not_found", f"Terminal {self.name!r} has been closed. Open it again.")
        if error.code == "cancelled" and (control := self.box.control.handover).state == "person":
            return DeskboxError("person_in_control", f"{control.person} has taken control, so only part was sent.")
        if error.code == "cancelled":
            return DeskboxError("timeout", "Someone pressed Ctrl+C, so only part was sent.")
        return self.ended_error(error) if error.code == "terminal_ended" else None

    async def activity(self, *, thorough: bool = False) -> Activity:
        return await self.call(requests.TERMINAL_STATE(id=self.id, thorough=thorough), Activity)

    async def write(self, data: bytes, *, timeout: float = 10, until_read: bool = False) -> Activity:
        """Writes input, and returns the terminal's activity from just before it."""
        request = requests.TERMINAL_WRITE(id=self.id, patience=timeout, until_read=until_read)
        return await self.call(request, Activity, data, timeout=timeout + TIMEOUT)

    async def read_through(self, offset: int) -> tuple[int, bytes, int | None]:
        """Waits for output for the passthrough. Returns its offset, its bytes and, with the last, the exit code."""
        output, data = await self._read(offset, None, is_passthrough=True)
        self.early_exit_code = output.exit_code
        return output.start, data, output.exit_code

    def end_passthrough(self) -> None:
        """Lets the program go on with nobody reading, and leaves its queries to the emulator."""
        self.passthrough = None
        self.answer_soon(self.queries.release())
        if self.is_live:
            releasing = self.call(requests.TERMINAL_RELEASE(id=self.id), Reply, background=True)
            self.box.tasks.spawn(releasing, quiet=True)

    def answer_soon(self, answers: list[tuple[int, str]]) -> None:
        if answers:
            self.box.tasks.spawn(self._answer(answers), quiet=True)

    async def _answer(self, answers: list[tuple[int, str]]) -> None:
        text = "".join(answer for _, answer in answers)
        request = requests.TERMINAL_ANSWER(id=self.id, text=text, asked_at=answers[-1][0])
        await self.call(request, Reply, background=True, timeout=None)

    async def resize(self, cols: int, rows: int) -> None:
        await self.call(requests.TERMINAL_RESIZE(id=self.id, cols=cols, rows=rows), Reply)
        await self.changes.until(lambda: self.size == (cols, rows) or not self.is_running, 2)

    async def clear(self) -> None:
        await self.ask("clear")
        self._cleared_at = self.offset
        await self.call(requests.TERMINAL_CLEAR(id=self.id, offset=self.offset), Reply)
        if self._last_screen:
            self._last_screen = self._last_screen.without_scrollback()
        self.changes.notify()

    def drop(self, reason: DeskboxError) -> None:
        self.gone = self.gone or reason
        self._pump.cancel()
        self.changes.notify()

    async def _run(self, *, has_ended: bool = False) -> None:
        failures = 0
        while True:
            began = asyncio.get_running_loop().time()
            try:
                async with self._spare.turn if has_ended else contextlib.nullcontext():
                    self._spare.keep(self.id, await self._emulate(replay=failures < 2))
                return
            except WorkerLostError:
                failures = failures + 1 if asyncio.get_running_loop().time() - began < TIMEOUT * 2 else 1
                log.warning("The emulator of terminal %r in box %r ended; starting another.", self.name, self.box.name)
                await asyncio.sleep(min(1, 0.05 * failures))
            except DeskboxError as error:
                if error.code != "outcome_unknown" or self.box.tasks.closing:
                    message = error.message if self.box.state == "running" else self.box.unusable().message
                    self.gone = self.gone or DeskboxError(error.code, message)
                    self.changes.notify()
                    return

    async def _emulate(self, *, replay: bool = True) -> Emulator:
        """Runs an emulator until it shows the terminal's end, and returns it.

        Without `replay` it starts from a blank screen, as something in the log crashes it.
        """
        self._known_size = max(self._known_size, self._new_from, self.offset)
        offset = max(self._cleared_at, self._known_size - transcript.MAX_SIZE) if replay else self._known_size
        emulator = await Emulator.start(self._workers)
        try:
            await self._follow(emulator, offset)
        except BaseException:
            emulator.close()
            raise
        finally:
            self._emulator = None
        return emulator

    async def _follow(self, emulator: Emulator, offset: int) -> None:
        size, was_flooding = None, False
        while True:
            reading = asyncio.ensure_future(self._read(offset, size))
            emulator.on_close = reading.cancel
            try:
                output, data = await reading
            except asyncio.CancelledError:
                if emulator.closed and not _is_cancelled():
                    raise WorkerLostError from None
                raise
            if size is None:
                recording = await asyncio.to_thread(recordings.begin, self.box, self.id, self.name, self.started_at)
                await emulator.ask("begin", size=output.size, offset=output.start, recording=recording)
            size, offset = output.size, output.start + len(data)
            new_from, self._new_from = self._new_from, max(self._new_from, offset)
            fed = await emulator.ask("feed", data, start=output.start, size=size, new_from=new_from)
            if answers := self.queries.due(fed["answers"]):
                await self._answer(answers)
            if output.exit_code is not None:
                self._last_screen = self._last_screen or await LastScreen.of(emulator)
            if offset >= self._known_size or output.exit_code is not None:
                self._emulator = emulator
                self.offset = offset
                self.size = size
                self.exit_code = output.exit_code
                self.shell = Shell(**fed["shell"])
                self.application_cursor = fed["application_cursor"]
                self.bracketed_paste = fed["bracketed_paste"]
                self.changes.notify()
            if output.exit_code is not None:
                return
            if was_flooding and len(data) in _FLOOD:
                await asyncio.sleep(_FLOOD_PAUSE)
            was_flooding = len(data) >= _FLOOD.start

    async def _read(
        self, offset: int, size: tuple[int, int] | None, *, is_passthrough: bool = False
    ) -> tuple[_Output, bytes]:
        self.require_present()
        request = requests.TERMINAL_READ(id=self.id, offset=offset, size=size, passthrough=is_passthrough)
        async with open_request(self.box, request, background=True, timeout=None, explain=self._explain) as channel:
            fields, data = await channel.result()
            return checked(_Output, fields), data


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
