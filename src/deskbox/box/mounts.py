"""Guarding the host against bind mounts: symlinks that a box could have planted, and programs on the PATH."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..base.errors import DeskboxError
from ..base.workspace import search_path_without
from ..state.records import BoxRecord
from ..state.spec import BoxSpec

_MAX_SYMLINKS = 40


def resolve_source(source: str | Path, boxes: Iterable[BoxRecord]) -> Path:
    return resolve_outside(source, writable_folders(boxes))


def writable_folders(boxes: Iterable[BoxRecord]) -> dict[Path, str]:
    """Returns the folders that boxes can write, each with one such box's name."""
    return {Path(mount.source): box.name for box in boxes for mount in box.spec.mounts if not mount.read_only}


def resolve_outside(source: str | Path, writable: Mapping[Path, str]) -> Path:
    """Resolves a path, but no symlink out of a writable folder. Each is read once, so a box cannot swap it."""
    links = 0

    def walk(at: Path, path: Path) -> Path:
        nonlocal links
        for name in path.parts:
            step = at.parent if name == ".." else at / name.replace("//", "/")  # pathlib keeps a leading //
            try:
                destination = Path(os.readlink(step))
            except OSError:  # not a symlink
                at = step
                continue
            links += 1
            if links > _MAX_SYMLINKS:
                raise DeskboxError("invalid_request", f"Cannot mount {source}: its symlinks form a loop. Remove one.")
            at = walk(at, destination)
            for folder in step.parents:
                if folder in writable and not at.is_relative_to(folder):
                    raise DeskboxError(
                        "invalid_request",
                        f"Cannot mount {source}: {step} is a link to {at}, and box {writable[folder]!r} could have "
                        "made it. If that is the place you mean, name it by its real path.",
                    )
        return at

    return walk(Path("/"), Path(source))


def with_added_mounts(fresh: BoxSpec, stored: BoxSpec) -> BoxSpec:
    """Returns the default box's spec from the settings, with the mounts and path patterns that the owner added."""
    added = [mount for mount in stored.mounts if mount.target not in (stored.workspace, fresh.workspace)]
    return fresh.model_copy(
        update={"mounts": [*fresh.mounts, *added], **stored.model_dump(include={"hide_paths", "share_paths"})}
    )


def remove_writable_mounts_from_path(record: BoxRecord) -> None:
    """Removes the directories that the box can write from the server's PATH, so that it cannot plant a program."""
    for mount in record.spec.mounts:
        if not mount.read_only:
            os.environ["PATH"] = search_path_without(Path(mount.source))
