"""A task's sandbox configuration, whether it is an image, a Dockerfile or a compose file."""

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
from ...transport import sanitize
from .interpolation import expand

BUILD_TIMEOUT = 3600

_METADATA_PREFIX = "SAMPLE_METADATA_"
_MAX_OUTPUT_CHARS = 3000
_NETWORKS: dict[str, NetworkMode] = {"none": "none", "bridge": "public"}
# A box has an init and stays up by itself, and is deleted rather than stopped.
_IGNORED_KEYS = ("init", "tty", "stdin_open", "stop_grace_period")
_KEEP_ALIVES = (["tail", "-f", "/dev/null"], ["sleep", "infinity"])
_PROCESS_KEYS = ("command", "entrypoint", "environment", "working_dir", "user")
_LIMIT_KEYS = ("mem_limit", "cpus", "pids_limit", "deploy")
_SERVICE_KEYS = ("image", "build", *_PROCESS_KEYS, "network_mode", *_LIMIT_KEYS, *_IGNORED_KEYS)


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
    """In place of `image`, after a build without Docker."""
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    working_dir: str | None = None
    user: str | None = None
    network: NetworkMode = "none"
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    start: tuple[str, ...] = ()
    """A program and its arguments, to run in the background."""


def build_error(what: str, output: str) -> DeskboxError:
    lines = output.strip()[-_MAX_OUTPUT_CHARS:].splitlines()
    return DeskboxError("setup_failed", "\n".join([what, *map(sanitize, lines)]))


def differs_by_sample(config: SandboxEnvironmentConfigType | None) -> bool:
    return _is_compose_file(config) and _METADATA_PREFIX in repr(_load_yaml(Path(str(config))))


def parse_service(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]) -> Service:
    """Parses Inspect's sandbox configuration. Raises DeskboxError for anything that a box cannot honour."""
    if config is None:
        return Service()
    if isinstance(config, str) and not _is_compose_file(config):
        if not is_dockerfile(config):
            return Service(image=config)
        return Service(build=_build(Path(config).absolute().parent, Path(config).name))
    try:
        if isinstance(config, ComposeConfig):
            return _parse_compose(config.model_dump(exclude_none=True, by_alias=True), Path.cwd(), os.environ)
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
        return _parse_compose(_interpolated(_load_yaml(Path(config)), variables), folder, variables)
    except ValueError as error:
        source = config if isinstance(config, str) else type(config).__name__
        raise DeskboxError("invalid_settings", f"Deskbox cannot use {source}: {error}.") from None


def _is_compose_file(config: object) -> bool:
    return isinstance(config, str) and config.lower().endswith((".yaml", ".yml"))


def _load_yaml(path: Path) -> object:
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
    """Returns a mapping of the compose file without its null values, and rejects any unknown key.

    Ignoring a key would give a sandbox other than the task's, and so scores that mean something else.
    """
    if not isinstance(value, dict | None):
        raise ValueError(f"{where.rstrip('.') or 'the file'} must be a mapping")
    if unknown := [f"{where}{key}" for key in value or () if key not in known and not str(key).startswith("x-")]:
        raise ValueError(f"it does not support {', '.join(unknown)}. There it takes: {', '.join(known)}")
    return {key: item for key, item in (value or {}).items() if item is not None}


def _parse_compose(document: object, folder: Path, variables: Mapping[str, str]) -> Service:
    services = _section(document, "", ("services", "name", "version")).get("services")
    if not (isinstance(services, dict) and len(services) == 1):
        found = ", ".join(map(str, services)) if isinstance(services, dict) else ""
        raise ValueError(f"it takes one service, and this has {found or 'none'}")
    ((name, body),) = services.items()
    where = f"services.{name}."
    fields = _section(body, where, _SERVICE_KEYS)
    if not fields.keys() & {"image", "build"}:
        raise ValueError(f"{where}image or {where}build must be given")
    if (network := _NETWORKS.get(str(fields.get("network_mode", "none")))) is None:
        raise ValueError(f"{where}network_mode must be none or bridge, not {fields['network_mode']}")
    if not str(fields.get("working_dir", "/")).startswith("/"):
        raise ValueError(f"{where}working_dir must be an absolute path")
    build = None
    if "build" in fields:
        build_fields = {"context": fields["build"]} if isinstance(fields["build"], str) else fields["build"]
        build_fields = _section(build_fields, f"{where}build.", ("context", "dockerfile", "args"))
        args = _parse_variables(build_fields.get("args"), f"{where}build.args", variables)
        build = _build(
            folder / str(build_fields.get("context", ".")), str(build_fields.get("dockerfile", "Dockerfile")), args
        )
    start = [word for key in ("entrypoint", "command") for word in _parse_argv(fields.get(key, []), where + key)]
    return Service(
        name=str(name),
        image=None if build else str(fields["image"]),
        build=build,
        env=_parse_variables(fields.get("environment"), f"{where}environment", variables),
        working_dir=fields.get("working_dir"),
        user=str(fields["user"]) if "user" in fields else None,
        network=network,
        limits=_parse_limits(fields, where),
        start=() if start in _KEEP_ALIVES else tuple(start),
    )


def _build(context: Path, dockerfile: str, args: Mapping[str, str] | None = None) -> Build:
    if not (context / dockerfile).is_file():
        raise DeskboxError("invalid_settings", f"There is no Dockerfile at {context / dockerfile}.")
    return Build(context.resolve(), context / dockerfile, tuple((args or {}).items()))


def _parse_argv(value: object, where: str) -> list[str]:
    try:
        return [str(word) for word in value] if isinstance(value, list) else shlex.split(str(value))
    except ValueError:
        raise ValueError(f"{where} has a quote that is not closed") from None


def _parse_variables(value: object, where: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Parses `environment` or `args`. A name with no value takes its value from `variables`, if it is there."""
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


def _parse_limits(fields: dict[str, Any], where: str) -> dict[str, float]:
    deploy = _section(fields.get("deploy"), f"{where}deploy.", ("resources",))
    resources = _section(deploy.get("resources"), f"{where}deploy.resources.", ("limits",))
    nested = _section(resources.get("limits"), f"{where}deploy.resources.limits.", ("memory", "cpus", "pids"))
    limits: dict[str, float] = {}
    for name, key, nested_key, parse in (
        ("memory_mb", "mem_limit", "memory", _parse_megabytes),
        ("cpus", "cpus", "cpus", float),
        ("processes", "pids_limit", "pids", int),
    ):
        if (value := nested.get(nested_key, fields.get(key))) is not None:
            try:
                limits[name] = max(0, parse(str(value)))  # -1 is Docker's word for no limit
            except ValueError:
                raise ValueError(f"the limit on {nested_key} of {where.rstrip('.')} cannot be {value!r}") from None
    return limits


def _parse_megabytes(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.strip().lower())
    if not found:
        raise ValueError(text)
    return math.ceil(float(found[1]) * math.pow(1024, " kmgt".index(found[2] or " ") - 2))
