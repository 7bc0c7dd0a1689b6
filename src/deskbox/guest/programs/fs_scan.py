"""Answers questions about the files of an image, in a short-lived container of it. Each way, a message is a line."""

import json
import os
import stat
import sys
from _blake2 import blake2b  # hashlib loads OpenSSL, and that loads whatever the image's openssl.cnf names

_PIECE = 1 << 20


class Survey:
    def __init__(self, under: list[str], skipped: list[str]) -> None:
        self._under, self._skipped = [f"{path.rstrip('/')}/" for path in under], set(skipped)
        self._marks: dict[str, str] = {}

    def entries(self, folder: str) -> dict[str, list[int | str]]:
        """The mode, owner, group, size and mark of each. Equal marks prove equal content, and others prove nothing."""
        found: dict[str, list[int | str]] = {}
        for name in sorted(os.listdir(folder or "/")):
            if self._is_wanted(path := f"{folder}/{name}"):
                info = os.lstat(path)
                size = info.st_size if stat.S_ISREG(info.st_mode) else 0
                found[name] = [info.st_mode, info.st_uid, info.st_gid, size, self._mark(path, info)]
        return found

    def digests(self, paths: list[str]) -> list[str]:
        return [_digest(path) for path in paths]

    def text(self, path: str, most: int) -> str | None:
        if os.path.islink(path):
            data = os.readlink(os.fsencode(path))
        else:
            with open(path, "rb") as file:
                data = file.read(most)
        try:
            return None if b"\0" in data else data.decode()
        except ValueError:
            return None

    def _is_wanted(self, path: str) -> bool:
        below = f"{path}/"
        return path not in self._skipped and any(below.startswith(top) or top.startswith(below) for top in self._under)

    def _mark(self, path: str, info: os.stat_result) -> str:
        if stat.S_ISREG(info.st_mode):  # a box can set neither, and a layer that two images share has the same
            return f"{info.st_ino} {info.st_ctime_ns}"
        if stat.S_ISLNK(info.st_mode):
            return os.readlink(path)
        if not stat.S_ISDIR(info.st_mode):
            return str(info.st_rdev)
        if path not in self._marks:
            self._marks[path] = blake2b(ascii(self.entries(path)).encode(), digest_size=32).hexdigest()
        return self._marks[path]


def _digest(path: str) -> str:
    digest = blake2b()
    with open(path, "rb") as file:
        while data := file.read(_PIECE):
            digest.update(data)
    return digest.hexdigest()


def main() -> None:
    sys.setrecursionlimit(10_000)  # a path can be 2,048 folders deep
    survey = Survey(**json.loads(sys.stdin.buffer.readline()))
    for line in sys.stdin.buffer:
        question = json.loads(line)
        try:
            reply = {"answer": getattr(survey, question["what"])(*question["about"])}
        except OSError as error:
            reply = {"failure": f"{error.strerror}: {str(error.filename)[:200]}"}
        print(json.dumps(reply), flush=True)
