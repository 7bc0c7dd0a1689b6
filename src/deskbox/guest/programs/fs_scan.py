"""Answers queries about an image's files, in a short-lived container of it. Each message is a line of JSON."""

import json
import os
import stat
import sys
from _blake2 import blake2b  # hashlib loads OpenSSL, and that loads whatever the image's openssl.cnf names

from .fs_pack import Packer, capability

_READ_SIZE = 1 << 20


class Scanner:
    def __init__(self, under: list[str], skipped: list[str], detailed: bool) -> None:
        self._under, self._skipped = [f"{path.rstrip('/')}/" for path in under], set(skipped)
        self._detailed = detailed
        self._fingerprints: dict[str, str] = {}

    def entries(self, folder: str) -> dict[str, list[int | str]]:
        """Returns each entry's mode, owner, group, size, details and fingerprint. Equal ones prove equal content."""
        found: dict[str, list[int | str]] = {}
        for name in sorted(os.listdir(folder or "/")):
            if self._is_wanted(path := f"{folder}/{name}"):
                info = os.lstat(path)
                size = info.st_size if stat.S_ISREG(info.st_mode) else 0
                details = _details(path, info) if self._detailed else ""
                found[name] = [info.st_mode, info.st_uid, info.st_gid, size, details, self._fingerprint(path, info)]
        return found

    def digests(self, paths: list[str]) -> list[str]:
        return [_digest(path) for path in paths]

    def text(self, path: str, limit: int) -> str | None:
        if os.path.islink(path):
            data = os.readlink(os.fsencode(path))
        else:
            with open(path, "rb") as file:
                data = file.read(limit)
        try:
            return None if b"\0" in data else data.decode()
        except ValueError:
            return None

    def pack(self, items: list[list[str]]) -> None:
        """Sends a layer ahead of the answer, in parts that each follow a line with their length."""
        part = bytearray()
        for data in Packer(self._is_wanted).pack(items):
            part += data
            if len(part) >= _READ_SIZE:
                _send_part(part)
        _send_part(part)

    def _is_wanted(self, path: str) -> bool:
        below = f"{path}/"
        return path not in self._skipped and any(below.startswith(top) or top.startswith(below) for top in self._under)

    def _fingerprint(self, path: str, info: os.stat_result) -> str:
        if stat.S_ISREG(info.st_mode):  # a box can set neither, and a layer that two images share has the same
            return f"{info.st_ino} {info.st_ctime_ns}"
        if stat.S_ISLNK(info.st_mode):
            return os.readlink(path)
        if not stat.S_ISDIR(info.st_mode):
            return str(info.st_rdev)
        if path not in self._fingerprints:
            self._fingerprints[path] = blake2b(ascii(self.entries(path)).encode(), digest_size=32).hexdigest()
        return self._fingerprints[path]


def _details(path: str, info: os.stat_result) -> str:
    """Returns what a copy keeps and a diff ignores."""
    return f"{int(info.st_mtime)} {info.st_nlink if stat.S_ISREG(info.st_mode) else 0} {capability(path, info).hex()}"


def _send_part(part: bytearray) -> None:
    sys.stdout.buffer.write(b'{"answer": %d}\n%b' % (len(part), bytes(part)))
    sys.stdout.buffer.flush()
    part.clear()


def _digest(path: str) -> str:
    digest = blake2b()
    with open(path, "rb") as file:
        while data := file.read(_READ_SIZE):
            digest.update(data)
    return digest.hexdigest()


def main() -> None:
    sys.setrecursionlimit(10_000)  # a path can be 2,048 folders deep
    scanner = Scanner(**json.loads(sys.stdin.buffer.readline()))
    for line in sys.stdin.buffer:
        query = json.loads(line)
        try:
            reply = {"answer": getattr(scanner, query["what"])(*query["about"])}
        except OSError as error:
            reply = {"failure": f"{error.strerror}: {str(error.filename)[:200]}"}
        print(json.dumps(reply), flush=True)
