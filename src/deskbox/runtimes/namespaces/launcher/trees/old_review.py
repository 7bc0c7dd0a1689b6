"""Reading the overlay in which earlier releases kept a box's changes for review."""

import contextlib
import hashlib
import os
import shutil
import stat
from pathlib import Path
from typing import Any

from .....base.state_file import StateFile
from .....guest.shared.inodes import closing, next_data
from .. import kernel
from ..layers.builder import Builder, delete
from ..layers.stack import Entry, Layer, Layers
from .diff import CHUNK_BYTES, differences

FORMAT = 1

_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def export(request: dict[str, Any]) -> None:
    """Copies what differs from the host's folder to `target`/files, and lists the deleted paths beside it."""
    layers, source, target = Layers(), request["source"], request["target"]
    # A layer that was being replaced has its whole successor beside it.
    own = [f"{path}.next" if os.path.isdir(f"{path}.next") else path for path in request["layers"]]
    host, view = layers.top([source]), layers.top([*own, source])
    if not (host and view and view.stack):
        raise RuntimeError(f"the folder {source} is gone. Put it back")
    applied = (StateFile(Path(request["baseline"]), FORMAT).read() or {}).get("applied", {})
    delete(target)
    os.makedirs(target, 0o700)
    builder, deleted, folders = Builder(f"{target}/files"), [], set()
    for path, _, new in differences(host, view, [""], None):
        if path in applied and applied[path] == _version(new):
            continue
        if new is None:
            deleted.append(path)
        elif stat.S_IFMT(new.mode) in _KINDS:
            for parent in ("", *(path[:end] for end, mark in enumerate(path) if mark == "/")):
                if parent not in folders and (folder := view.stack.folder(parent)):
                    builder.add(folder)
                folders.add(parent)
            builder.add(new)
            folders.add(path)
    builder.finish()
    os.makedirs(f"{target}/files", exist_ok=True)
    if not request["privileged"]:  # the server must be able to read what any of the box's users made
        kernel.run("chown", "-hR", "0:0", "--", target)
        kernel.run("chmod", "-R", "u+rX", "--", target)
    StateFile(Path(target, "deleted.json"), FORMAT).write({"paths": deleted}, durable=False)


def finish_apply(request: dict[str, Any]) -> None:
    """Ends an apply that was interrupted. What it cannot put in place, or had yet to delete, still waits for review."""
    plan = StateFile(Path(request["journal"]), FORMAT).read() or {}
    with contextlib.suppress(FileNotFoundError), (host := Layer(request["source"])).opened(plan["staging"]) as stage:
        for step in (step for step in plan["steps"] if step["mode"]):
            folder, _, name = step["path"].rpartition("/")
            with contextlib.suppress(OSError), closing(kernel.open_beneath(host.fd, folder, os.O_PATH)) as parent:
                if _is_at(stage, step["staged"], step["new"]) and _is_at(parent, name, step["old"]):
                    if stat.S_ISDIR(step["mode"]):
                        os.chmod(step["staged"], step["mode"] & 0o777 | 0o700, dir_fd=stage)
                    os.rename(step["staged"], name, src_dir_fd=stage, dst_dir_fd=parent)
        shutil.rmtree(plan["staging"], dir_fd=host.fd)
    os.unlink(request["journal"])


def _is_at(folder: int, name: str, stamp: list[int] | None) -> bool:
    try:
        info = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return stamp is None
    return stamp is not None and [info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns][: len(stamp)] == stamp[:4]


def _version(entry: Entry | None) -> str:
    """Returns the digest by which a baseline knows what has been applied."""
    if entry is None:
        return "absent"
    size = entry.size if stat.S_ISREG(entry.mode) else 0
    digest = hashlib.sha256(b"%d %d" % (entry.mode, size))
    if stat.S_ISLNK(entry.mode):
        data = os.fsencode(entry.symlink_target())
        digest.update(b" 0 %d " % len(data) + data)
    elif size:
        with entry.content() as fd:
            start = 0
            while (start := next_data(fd, start) // CHUNK_BYTES * CHUNK_BYTES) < size:
                if (data := os.pread(fd, CHUNK_BYTES, start)).count(0) < len(data):
                    digest.update(b" %d %d " % (start, len(data)) + data)
                start += CHUNK_BYTES
    return digest.hexdigest()[:32]
