"""The messages of the file routes for a path that is missing or of the wrong kind."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from ....base.errors import DeskboxError

# Clients match these exact words.
_MESSAGES = {
    "read": {"not_found": "File not found", "is_directory": "Path is a directory"},
    "list": {"not_found": "Directory not found", "not_directory": "Path is not a directory"},
    "other": {"not_found": "Path not found"},
}


@contextlib.contextmanager
def path_errors(path: str, operation: Literal["read", "list", "other"] = "other") -> Iterator[None]:
    """Gives the block's errors about `path` their fixed messages. Other errors pass unchanged."""
    try:
        yield
    except DeskboxError as error:
        if message := _MESSAGES[operation].get(error.code):
            raise DeskboxError(error.code, f"{message}: {path}") from None
        raise
