"""What a runtime writes down in DESKBOX_HOME, and how it labels what is its own in an engine or a cluster."""

import contextlib
import errno
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .errors import DeskboxError
from .home import write_private

HOME_LABEL, BOX_LABEL = "deskbox.home", "deskbox.box"


def read(path: Path, newest_format: int) -> dict[str, Any] | None:
    try:
        stored: dict[str, Any] = json.loads(path.read_text())
        if stored.pop("format") > newest_format:
            raise DeskboxError("invalid_settings", f"{path} was written by a newer Deskbox. Upgrade to open it.")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise damaged(path) from None
    return stored


def damaged(path: Path) -> DeskboxError:
    return DeskboxError("invalid_settings", f"{path} is damaged. Restore it from a backup.")


def write(path: Path, its_format: int, fields: Mapping[str, Any]) -> None:
    with disk_errors():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_private(path, json.dumps({"format": its_format, **fields}))


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DeskboxError("disk_full", "The disk that holds DESKBOX_HOME is full. Free some space.") from None


def home_label(installation_id: str, home: Path) -> str:
    """With the path in it, a copy of the home does not take the original's newer boxes for orphans."""
    return f"{installation_id}-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"
