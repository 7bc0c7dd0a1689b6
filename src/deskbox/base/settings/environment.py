"""The environment variables that shape a server, and which of a client's a running server lacks."""

import os
from collections.abc import Collection, Mapping
from fnmatch import filter as matching

from ..errors import DeskboxError
from ..home import Home
from .loading import load, value_of
from .table import OPTIONS, Option, Settings
from .values import ListOf, local_path

AUTO_STARTED_ENV_VAR = "_DESKBOX_AUTO_STARTED"
"""Set for a server that a client started, which has whatever environment that client happened to have."""

TOKEN_VARIABLES = frozenset(option.variable for option in OPTIONS.values() if option.key.endswith("token"))

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_DOCKER_VARIABLES = ("HOST", "CONTEXT", "CONFIG", "CERT_PATH", "TLS", "TLS_VERIFY")
# Other programs' variables that a server obeys, each with the runtime that it matters to, if only to one.
_STANDARD_VARIABLES: dict[str, str | None] = {
    **dict.fromkeys((*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), "SSL_CERT_FILE", "SSL_CERT_DIR")),
    **{f"DOCKER_{name}": "docker" for name in _DOCKER_VARIABLES},
    "KUBECONFIG": "kubernetes",
}
# The other two choose a server and a project, and are each client's own.
_SHARED_OPTIONS = {key: option for key, option in OPTIONS.items() if key not in ("home", "root")}
_BY_VARIABLE = {option.variable: option for option in _SHARED_OPTIONS.values()}


def setting_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings in `environ`, with absolute paths."""
    given = ((option, value_of(option, environ)) for option in _SHARED_OPTIONS.values())
    return {option.variable: _absolute(option, text) for option, text in given if text}


def standard_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in _STANDARD_VARIABLES if environ.get(name)}


def _absolute(option: Option, text: str) -> str:
    if option.parse is local_path:
        return str(local_path(text))
    if isinstance(option.parse, ListOf) and option.parse.item is local_path:
        return ",".join(map(str, option.parse(text)))
    return text


def _parsed(option: Option, value: object) -> object:
    """Returns a setting's value in a form to compare. A bad value equals no server's."""
    try:
        return option.parse(value)
    except ValueError as error:
        return error


class Startup:
    """What a server was started with. Its settings are fixed, so a client that was given others must be refused."""

    def __init__(self, settings: Settings, environ: Mapping[str, str] = os.environ) -> None:
        self.is_automatic = AUTO_STARTED_ENV_VAR in environ
        self._settings, self._environ = settings, dict(environ)
        self._variables = setting_variables(environ)
        self._config = self._read_config()

    def lacking_settings(self, variables: Mapping[str, str]) -> list[str]:
        """Returns the settings that differ from the server's. One that a flag overrode on purpose does not count."""
        return [
            name
            for name, text in variables.items()
            if (option := _BY_VARIABLE.get(name))
            and text != self._variables.get(name)
            and not self._is_in_force(option, text)
        ]

    def _is_in_force(self, option: Option, text: str) -> bool:
        if option.key == "addr" and f"://{text}/" in f"{(Home(self._settings.home).server() or {}).get('url')}/":
            return True  # the server may have chosen that port itself
        return bool(_parsed(option, text) == getattr(self._settings, option.key))

    def lacking_standard_variables(self, variables: Mapping[str, str], names: Collection[str]) -> list[str]:
        """Returns the standard variables that differ, and the `pass_env` patterns that only the client's `names` match.

        A person who starts a server chooses its environment, so only an automatic one can lack these.
        """
        if not self.is_automatic:
            return []
        ours = self._environ
        differing = [
            name
            for name, text in standard_variables(variables).items()
            if _STANDARD_VARIABLES[name] in (None, self._settings.runtime)
            and text not in (ours.get(name.upper()), ours.get(name.lower()))
        ]
        return differing + [
            each for each in self._settings.pass_env if matching(names, each) and not matching(ours, each)
        ]

    def lacking_config(self) -> list[str]:
        """Returns the edits to config.toml that the server has not seen."""
        try:
            now = self._read_config()
        except DeskboxError as error:
            return [f"config.toml, which you must mend first ({error.message.rstrip('.')})"]
        edited = (key for key in _SHARED_OPTIONS if getattr(now, key) != getattr(self._config, key))
        return [f"{key} in config.toml" for key in edited if getattr(now, key) != getattr(self._settings, key)]

    def _read_config(self) -> Settings:
        return load({"home": str(self._settings.home)}, environ={})
