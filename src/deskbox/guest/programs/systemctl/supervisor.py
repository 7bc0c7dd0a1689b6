"""The process that stays with one running service: it starts it, restarts it, and stops it on SIGTERM."""

from __future__ import annotations

import _socket
import os
import select
import signal
import time

from ...core import children
from . import execution, state
from .state import State
from .units import ServiceError, Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_FOREVER = float("inf")
_POLL_SECONDS = 0.05
_STATUS_WAIT = 5
# systemd's default limit on restarts.
_MAX_STARTS, _START_INTERVAL = 5, 10
_CLEAN_EXITS = (0, -signal.SIGHUP, -signal.SIGINT, -signal.SIGTERM, -signal.SIGPIPE)


class Supervisor:
    """Runs a service. As a subreaper it is the ancestor of all the service's processes, however they detach."""

    def __init__(self, unit: Unit) -> None:
        self._unit, self._log = unit, execution.open_log(unit.name)
        self._variables: dict[str, str] = {}
        self._exit_codes: dict[int, int | None] = {}
        """The children that are waited for. None stands for one that still runs."""
        self._main = 0
        self._has_children = self._is_ready = self._must_stop = False
        self._wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_must_stop", True))
        children.become_subreaper()
        self._notifications = self._listen() if unit.kind.startswith("notify") else None

    def run(self, on_started: Callable[[], None]) -> State:
        """Runs the service until it is over, and returns its last state."""
        starts: list[float] = []
        while True:
            starts.append(time.monotonic())
            problem, has_started = "", False
            try:
                self._save("activating")
                self._start()
                has_started = True
                if self._unit.kind != "oneshot" or self._unit.is_on("RemainAfterExit"):
                    self._save("active")
                    self._note("started")
                    on_started()
                    self._watch()
            except ServiceError as error:
                problem = str(error)
            except OSError as error:
                problem = f"{error.filename or 'a system call failed'}: {error.strerror}"
            self._stop(has_started)
            self._note(f"failed, as {problem}" if problem else "stopped")
            if not ((has_started or starts[1:]) and self._restarts(problem)):
                break
            if sum(time.monotonic() - start < _START_INTERVAL for start in starts) >= _MAX_STARTS:
                problem = f"{problem or 'it ended'}, and was restarted too often"
                break
            del starts[:-_MAX_STARTS]
            self._save("activating", problem)
            if self._wait(lambda: self._must_stop, self._unit.seconds("RestartSec", 0.1)):
                break
        if self._notifications:
            os.unlink(self._variables["NOTIFY_SOCKET"])
        if self._must_stop:
            return State(problem="" if has_started else "it was stopped while it started")
        return State("failed", problem=problem) if problem else State()

    def _start(self) -> None:
        unit, lines = self._unit, self._unit.values("ExecStart")
        if len(lines) != 1 and unit.kind != "oneshot":
            raise ServiceError(f"{unit.path} needs exactly one ExecStart")
        self._variables |= execution.make_folders(unit)
        self._is_ready = False
        self._run_all("ExecStartPre", "Start")
        if unit.kind in ("oneshot", "forking"):
            self._run_all("ExecStart", "Start")
        else:
            self._follow(execution.spawn(unit, lines[0], self._variables, self._log))
        if unit.has_status:  # many scripts succeed whatever became of their daemon, and before it listens
            trusted_at = time.monotonic() + _STATUS_WAIT
            self._await_ready(lambda: self._script_says_running(trusted_at))
        elif unit.kind == "forking" and unit.value("PIDFile"):
            self._await_ready(self._follow_pid_file)
        elif self._notifications:
            self._await_ready(lambda: self._is_ready)
        self._run_all("ExecStartPost", "Start")

    def _await_ready(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._unit.timeout("Start")
        while not is_ready():
            if self._wait(lambda: self._must_stop or self._has_ended(), _POLL_SECONDS):
                raise ServiceError(self._failure() or "it ended as it started")
            if time.monotonic() > deadline:
                raise ServiceError(f"it was not ready in {self._unit.timeout('Start'):g} s")

    def _script_says_running(self, trusted_at: float) -> bool:
        """A daemon that stays alive counts too, as some scripts cannot find theirs without /proc/PID/exe."""
        return execution.script_status(self._unit) == 0 or (self._has_children and time.monotonic() > trusted_at)

    def _follow_pid_file(self) -> bool:
        if (pid := self._unit.read_pid()) and pid in children.descendants():  # an old file may name any process
            self._follow(pid)
        return bool(self._main)

    def _follow(self, pid: int) -> None:
        self._main, self._exit_codes[pid] = pid, None

    def _watch(self) -> None:
        """Returns when the service must stop or has ended. Raises ServiceError if it failed."""
        self._reap()
        # A script that left no process did all its work when it started.
        remains = self._unit.is_on("RemainAfterExit") or (self._unit.is_script and not self._has_children)
        self._wait(lambda: self._must_stop or (self._has_ended() and bool(self._failure() or not remains)), _FOREVER)
        if problem := self._failure():
            raise ServiceError(problem)

    def _has_ended(self) -> bool:
        return not self._has_children or self._exit_codes.get(self._main) is not None

    def _failure(self) -> str:
        code = self._exit_codes.get(self._main)
        if code is None or code in _CLEAN_EXITS or str(code) in self._unit.words("SuccessExitStatus"):
            return ""
        return "" if execution.may_fail(self._unit.value("ExecStart")) else f"its process {_ending(code)}"

    def _restarts(self, problem: str) -> bool:
        rule = self._unit.value("Restart")
        was_killed = problem and (self._exit_codes.get(self._main) or 0) < 0
        rules = ("always", "on-failure" if problem else "on-success", *(("on-abnormal", "on-abort") * bool(was_killed)))
        return rule in rules and not self._must_stop

    def _stop(self, has_started: bool) -> None:
        unit = self._unit
        self._save("deactivating")
        if has_started and not (unit.is_script and not self._must_stop):
            self._run_all_noting_failure("ExecStop")
        # This also stops a daemon that start-stop-daemon does not find, as a box's root cannot read /proc/PID/exe.
        number = getattr(signal, "SIG" + unit.value("KillSignal").removeprefix("SIG"), signal.SIGTERM)
        only_main = unit.value("KillMode") in ("mixed", "process") and self._main and not self._has_ended()
        children.send([self._main] if only_main else children.descendants(), number)
        if not self._wait(self._has_ended if only_main else lambda: not self._has_children, unit.timeout("Stop")):
            self._note(f"did not stop in {unit.timeout('Stop'):g} s, and is killed")
        for _ in range(100):
            if not children.send(children.descendants(), signal.SIGKILL):
                break
            self._wait(lambda: not self._has_children, _POLL_SECONDS)
        self._run_all_noting_failure("ExecStopPost")

    def _run_all_noting_failure(self, key: str) -> None:
        try:
            self._run_all(key, "Stop")
        except (ServiceError, OSError) as error:
            self._note(str(error))

    def _run_all(self, key: str, step: str) -> None:
        for line in self._unit.values(key):
            try:
                self._run(line, step)
            except ServiceError:
                if not execution.may_fail(line):
                    raise

    def _run(self, line: str, step: str) -> None:
        main = {"MAINPID": str(self._main)} if self._main and not self._has_ended() else {}
        pid = execution.spawn(self._unit, line, self._variables | main, self._log)
        self._exit_codes[pid], timeout = None, self._unit.timeout(step)
        self._wait(lambda: self._exit_codes[pid] is not None or (self._must_stop and step == "Start"), timeout)
        if (code := self._exit_codes.pop(pid)) != 0:
            raise ServiceError(f"`{line}` {'did not finish' if code is None else _ending(code)}")

    def _wait(self, is_done: Callable[[], bool], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        sources = [self._wake, *([self._notifications.fileno()] if self._notifications else [])]
        while True:
            self._reap()
            if (done := is_done()) or (left := deadline - time.monotonic()) <= 0:
                return done
            for fd in select.select(sources, [], [], min(left, 86400))[0]:
                self._is_ready |= b"READY=1" in os.read(fd, 4096).split(b"\n") and fd != self._wake

    def _reap(self) -> None:
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] in self._exit_codes:
                    self._exit_codes[found[0]] = os.waitstatus_to_exitcode(found[1])
            self._has_children = True
        except ChildProcessError:
            self._has_children = False

    def _listen(self) -> _socket.socket:
        path = self._variables["NOTIFY_SOCKET"] = state.path(str(os.getpid()), "notify")
        listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        if os.path.lexists(path):
            os.unlink(path)
        listener.bind(path)
        os.chmod(path, 0o666)
        return listener

    def _save(self, active: str, problem: str = "") -> None:
        if active == "activating":
            self._main, self._exit_codes = 0, {}
        try:
            State(active, os.getpid(), self._main, problem).save(self._unit.name)
        except OSError:
            if active != "deactivating":  # a full /run must not keep the service from being stopped
                raise

    def _note(self, text: str) -> None:
        try:
            os.write(self._log, os.fsencode(f"{time.strftime('%b %d %H:%M:%S')} systemctl: {self._unit} {text}\n"))
        except OSError:  # a full disk must not end the service
            pass


def _ending(code: int) -> str:
    return f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
