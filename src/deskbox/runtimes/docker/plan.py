"""The request that creates a box's container."""

import hashlib
import json
import math
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from ...base.errors import DeskboxError
from ...guest.shared.locations import SOCKETS
from ...images.config import ImageConfig
from .. import kit, mount_protection
from ..box_config import BoxConfig
from ..confinement import CAPABILITIES
from ..labels import BOX_LABEL, HOME_LABEL
from .state import PLAN_LABEL, Installation, container_name

Body = dict[str, Any]

_CPU_PERIOD_US = 100_000


def container(
    box: BoxConfig,
    image: Mapping[str, Any],
    folders: list[mount_protection.ProtectedMount],
    installation: Installation,
    kit_mount: Body,
    host_options: Body,
    *,
    is_podman: bool,
) -> Body:
    """Returns the body that creates the container, without its image.

    None of it can be changed later, so it is labelled with its own digest, which shows when it is out of date.
    """
    mounts = [mount for folder in folders for mount in _host_folder(folder)]
    mounts += [volume_mount(installation.volume(each.name), each.target, each.read_only) for each in box.volumes]
    sizes = (str(math.ceil(box.limits.get(name, 0))) for name in ("cpus", "memory_mb"))
    argv = [*kit.command("programs.container"), box.machine_id, *sizes]
    tmpfs_options = "ro,mode=755"
    if is_podman:
        tmpfs_options += ",notmpcopyup"  # or Podman would fill the tmpfs with what it is meant to hide
    body = {
        "Entrypoint": argv[:1],
        "Cmd": argv[1:],
        "User": "0:0",
        "WorkingDir": "/",
        "StopSignal": "SIGPWR",
        "Hostname": box.name.replace("_", "-"),
        "Env": ["LD_PRELOAD="] if "LD_PRELOAD" in ImageConfig.parse(image).env else [],
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "NetworkMode": "none",
            "CapDrop": ["ALL"],
            "CapAdd": list(CAPABILITIES),
            "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
            "Init": False,
            "IpcMode": "private",
            "Mounts": [kit_mount, *mounts],
            "Tmpfs": {SOCKETS: "mode=755,size=1m", **dict.fromkeys(_hidden_folders(folders), tmpfs_options)},
            **_limits(box.limits),
            **host_options,
        },
    }
    digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:16]
    return body | {"Labels": {HOME_LABEL: installation.label, BOX_LABEL: box.id, PLAN_LABEL: digest}}


def volume_paths(image: Mapping[str, Any]) -> list[str]:
    return [posixpath.normpath(f"/{path}").replace("//", "/") for path in image.get("Volumes") or ()]


def image_volumes(box: BoxConfig, image: Mapping[str, Any]) -> dict[str, str]:
    """Returns the volume that an old release gave each of the image's VOLUME paths."""
    digests = {path: hashlib.sha256(os.fsencode(path)).hexdigest()[:8] for path in volume_paths(image)}
    return {path: f"{container_name(box.id)}-{digest}" for path, digest in digests.items()}


def _limits(limits: Mapping[str, float]) -> Body:
    memory = int(limits.get("memory_mb", 0)) << 20
    return {
        "ShmSize": (memory or 8 << 30) // 2,
        **({"Memory": memory, "MemorySwap": memory} if memory else {}),
        **({"CpuPeriod": _CPU_PERIOD_US, "CpuQuota": int(limits["cpus"] * _CPU_PERIOD_US)} if "cpus" in limits else {}),
        "PidsLimit": int(limits.get("processes", -1)),
    }


def volume_mount(name: str, target: str, read_only: bool = False) -> Body:
    return {"Type": "volume", "Source": name, "Target": target, "ReadOnly": read_only}


def _host_folder(folder: mount_protection.ProtectedMount) -> Iterator[Body]:
    mount = folder.mount

    def bind(path: str, read_only: bool, source: str | None = None) -> Body:
        source, target = source or str(PurePosixPath(mount.source, path)), str(PurePosixPath(mount.target, path))
        # An older engine leaves what is mounted below a read-only folder writable.
        options = {"BindOptions": {"NonRecursive": True}} if read_only and os.path.isdir(source) else {}
        return {"Type": "bind", "Source": source, "Target": target, "ReadOnly": read_only, **options}

    yield bind("", mount.read_only)
    yield from (bind(path, False) for path in mount.pinned if _is_plain(f"{mount.source}/{path}", os.path.isdir))
    # The engine would create a mount point that has vanished, in the person's folder.
    shown = {"": mount.source}
    for cover in mount.covers:
        outer = next(path for path in (*map(str, PurePosixPath(cover.path).parents[:-1]), "") if path in shown)
        if _is_plain(f"{shown[outer]}/{PurePosixPath(cover.path).relative_to(outer)}", os.path.exists):
            if not _is_plain(cover.source, os.path.exists):
                raise DeskboxError("runtime_unavailable", f"The box's own {cover.path} is gone or is a symlink.")
            shown[cover.path] = cover.source
            yield bind(cover.path, cover.read_only, cover.source)
    yield from (bind(path, True, os.devnull) for path in folder.hide if not os.path.isdir(f"{mount.source}/{path}"))


def _is_plain(path: str, check: Callable[[str], bool]) -> bool:
    """Returns whether the path passes the check and has no symlink, which the engine would follow."""
    return check(path) and os.path.realpath(path) == path


def _hidden_folders(folders: list[mount_protection.ProtectedMount]) -> Iterator[str]:
    for folder in folders:
        mount = folder.mount
        yield from (f"{mount.target}/{path}" for path in folder.hide if os.path.isdir(f"{mount.source}/{path}"))
