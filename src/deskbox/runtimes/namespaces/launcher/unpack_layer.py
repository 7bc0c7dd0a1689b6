"""The job that unpacks a layer. It writes through an overlay, so the kernel records deletions in its own way."""

import os
import sys

from ....images import layers
from . import kernel, users
from .jobs import JobResult, Message
from .rootfs import mount_overlay


def unpack(request: Message, fds: list[int]) -> JobResult:
    """Unpacks a layer into `root` in the request's folder. `fds` has the blob, and any user namespace."""
    blob, *namespaces = fds
    if request["privileged"]:
        namespaces = [users.privileged_namespace(request["uids"], request["gids"])]
    else:
        kernel.setns(namespaces.pop())
    kernel.unshare(kernel.NEW_MOUNTS)
    kernel.mount("/", "/", None, kernel.MS_REC | kernel.MS_SLAVE)
    os.umask(0o022)
    os.chdir(request["folder"])
    owner = (request["uids"][0][1], request["gids"][0][1]) if request["privileged"] else (0, 0)
    for name in ("root", "work", "merged", "nothing"):
        os.mkdir(name)
    os.chown("root", *owner)
    if request["local"]:  # a snapshot of a box on the host image, where /usr/local is an overlay of its own
        for name in ("local", "local-work", "root/usr", "root/usr/local"):
            os.mkdir(name)
            os.chown(name, *owner)
    mount_overlay(request["lower"] or ["nothing"], "root", "work", "merged")
    if request["local"]:
        mount_overlay(request["local"], "local", "local-work", "merged/usr/local")
    os.chdir("merged")
    for namespace in namespaces:
        kernel.setns(namespace)
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
    os.chroot(".")
    # From here on an import would run the image's code.
    sys.path.clear()
    sys.meta_path.clear()
    with open(blob, "rb") as file:
        layers.apply(file, has_owners=len(request["uids"]) > 1 or request["privileged"])
    return {}, []
