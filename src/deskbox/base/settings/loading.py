"""Loads the settings. A flag overrides an environment variable, which overrides config.toml."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...guest.shared.text import decode
from ..errors import DeskboxError
from ..home import Home
from .table import OPTIONS, Option, Settings, shell_words
from .values import local_path

_CLIENT_VARIABLES = ("DESKBOX_URL", "DESKBOX_TOKEN")
_AGENT_VARIABLES = ("DESKBOX_AGENT_MODEL", "DESKBOX_AGENT_PROVIDER", "DESKBOX_AGENT_BASE_URL")
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'")
# Kubernetes tells every pod of each Service in its namespace, and one may well be named deskbox or deskbox-preview.
_SERVICE_SUFFIX = re.compile(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)?)$")


def load(flags: Mapping[str, object] | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    """Returns the settings. Raises DeskboxError, naming the setting, if one is misspelt or has a bad value."""
    environ = {_clean_name(name): value for name, value in environ.items()}
    _check_spelling(environ)
    given: dict[str, tuple[str, object]] = {}
    for key, option in OPTIONS.items():
        if flags and flags.get(key) is not None:
            given[key] = option.flag or key, flags[key]
        elif value_text := value_of(option, environ):
            given[key] = option.variable, value_text
    home = local_path(given.pop("home", ("", str(Settings.home)))[1])
    config = Home(home).config
    for key, value in _read_file(config).items():
        given.setdefault(key, (f"{key} in {config}", value))
    values: dict[str, Any] = {}
    for key, (source, value) in given.items():
        try:
            values[key] = OPTIONS[key].parse(value)
        except ValueError as expected:
            shown = "" if key.endswith("token") else f", not {value!r}"
            raise DeskboxError("invalid_settings", f"{source} must be {expected}{shown}.") from None
    return Settings(home=Path(os.path.realpath(home)), **values)


def passed_env(settings: Settings, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    from fnmatch import fnmatchcase

    own = {option.variable for option in OPTIONS.values()} | {"PWD", "OLDPWD", "SHLVL", "_"}
    return {
        name: value
        for name, value in environ.items()
        if _clean_name(name) not in own
        and not _clean_name(name).startswith("DESKBOX_")
        and any(fnmatchcase(name, pattern) for pattern in settings.pass_env)
    }


def _clean_name(name: str) -> str:
    """Strips the byte order mark, `export` or space that some readers of .env files leave in a name."""
    return name.lstrip("\ufeff").strip().removeprefix("export ")


def value_of(option: Option, environ: Mapping[str, str]) -> str:
    """Returns a setting's environment variable, without the quotes that `docker run --env-file` leaves in."""
    text = environ.get(option.variable, "").strip()
    quoted = _QUOTED.fullmatch(text) if option.parse is not shell_words else None
    return quoted[0][1:-1].strip() if quoted else text


def _check_spelling(environ: Mapping[str, str]) -> None:
    known = [*(option.variable for option in OPTIONS.values()), *_CLIENT_VARIABLES, *_AGENT_VARIABLES]
    for name in environ:
        if name in known or _is_service_variable(name, environ):
            continue
        if name.upper().startswith("DESKBOX_"):
            alias = OPTIONS.get(name.lower().removeprefix("deskbox_"))
            raise _unknown_setting(name, alias.variable if alias else _closest_match(name.upper(), known, 0.8))
        # Other programs use these prefixes too, so only a near miss counts as a typo.
        if name.upper().startswith(("MCP_", "SANDBOX_")) and (suggestion := _closest_match(name.upper(), known, 0.92)):
            raise _unknown_setting(name, suggestion)


def _is_service_variable(name: str, environ: Mapping[str, str]) -> bool:
    """Returns whether Kubernetes set this for a Service. Without one, DESKBOX_PORT is still a typo."""
    found = _SERVICE_SUFFIX.search(name)
    return bool(found and f"{name[: found.start()]}_SERVICE_HOST" in environ)


def read_toml(path: Path) -> dict[str, Any]:
    """Parses a TOML file. A missing file counts as empty."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise DeskboxError("invalid_settings", f"Cannot read {path}: {error.strerror}.") from None
    import tomllib

    try:
        values = tomllib.loads(decode(data, "replace"))
    except tomllib.TOMLDecodeError as error:
        raise DeskboxError("invalid_settings", f"{path} is not valid TOML: {error}.") from None
    for name, value in values.items():  # a comment may be in any encoding
        if "\ufffd" in str(value):
            raise DeskboxError("invalid_settings", f"In {path}, {name} is not UTF-8. Save the file as UTF-8.")
    return values


def _read_file(path: Path) -> dict[str, object]:
    keys = {option.variable.lower(): key for key, option in OPTIONS.items()} | {key: key for key in OPTIONS}
    values: dict[str, object] = {}
    for name, value in read_toml(path).items():
        key = keys.get(name.lower().replace("-", "_"))
        if key is None:
            raise _unknown_setting(f"{name} in {path}", _closest_match(name.lower(), OPTIONS, 0.7))
        if key == "home":
            raise DeskboxError("invalid_settings", f"{path} cannot move its own folder. Set DESKBOX_HOME instead.")
        if key in values:
            raise DeskboxError("invalid_settings", f"{path} sets {key} twice. Remove one.")
        values[key] = value.strip() if isinstance(value, str) else value
    return {key: value for key, value in values.items() if value != ""}


def _closest_match(name: str, known: Iterable[str], cutoff: float) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(name, list(known), 1, cutoff)), None)


def _unknown_setting(name: str, suggestion: str | None) -> DeskboxError:
    hint = f"Did you mean {suggestion}?" if suggestion else "`deskbox serve --help` lists them."
    return DeskboxError("invalid_settings", f"{name} is not a setting. {hint}")
