"""The list of mounts that makes a box's root."""

import contextlib
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...base.settings import Settings
from ...guest.shared.locations import GIT_DIRECTORIES, KIT
from .. import host_programs, mount_protection
from ..box_config import BoxConfig
from .host_image.image import HostImage, read_only_bind

Step = dict[str, Any]

_SMALL_TMPFS_MB = 64
_MAX_SYMLINKS = 40


def plan(
    box: BoxConfig,
    settings: Settings,
    layers: list[Path],
    host_image: HostImage | None,
    kit_folder: Path,
    machine_view: list[Step],
    folders: list[mount_protection.ProtectedMount],
    base: Mapping[str, list[str]],
) -> list[Step]:
    """Returns the steps that build the box's root.

    `layers` are the image's, from the top down, and lie on `host_image` if that is given. `base` has, for each tree,
    the snapshot layers that lie on them.
    """
    layer = box.folder / "layer"
    lower = _image_roots(layers, host_image)
    # What a box puts in memory-backed folders counts against its memory, and no kill would free it.
    memory_mb = int(box.limits.get("memory_mb", 8192))
    programs = host_image.program_mounts(layer, layers, base) if host_image else []
    for step in programs:
        secrets = mount_protection.secrets_in(Path(step.get("source", step["target"])), settings)
        step["hide"] = [*step.get("hide", []), *secrets]
    requested = [
        *map(_host_folder, folders),
        *(
            {"kind": "volume", "folder": str(volume_folder(settings, volume.name))}
            | {"target": volume.target, "read_only": volume.read_only}
            for volume in box.volumes
        ),
    ]
    for step in requested:
        step["target"] = real_target(step["target"], layers, host_image)
    has_git_directories = any(mount.target.startswith(f"{GIT_DIRECTORIES}/") for mount in box.mounts)
    return [
        {
            "kind": "overlay",
            "target": "/",
            "lower": list(map(str, [*base.get("root", []), box.folder / "identity", *lower])),
            "layer": str(layer / "root"),
        },
        read_only_bind(kit_folder, KIT),
        _tmpfs("/run", min(_SMALL_TMPFS_MB, memory_mb // 8), "755"),
        read_only_bind(host_programs.cache_folder(settings.home), host_programs.MOUNT_POINT, optional=True),
        *([] if host_image else [_tmpfs("/run/lock", 1, "1777")]),
        _tmpfs("/dev/shm", memory_mb // 2, "1777"),
        _tmpfs("/sys", 1, "755"),
        # So that the box's own files get no mount points for them.
        *([_tmpfs(GIT_DIRECTORIES, 1, "755")] if has_git_directories else []),
        *machine_view,
        *programs,
        *sorted(requested, key=lambda step: step["target"]),
    ]


def volume_folder(settings: Settings, name: str) -> Path:
    return settings.home / "volumes" / name


def _tmpfs(target: str, megabytes: int, mode: str) -> Step:
    return {"kind": "tmpfs", "target": target, "options": f"size={max(1, megabytes)}m,mode={mode}"}


def _host_folder(folder: mount_protection.ProtectedMount) -> Step:
    mount = folder.mount
    return {"kind": "bind", "read_only": mount.read_only, "owned": True, "hide": folder.hide, **folder.described()}


def _image_roots(layers: list[Path], host_image: HostImage | None) -> list[Path]:
    return [folder / "root" for folder in (*layers, *([host_image.folder] if host_image else []))]


def real_target(target: str, layers: list[Path], host_image: HostImage | None) -> str:
    """Resolves the image's symlinks in a target, such as /bin to usr/bin. The box's own are later moved aside."""
    path, remaining, lower = "/", target.split("/"), _image_roots(layers, host_image)
    for _ in range(_MAX_SYMLINKS + len(remaining)):
        if not remaining:
            break
        path = posixpath.normpath(posixpath.join(path, remaining.pop(0)))
        top = next((entry for layer in lower if os.path.lexists(entry := f"{layer}{path}")), "")
        with contextlib.suppress(OSError):
            remaining = os.readlink(top).split("/") + remaining
            path = "/" if not remaining[0] else posixpath.dirname(path)
    return target if remaining or mount_protection.is_reserved(path) else path
