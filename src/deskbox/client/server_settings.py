"""Making sure that the server which a client joins has the settings that the client was given."""

import dataclasses
import os
from typing import Literal

from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings import OPTIONS
from ..base.settings.environment import TOKEN_VARIABLES, setting_variables, standard_variables
from .rest import RestClient

# Web projects use this name for their own ends, and a client finds its server without it.
_BASE_PATH = OPTIONS["base_path"].variable
# A client sends these when it opens a project, and they apply to that project's box.
_OF_PROJECTS = OPTIONS["review"].variable, OPTIONS["containers"].variable
# It sends these too, but to any other box they matter as the server's.
_OF_IMAGES = OPTIONS["image"].variable, OPTIONS["template"].variable

# Without one of these, a command in an existing box would reach further than its caller meant.
_CONFINING = {
    name
    for key in ("network", "allow", "host_ports", "private_ranges", "runtime", "writable_git", "review")
    for name in (key, OPTIONS[key].variable)
}

Use = Literal["create", "run", "other"]
"""What a client is about to do: create a box or connect an agent, run something in a box, or anything else."""

_passed: set[object] = set()


@dataclasses.dataclass(frozen=True)
class Comparison:
    lacking: list[str]
    auto_started: bool = False


class SettingsCheck:
    """Compares this process's settings with a server's. `uses_default_box` adds the settings of that box alone."""

    def __init__(
        self, rest: RestClient, home: Home, *, uses_default_box: bool = False, for_project: bool = False
    ) -> None:
        self._rest, self._home = rest, home
        given = setting_variables(os.environ)
        for name in (_BASE_PATH,) if uses_default_box else (_BASE_PATH, *_OF_PROJECTS):
            given.pop(name, None)
        for name in _OF_IMAGES if for_project else ():
            given.pop(name, None)
        if rest.remote_url:  # this machine's addresses, tokens and proxy are not for another's server
            ours = (name for name in given if name.startswith("DESKBOX_") and name not in TOKEN_VARIABLES)
            self._variables = {name: given[name] for name in ours}
        else:
            self._variables = given | standard_variables(os.environ)
        # Only once, so that editing the file does not break a program that is running.
        self._has_config = not rest.remote_url and home.config.exists()
        self._checks_config = self._has_config
        self._warned_for: set[tuple[object, Use]] = set()

    @property
    def is_due(self) -> bool:
        """Whether there is something to compare. A local server that replaces another is compared anew."""
        return bool(self._variables or self._has_config) and self._identity() not in _passed

    def compare(self) -> Comparison:
        if not self.is_due:
            return Comparison([])
        identity, names = self._identity(), [] if self._rest.remote_url else list(os.environ)
        body = {"variables": self._variables, "names": names, "config": self._checks_config}
        try:
            match self._rest.call("POST", "/v1/server/compare-settings", body):
                case {"lacking": list(lacking), "auto_started": bool(auto_started)}:
                    comparison = Comparison(lacking, auto_started)
                case _:
                    raise DeskboxError("server_unavailable", "What answers is not Deskbox.")
        except DeskboxError as error:
            if error.code in ("server_unavailable", "unauthorized"):  # the caller's own request will say so
                return Comparison([])
            if error.code != "not_found":
                raise
            # An older release cannot say what it has.
            comparison = Comparison(list(setting_variables(self._variables)))
        if not comparison.lacking:
            _passed.add(identity)
            self._checks_config = False
        return comparison

    def require(self, use: Use = "create") -> None:
        """Raises if the server lacks a setting that matters to this use, and warns once of any other."""
        if not (lacking := self.compare().lacking):
            return
        url = self._rest.remote_url
        problem = f"The server {f'at {url}' if url else f'on {self._home.path}'} was started without these settings"
        step = "Ask its owner to apply them" if url else "To apply them, run `deskbox shutdown` and start it again"
        message = f"{problem}: {', '.join(lacking)}. {step}."
        if use == "create" or (use == "run" and any(each.split()[0] in _CONFINING for each in lacking)):
            raise DeskboxError("invalid_settings", f"Nothing was done. {message} Otherwise, take them out.")
        if not self._warned_for:
            import logging

            logging.getLogger("deskbox.sdk").warning("Warning: %s", message)
        self._warned_for.add((self._identity(), use))

    def is_due_for(self, use: Use) -> bool:
        return self.is_due and (self._identity(), use) not in self._warned_for

    def _identity(self) -> object:
        server = self._rest.remote_url or (self._home.path, (self._home.server() or {}).get("pid"))
        return server, frozenset(self._variables.items())
