"""The extended attributes that give a layer its meaning.

An overlay keeps its own in one of two namespaces. `user.overlay.*` works for anyone. Only `trusted.overlay.*`, which
needs the machine's root, lets it rename a lower folder and keep a lower file's hard links together. A layer is in the
second format if its root has the attribute `FORMAT`. There, `user.overlay.*` is whatever the box wrote, and means
nothing. No box can read or write a `trusted.*` attribute.
"""

import dataclasses
import errno
import os
import secrets

USER_PREFIX = "user.overlay."
USER_OPAQUE, OPAQUE = "user.overlay.opaque", "trusted.overlay.opaque"
ORIGIN = "trusted.overlay.origin"
REDIRECT = "trusted.overlay.redirect"
"""On a renamed folder: its old name, or its old path from the layer's root, which starts with a slash."""

FORMAT = "trusted.deskbox.layer"
"""`LIVE` on a box's own layer. On a stored one, `NO_LINKS`, or the prefix of its files' `LINK` attributes."""
LIVE, NO_LINKS = b"live", b"stored"

LINK = "trusted.deskbox.link"
"""Names a stored file that has several hard links.

When a box changes such a file, the kernel copies it, with this attribute, into the overlay's index, and shows that copy
under all of its names. The kernel's own key for the copy is a file handle, which no backup keeps.
"""

Mark = bool | str
"""What a folder shows of the layers below: nothing if True, the folder that a redirect names, or else its namesake."""


@dataclasses.dataclass
class LinkNames:
    """Gives out the `LINK` attributes of one layer."""

    prefix: bytes = dataclasses.field(default_factory=lambda: secrets.token_hex(6).encode())
    count: int = 0

    def assign(self, path: str) -> None:
        self.count += 1
        os.setxattr(path, LINK, b"%s:%x" % (self.prefix, self.count), follow_symlinks=False)

    @property
    def format(self) -> bytes:
        return self.prefix if self.count else NO_LINKS


def prefix_of(link: bytes) -> bytes:
    return link.partition(b":")[0]


def read(path: str, name: str) -> bytes | None:
    try:
        return os.getxattr(path, name, follow_symlinks=False)
    except OSError:
        return None


def read_mark(folder: str, *, trusted: bool) -> Mark:
    if read(folder, OPAQUE if trusted else USER_OPAQUE) == b"y":
        return True
    return (trusted and os.fsdecode(read(folder, REDIRECT) or b"")) or False


def write_mark(folder: int, mark: Mark, *, trusted: bool) -> None:
    if isinstance(mark, str):
        os.setxattr(folder, REDIRECT, os.fsencode(mark))
    elif mark:
        os.setxattr(folder, OPAQUE if trusted else USER_OPAQUE, b"y")


def can_trust(folder: str) -> bool:
    """Returns whether this process can keep `trusted.*` attributes on the folder's file system. It changes nothing."""
    try:
        os.removexattr(folder, "trusted.deskbox.never-set")
    except OSError as error:
        return error.errno not in (errno.EPERM, errno.EACCES, errno.ENOTSUP)
    return True
