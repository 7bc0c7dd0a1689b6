"""Starting, stopping, reloading and enabling services, one at a time or all with the box."""

from __future__ import annotations

import os
import resource
import signal
import time

from ...core import children
from ...shared.locations import ENABLED_SERVICES, SERVICE_STATES, SET_ID_WRAPPERS
from . import execution, state, units
from .state import State
from .supervisor import Supervisor
from .units import NOT_RUNNING, ServiceError, Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable

    Job = Callable[[Callable[[], None]], object]
    """Work for a detached process. It can call its argument to report success before it is over."""

# The host image has this. It gives a package of the machine's its user, settings and data in the box.
_SET_UP = "/usr/local/sbin/deskbox-set-up"
_IN_SET_UP = "DESKBOX_SETTING_UP_SERVICE"
_POLL_SECONDS = 0.02
_DONE = b"done"


def set_up(name: str) -> None:
    """Sets up the machine's package that has this service, if there is one. Its scripts may call systemctl too."""
    if os.access(_SET_UP, os.X_OK) and not os.environ.keys() & {_IN_SET_UP, "DPKG_MAINTSCRIPT_PACKAGE"}:
        pid = os.posix_spawn(_SET_UP, [_SET_UP, "--service", name], {**os.environ, _IN_SET_UP: name})
        if os.waitpid(pid, 0)[1]:
            raise ServiceError(
                f"the package of {name} could not be set up in this box. Run `{_SET_UP} --service {name}`."
            )


def state_of(unit: Unit) -> State:
    """Returns the service's state. Its script or its pid file also knows of a daemon that was started in another way.

    Debian's `postgresql` starts what `postgresql@15-main` stands for.
    """
    found = state.read(unit.name)
    if found.supervisor:
        return found
    if unit.has_status and execution.script_status(unit) == 0:
        return State("active")
    # Elsewhere than in /run, the file could be from before the box started.
    pid = unit.read_pid() if unit.pid_file.startswith("/run/") else 0
    if pid and os.path.exists(f"/proc/{pid}"):
        return State("active", main_pid=pid)
    return found


def start(unit: Unit, needed_by: tuple[str, ...] = (), along_with: Collection[str] = ()) -> None:
    """Starts a service after those that it needs, and after those of `along_with` that its `After` names."""
    if units.is_masked(unit.name):
        raise ServiceError(f"Unit {unit} is masked. Run `systemctl unmask {unit.name}`.")
    _start_dependencies(unit, (*needed_by, unit.name), along_with)
    if _settled(unit).active != "active":
        _detached([lambda report: _supervise(unit, report)])


def stop(unit: Unit) -> None:
    found = state_of(unit)
    if found.supervisor:
        children.send([found.supervisor], signal.SIGTERM)
        while state.read(unit.name).supervisor == found.supervisor:  # the supervisor keeps the unit's timeouts
            time.sleep(_POLL_SECONDS)
    elif found.active == "active":
        _detached([lambda _: _run_all(unit, "ExecStop", _main_pid(found))])
        if state_of(unit).active == "active":
            raise ServiceError(f"{unit} was not started by systemctl, and it cannot stop it. Use `kill`.")


def restart(unit: Unit) -> None:
    stop(unit)
    start(unit)


def reload(unit: Unit) -> None:
    found = _settled(unit)
    if found.active != "active":
        raise ServiceError(f"{unit} is not active, so it cannot reload. Start it.")
    if not can_reload(unit):
        raise ServiceError(f"{unit} cannot reload. Restart it.", NOT_RUNNING)
    _detached([lambda _: _run_all(unit, "ExecReload", _main_pid(found))])


def can_reload(unit: Unit) -> bool:
    return bool(unit.values("ExecReload"))


def enabled() -> list[str]:
    return units.listing(ENABLED_SERVICES)


def enable(name: str) -> None:
    os.makedirs(ENABLED_SERVICES, 0o755, exist_ok=True)
    os.close(os.open(f"{ENABLED_SERVICES}/{name}", os.O_CREAT | os.O_WRONLY, 0o644))


def disable(name: str) -> None:
    if name in enabled():
        os.unlink(f"{ENABLED_SERVICES}/{name}")


def known() -> list[str]:
    """Returns the services that have been started since the box was."""
    return [entry.removesuffix(".state") for entry in units.listing(SERVICE_STATES) if entry.endswith(".state")]


def defined(name: str) -> Unit:
    """Returns the service, or a unit without settings for one whose file was deleted after it started."""
    return units.find(name) or (Unit(name, "") if name in known() else units.require(name))


def start_enabled() -> None:
    execution.make_run_folders()
    _for_each(filter(None, map(units.find, enabled())), lambda unit: start(unit, along_with=enabled()))


def stop_all() -> None:
    """Stops every service, each after those that are ordered after it."""
    left = [defined(name) for name in known() if state.read(name).supervisor]
    while left:
        needed = {name for unit in left for key in ("After", "Requires") for name in _named(unit, key)}
        now = [unit for unit in left if unit.name not in needed] or left
        _for_each(now, stop)
        left = [unit for unit in left if unit not in now]


def _main_pid(found: State) -> dict[str, str]:
    return {"MAINPID": str(found.main_pid)} if found.main_pid else {}


def _named(unit: Unit, key: str) -> list[str]:
    return [units.name_of(f"{name}.service") for name in unit.services(key)]


def _start_dependencies(unit: Unit, chain: tuple[str, ...], along_with: Collection[str]) -> None:
    required = _named(unit, "Requires")
    earlier = [name for name in _named(unit, "After") if name in along_with]
    for name in dict.fromkeys((*required, *_named(unit, "Wants"), *earlier)):
        # What a package wants of the machine, such as its logging or its network, a box has without a service.
        if name not in chain and not name.startswith("systemd-"):
            try:
                set_up(name)
                start(units.require(name), chain, along_with)
            except ServiceError as error:
                if name in required:
                    raise ServiceError(f"{unit} requires {name}.service. {error}") from None


def _settled(unit: Unit) -> State:
    """Returns the state once a start or a stop that is under way has ended."""
    while (found := state.read(unit.name)).active in ("activating", "deactivating") and not found.problem:
        time.sleep(_POLL_SECONDS)
    if found.active == "activating":  # it has failed, and is waiting to be restarted
        stop(unit)
    return state_of(unit)


def _supervise(unit: Unit, report: Callable[[], None]) -> None:
    while (lock := state.take_lock(unit.name)) is None:  # another caller is starting it
        time.sleep(_POLL_SECONDS)
        if _settled(unit).active == "active":
            return
    # This folder makes the box's next start restore the folders in /run.
    os.makedirs(ENABLED_SERVICES, 0o755, exist_ok=True)
    execution.make_run_folders()
    execution.rotate_log(unit.name)
    since = _log_size(unit)
    last = Supervisor(unit).run(report)
    last.save(unit.name)
    os.close(lock)
    if last.problem:
        raise _job_error(unit, last.problem, since)


def _run_all(unit: Unit, key: str, variables: dict[str, str]) -> None:
    log, since = execution.open_log(unit.name), _log_size(unit)
    for line in unit.values(key):
        if (code := execution.run(unit, line, variables, log)) and not execution.may_fail(line):
            raise _job_error(unit, f"`{line}` exited with status {code}", since)


def _log_size(unit: Unit) -> int:
    path = execution.log_path(unit.name)
    return os.path.getsize(path) if os.path.exists(path) else 0


def _job_error(unit: Unit, problem: str, since: int) -> ServiceError:
    said = [line for line in execution.last_lines(unit.name, 10, since) if f" systemctl: {unit} " not in line]
    return ServiceError("\n".join([f"Job for {unit} failed, as {problem}. See `journalctl -u {unit.name}`.", *said]))


def _for_each(services: Iterable[Unit], action: Callable[[Unit], None]) -> None:
    def job_for(unit: Unit) -> Job:
        return lambda _: action(unit)

    _detached(map(job_for, services))


def _detached(jobs: Iterable[Job]) -> None:
    """Runs the jobs at once, and waits for their reports. Raises ServiceError with the first failure."""
    reports = []
    for reader in [_detach(job) for job in jobs]:
        with open(reader, "rb") as pipe:
            reports.append(pipe.read())
    for report in reports:
        if report != _DONE:
            raise ServiceError(os.fsdecode(report) or "the job was killed. The box may be out of memory.")


def _detach(job: Job) -> int:
    """Runs `job` where nothing that ends the calling command reaches it. Returns the pipe of its report."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        os.waitpid(child, 0)
        return reader

    def report(message: bytes = _DONE) -> None:
        nonlocal writer
        if writer >= 0:
            try:
                os.write(writer, message)
            except OSError:  # the caller has been cancelled
                pass
            os.close(writer)
            writer = -1

    try:
        os.setsid()
        children.leave_command()
        if os.fork() == 0:
            os.chdir("/")
            os.umask(0o022)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):  # nohup and `&` ignore these
                signal.signal(number, signal.SIG_DFL)
            nowhere = os.open(os.devnull, os.O_RDWR)
            for fd in range(3):
                os.dup2(nowhere, fd)
            os.closerange(3, writer)
            os.closerange(writer + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
            if os.path.isdir(SET_ID_WRAPPERS):  # PostgreSQL's script, for one, makes its folder setgid
                from .. import set_id_tracer

                set_id_tracer.drop_bits()
            job(report)
            report()
    except Exception as error:
        report(os.fsencode(str(error)))
    finally:
        os._exit(0)
