"""Programs in a box that start on first use, and again on the first use after they have died."""

import asyncio
import dataclasses
import os
import re
import secrets
import weakref
from collections.abc import Mapping, Sequence

from ..base.errors import DeskboxError
from ..box.box import Box
from ..box.requests import Reply, call
from ..guest.shared.requests import PROCESS_START, SERVICE_FIND_PROGRAMS, SERVICE_STOP, Spawn
from ..runtimes import Instance
from ..transport import sanitize
from .shell import processes
from .shell.processes import SERVICE_AUDIT, Process

_START_TIMEOUT = 90
_MAX_STARTUP_OUTPUT = 256 << 10


class ProbeResult(Reply):
    folder: str
    """A directory for sockets: private to the box's user, with a short path, and empty at each start of the box."""
    programs: dict[str, str]
    """The path of each requested program that is installed."""


@dataclasses.dataclass(frozen=True)
class RunningService:
    process_id: str
    facts: dict[str, str]
    """The named groups of the service's `ready` pattern. They come from the box, so they are untrusted."""


@dataclasses.dataclass
class _State:
    lock: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    running: RunningService | None = None
    has_searched: bool = False


_states: weakref.WeakKeyDictionary[Instance, dict[str, _State]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Service:
    """How to start a program in a box, and how to tell that it is ready."""

    name: str
    title: str
    needs: Mapping[str, Sequence[str]]
    """Maps each environment variable of the script to the programs that can fill it, the preferred one first."""
    install: str
    """The command that installs the programs, such as `apt-get install chromium`."""
    host_install: str | None = None
    """The command that installs them on the machine, for the host image, if it is not the same."""
    script: str
    """A script for /bin/sh, which should end in `exec`. Its variable RUN is a folder for sockets."""
    ready: re.Pattern[str]
    """The pattern that the service prints, on stdout or stderr, once it can be used."""
    stop_signal: str | None = None
    """The signal for the service's first process when the box stops, before all other processes get SIGTERM."""

    async def is_available(self, box: Box) -> bool:
        return not self._missing(await self._probe(box))

    async def is_running(self, box: Box) -> bool:
        """Returns whether the service is running. Unlike `find`, this does not wait for one that is starting."""
        return any(process.running for process in await self._processes(box))

    async def find(self, box: Box) -> RunningService | None:
        """Returns the running service, if any, without starting it."""
        state = await self._state(box)
        async with state.lock:
            return await self._find(box, state)

    async def ensure(self, box: Box, args: Sequence[str] = (), env: Mapping[str, str] | None = None) -> RunningService:
        """Returns the running service, starting its script with `args` and `env` if necessary."""
        state = await self._state(box)

        async def ensure() -> RunningService:
            async with state.lock:
                state.running = await self._find(box, state) or await self._start(box, args, env or {})
                return state.running

        # A caller who leaves must not leave it started and unknown.
        return await box.tasks.run_shielded(ensure())

    async def stop(self, box: Box) -> None:
        state = await self._state(box)
        async with state.lock:
            if running := await self._find(box, state):
                await end(box, running.process_id)

    async def end_leftovers(self, box: Box) -> None:
        """Terminates the processes that the service's last run left behind, if that run has died."""
        ours = await self._processes(box)
        if ours and not (last := max(ours, key=lambda each: each.started_at)).running:
            try:
                await end(box, last.id)
            except DeskboxError as error:
                if error.code != "process_not_found":
                    raise

    async def _processes(self, box: Box) -> list[Process]:
        return [each for each in await processes.list_all(box) if each.id.startswith(f"service-{self.name}-")]

    async def _state(self, box: Box) -> _State:
        return _states.setdefault(await box.running(), {}).setdefault(self.name, _State())

    async def _find(self, box: Box, state: _State) -> RunningService | None:
        if not state.has_searched:  # an earlier server may have started it
            for process in await self._processes(box):
                if process.running:
                    state.running = await wait_until_ready(box, process.id, self.title, self.ready)
            state.has_searched = True
        if state.running:
            found = await processes.state_of(box, state.running.process_id)
            if not (found and found.running):
                state.running = None
        return state.running

    async def _start(self, box: Box, args: Sequence[str], env: Mapping[str, str]) -> RunningService:
        probed = await self._probe(box)
        if missing := self._missing(probed):
            advice = f"Run `{self.install}` in the box, or use the template desktop."
            if box.record.image == "host":
                advice = f"Run `{self.host_install or self.install}` on the machine."
            message = f"{self.title} needs {', '.join(missing)}, which box {box.name!r} lacks."
            raise DeskboxError("missing_program", f"{message} {advice}")
        programs = {name: next(filter(None, map(probed.programs.get, choices))) for name, choices in self.needs.items()}
        process_id = f"service-{self.name}-{secrets.token_hex(4)}"
        argv = ["/bin/sh", "-c", f"exec 2>&1\n{self.script}", self.name, *args]
        env = {"RUN": probed.folder, **programs, **env}
        await launch(box, process_id, self.title, argv, env, stop_signal=self.stop_signal)
        return await wait_until_ready(box, process_id, self.title, self.ready)

    async def _probe(self, box: Box) -> ProbeResult:
        return await probe(box, [name for each in self.needs.values() for name in each])

    def _missing(self, probed: ProbeResult) -> list[str]:
        return [choices[0] for choices in self.needs.values() if not probed.programs.keys() & set(choices)]


async def probe(box: Box, programs: Sequence[str]) -> ProbeResult:
    return await call(box, SERVICE_FIND_PROGRAMS(programs=programs), ProbeResult)


async def launch(
    box: Box,
    process_id: str,
    title: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    cwd: str = "/",
    stop_signal: str | None = None,
) -> None:
    """Starts a service's process, whose id must start with `service-`."""
    box.control.require_caller()
    spawn = Spawn(id=process_id, cwd=cwd, env=dict(env))
    start = PROCESS_START(
        **spawn, argv=argv, title=title, stdin="none", timeout=None, service=True, stop_signal=stop_signal
    )
    await call(box, start, Process, audit=SERVICE_AUDIT)


async def wait_until_ready(
    box: Box, process_id: str, title: str, ready: re.Pattern[str], timeout: float = _START_TIMEOUT
) -> RunningService:
    """Waits until a process prints `ready`. One that exits with EX_UNAVAILABLE has printed what it lacks."""
    clock, output, how = box.run_clock.now, b"", f"was not ready in {timeout} s"
    deadline, is_unavailable = clock() + timeout, False
    while len(output) < _MAX_STARTUP_OUTPUT and (left := deadline - clock()) > 0:
        reading = await processes.read(box, process_id, (len(output), 0), _MAX_STARTUP_OUTPUT, wait=left, eager=True)
        output += reading.chunks[0].data
        if not reading.process.running:
            how = "ran out of memory" if reading.process.out_of_memory else f"exited with {reading.process.exit_code}"
            is_unavailable = reading.process.exit_code == os.EX_UNAVAILABLE
            break
        if found := ready.search(output.decode(errors="replace")):
            return RunningService(process_id, found.groupdict(""))
    await processes.cancel(box, process_id)
    last = " ".join(sanitize(line) for line in output.decode(errors="replace").strip().splitlines()[-3:])
    if is_unavailable:
        raise DeskboxError("missing_program", f"{title} cannot start. {last[-800:]}")
    message = f"{title} did not start: it {how}. {last[-600:]} All that it wrote is in process {process_id}."
    raise DeskboxError("service_failed", message)


async def end(box: Box, process_id: str) -> Process:
    """Terminates a service's process and all its descendants."""
    return await call(box, SERVICE_STOP(id=process_id), Process, audit=SERVICE_AUDIT)
