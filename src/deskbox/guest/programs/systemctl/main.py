"""The command lines of `systemctl`, `service` and `journalctl`. The first argument says which of them this is."""

from __future__ import annotations

import fnmatch
import os
import signal
import sys

from ...shared.locations import KIT, SUDO, SUDO_SOCKET
from . import execution, jobs, packages, reports, state, units
from .units import FAILED, ServiceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Options = dict[str, list[str]]

_USAGE = (
    "a box has no systemd. Its systemctl does start, stop, restart, reload, status, is-active, is-enabled, "
    "enable, disable, show, cat and list-units, for init scripts and for units in /etc/systemd/system."
)
_SHORT = {"q": "quiet", "a": "all", "p": "property", "t": "type", "n": "lines", "u": "unit", "f": "follow", "h": "help"}
_WITH_VALUE = (*("property", "type", "state", "lines", "unit", "root", "since", "until", "output"), *"oSUP")
_REPORTS = {
    "status": reports.status,
    "is-active": reports.is_active,
    "is-failed": reports.is_failed,
    "is-enabled": reports.is_enabled,
    "cat": reports.cat,
}
_WITHOUT_UNITS: dict[str, Callable[[], object]] = {
    # Unit files are read at each use.
    "daemon-reload": lambda: None,
    "daemon-reexec": lambda: None,
    "is-system-running": lambda: print("running"),
    # For the guest, and for apt.
    "box-start": jobs.start_enabled,
    "box-stop": jobs.stop_all,
    "before-install": packages.before_install,
    "after-install": packages.after_install,
}
_UNIT_COLUMNS = {"UNIT": "Id", "LOAD": "LoadState", "ACTIVE": "ActiveState", "SUB": "SubState"}


def main() -> None:
    program, *words = sys.argv[1:]
    try:
        if os.geteuid():
            if not os.access(SUDO_SOCKET, os.W_OK):
                raise ServiceError("only root and the box's own user can manage services. Run it as one of them.")
            os.execv(SUDO, [SUDO, f"{KIT}/{program}", *words])
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        code = {"systemctl": _systemctl, "service": _service, "journalctl": _journalctl}[program](words)
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(0)
    except (ServiceError, OSError) as error:
        print(f"{program}: {error}", file=sys.stderr)
        code = getattr(error, "exit_code", FAILED)
    sys.exit(code)


def parse(words: list[str]) -> tuple[Options, list[str]]:
    """Splits options from operands. Unknown options are kept, as most only concern a pager or the layout."""
    options: Options = {}
    operands, words = [], list(words)
    while words and (word := words.pop(0)) != "--":
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            takes_next = name in _WITH_VALUE and not equals and words
            options.setdefault(name, []).append(words.pop(0) if takes_next else value)
        elif word.startswith("-"):
            letters = word[1:]
            while letters:
                name, letters, value = _SHORT.get(letters[0], letters[0]), letters[1:], ""
                if name in _WITH_VALUE and (letters or words):
                    value, letters = letters or words.pop(0), ""
                options.setdefault(name, []).append(value)
        else:
            operands.append(word)
    return options, operands + words


def _listed(options: Options, *names: str) -> list[str]:
    return [item for name in names for value in options.get(name, []) for item in value.split(",")]


def _systemctl(words: list[str]) -> int:
    options, operands = parse(words)
    verb, *operands = operands or ["list-units"]
    if "root" in options or verb == "preset":  # Debian's helpers have an installed systemd edit its symlinks
        for real in filter(os.path.exists, ("/usr/bin/systemctl", "/bin/systemctl")):
            os.execv(real, [real, *words])
        return 0
    if options.keys() & {"help", "version"}:
        print(f"systemctl: {_USAGE}")
        return 0
    if options.keys() & {"user", "global"}:
        raise ServiceError(f"a box has no user services. Put the unit in {units.OWN_UNITS} with User=, without --user.")
    if refused := options.keys() & {"dry-run", "host", "machine", "H", "M"}:
        raise ServiceError(f"the option {min(refused)} is not supported, as {_USAGE}")
    if verb in _WITHOUT_UNITS:
        _WITHOUT_UNITS[verb]()
        return 0
    if verb in ("list-units", "list-unit-files") or (verb == "status" and not operands):
        return _list(verb, operands, options)
    if verb not in (*_REPORTS, *_CHANGES, "show"):
        raise ServiceError(f"{verb} is not supported, as {_USAGE}")
    if "quiet" in options and verb.startswith("is-"):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if not (operands or verb == "reset-failed"):
        raise ServiceError(f"name a service to {verb}. `systemctl list-unit-files` lists them.")
    names = [name for text in operands or ["*"] for name in _matching(text)]
    codes = [_on_service(verb, name, options) for name in names]
    # These ask whether any of the services is so.
    return min(codes, default=FAILED) if verb.startswith("is-") else max(codes, default=0)


def _matching(text: str) -> list[str]:
    return fnmatch.filter(jobs.known(), text.removesuffix(".service")) if "*" in text else [units.name_of(text)]


def _on_service(verb: str, name: str, options: Options) -> int:
    try:
        if name == "docker" and verb != "show":
            advice = "In a box with the option `containers`, the engine starts on first use: just run `docker`."
            raise ServiceError(f"Docker is not a service in a box. {advice}")
        if verb == "show":
            return reports.show(name, _listed(options, "property", "P"), bool(options.keys() & {"value", "P"}))
        if verb in _REPORTS:
            return _REPORTS[verb](name)
        if verb in ("start", "restart", "reload-or-restart", "enable"):
            jobs.set_up(name)
            name = units.name_of(f"{name}.service")  # its package may have just made the alias
        _CHANGES[verb](name)
        if "now" in options and verb in ("enable", "disable", "mask"):
            _CHANGES["start" if verb == "enable" else "stop"](name)
    except ServiceError as error:
        sys.stdout.flush()
        print(error, file=sys.stderr)
        return error.exit_code
    return 0


def _list(verb: str, patterns: list[str], options: Options) -> int:
    states = _listed(options, "state") + ["failed"] * ("failed" in options)
    columns = _UNIT_COLUMNS | {"DESCRIPTION": "Description"}
    if verb == "list-unit-files":
        columns = {"UNIT FILE": "Id", "STATE": "UnitFileState"}
    elif not (states or "all" in options):
        states = ["active", "activating", "deactivating", "failed"]
    names = sorted({*units.names(), *jobs.known()}) if "service" in (_listed(options, "type") or ["service"]) else []
    if patterns:
        spellings = ((name, each) for name in names for each in (name, f"{name}.service"))
        names = sorted({name for name, each in spellings if any(fnmatch.fnmatch(each, glob) for glob in patterns)})
    return reports.table(names, columns, states, not options.keys() & {"no-legend", "quiet"})


def _is_active(name: str) -> bool:
    return jobs.state_of(jobs.defined(name)).active == "active"


def _reload_or_restart(name: str) -> None:
    unit = units.require(name)
    (jobs.reload if jobs.can_reload(unit) and _is_active(name) else jobs.restart)(unit)


def _disable(name: str) -> None:
    if name not in jobs.enabled():
        units.require(name, FAILED)
    jobs.disable(name)


def _mask(name: str) -> None:
    if not units.is_masked(name):
        os.makedirs(units.OWN_UNITS, 0o755, exist_ok=True)
        os.symlink(os.devnull, f"{units.OWN_UNITS}/{name}.service")


def _reset_failed(name: str) -> None:
    if state.read(name).active == "failed":
        state.State().save(name)


_CHANGES: dict[str, Callable[[str], None]] = {
    "start": lambda name: jobs.start(units.require(name)),
    "stop": lambda name: jobs.stop(jobs.defined(name)),
    "restart": lambda name: jobs.restart(units.require(name)),
    "try-restart": lambda name: jobs.restart(units.require(name)) if _is_active(name) else None,
    "reload": lambda name: jobs.reload(units.require(name)),
    "reload-or-restart": _reload_or_restart,
    "force-reload": lambda name: _reload_or_restart(name) if _is_active(name) else None,
    "enable": lambda name: jobs.enable(units.require(name, FAILED).name),
    "disable": _disable,
    "mask": _mask,
    "unmask": lambda name: os.unlink(f"{units.OWN_UNITS}/{name}.service") if units.is_masked(name) else None,
    "reset-failed": _reset_failed,
}


def _service(words: list[str]) -> int:
    if words == ["--status-all"]:
        for name in units.names():
            if units.require(name).is_script or name in (*jobs.known(), *jobs.enabled()):
                print(f" [ {'+' if _is_active(name) else '-'} ]  {name}")
        return 0
    if len(words) < 2:
        raise ServiceError("write `service NAME start|stop|restart|reload|status`, or `service --status-all`.")
    name, action = units.name_of(words[0]), words[1].replace("--full-restart", "restart")
    unit = units.find(name)
    # A script may have actions and arguments of its own, such as nginx's configtest.
    if unit and unit.is_script and (words[2:] or action not in (*_CHANGES, "status")):
        os.execve(unit.path, [unit.path, *words[1:]], execution.base_environment())
    return _systemctl([action, name])


def _journalctl(words: list[str]) -> int:
    options = parse(words)[0]
    names = [name for text in _listed(options, "unit") for name in _matching(text)] or jobs.known()
    logs = [path for path in map(execution.log_path, names) if os.path.exists(path)]
    places = [*logs, *(path for name in names for path in reports.own_logs(name))]
    where = f"Logs are in {', '.join(places)}" if places else f"systemctl has logged nothing in {execution.LOGS}"
    ignored = sorted(options.keys() & {"since", "until", "S", "U", "grep", "g", "priority", "property"})
    print(f"-- A box has no journal{', so filters are ignored' if ignored else ''}. {where}. --", file=sys.stderr)
    if not logs:
        return 0
    default = "10" if options.keys() & {"follow", "lines"} else "1000" if "e" in options else "+1"
    count = next(filter(str.isdecimal, options.get("lines", [])), default)
    return os.execvp("tail", ["tail", "-n", count, *(["-f"] if "follow" in options else []), *logs])
