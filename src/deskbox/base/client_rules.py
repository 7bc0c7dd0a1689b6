"""The rules with which `deskbox connect` turned off a client's own tools, recorded so that they can be taken back.

An agent in a box needs those tools, so `deskbox run` also takes the rules out of its copy of the settings.
"""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .errors import DeskboxError
from .home import Home, write_private

Key = Sequence[str]


class Document:
    """Parsed settings, addressed by paths of keys. None stands for a value that is absent."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    def get(self, key: Key) -> Any:
        value: Any = self.data
        for name in key:
            value = value.get(name) if isinstance(value, dict) else None
        return copy.deepcopy(value)

    def set(self, key: Key, value: Any) -> None:
        """Sets a value, or deletes it if it is None."""
        table = self.data
        for name in key[:-1]:
            table = table.setdefault(name, {})
        if value is None:
            del table[key[-1]]
        else:
            table[key[-1]] = copy.deepcopy(value)


class Change(NamedTuple):
    key: Key
    value: Any
    """What was set, or for a list the items that were added."""
    previous: Any
    new_tables: int
    """How many of the tables above the key did not exist."""


def apply(document: Document, rules: Mapping[tuple[str, ...], Any]) -> list[Change]:
    """Sets each rule's value, or adds the items of a list. Returns what that changed."""
    changes = []
    for key, value in rules.items():
        previous = document.get(key)
        new_tables = sum(document.get(key[:length]) is None for length in range(1, len(key)))
        if isinstance(value, list) and isinstance(previous, list):
            value = [item for item in value if item not in previous]
            document.set(key, previous + value)
        else:
            document.set(key, value)
        if document.get(key) != previous:
            changes.append(Change(key, value, previous, new_tables))
    return changes


def are_in_place(document: Document, rules: Mapping[tuple[str, ...], Any]) -> bool:
    def holds(current: Any, value: Any) -> bool:
        is_list = isinstance(value, list) and isinstance(current, list)
        return all(item in current for item in value) if is_list else bool(current == value)

    return all(holds(document.get(key), value) for key, value in rules.items())


def take_back(document: Document, changes: Sequence[Change]) -> None:
    """Reverses the changes, except where the person has set another value since."""
    for key, value, previous, new_tables in reversed(changes):
        current = document.get(key)
        if isinstance(value, list) and isinstance(current, list):
            kept = [item for item in current if item not in value]
            document.set(key, kept if kept or isinstance(previous, list) else previous)
        elif current == value:
            document.set(key, previous)
        for length in range(len(key) - 1, len(key) - 1 - new_tables, -1):
            if document.get(key[:length]) == {}:
                document.set(key[:length], None)


def without_rules(home: Home, file: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of the settings that were parsed from `file`, as they would be without our rules."""
    document = Document(copy.deepcopy(settings))
    take_back(document, recorded(home, file))
    return document.data


def recorded(home: Home, file: Path) -> list[Change]:
    return _load(home).get(os.path.realpath(file), [])


def record(home: Home, file: Path, changes: Sequence[Change]) -> None:
    by_file = {**_load(home), os.path.realpath(file): changes}
    home.create()
    write_private(_record_file(home), json.dumps({name: each for name, each in by_file.items() if each}, indent=2))


def _record_file(home: Home) -> Path:
    return home.path / "client-rules.json"


def _load(home: Home) -> dict[str, list[Change]]:
    try:
        stored = json.loads(_record_file(home).read_bytes())
        return {file: [Change(*fields) for fields in changes] for file, changes in stored.items()}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, AttributeError):
        message = f"{_record_file(home)} is damaged. Delete it, and take Deskbox's rules out of your clients by hand."
        raise DeskboxError("invalid_settings", message) from None
