"""Finding the agents' data files. The command line uses this too, so it imports little."""

import re
from pathlib import Path

_BUILT_IN = Path(__file__).with_name("built_in")


def by_name(home: Path) -> dict[str, Path]:
    """Returns the built-in agents and those in DESKBOX_HOME/agents, which replace any of the same name."""
    return {path.stem: path for folder in (_BUILT_IN, home / "agents") for path in sorted(folder.glob("[!.]*.toml"))}


def sign_in_secret(name: str) -> str:
    """Returns the name of the secret that holds an agent's sign-in."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '-', name)[:40]}-sign-in"
