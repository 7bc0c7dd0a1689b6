"""Deciding which files of a folder are the person's secrets, and keeping track of them."""

import contextlib
import errno
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ..files.folder import Folder, Stamp, join, parents, stamp_of
from ..files.generated import is_generated
from ..git.command import Git, GitError
from .hard_links import other_names
from .inventory import Inventory, is_dot_git, kind_of
from .redaction import MAX_BYTES, holds_provider_token, redact
from .secret_names import Layout, SecretName, secret_name
from .trail import trail

_MAX_SAMPLES = 20


class _Verdict(NamedTuple):
    stamp: Stamp
    shared: str | None
    """The digest of the content, if a box may read it. None for a secret."""


class SecretFiles:
    def __init__(self, stored: Mapping[str, Any], is_shared: Callable[[str], bool]) -> None:
        self.present: dict[str, int] = stored.get("present", {})
        """The secrets that exist, each with its folder's inode, by which it is found again after a rename."""
        self._ever: set[str] = set(stored.get("ever", ()))
        self._own: dict[str, str] = stored.get("own", {})
        """The digests of the files that the box wrote."""
        self._names: dict[str, SecretName] = {}
        self._verdicts: dict[str, _Verdict] = {}
        self._dot_gits: Mapping[str, bool] = {}
        self._is_shared = is_shared

    def stored(self) -> dict[str, Any]:
        return {
            "present": dict(self.present),
            "ever": sorted(self._ever),
            "own": dict(self._own),
        }

    @property
    def watched(self) -> Collection[str]:
        return self._names.keys()

    def remember(self, paths: Iterable[str]) -> None:
        """Takes over another box's secrets that are not named like one, such as the target of a symlink."""
        unnamed = [path for path in paths if not secret_name(path) and path not in self._ever]
        self.present = self.present | dict.fromkeys(unnamed, 0)
        self._ever.update(unnamed)

    def is_secret(self, path: str, inventory: Inventory) -> bool:
        if path not in self._ever:
            if path in self._verdicts or not secret_name(path) or inventory.is_left_out(path):
                return False
            if any(is_generated(each) or each.endswith("/site-packages") for each in parents(path)):
                return False  # a package that a box under review has installed, such as a bundle of certificates
        return not self._is_shared(path)

    def judge_if_changed(self, source: str, path: str) -> None:
        """Judges a file that the person has written since the last update, which is about to be copied for a box."""
        if path not in self._ever and (name := self._names.get(path) or secret_name(path)):
            with Folder(source) as folder:
                if kind_of(folder, path) == "file":
                    self._names[path] = name
                    self._judge(folder, [path], by_box=False)
                    self._ever.update([path] if self._verdicts[path].shared is None else ())

    def layout(self, path: str) -> Layout:
        name = self._names.get(path) or secret_name(path)
        return name.layout if name else "settings"

    def may_read(self, path: str, data: bytes) -> bool:
        """Returns whether this is the content that made the file no secret, though another version may be one."""
        verdict = self._verdicts.get(path)
        return verdict is not None and verdict.shared == _digest(data)

    def update(self, folder: Folder, inventory: Inventory, dot_gits: Mapping[str, bool], *, by_box: bool) -> None:
        """`dot_gits` says of each repository whether the box can read all that git finds in it."""
        self._dot_gits = dot_gits
        names = {path: name for path in inventory.paths if (name := secret_name(path))}
        for path in [path for path in names if inventory.paths[path] == "link"]:
            if (end := trail(folder.path, path).end) and not self._is_shared(path):
                names.setdefault(end, names[path]._replace(original=None))
                if by_box and path not in self._names and end not in self._ever:  # it must not make source a secret
                    self._own[path] = end
                if self._own.get(path) == end and not secret_name(end) and end not in self._ever:
                    del names[end]
        self._ever.update(self._find_moved(folder, names))
        for path in self.present.keys() - names.keys():  # a box can make its folder look generated
            names[path] = self._names.get(path) or secret_name(path) or SecretName("settings", True)
        self._names = {path: name for path, name in names.items() if not self._is_shared(path)}
        files = [path for path in self._names if kind_of(folder, path) == "file"]
        before = dict(self._verdicts)
        self._judge(folder, files, by_box)
        changed = [path for path in files if before.get(path) != self._verdicts[path]]
        for path, original in other_names(
            folder, [each for each in changed if self._verdicts[each].shared is None]
        ).items():
            if any(map(is_dot_git, parents(path))):  # nothing there can be covered, and git made no such link
                with contextlib.suppress(OSError):
                    folder.remove(path)
            elif not self._is_shared(path):
                self._names[path] = self._names[original]._replace(original=None)
                self._verdicts[path] = self._verdicts[original]
                files.append(path)
        self.present = {path: _folder_inode(folder, path) for path in files if self._verdicts[path].shared is None}
        self._ever.update(self.present)
        self._own = {path: digest for path, digest in self._own.items() if path in self._names}

    def _judge(self, folder: Folder, files: list[str], by_box: bool) -> None:
        verdicts, doubtful = {}, {}
        for path in files:
            stamp = stamp_of(folder.stat(path))
            if path in self._verdicts and self._verdicts[path].stamp == stamp:
                continue
            data = _read(folder, path)
            is_readable = data is not None and self._is_harmless(path, data, by_box)
            verdicts[path] = _Verdict(stamp, _digest(data) if data is not None and is_readable else None)
            if data and not is_readable:
                doubtful[path] = data
            elif data is None and self._is_harmless_unread(path, stamp, by_box):
                verdicts[path] = _Verdict(stamp, "")
        for path in _committed(folder.path, doubtful, self._dot_gits):
            verdicts[path] = verdicts[path]._replace(shared=_digest(doubtful[path]))
        self._verdicts.update(verdicts)

    def _is_harmless(self, path: str, data: bytes, by_box: bool) -> bool:
        name = self._names[path]
        if self._own.get(path) == _digest(data):
            return True
        self._own.pop(path, None)
        is_plain = redact(data, name.layout) == data
        if path in self._ever:  # the box cannot write it, so the change is the person's
            return False
        if by_box and (is_plain or not (self._copies_secret(path) or holds_provider_token(data))):
            self._own[path] = _digest(data)
            return True
        return is_plain and not name.is_certain

    def _is_harmless_unread(self, path: str, stamp: Stamp, by_box: bool) -> bool:
        """Judges a file that is too large to read, or that a box's `sudo` made."""
        if by_box and path not in self._ever and not self._copies_secret(path):
            self._own[path] = str(stamp)
        is_keynote = path.endswith(".key") and stamp is not None and stamp[2] > MAX_BYTES
        return is_keynote or self._own.get(path) == str(stamp)

    def _copies_secret(self, path: str) -> bool:
        return self._names[path].original in self._ever

    def _find_moved(self, folder: Folder, paths: Collection[str]) -> list[str]:
        """Returns those of `paths` that are secrets whose folder was renamed."""
        known = {(inode, old.rpartition("/")[2]) for old, inode in self.present.items()}
        new = [path for path in paths if path not in self._names] if known else []
        return [path for path in new if (_folder_inode(folder, path), path.rpartition("/")[2]) in known]


def _folder_inode(folder: Folder, path: str) -> int:
    with contextlib.suppress(OSError), folder.parent(path) as (fd, _):
        return os.fstat(fd).st_ino
    return 0


def _read(folder: Folder, path: str) -> bytes | None:
    try:
        return folder.read(path, MAX_BYTES)
    except OSError as error:
        if error.errno not in (errno.EFBIG, errno.EACCES, errno.EPERM):
            raise
        return None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _committed(source: str, files: Mapping[str, bytes], dot_gits: Mapping[str, bool]) -> set[str]:
    """Returns the files whose content their repository tracks, under their own name or a similar one.

    A box can add to the index and to the objects. Were any blob enough, it could try out passwords by the million.
    """
    by_repository = defaultdict(list)
    for path in files:
        by_repository[next((top for top in reversed(parents(path)) if f"{top}/.git" in dot_gits), "")].append(path)
    found = set()
    for top, paths in by_repository.items():
        if not dot_gits.get(join(top, ".git")):
            continue
        with contextlib.suppress(GitError, OSError):
            git = Git.of_person(os.path.join(source, top))
            algorithm, _, work_tree = git.text("rev-parse", "--show-object-format", "--show-toplevel").partition("\n")
            if algorithm not in ("sha1", "sha256") or (work_tree == git.env.get("HOME") and work_tree != source):
                continue  # a box is not shown the repository of a home
            # Git may have turned the line endings into CRLF at the checkout.
            versions = [(path, data) for path in paths for data in {files[path], files[path].replace(b"\r\n", b"\n")}]
            names = [hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data)).hexdigest() for _, data in versions]
            answers = git.text("cat-file", "--batch-check", stdin="\n".join(names) + "\n").split("\n")
            for (path, _), name, answer in zip(versions, names, answers, strict=False):
                if " blob " in answer and name in _tracked_beside(git, path.removeprefix(f"{top}/") if top else path):
                    found.add(path)
    return found


def _tracked_beside(git: Git, path: str) -> list[str]:
    """Returns the blobs of a file and of the first few in its folder that it may be a copy of, such as .env.example."""
    above, _, name = path.rpartition("/")
    stem = name.lstrip(".").partition(".")[0]
    pattern = join(_escape(above), f"*{_escape(stem)}*")
    own, similar = (
        git.text("ls-files", "--stage", "-z", "--", each).split("\0")[:-1]
        for each in (f":(literal){path}", f":(glob){pattern}")
    )
    return [line.split()[1] for line in (*own, *similar[:_MAX_SAMPLES])]


def _escape(text: str) -> str:
    return re.sub(r"[*?\[\\]", r"\\\g<0>", text)
