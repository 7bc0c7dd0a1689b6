"""Finding a service's definition: a unit file, or an init script, which is described as a unit too."""

from __future__ import annotations

import os
import re
import shlex

from ...core import users
from ...core.paths import read_small

OWN_UNITS = "/etc/systemd/system"
INIT_SCRIPTS = "/etc/init.d"
_UNIT_FOLDERS = (OWN_UNITS, "/usr/local/lib/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system")
_OTHER_KINDS = ("socket", "timer", "target", "path", "mount", "automount", "swap", "slice", "scope", "device")
_MAX_FILE_BYTES = 1 << 20
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}

# systemctl's exit codes.
FAILED, NOT_RUNNING, UNKNOWN, NOT_INSTALLED = 1, 3, 4, 5


class ServiceError(Exception):
    def __init__(self, message: str, exit_code: int = FAILED) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Unit:
    """A service's settings. The sections of a unit file are merged, as the keys that matter here do not repeat."""

    def __init__(self, name: str, path: str) -> None:
        self.name, self.path = name, path
        self.is_script = os.path.dirname(path) == INIT_SCRIPTS
        self._settings: dict[str, list[str]] = {}

    def __str__(self) -> str:
        return f"{self.name}.service"

    def read(self, text: str) -> None:
        lines = (line.strip() for line in text.splitlines())
        for line in "\n".join(line for line in lines if line[:1] not in "#;").replace("\\\n", " ").splitlines():
            key, equals, value = map(str.strip, line.partition("="))
            if equals:  # an empty value resets a list
                self._settings[key] = [*self._settings.get(key, []), value] if value else []

    def values(self, key: str) -> list[str]:
        return [re.sub("%(.)", self._specifier, value) for value in self._settings.get(key, [])]

    def value(self, key: str, default: str = "") -> str:
        return [default, *self.values(key)][-1]

    def words(self, key: str) -> list[str]:
        return [word for value in self.values(key) for word in split(value)]

    def is_on(self, key: str) -> bool:
        return self.value(key).lower() in ("1", "yes", "true", "on")

    def seconds(self, key: str, default: float) -> float:
        """Reads a time span such as `90` or `1min 30s`."""
        if self.value(key) == "infinity":
            return float("inf")
        parts = re.findall(r"(\d+(?:\.\d+)?)\s*(ms|[smhd]?)", self.value(key))
        return sum(float(number) * _SECONDS_IN[unit or "s"] for number, unit in parts) if parts else default

    def timeout(self, step: str) -> float:
        """Returns the time that `Start` or `Stop` may take."""
        default = float("inf") if (self.kind, step) == ("oneshot", "Start") else 90
        return self.seconds(f"Timeout{step}Sec", self.seconds("TimeoutSec", default)) or float("inf")

    def services(self, key: str) -> list[str]:
        """Returns the services that a setting such as `Requires` names. Targets and sockets mean nothing here."""
        return [word.removesuffix(".service") for word in self.words(key) if word.endswith(".service")]

    @property
    def kind(self) -> str:
        return self.value("Type", "simple")

    @property
    def has_status(self) -> bool:
        """Whether it is an init script that can say if its service runs."""
        return self.is_script and re.search(r"\bstatus\b|init-d-script", read_text(self.path)) is not None

    @property
    def pid_file(self) -> str:
        return os.path.realpath(os.path.join("/run", self.value("PIDFile")))

    def read_pid(self) -> int:
        """Returns the pid in its `PIDFile`, or 0."""
        text = read_small(self.pid_file).strip()
        return int(text) if text.isdigit() else 0

    def _specifier(self, match: re.Match[str]) -> str:
        prefix, _, instance = self.name.partition("@")
        if match[1] == "h":
            return users.ROOT.home
        known = {"n": str(self), "N": self.name, "p": prefix, "i": instance, "I": instance.replace("-", "/")}
        known |= {"t": "/run", "S": "/var/lib", "C": "/var/cache", "L": "/var/log", "E": "/etc", "T": "/tmp"}
        return (known | {"u": "root", "H": os.uname().nodename, "%": "%"}).get(match[1], match[0])


def split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ServiceError(f"cannot read {text!r}: {str(error).lower()}") from None


def read_text(path: str) -> str:
    return os.fsdecode(read_small(path, _MAX_FILE_BYTES))


def listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def name_of(text: str) -> str:
    """Returns the service's name without its suffix, and for an alias the name that it stands for."""
    stem, _, kind = text.rpartition(".")
    if stem and kind in _OTHER_KINDS:
        raise ServiceError(f"a box has no systemd, so it runs services but no {kind} units. Start {stem}.service.")
    name = text.removesuffix(".service")
    if not re.fullmatch(r"\w[\w.@:+\\-]{0,200}", name):
        raise ServiceError(f"{text!r} is not a service's name. `systemctl list-unit-files` lists them.")
    target = os.path.basename(os.path.realpath(_unit_file(name) or ""))
    is_alias = target.endswith(".service") and "@" not in target and _unit_file(target.removesuffix(".service"))
    return target.removesuffix(".service") if is_alias else name


def is_masked(name: str) -> bool:
    """Whether the box masked it. A package masks its own init script to keep systemd from running that."""
    return os.path.realpath(f"{OWN_UNITS}/{name}.service") == os.devnull


def find(name: str) -> Unit | None:
    """Returns the service. A package's init script goes before its unit, which may rely on more of systemd."""
    path, script, unit = _unit_file(name), f"{INIT_SCRIPTS}/{name}", None
    drop_ins = {
        entry: f"{folder}/{name}.service.d/{entry}"
        for folder in reversed(_UNIT_FOLDERS)
        for entry in listing(f"{folder}/{name}.service.d")
        if entry.endswith(".conf")
    }
    if path:
        unit = Unit(name, path)
        for source in (path, *(drop_ins[entry] for entry in sorted(drop_ins))):
            unit.read(read_text(source))
        is_changed = unit.kind != "oneshot" and any(each.startswith(OWN_UNITS) for each in drop_ins.values())
        if is_changed or path.startswith(OWN_UNITS):
            return unit
    return _from_script(name, script) if os.path.isfile(script) and os.access(script, os.X_OK) else unit


def require(name: str, exit_code: int = NOT_INSTALLED) -> Unit:
    if unit := find(name):
        return unit
    advice = f"Install its package, or write {OWN_UNITS}/{name}.service."
    raise ServiceError(f"Unit {name}.service not found. {advice}", exit_code)


def names() -> list[str]:
    """Returns the installed services, without templates, aliases and systemd's own."""
    files = (entry for folder in _UNIT_FOLDERS for entry in listing(folder) if entry.endswith(".service"))
    found = {entry.removesuffix(".service") for entry in (*files, *listing(INIT_SCRIPTS))}
    plain = (name for name in found if re.fullmatch(r"(?!systemd-)\w[\w.+-]*", name))
    return sorted(name for name in plain if find(name) and name_of(f"{name}.service") == name)


def wanted_by_packages() -> set[str]:
    """Returns the services that their packages would have a machine start when it boots. A unit overrules a script."""
    units = listing(f"{OWN_UNITS}/multi-user.target.wants")
    scripts = (entry[3:] for entry in listing("/etc/rc2.d") if entry.startswith("S") and not _unit_file(entry[3:]))
    return {*(entry.removesuffix(".service") for entry in units if entry.endswith(".service")), *scripts}


def _unit_file(name: str) -> str | None:
    stems = (name, *([name.partition("@")[0] + "@"] if "@" in name else []))
    paths = (f"{folder}/{stem}.service" for stem in stems for folder in _UNIT_FOLDERS)
    return next(filter(os.path.isfile, paths), None)


def _from_script(name: str, script: str) -> Unit:
    unit, text = Unit(name, script), read_text(script)
    summary = re.search(r"^#\s*Short-Description:(.*)", text, re.MULTILINE)
    reload = "reload" if re.search(r"(?<![\w-])reload\b", text) else "force-reload"
    unit.read(f"Description={summary[1] if summary else name}\nType=forking\nTimeoutSec=5min")
    for key, action in (("ExecStart", "start"), ("ExecStop", "stop"), ("ExecReload", reload)):
        unit.read(f"{key}={shlex.quote(script)} {action}")
    return unit
