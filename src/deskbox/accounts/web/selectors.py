"""Each web app's table of page markers: ours, with the user's changes on top. It is read at every call."""

from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import BaseModel, ConfigDict, Field

from ...base.errors import DeskboxError
from ...base.settings import Settings, read_toml
from ...base.validation import first_problem


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", str_min_length=1)

    url: str
    hosts: list[str]
    """A tab on exactly one of these is the app's."""
    sign_in_hosts: list[str]
    seconds: dict[str, Annotated[float, Field(gt=0, le=600)]]
    markers: dict[str, str]


def override_file(settings: Settings, app: str) -> Path:
    return settings.home / "markers" / f"{app}.toml"


def load(settings: Settings, app: str, built_in: Path) -> Table:
    path, table = override_file(settings, app), read_toml(built_in)
    changes: dict[str, Any] = read_toml(path)
    for section in ("seconds", "markers"):
        if isinstance(given := changes.get(section), dict):
            if unknown := sorted(given.keys() - table[section].keys()):
                message = f"{path} has {unknown[0]!r} in [{section}], which {app} does not use."
                raise DeskboxError("invalid_settings", f"{message} There are: {', '.join(table[section])}.")
            changes[section] = table[section] | given
    try:
        return Table.model_validate(table | changes)
    except pydantic.ValidationError as error:
        message = f"{path}: {first_problem(error)} Fix that line, or delete it."
        raise DeskboxError("invalid_settings", message) from None
