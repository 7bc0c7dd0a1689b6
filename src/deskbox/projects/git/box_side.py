"""The box's own git directory. It is hostile, so it is read as plain files, and git never runs in it."""

import contextlib
import errno
import itertools
import os
import re
import stat
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..files.folder import Folder, Stamp, ignore_vanished, join, stamp_of
from ..files.watch import Watch
from . import settings
from .command import GitError
from .index import Index
from .locks import BusyError, locked
from .quarantine import Quarantine
from .values import (
    HEAD,
    IN_PROGRESS,
    STASH,
    Key,
    Move,
    Values,
    branch_of,
    commit_of,
    is_object_id,
    is_shared_ref,
    reflog_message,
)

_MARKER = "deskbox"
_MARKER_TEXT = b"This git directory is the box's own. Deskbox carries its commits and refs to the machine.\n"
_ESSENTIALS = (_MARKER, "HEAD", "config", "packed-refs", "refs/heads", "objects/info/alternates")
_STASH_LOG = f"logs/{STASH}"
_MAX_BYTES = 64 << 20
_MAX_CONFIG_BYTES = 4 << 20
_MAX_REF_BYTES = 4096
_MAX_REFS = 500_000
_REFLOG_LINE = re.compile(r"^[0-9a-f]+ ([0-9a-f]+) [^\t\n]*\t?([^\0\n]*)$", re.MULTILINE)


class BoxSide:
    def __init__(self, path: Path, quarantine: Quarantine, watch: Watch) -> None:
        self.folder, self.index = Folder(path), Index(quarantine)
        self._quarantine, self._watch = quarantine, watch
        self._packed: tuple[Stamp, Values] = (None, {})
        self._settings: tuple[bytes, Values] = (b"", {})

    @property
    def is_intact(self) -> bool:
        """Whether it has all that git itself never deletes. If not, what is missing was not deleted through git."""
        return all(map(self.folder.stat, _ESSENTIALS))

    @property
    def is_busy(self) -> bool:
        return self.index.has_conflicts or any(map(self.folder.stat, IN_PROGRESS))

    def read(self, base: Values) -> Values:
        """Returns all but the index. What is damaged counts as unchanged from `base`."""
        self._watch.add("", self.folder.fd)
        for folder in ("logs", "logs/refs"):
            with ignore_vanished(), self.folder.opened(folder) as fd:
                self._watch.add(folder, fd)
        values = self.refs(base)
        head = self._loose("HEAD")
        if head := head if head and (is_object_id(head) or head.startswith("refs/heads/")) else base.get(HEAD):
            values[HEAD] = head
        return values | self._stashes() | self._read_settings(base)

    def refs(self, base: Values) -> Values:
        # `git pack-refs` writes the packed file before it deletes the loose ones, so those are read first.
        loose: Values = {}
        closed: list[str] = []
        for folder, _, entries in self.folder.walk("refs", self._watch, closed):
            for name in (
                join(folder, name) for name, entry in entries.items() if not entry.is_dir(follow_symlinks=False)
            ):
                if is_shared_ref(name) and (value := self._loose(name)) is not None:
                    loose[Key("ref", name)] = value or base.get(Key("ref", name), "")
            if len(loose) > _MAX_REFS:
                raise GitError("the box has too many refs")
        if closed:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), closed[0])
        return {key: value for key, value in (self._packed_refs() | loose).items() if value}

    def write(self, key: Key, move: Move, values: Values) -> None:
        """Makes one change, or raises BusyError if the box has made another.

        `values` is the state that it leads to. A new stash goes below those that follow it there.
        """
        if key.kind == "setting":
            self._write_setting(key.name, move.new)
        elif key.kind == "stash":
            with locked(self.folder, STASH):
                stashes = [each for each in self._stashes().items() if each[0] != key]
                if move.new is not None:
                    newer = set(itertools.dropwhile(key.__ne__, values))
                    at = next((at for at, (each, _) in enumerate(stashes) if each in newer), len(stashes))
                    stashes.insert(at, (key, move.new))
                self._write_stashes(dict(stashes))
        else:
            self._write_ref(key, move, values)

    def create(self, config: settings.Entries) -> None:
        """Makes an empty git directory in place, keeping any objects. It is not intact before `assign`."""
        for name in os.listdir(self.folder.fd):
            if name != "objects" and name != "lfs":
                self.folder.remove(name)
        for folder in ("objects", "objects/info", "objects/pack", "hooks", "info"):
            if (info := self.folder.stat(folder)) and not stat.S_ISDIR(info.st_mode):
                self.folder.remove(folder)
            self.folder.make_folders(folder)
        self.folder.write("config", settings.render(config))

    def assign(self, values: Values) -> None:
        """Replaces the refs, HEAD, stashes and settings, and ends any merge or rebase."""
        self.folder.remove(_MARKER)
        for name in ("refs", "logs", "HEAD", "index.lock", *IN_PROGRESS):
            self.folder.remove(name)
        for folder in ("refs/heads", "refs/tags"):
            self.folder.make_folders(folder)
        refs = {key.name: value for key, value in values.items() if key.kind in ("ref", "head")}
        packed = {name: value for name, value in refs.items() if name != "HEAD" and is_object_id(value)}
        lines = sorted((os.fsencode(name), value.encode()) for name, value in packed.items())
        self.folder.write(
            "packed-refs", b"".join([b"# pack-refs with: sorted \n", *(b"%s %s\n" % line[::-1] for line in lines)])
        )
        for name in refs.keys() - packed.keys():
            self.folder.write(name, _ref_file(refs[name]))
        self._write_stashes({key: value for key, value in values.items() if key.kind == "stash"})
        found = self._read_settings({})
        for key in {key for key in (*found, *values) if key.kind == "setting" and found.get(key) != values.get(key)}:
            self._write_setting(key.name, values.get(key))

    def mark_intact(self) -> None:
        self.folder.write(_MARKER, _MARKER_TEXT)

    def borrow(self, stores: Sequence[str]) -> None:
        wanted = "".join(f"{store}\n" for store in stores).encode()
        if self.folder.read("objects/info/alternates", _MAX_BYTES) != wanted:
            self.folder.write("objects/info/alternates", wanted)

    def shallow_commits(self) -> set[str]:
        return set(filter(is_object_id, self._text("shallow").split()))

    def set_shallow(self, commits: set[str]) -> None:
        with locked(self.folder, "shallow"):
            if commits:
                self.folder.write("shallow", "".join(f"{commit}\n" for commit in sorted(commits)).encode())
            else:
                self.folder.remove("shallow")

    def _text(self, path: str) -> str:
        return os.fsdecode(self.folder.read(path, _MAX_BYTES) or b"")

    def _loose(self, name: str) -> str | None:
        """Returns a ref file's value, an empty string if it is damaged, or None if there is no such file."""
        with ignore_vanished(), self.folder.open(name) as file:
            value = os.fsdecode(file.read(_MAX_REF_BYTES)).strip()
            target = value.removeprefix("ref:").strip()
            return value if is_object_id(value) else target if is_shared_ref(target) else ""
        return None

    def _packed_refs(self) -> Values:
        if (stamp := stamp_of(self.folder.stat("packed-refs"))) != self._packed[0]:
            pairs = (line.partition(" ") for line in self._text("packed-refs").split("\n"))
            refs = {Key("ref", name): value for value, _, name in pairs if is_object_id(value) and is_shared_ref(name)}
            self._packed = stamp, refs
        return self._packed[1]

    def _write_ref(self, key: Key, move: Move, values: Values) -> None:
        with locked(self.folder, key.name):
            if (self._packed_refs().get(key) if (loose := self._loose(key.name)) is None else loose) not in (
                move.old,
                "",
            ):
                raise BusyError(key.name)
            if move.new is None:
                self._unpack(key.name)
                self.folder.remove(key.name)
                self.folder.remove(f"logs/{key.name}")
                return
            if not any(not entry.is_dir() for each in self.folder.walk(key.name) for entry in each.entries.values()):
                with ignore_vanished(), self.folder.opened(key.name):
                    self.folder.remove(key.name)  # the empty folders that deleted refs left
            self.folder.write(key.name, _ref_file(move.new))
        if is_object_id(commit := commit_of(values) if key == HEAD else move.new):
            line = self._log_line(move.old, str(commit), reflog_message(key, move, "deskbox: from the machine"))
            for name in {key.name, *(["HEAD"] if key == branch_of(values) else [])}:
                with contextlib.suppress(OSError):
                    self.folder.write(f"logs/{name}", os.fsencode(self._text(f"logs/{name}") + line))

    def _unpack(self, name: str) -> None:
        """Deletes a ref from the packed file."""
        with locked(self.folder, "packed-refs"):
            refs, data = self._packed_refs(), self.folder.read("packed-refs", _MAX_BYTES) or b""
            if (at := data.find(os.fsencode(f" {name}\n"))) >= 0:
                end = data.index(b"\n", at) + 1
                end = data.find(b"\n", end) + 1 if data.startswith(b"^", end) else end  # a tag's commit follows it
                self.folder.write("packed-refs", data[: data.rfind(b"\n", 0, at) + 1] + data[end:])
                refs.pop(Key("ref", name), None)
                self._packed = stamp_of(self.folder.stat("packed-refs")), refs

    def _log_line(self, old: str | None, new: str, message: str) -> str:
        before = old if is_object_id(old) else self._quarantine.no_object
        return f"{before} {new} Deskbox <deskbox@localhost> {int(time.time())} +0000\t{message}\n"

    def _stashes(self) -> Values:
        """Returns the stashes, oldest first."""
        lines = _REFLOG_LINE.findall(self._text(_STASH_LOG))
        return {
            Key("stash", commit): " ".join(message[:1000].split()) or "stash"
            for commit, message in lines
            if is_object_id(commit)
        }

    def _write_stashes(self, stashes: Mapping[Key, str]) -> None:
        if not stashes:
            self._unpack(STASH)
            self.folder.remove(STASH)
            self.folder.remove(_STASH_LOG)
            return
        commits = [key.name for key in stashes]
        lines = map(self._log_line, [None, *commits], commits, stashes.values())
        self.folder.write(_STASH_LOG, os.fsencode("".join(lines)))
        self.folder.write(STASH, _ref_file(commits[-1]))

    def _read_settings(self, base: Values) -> Values:
        if (data := self.folder.read("config", _MAX_CONFIG_BYTES) or b"") != self._settings[0]:
            try:
                records = self._on_config(data, [("--no-includes", "-z", "--list")]).split("\0")[:-1]
            except GitError:
                return {key: value for key, value in base.items() if key.kind == "setting"}
            self._settings = data, settings.to_values(map(settings.parse, records))
        return self._settings[1]

    def _write_setting(self, name: str, value: str | None) -> None:
        data = self.folder.read("config", _MAX_CONFIG_BYTES) or b""
        self._on_config(data, settings.commands(name, value))
        with locked(self.folder, "config"):
            if self.folder.read("config", _MAX_CONFIG_BYTES) != data:
                raise BusyError("config")
            self.folder.write("config", (self._quarantine.path / "box-config").read_bytes())

    def _on_config(self, data: bytes, commands: Sequence[Sequence[str]]) -> str:
        copy = self._quarantine.path / "box-config"
        copy.with_suffix(".lock").unlink(missing_ok=True)
        copy.write_bytes(data)
        return "".join(self._quarantine.git.text("config", "--file", str(copy), *each, ok=(0, 5)) for each in commands)


def _ref_file(value: str) -> bytes:
    return os.fsencode(f"{value}\n" if is_object_id(value) else f"ref: {value}\n")
