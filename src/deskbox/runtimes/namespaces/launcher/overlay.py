"""Mounting a box's overlays.

Under the machine's root, a lower folder can be renamed and a lower file's hard links stay together. `layers.marks` says
how that is stored. `layers.prepare` is imported late, as most starts need none of it.
"""

import errno
import hashlib
import os
import time

from . import kernel
from .layers import marks

_PLAIN = "userxattr,index=off"
# A copy of metadata alone would rest on the lower file's content, which changes with the machine.
_TRUSTED = "redirect_dir=on,metacopy=off,nfs_export=off,index="

_INDEXED_OVER = "trusted.deskbox.indexed-over"
"""On the work folder while it has an index: the fingerprint of the layers whose file handles are its keys."""
_BUSY_WAIT_S = 2.0


def mount_overlay(lower: list[str], upper: str, work: str, target: str, *, plain: bool = False) -> None:
    """Mounts `upper` over `lower`, which goes from the top down. `work` is the folder of that name beside `upper`.

    Unpacking needs a `plain` overlay, which is all that an ordinary user can have.
    """
    if plain or not marks.can_trust(work):
        return _mount(lower, upper, work, target, _PLAIN)
    formats = [_prepare_lower(folder) for folder in lower]
    _prepare_upper(upper)
    has_links = any(each not in (None, marks.NO_LINKS) for each in formats)
    fingerprint = _fingerprint([upper, *lower]) if has_links else None
    if marks.read(work, _INDEXED_OVER) != fingerprint:
        _renew_index(lower, upper, work, fingerprint)
    if has_links:
        if _mount_with_index(lower, upper, work, target):
            return None
        _renew_index(lower, upper, work, None)
    return _mount(lower, upper, work, target, f"{_TRUSTED}off")


def _prepare_lower(folder: str) -> bytes | None:
    """Returns a lower folder's format, once it is converted if it is a stored layer. No other folder is written to."""
    found, parent = marks.read(folder, marks.FORMAT), os.path.dirname(folder)
    is_stored = os.path.basename(os.path.dirname(parent)) == "layers"
    if found in (None, marks.LIVE) and is_stored and os.path.exists(f"{parent}/size"):
        from .layers import prepare

        prepare.stored_layer(folder)
        return marks.read(folder, marks.FORMAT)
    return found


def _prepare_upper(upper: str) -> None:
    if marks.read(upper, marks.FORMAT):
        return
    if os.listdir(upper):
        from .layers import prepare

        prepare.live_layer(upper)
    else:
        os.setxattr(upper, marks.FORMAT, marks.LIVE)


def _fingerprint(folders: list[str]) -> bytes:
    """Returns a value that changes when a layer is replaced or copied, as in a restored backup, or the kernel is."""
    upper, *lower = map(os.stat, folders)
    identities = os.uname().release, upper.st_ino, [(info.st_ino, info.st_ctime_ns) for info in lower]
    return hashlib.sha256(repr(identities).encode()).digest()[:12]


def _renew_index(lower: list[str], upper: str, work: str, fingerprint: bytes | None) -> None:
    if os.path.isdir(f"{work}/index") or marks.read(upper, marks.ORIGIN) is not None:
        from .layers import prepare

        os.setxattr(work, _INDEXED_OVER, b"nothing")  # so that the next start goes on with it, if this one ends here
        prepare.empty_index(upper, lower)
    if fingerprint:
        os.setxattr(work, _INDEXED_OVER, fingerprint)
    else:
        os.removexattr(work, _INDEXED_OVER)


def _mount_with_index(lower: list[str], upper: str, work: str, target: str) -> bool:
    """Returns whether it worked. If a layer has no file handles, the kernel mounts it and goes without an index."""
    deadline = time.monotonic() + _BUSY_WAIT_S
    while True:
        try:
            _mount(lower, upper, work, target, f"{_TRUSTED}on")
        except OSError as error:
            # An index is for one mount at a time, and nothing tells when the kernel has let go of the box's last one.
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        else:
            return True


def _mount(lower: list[str], upper: str, work: str, target: str, features: str) -> None:
    # By descriptor, so that a comma or colon in a path needs no escaping and the box learns no path.
    fds = [os.open(folder, os.O_PATH) for folder in (*lower, upper, work)]
    try:
        *lowers, upper, work = (f"/proc/self/fd/{fd}" for fd in fds)
        options = f"lowerdir={':'.join(lowers)},upperdir={upper},workdir={work},{features}"
        kernel.mount("overlay", target, "overlay", kernel.MS_NOSUID | kernel.MS_NODEV, options)
    finally:
        for fd in fds:
            os.close(fd)
