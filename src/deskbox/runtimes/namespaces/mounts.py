"""The list of mounts that makes a box's root, and what must be hidden or frozen in each."""

import os
import stat
import sys
from pathlib import Path
from typing import Any

from ...errors import DeskboxError
from ...settings import Settings
from ..interface import BoxConfig, Mount
from . import kit
from .host_image import HostImage

Step = dict[str, Any]

_RESERVED_TREES = ("/proc", "/sys", "/dev", kit.MOUNT_POINT)
_RESERVED_FOLDERS = ("/", "/usr", "/bin", "/sbin", "/lib", "/lib64")
_OWN_CODE = Path(__file__).resolve().parents[2]
_SMALL_TMPFS_MB = 64


def plan(
    box: BoxConfig,
    settings: Settings,
    image: HostImage,
    kit_folder: Path,
    cgroup_views: dict[str, str],
    git_controls: dict[str, list[str]],
) -> list[Step]:
    layer = box.folder / "layer"
    lower = [str(box.folder / "identity"), str(image.folder / "root")]
    # What a box puts in memory-backed folders counts against its memory, and no kill would free it.
    memory_mb = int(box.limits.get("memory_mb", 8192))
    programs = image.program_mounts(layer)
    folders = [_host_folder(mount, git_controls) for mount in sorted(box.mounts, key=lambda mount: mount.target)]
    for step in (*programs, *folders):
        step["hide"] = [*step.get("hide", []), *_secrets_in(Path(step.get("source", step["target"])), settings)]
    return [
        {"kind": "overlay", "target": "/", "lower": lower, "layer": str(layer / "root")},
        {"kind": "bind", "source": str(kit_folder), "target": kit.MOUNT_POINT, "read_only": True},
        _tmpfs("/run", min(_SMALL_TMPFS_MB, memory_mb // 8), "755"),
        _tmpfs("/dev/shm", memory_mb // 2, "1777"),
        _tmpfs("/sys", 1, "755"),
        {"kind": "bind", "source": "/sys/devices/system/cpu", "target": "/sys/devices/system/cpu", "read_only": True},
        *(
            {"kind": "bind", "source": source, "target": target, "read_only": True}
            for target, source in cgroup_views.items()
        ),
        *programs,
        *folders,
    ]


def identity_of(source: str) -> list[int] | None:
    """A mount holds its folder's inode, so one made in its place has another. Files are replaced at each save."""
    try:
        info = os.lstat(source)
    except OSError:
        return None
    return [info.st_dev, info.st_ino] if stat.S_ISDIR(info.st_mode) else None


def _tmpfs(target: str, megabytes: int, mode: str) -> Step:
    return {"kind": "tmpfs", "target": target, "options": f"size={max(1, megabytes)}m,mode={mode}"}


def _host_folder(mount: Mount, git_controls: dict[str, list[str]]) -> Step:
    source, target = Path(mount.source), Path(mount.target)
    if mount.target in _RESERVED_FOLDERS or any(map(target.is_relative_to, _RESERVED_TREES)):
        raise DeskboxError("invalid_request", f"A box needs its own {target}. Mount {source} somewhere else.")
    frozen = []
    if not mount.read_only:
        # The server runs this code, so a box that could change it would be the server.
        frozen = _within(source, [_OWN_CODE, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()])
        frozen += git_controls.get(mount.source, [])
    step = {"kind": "bind", "source": mount.source, "target": mount.target, "read_only": mount.read_only}
    return step | {"owned": True, "freeze": frozen}


def _secrets_in(folder: Path, settings: Settings) -> list[str]:
    key = settings.tls_key or settings.tls_cert
    return _within(folder, [settings.home, *([key.resolve()] if key else [])])


def _within(folder: Path, paths: list[Path]) -> list[str]:
    return [str(path.relative_to(folder)) for path in dict.fromkeys(paths) if folder in path.parents and path.exists()]
