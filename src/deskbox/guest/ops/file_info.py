"""Describing a file for the server: its type, owner, group and extended attributes."""

from __future__ import annotations

import os
import stat
import sys

from ..core import users
from ..core.paths import printable
from ..shared import names
from ..shared.atomic_write import XATTR_PREFIX
from ..shared.protocol import MAX_ATTRIBUTE_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Fields


class Describer:
    """Describes files. It caches the names of users and groups, so use a new one for each request."""

    def __init__(self) -> None:
        self._owners = {int(row[2]): row[0] for row in reversed(users.table("/etc/passwd", 7))}
        self._groups = {int(row[2]): row[0] for row in reversed(users.table("/etc/group", 4))}
        if users.current().uid:
            self._owners[users.current().uid] = users.current().name

    def entry(self, path: str) -> Fields:
        info = os.lstat(path)
        entry: Fields = {"name": names.spell(os.path.basename(path)), "link": None, **self._ownership(info)}
        if stat.S_ISLNK(info.st_mode):
            entry["link"] = names.spell(os.readlink(path))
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
            **self._ownership(info),
        }

    def _ownership(self, info: os.stat_result) -> Fields:
        owner, group = self._owners.get(info.st_uid, str(info.st_uid)), self._groups.get(info.st_gid, str(info.st_gid))
        return {"owner": printable(owner[:256]), "group": printable(group[:256])}


def _attributes(path: str) -> dict[str, str]:
    """Returns the extended attributes that are text, up to the size limit."""
    found, budget = {}, MAX_ATTRIBUTE_BYTES
    if sys.platform == "linux":
        try:
            keys = os.listxattr(path)
        except OSError:
            return {}
        for name in keys:
            if name.startswith(XATTR_PREFIX):
                try:
                    key, value = name.removeprefix(XATTR_PREFIX), os.getxattr(path, name)
                    if len(key) + len(value) <= budget:
                        found[printable(key)] = value.decode()
                        budget -= len(key) + len(value)
                except (OSError, UnicodeDecodeError):
                    pass
    return found
