"""The environment that a printed configuration gives `deskbox mcp`.

Codex and the MCP SDKs pass on little more than HOME and PATH, and a desktop program never had the shell's variables.
"""

import json
import os
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.home import Home, write_private
from ...base.settings import load, passed_env, runtime_directory
from ...base.settings.environment import TOKEN_VARIABLES, setting_variables, standard_variables

# A login in a URL has the first, and some clients expand what follows the second.
_UNSAFE_TO_PRINT = frozenset("@$")


def capture(client: str, home: Home, *, keeps_url: bool) -> tuple[dict[str, str], Path | None]:
    """Returns the variables to print, and the private file to which it wrote those that may hold a credential.

    Configurations get committed, shared and read by agents, while no box can see the home.
    """
    from ...runtimes.namespaces.host_image import preferences  # slow to import, and `deskbox mcp` does not need it

    needed = setting_variables(os.environ) | standard_variables(os.environ)
    private = passed_env(load({"home": str(home.path)})) | _present(*preferences.VARIABLES)
    if keeps_url:
        needed |= _present("DESKBOX_URL")
        private |= _present("DESKBOX_TOKEN")
    if not runtime_directory.standard_directory():
        needed |= _present(runtime_directory.ENV_VAR)
    printed = {
        name: text for name, text in needed.items() if name not in TOKEN_VARIABLES and _UNSAFE_TO_PRINT.isdisjoint(text)
    }
    private = {name: text for name, text in (private | needed).items() if name not in printed}
    if not private:
        return printed, None
    home.create()
    path = home.path / f"{client}.env.json"
    write_private(path, json.dumps(private, indent=2))
    return printed, path


def restore(path: Path) -> None:
    """Sets the variables that `capture` wrote to a file, except those that the client passed on."""
    try:
        saved: dict[str, str] = json.loads(path.read_bytes())
    except (OSError, ValueError):
        message = f"Cannot read the variables in {path}. Run `deskbox connect` again, which writes that file."
        raise DeskboxError("invalid_settings", message) from None
    os.environ.update(saved | dict(os.environ))


def _present(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}
