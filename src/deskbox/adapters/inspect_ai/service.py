"""What a task asks of its sandbox, whether it gave an image, a Dockerfile or a compose file."""

import dataclasses
import math
import os
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values
from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType, is_dockerfile

from ...base.errors import DeskboxError
from ...client.options import NetworkMode
from ...transport import plain
from .variables import expand

BUILD_SECONDS = 3600

_METADATA_PREFIX = "SAMPLE_METADATA_"
_QUOTED = 3000
_NETWORKS: dict[str, NetworkMode] = {"none": "none", "bridge": "public"}
# A box has an init and stays up by itself, and is deleted rather than stopped.
_NEEDLESS = ("init", "tty", "stdin_open", "stop_grace_period")
_KEEP_ALIVES = (["tail", "-f", "/dev/null"], ["sleep", "infinity"])
_KEYS = (
    *("image", "build", "command", "entrypoint", "environment", "working_dir", "user", "network_mode"),
    *("mem_limit", "cpus", "pids_limit", "deploy", *_NEEDLESS),
)


@dataclasses.dataclass(frozen=True)
class Build:
    context: Path
    dockerfile: Path
    args: tuple[tuple[str, str], ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Service:
    name: str = "default"
    image: str | None = None
    build: Build | None = None
    snapshot: str | None = None
    """In place of `image`, once a build without an engine has made one."""
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    working_dir: str | None = None
    user: str | None = None
    network: NetworkMode = "none"
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    start: tuple[str, ...] = ()
    """A program and its arguments, to run in the background."""


def failed_build(what: str, output: str) -> DeskboxError:
    lines = output.strip()[-_QUOTED:].splitlines()
    return DeskboxError("setup_failed", "\n".join([what, *map(plain, lines)]))


def differs_by_sample(config: SandboxEnvironmentConfigType | None) -> bool:
    return _is_compose_file(config) and _METADATA_PREFIX in repr(_load(Path(str(config))))


def service_of(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]) -> Service:
    if config is None:
        return Service()
    if isinstance(config, str) and not _is_compose_file(config):
        if not is_dockerfile(config):
            return Service(image=config)
        return Service(build=_build(Path(config).absolute().parent, Path(config).name))
    try:
        if isinstance(config, ComposeConfig):
            return _compose(config.model_dump(exclude_none=True, by_alias=True), Path.cwd(), os.environ)
        if not isinstance(config, str):
            raise ValueError("give an image's name, a Dockerfile, a compose file or a ComposeConfig")
        folder = Path(config).absolute().parent
        variables = {
            name: value
            for name, value in dotenv_values(folder / ".env", encoding="utf-8-sig").items()
            if value is not None
        }
        variables |= os.environ
        variables |= {_METADATA_PREFIX + key.replace(" ", "_").upper(): str(value) for key, value in metadata.items()}
        return _compose(_interpolated(_load(Path(config)), variables), folder, variables)
    except ValueError as error:
        source = config if isinstance(config, str) else type(config).__name__
        raise DeskboxError("invalid_settings", f"Deskbox cannot use {source}: {error}.") from None


def _is_compose_file(config: object) -> bool:
    return isinstance(config, str) and config.lower().endswith((".yaml", ".yml"))


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file:
            return yaml.safe_load(file)
    except OSError as error:
        raise DeskboxError("invalid_settings", f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise DeskboxError("invalid_settings", f"{path} is not valid YAML: {error}") from None


def _interpolated(value: object, variables: Mapping[str, str]) -> object:
    if isinstance(value, dict):
        return {key: _interpolated(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_interpolated(item, variables) for item in value]
    return expand(value, variables) if isinstance(value, str) else value


def _section(value: object, where: str, known: Collection[str]) -> dict[str, Any]:
    """Ignoring a key would give a sandbox other than the task's, and so scores that mean something else."""
    if not isinstance(value, dict | None):
        raise ValueError(f"{where.rstrip('.') or 'the file'} must be a mapping")
    if unknown := [f"{where}{key}" for key in value or () if key not in known and not str(key).startswith("x-")]:
        raise ValueError(f"it does not support {', '.join(unknown)}. There it takes: {', '.join(known)}")
    return {key: item for key, item in (value or {}).items() if item is not None}


def _compose(document: object, folder: Path, variables: Mapping[str, str]) -> Service:
    services = _section(document, "", ("services", "name", "version")).get("services")
    if not (isinstance(services, dict) and len(services) == 1):
        found = ", ".join(map(str, services)) if isinstance(services, dict) else ""
        raise ValueError(f"it takes one service, and this has {found or 'none'}")
    ((name, body),) = services.items()
    where = f"services.{name}."
    given = _section(body, where, _KEYS)
    if not given.keys() & {"image", "build"}:
        raise ValueError(f"{where}image or {where}build must be given")
    if (network := _NETWORKS.get(str(given.get("network_mode", "none")))) is None:
        raise ValueError(f"{where}network_mode must be none or bridge, not {given['network_mode']}")
    if not str(given.get("working_dir", "/")).startswith("/"):
        raise ValueError(f"{where}working_dir must be an absolute path")
    build = None
    if "build" in given:
        how = {"context": given["build"]} if isinstance(given["build"], str) else given["build"]
        how = _section(how, f"{where}build.", ("context", "dockerfile", "args"))
        args = _pairs(how.get("args"), f"{where}build.args", variables)
        build = _build(folder / str(how.get("context", ".")), str(how.get("dockerfile", "Dockerfile")), args)
    start = [word for key in ("entrypoint", "command") for word in _words(given.get(key, []), where + key)]
    return Service(
        name=str(name),
        image=None if build else str(given["image"]),
        build=build,
        env=_pairs(given.get("environment"), f"{where}environment", variables),
        working_dir=given.get("working_dir"),
        user=str(given["user"]) if "user" in given else None,
        network=network,
        limits=_limits(given, where),
        start=() if start in _KEEP_ALIVES else tuple(start),
    )


def _build(context: Path, dockerfile: str, args: Mapping[str, str] | None = None) -> Build:
    if not (context / dockerfile).is_file():
        raise DeskboxError("invalid_settings", f"There is no Dockerfile at {context / dockerfile}.")
    return Build(context.resolve(), context / dockerfile, tuple((args or {}).items()))


def _words(value: object, where: str) -> list[str]:
    try:
        return [str(word) for word in value] if isinstance(value, list) else shlex.split(str(value))
    except ValueError:
        raise ValueError(f"{where} has a quote that is not closed") from None


def _pairs(value: object, where: str, variables: Mapping[str, str]) -> dict[str, str]:
    """A name with no value takes the one that it has here, if any."""
    if isinstance(value, list):
        parts = (str(entry).partition("=") for entry in value)
        value = {name: text if equals else None for name, equals, text in parts}
    if not isinstance(value, dict | None):
        raise ValueError(f"{where} must be a mapping or a list")
    found = {str(name): variables.get(name) if item is None else item for name, item in (value or {}).items()}
    return {
        name: str(item).lower() if isinstance(item, bool) else str(item)
        for name, item in found.items()
        if item is not None
    }


def _limits(given: dict[str, Any], where: str) -> dict[str, float]:
    deploy = _section(given.get("deploy"), f"{where}deploy.", ("resources",))
    resources = _section(deploy.get("resources"), f"{where}deploy.resources.", ("limits",))
    nested = _section(resources.get("limits"), f"{where}deploy.resources.limits.", ("memory", "cpus", "pids"))
    limits: dict[str, float] = {}
    for ours, key, nested_key, parse in (
        ("memory_mb", "mem_limit", "memory", _megabytes),
        ("cpus", "cpus", "cpus", float),
        ("processes", "pids_limit", "pids", int),
    ):
        if (value := nested.get(nested_key, given.get(key))) is not None:
            try:
                limits[ours] = max(0, parse(str(value)))  # -1 is Docker's word for no limit
            except ValueError:
                raise ValueError(f"the limit on {nested_key} of {where.rstrip('.')} cannot be {value!r}") from None
    return limits


def _megabytes(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.strip().lower())
    if not found:
        raise ValueError(text)
    return math.ceil(float(found[1]) * math.pow(1024, " kmgt".index(found[2] or " ") - 2))
