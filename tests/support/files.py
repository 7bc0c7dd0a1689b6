"""Helpers that call the file routes."""

import contextlib
import os
from pathlib import Path

import psutil

from .server import ok


def edited(box, content, old, new, **options):
    """Uploads `content`, replaces `old` with `new` through the edit route, and returns the resulting bytes."""
    box.upload("file", content)
    ok(box.post("/files/edit", path="file", old_text=old, new_text=new, **options))
    return box.download("file")


def files_being_written(box, folder):
    """Returns the files in a folder of the box that its processes have open, named or not, and that are not empty."""
    found = []
    for process in psutil.Process(box.outer_pid).children(recursive=True):
        with contextlib.suppress(OSError):
            held = {os.readlink(fd): fd for fd in Path(f"/proc/{process.pid}/fd").iterdir() if fd.is_file()}
            found += [path for path, fd in held.items() if path.startswith(f"{folder}/") and fd.stat().st_size]
    return found
