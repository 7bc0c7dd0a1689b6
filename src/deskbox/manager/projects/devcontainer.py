"""Translating a devcontainer.json, as https://containers.dev specifies it, to the keys of deskbox.toml."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from ...base.phrases import abbreviate

_SETUP = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_VARIABLE = re.compile(r"\$\{((?:local|container|devcontainerId|env:)[^${}]{0,200})\}")
_CONTAINER_FEATURE = re.compile(r"(^|/)docker-in-docker(:[^/]*)?$")
_WITHOUT_EFFECT = ("$schema", "name")
_NOT_BUILT = "no image is built from it: build one, and name it as image in deskbox.toml"
_REASONS = {
    **dict.fromkeys(("build", "dockerFile", "dockerComposeFile"), _NOT_BUILT),
    **dict.fromkeys(("forwardPorts", "appPort"), "use `deskbox forward`"),
    **dict.fromkeys(("workspaceFolder", "workspaceMount"), "the box has the project at its own path"),
    "initializeCommand": "it would run on this machine",
}


def translate(document: object, folder: Path, runtime: str) -> tuple[dict[str, Any], list[str]]:
    """Returns the settings, and what was left out. Raises ValueError if a value has the wrong type."""
    if not isinstance(document, dict):
        raise ValueError("it must hold an object")
    translation = _Translation(document, folder)
    return translation.settings(runtime), translation.left_out


class _Translation:
    def __init__(self, document: dict[str, Any], folder: Path) -> None:
        self._unread = {key: value for key, value in document.items() if value and key not in _WITHOUT_EFFECT}
        self._variables = {"localEnv:HOME": os.path.expanduser("~")}
        for side in ("local", "container"):
            self._variables |= {f"{side}WorkspaceFolder": str(folder), f"{side}WorkspaceFolderBasename": folder.name}
        self.left_out: list[str] = []

    def settings(self, runtime: str) -> dict[str, Any]:
        image = self._expand(self._take("image", str), "image") or None
        # The user is one of that image's. Other runtimes cannot give the folder to a user, and run as its owner.
        users = ("remoteUser", "containerUser") if image and runtime == "namespaces" else ()
        user = next(filter(None, [self._take(key, str) for key in users]), None)
        settings = {
            "image": image,
            "user": None if user == "root" else user,
            "env": self._environment(),
            "setup": [command for key in _SETUP for command in self._commands(key)],
            "services": self._commands("postStartCommand"),
            "containers": self._has_container_feature(),
            **self._mounts(),
        }
        if user == "root":
            self.left_out.append("the user root (the box's user has sudo)")
        self.left_out += [f"{key} ({_REASONS[key]})" if key in _REASONS else key[:80] for key in self._unread]
        return settings

    def _take(self, key: str, kind: type) -> Any:
        value = self._unread.pop(key, kind())
        if not isinstance(value, kind):
            raise ValueError(f"{key} has a value of the wrong type")
        return value

    def _expand(self, text: object, subject: str) -> str | None:
        """Returns None for text with a variable that is not filled in: this machine's may hold credentials."""
        if not isinstance(text, str):
            raise ValueError(f"{subject} has a value of the wrong type")
        if unknown := next((name for name in _VARIABLE.findall(text) if name not in self._variables), None):
            self.left_out.append(f"{subject} (it needs ${{{unknown}}})")
            return None
        return _VARIABLE.sub(lambda found: self._variables[found[1]], text)

    def _environment(self) -> dict[str, str]:
        given = self._take("containerEnv", dict) | self._take("remoteEnv", dict)
        expanded = {
            name: self._expand(text, f"the variable {name}") for name, text in given.items() if text is not None
        }
        return {name: text for name, text in expanded.items() if text is not None}

    def _commands(self, key: str) -> list[str]:
        """A command is a script or a list of arguments, and an object holds several of those."""
        value = self._unread.pop(key, {})
        scripts = []
        for command in value.values() if isinstance(value, dict) else [value]:
            if not isinstance(command, list):
                scripts.append(self._expand(command, key))
            elif None not in (arguments := [self._expand(word, key) for word in command]):
                scripts.append(shlex.join(map(str, arguments)))
        return [script for script in scripts if script]

    def _has_container_feature(self) -> bool:
        features = self._take("features", dict)
        if names := [name.rpartition("/")[2][:80] for name in features]:
            self.left_out.append(f"features ({abbreviate(names, 10)}: install what you need with setup)")
        return any(map(_CONTAINER_FEATURE.search, features))

    def _mounts(self) -> dict[str, list[dict[str, Any]]]:
        found: dict[str, list[dict[str, Any]]] = {"mounts": [], "volumes": []}
        for mount in self._take("mounts", list):
            fields = mount if isinstance(mount, dict) else _mount_fields(str(mount))
            source = self._expand(fields.get("source") or fields.get("src") or "", "a mount")
            target = self._expand(
                fields.get("target") or fields.get("destination") or fields.get("dst") or "", "a mount"
            )
            if source is None or target is None:
                continue
            read_only = str(fields.get("readonly", fields.get("ro", False))).lower() not in ("false", "0")
            common, kind = {"target": target, "read_only": read_only}, fields.get("type", "volume")
            if kind == "bind" and (os.path.isdir(source) or (read_only and os.path.isfile(source))):
                found["mounts"].append({"source": source, **common})
            elif kind == "volume" and source:
                found["volumes"].append({"name": re.sub(r"[^A-Za-z0-9_-]", "-", source).lstrip("-_")[:48], **common})
            else:
                self.left_out.append(f"the mount at {target[:200]} (it is no folder, read-only file or named volume)")
        return found


def _mount_fields(text: str) -> dict[str, str]:
    """Parses the value of Docker's --mount."""
    pairs = (field.partition("=") for field in text.split(","))
    return {key.strip(): value if equals else "true" for key, equals, value in pairs}
