"""Writing a download to a file of this machine."""

import os
from collections.abc import Callable
from pathlib import Path

from ..guest.shared.atomic_write import Replacement

_CHUNK = 1 << 20


def save(read: Callable[[int], bytes], path: Path, mode: int) -> int:
    """A download that breaks off leaves the old file."""
    if path.exists() and not path.is_file():  # /dev/stdout and its kin
        with path.open("wb") as device:
            return sum(map(device.write, iter(lambda: read(_CHUNK), b"")))
    path.parent.mkdir(parents=True, exist_ok=True)
    with Replacement(os.path.realpath(path)) as replacement, open(replacement.fd, "wb", closefd=False) as draft:
        size = sum(map(draft.write, iter(lambda: read(_CHUNK), b"")))
        draft.flush()
        replacement.commit(None if path.exists() else mode & 0o755, None)
    return size
