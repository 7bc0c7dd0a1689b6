"""The commands that only report on services. Each returns systemctl's exit code."""

from __future__ import annotations

import os

from . import execution, jobs, units
from .units import FAILED, NOT_RUNNING, UNKNOWN, Unit

_SUB_STATES = {"active": "running", "activating": "start", "deactivating": "stop", "inactive": "dead"}


def properties(name: str) -> dict[str, str]:
    unit = units.find(name)
    found = jobs.state_of(unit or Unit(name, ""))
    has_exited = found.active == "active" and unit and unit.kind == "oneshot"
    is_masked = units.is_masked(name)
    return {
        "Id": f"{name}.service",
        "Description": unit.value("Description", name) if unit else name,
        "LoadState": "masked" if is_masked else "loaded" if unit else "not-found",
        "ActiveState": found.active,
        "SubState": "exited" if has_exited else _SUB_STATES.get(found.active, found.active),
        "UnitFileState": "masked" if is_masked else "enabled" if name in jobs.enabled() else "disabled",
        "FragmentPath": unit.path if unit else "",
        "MainPID": str(found.main_pid),
        "StatusText": found.problem,
    }


def status(name: str) -> int:
    if name not in jobs.known():
        units.require(name, UNKNOWN)
    facts = properties(name)
    print("* {Id} - {Description}\n     Loaded: {LoadState} ({FragmentPath}; {UnitFileState})".format_map(facts))
    print("     Active: {ActiveState} ({SubState})".format_map(facts))
    for label, text in (("Main PID", facts["MainPID"].lstrip("0")), ("Problem", facts["StatusText"])):
        if text:
            print(f"{label:>11}: {text}")
    if lines := execution.last_lines(name, 10):
        print(f"        Log: {execution.log_path(name)}\n", *lines, sep="\n")
    return 0 if facts["ActiveState"] == "active" else NOT_RUNNING


def is_active(name: str) -> int:
    print(active := properties(name)["ActiveState"])
    return 0 if active == "active" else NOT_RUNNING


def is_failed(name: str) -> int:
    print(active := properties(name)["ActiveState"])
    return 0 if active == "failed" else FAILED


def is_enabled(name: str) -> int:
    if not units.is_masked(name):
        units.require(name, FAILED)
    print(word := properties(name)["UnitFileState"])
    return 0 if word == "enabled" else FAILED


def cat(name: str) -> int:
    path = units.require(name, FAILED).path
    print(f"# {path}\n{units.read_text(path)}", end="")
    return 0


def show(name: str, wanted: list[str], only_values: bool) -> int:
    for key, value in properties(name).items():
        if key in wanted or not wanted:
            print(value if only_values else f"{key}={value}")
    return 0


def table(names: list[str], columns: dict[str, str], states: list[str], has_legend: bool) -> int:
    """Prints the services that are in one of `states`, or all. `columns` has the property for each heading."""
    found = [facts for facts in map(properties, names) if not states or set(states) & set(facts.values())]
    rows = [*([list(columns)] if has_legend else []), *([facts[key] for key in columns.values()] for facts in found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(" ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())
    return 0


def own_logs(name: str) -> list[str]:
    """Returns the places in /var/log where the service probably writes by itself, going by their names."""
    stem = name.partition("@")[0].partition("-")[0]
    return [os.path.join("/var/log", entry) for entry in units.listing("/var/log") if entry.startswith(stem)]
