"""Reading, writing and merging an agent's settings, which are JSON, TOML or a dotenv file."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..base import jsonc
from ..guest.shared.text import decode

Document = dict[str, Any]

_ENV_LINE = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*[\"']?([^\s\"']*)", re.MULTILINE)


def parse(path: str, data: bytes) -> Document:
    """Raises ValueError if the file is broken."""
    text = decode(data)
    if path.endswith(".env"):
        return dict(_ENV_LINE.findall(text))
    try:
        document = tomllib.loads(text) if path.endswith(".toml") else jsonc.loads(text.strip() or "{}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("it is not an object")
    # TOML's dates become text, so that a document can be stored as JSON and compared afterwards.
    return dict(json.loads(json.dumps(document, default=str)))


def dump(path: str, document: Document) -> bytes:
    if path.endswith(".toml"):
        import tomlkit

        return tomlkit.dumps(document).encode()
    return json.dumps(document, indent=2).encode() + b"\n"


def lookup(document: object, keys: Sequence[str]) -> object:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def drop(document: Document, keys: Sequence[str]) -> None:
    parent = lookup(document, keys[:-1])
    if isinstance(parent, dict):
        parent.pop(keys[-1], None)
    elif isinstance(parent, list):
        parent[:] = [item for item in parent if item != keys[-1]]


def map_text(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """Returns a copy in which `change(name, text)` has replaced each string. `name` is the key that it is under."""
    if isinstance(value, dict):
        return {key: map_text(item, change, key) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change, name) for item in value]
    return change(name, value) if isinstance(value, str) else value


def fill_in(value: Any, values: Mapping[str, str]) -> Any:
    """Returns a copy with each `{name}` replaced, in keys too."""
    if isinstance(value, dict):
        return {fill_in(key, values): fill_in(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [fill_in(item, values) for item in value]
    return (
        re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), value) if isinstance(value, str) else value
    )


def overlay(lower: Document, upper: Document) -> Document:
    merged = dict(lower)
    for key, value in upper.items():
        below = lower.get(key)
        merged[key] = overlay(below, value) if isinstance(value, dict) and isinstance(below, dict) else value
    return merged


def carry_changes(current: Document, before: Document, after: Document) -> Document:
    """Returns `current` with what changed between `before` and `after`, and with what it lacks of `after`.

    So a setting that was changed in the box stays, until the person changes the same one on the machine.
    """
    merged = dict(current)
    for key in (*after, *(key for key in before if key not in after)):
        mine, old, new = current.get(key), before.get(key), after.get(key, {})
        if isinstance(mine, dict) and isinstance(new, dict):
            merged[key] = carry_changes(mine, old if isinstance(old, dict) else {}, new)
            if key not in after and not merged[key]:
                del merged[key]
        elif key not in after:
            merged.pop(key, None)
        elif key not in current or key not in before or old != new:
            merged[key] = new
    return merged
