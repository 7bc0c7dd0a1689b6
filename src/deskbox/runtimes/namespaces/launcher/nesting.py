"""The extra steps of starting a box that may make namespaces of its own."""

import os
import socket
from typing import Any

from ....guest.shared import mount_calls
from ....guest.shared.locations import ENGINE_STORE, WHOLE_SYS
from . import kernel
from .rootfs import RootBuilder

STORE_FOLDER = "containers"
"""The engine's files, in the box's layer folder. There they count against its disk limit, and no snapshot has them."""

_MS_NOEXEC, _NEW_CGROUPS = 8, 0x2000000


def join_network(box: socket.socket, pid: int) -> None:
    """Enters the network namespace that the box's first process makes, once that process has reported."""
    box.recv(1, socket.MSG_PEEK)
    mount_calls.setns(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY))


def mount_whole_sys(builder: RootBuilder, cgroup: dict[str, Any]) -> None:
    """The kernel lets a container mount /sys only where one is wholly visible, and read-only if that one is."""

    def mount(kind: str, target: str) -> None:
        location = f"/proc/self/fd/{builder.mount_point(target, folder=True)}"
        kernel.mount(kind, location, kind, kernel.MS_RDONLY | kernel.MS_NOSUID | kernel.MS_NODEV | _MS_NOEXEC)

    mount("sysfs", WHOLE_SYS)
    # runc does without a cgroup of its own only on v2, so it is shown v2 whatever the machine uses.
    target = f"{WHOLE_SYS}/fs/cgroup"
    if cgroup["version"] == 2 and cgroup["folders"]:
        builder.apply({"kind": "bind", "source": cgroup["folders"]["freezer"], "target": target, "read_only": True})
    else:
        kernel.unshare(_NEW_CGROUPS)  # else the mount would show every group, and reset the machine's mount options
        mount("cgroup2", target)


def store_identity(root: str) -> tuple[int, int]:
    """Returns the device and inode of the engine's store. The path can be trusted only until the box runs."""
    info = os.stat(f"{root}{ENGINE_STORE}")
    return info.st_dev, info.st_ino


def pin_mount_points(root: str) -> None:
    """Keeps the mounts of `root` in every mount namespace that the box will make, out of its reach.

    The kernel refuses to rename or delete a mount point only if it is one in the caller's own namespace. A process
    that has left the box's root behind with pivot_root could therefore replace a hidden or read-only path. But
    pivot_root drops only the topmost root, so `root` becomes the namespace's, and a copy of the old one covers it.
    """
    everything = mount_calls.clone_tree(os.open("/", os.O_PATH))
    os.chdir(root)
    kernel.make_root_of_current_folder()
    mount_calls.attach_tree(everything, os.open("/", os.O_PATH))
    enter_top_root()


def enter_top_root() -> None:
    os.chroot("/..")  # unlike "/", this leads to what is mounted on the root
    os.chdir("/")
