"""Mounting a box's overlays."""

import os

from . import kernel


def mount_overlay(lower: list[str], upper: str, work: str, target: str, *, plain: bool = False) -> None:
    """Mounts `upper` over `lower`, which goes from the top down. Review and unpacking need a `plain` overlay."""
    # By descriptor, so that a comma or colon in a path needs no escaping and the box learns no path.
    *lowers, upper, work = (f"/proc/self/fd/{os.open(folder, os.O_PATH)}" for folder in (*lower, upper, work))
    options = f"lowerdir={':'.join(lowers)},upperdir={upper},workdir={work},userxattr,index=off"
    kernel.mount("overlay", target, "overlay", kernel.MS_NOSUID | kernel.MS_NODEV, options)
