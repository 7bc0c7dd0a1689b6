"""Finding runtimes by name."""

import functools
from importlib.metadata import entry_points

from ..base.errors import DeskboxError
from .interface import Runtime


@functools.cache
def runtime_class(name: str) -> type[Runtime]:
    installed = entry_points(group="deskbox.runtimes")
    if name not in installed.names:
        known = ", ".join(sorted(installed.names))
        raise DeskboxError("unsupported", f"There is no runtime named {name!r}. Choose from: {known}.")
    found: type[Runtime] = installed[name].load()
    return found
