"""Finding the agents' data files. The command line uses this too, so it imports little."""

from pathlib import Path

_BUILT_IN = Path(__file__).with_name("built_in")


def by_name(home: Path) -> dict[str, Path]:
    """Returns the built-in agents and those in DESKBOX_HOME/agents, which replace any of the same name."""
    return {path.stem: path for folder in (_BUILT_IN, home / "agents") for path in sorted(folder.glob("[!.]*.toml"))}
