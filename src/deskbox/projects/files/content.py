"""Copying an open file's content and extended attributes, on any platform."""

import errno
import os
import sys
from collections.abc import Mapping

from ...guest.shared import inodes
from ...guest.shared.inodes import copy_content as copy_content

_CANNOT_SET = (errno.ENOTSUP, errno.ENODATA, errno.EPERM, errno.EACCES, errno.EINVAL, errno.E2BIG, errno.ERANGE)


def attributes_of(fd: int) -> dict[str, bytes]:
    """Returns a file's `user.*` attributes and ACLs. Capabilities are left out, like set-id bits."""
    if sys.platform != "linux":
        return {}
    try:
        return {name: value for name, value in inodes.attributes(fd).items() if not name.startswith("security.")}
    except OSError as error:
        if error.errno not in _CANNOT_SET:  # one was removed meanwhile, or may not be read
            raise
        return {}


def set_attributes(fd: int, attributes: Mapping[str, bytes | None]) -> None:
    """Sets the attributes that the file system can hold. None removes one."""
    if sys.platform != "linux":
        return
    for name, value in attributes.items():
        try:
            if value is None:
                os.removexattr(fd, name)
            elif name.startswith(("user.", "system.posix_acl_")):
                os.setxattr(fd, name, value)
        except OSError as error:
            if error.errno not in _CANNOT_SET:
                raise
