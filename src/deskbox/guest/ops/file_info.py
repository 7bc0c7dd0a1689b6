"""What is told of a file: its kind, its owners and its extended attributes."""

from __future__ import annotations

import errno
import os
import stat
import sys

from ..core import users
from ..core.paths import printable
from ..shared.protocol import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Fields

LARGEST_ATTRIBUTES = 4096
"""Names and values together. It is about what ext4 has room for."""

_NAMESPACE = "user."


class Describer:
    """For one request, as it reads the names of users and groups once."""

    def __init__(self) -> None:
        self._owners = {int(row[2]): row[0] for row in reversed(users.table("/etc/passwd", 7))}
        self._groups = {int(row[2]): row[0] for row in reversed(users.table("/etc/group", 4))}
        if users.current().uid:
            self._owners[users.current().uid] = users.current().name

    def entry(self, path: str) -> Fields:
        info = os.lstat(path)
        entry: Fields = {"name": printable(os.path.basename(path)), "link": None, **self._owned(info)}
        if stat.S_ISLNK(info.st_mode):
            entry["link"] = printable(os.readlink(path))
            try:
                info = os.stat(path)
            except OSError:
                return {**entry, "type": "unknown", "size": 0, "modified": 0, "mode": 0, "attributes": {}}
        return entry | {
            "type": "dir" if stat.S_ISDIR(info.st_mode) else "file",
            "size": info.st_size,
            "modified": info.st_mtime,
            "mode": stat.S_IMODE(info.st_mode),
            "attributes": _attributes(path),
            **self._owned(info),
        }

    def _owned(self, info: os.stat_result) -> Fields:
        owner, group = self._owners.get(info.st_uid, str(info.st_uid)), self._groups.get(info.st_gid, str(info.st_gid))
        return {"owner": printable(owner[:256]), "group": printable(group[:256])}


def _attributes(path: str) -> dict[str, str]:
    """Those that are text, as far as they fit."""
    found, room = {}, LARGEST_ATTRIBUTES
    if sys.platform == "linux":
        try:
            names = os.listxattr(path)
        except OSError:
            return {}
        for name in names:
            if name.startswith(_NAMESPACE):
                try:
                    key, value = name.removeprefix(_NAMESPACE), os.getxattr(path, name)
                    if len(key) + len(value) <= room:
                        found[printable(key)] = value.decode()
                        room -= len(key) + len(value)
                except (OSError, UnicodeDecodeError):
                    pass
    return found


def set_attributes(fd: int, attributes: dict[str, str], replacing: str) -> None:
    """Of those that the file has, the ones whose names start with `replacing` go."""
    try:
        if sys.platform != "linux":
            raise OSError(errno.ENOTSUP, "")
        for name in os.listxattr(fd):
            if name.startswith(_NAMESPACE + replacing):
                os.removexattr(fd, name)
        for name, value in attributes.items():
            os.setxattr(fd, _NAMESPACE + name, value.encode())
    except OSError as error:
        if error.errno in (errno.ERANGE, errno.E2BIG):
            raise Refusal("invalid", "an attribute's name or value is too long") from None
        if error.errno != errno.ENOTSUP:
            raise
        if attributes:
            raise Refusal("invalid", "its file system has no extended attributes") from None
