"""Versioned JSON files in DESKBOX_HOME. Each is one object, whose key `format` holds the version of its layout."""

import contextlib
import dataclasses
import errno
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .errors import DeskboxError
from .home import write_private

_Parsed = TypeVar("_Parsed")


class StateFileError(DeskboxError):
    """A state file exists, and this release cannot use it."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_settings", message)


class NewerFormatError(StateFileError):
    """A newer release wrote the file."""


class DamagedFileError(StateFileError):
    """The file is not JSON, or lacks what its format requires."""


@dataclasses.dataclass(frozen=True)
class StateFile:
    """One versioned JSON file, which only its owner can read and which is always replaced atomically."""

    path: Path
    version: int
    """The format that is written, and the newest that is read."""
    advice: str = "Restore it from a backup."
    """The next step to suggest when the file is damaged."""

    def read(self) -> dict[str, Any] | None:
        """Returns the stored fields without `format`, or None if there is no file."""
        return self.load(dict)

    def load(self, parse: Callable[[dict[str, Any]], _Parsed]) -> _Parsed | None:
        """Returns what `parse` makes of the stored fields, or None if there is no file.

        Fields that `parse` rejects count as damage. The error never quotes the file, which may hold secrets.
        """
        try:
            fields = json.loads(self.path.read_bytes())
            if fields.pop("format") > self.version:
                raise NewerFormatError(f"{self.path} was written by a newer Deskbox. Upgrade to open it.")
            return parse(fields)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise DamagedFileError(f"{self.path} is damaged. {self.advice}") from None

    def write(self, fields: Mapping[str, Any], *, durable: bool = True, compact: bool = False) -> None:
        """Replaces the file, or raises OSError. Only a `durable` write is sure to survive a power cut."""
        text = json.dumps({"format": self.version, **fields}, separators=(",", ":") if compact else None)
        write_private(self.path, text, durable=durable)

    def save(self, fields: Mapping[str, Any]) -> None:
        """Writes the file durably, creating its folder if necessary. A full disk raises `disk_full`."""
        with disk_errors():
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.write(fields)


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    """Turns a full disk or an exceeded quota into the error `disk_full`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DeskboxError("disk_full", "The disk that holds DESKBOX_HOME is full. Free some space.") from None
