"""Reading a project's settings from its folder. A box may have written them, so no symlink is followed."""

import dataclasses
import difflib
import os
import stat
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...base import jsonc, validation
from ...base.errors import DeskboxError
from ...base.workspace import PROJECT_FILE
from ...guest.shared.text import decode
from ...projects.files.folder import Folder, parents
from ...state.spec import BoxSpec
from . import devcontainer
from .settings import ProjectSettings

_DEVCONTAINER_FILES = (".devcontainer/devcontainer.json", ".devcontainer.json")
_MAX_BYTES = 256 << 10
_KEYS = (*ProjectSettings.model_fields, "start")


@dataclasses.dataclass(frozen=True)
class SettingsFile:
    name: str | None = None
    """The file's path in the project, or None if there is none."""
    settings: ProjectSettings | None = dataclasses.field(default_factory=ProjectSettings)
    """None if a devcontainer.json cannot be used."""
    left_out: list[str] = dataclasses.field(default_factory=list)
    """What the file has that Deskbox does not use."""


def read(path: Path, runtime: str) -> SettingsFile:
    """Reads deskbox.toml, or else devcontainer.json, in a folder whose path has no symlink."""
    try:
        folder = Folder(path)
    except OSError as error:
        raise DeskboxError("invalid_request", f"Cannot open the project's folder {path}: {error.strerror}.") from None
    with folder:
        try:
            if (text := _text_of(folder, PROJECT_FILE)) is not None:
                return SettingsFile(PROJECT_FILE, _validated(_with_known_keys(tomllib.loads(text)), path))
        except (ValueError, RecursionError) as error:
            message = f"Cannot use {path / PROJECT_FILE}: {_reason(error)}. Fix the file, and try again."
            raise DeskboxError("invalid_settings", message) from None
        for name in _DEVCONTAINER_FILES:
            # The file is another tool's, so a fault in it must not keep the box from starting.
            try:
                if (text := _text_of(folder, name)) is not None:
                    values, left_out = devcontainer.translate(jsonc.loads(text), path, runtime)
                    return SettingsFile(name, _validated(values, path), left_out)
            except (ValueError, RecursionError) as error:
                return SettingsFile(name, None, [f"the whole file ({_reason(error)})"])
    return SettingsFile()


def _text_of(folder: Folder, name: str) -> str | None:
    try:
        for step in (*parents(name), name):
            if (info := folder.stat(step)) is None:
                return None
            if stat.S_ISLNK(info.st_mode):
                raise ValueError(f"{step} is a symlink, which a box could have made, so put a copy in its place")
        data = folder.read(name, _MAX_BYTES)
    except OSError as error:
        raise ValueError(f"it must be a readable file of up to {_MAX_BYTES >> 10} KiB ({error.strerror})") from None
    if data is None:
        raise ValueError("it is not a regular file")
    return decode(data, "replace")  # a comment may be in any encoding


def _with_known_keys(values: dict[str, Any]) -> dict[str, Any]:
    for key in values:
        if key in _KEYS:
            continue
        if key in BoxSpec.model_fields:
            raise ValueError(f"a project's box does not take the key {key}")
        close = difflib.get_close_matches(key[:80], _KEYS, 1)
        hint = f"it may be meant as {close[0]}" if close else f"the keys are {', '.join(ProjectSettings.model_fields)}"
        raise ValueError(f"{key[:80]!r} is not a key, and {hint}")
    if values.keys() >= {"services", "start"}:
        raise ValueError("start is another name for services, so use only one")
    return values


def _validated(values: dict[str, Any], folder: Path) -> ProjectSettings:
    if damaged := next((key for key, value in values.items() if "\ufffd" in str(value)), None):
        raise ValueError(f"{damaged} is not UTF-8")
    if isinstance(mounts := values.get("mounts"), list):
        values = values | {"mounts": [_with_absolute_paths(mount, folder) for mount in mounts]}
    settings = ProjectSettings.model_validate(values)
    if any(mount.target == str(folder) for mount in settings.mounts):
        raise ValueError("the box has the project's folder already, so take that out of mounts")
    return settings


def _with_absolute_paths(mount: object, folder: Path) -> object:
    if not (isinstance(mount, dict) and isinstance(mount.get("source"), str) and mount["source"]):
        return mount
    if unknown := mount.keys() - {"source", "target", "read_only", "review"}:
        raise ValueError(f"a mount takes source, target, read_only and review, and not {min(unknown)[:80]}")
    source = os.path.normpath(folder / os.path.expanduser(mount["source"]))
    return {"target": source} | mount | {"source": source}


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return validation.first_problem(error).removesuffix(".")
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
