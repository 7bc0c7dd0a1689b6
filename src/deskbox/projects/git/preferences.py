"""How git behaves for the person in a repository: the settings, ignore files and hooks that a box gets a copy of."""

import collections
import contextlib
import dataclasses
import hashlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

from ..files.folder import Folder
from . import settings
from .machine_side import MachineSide
from .personal import PersonalSettings, Scoped, list_settings
from .values import Key, Values

_MAX_FILE_BYTES = 16 << 20
_LOCAL_SCOPES = ("local", "worktree")
# The box has the other global settings by way of /etc/gitconfig, but not with carry_over off, or for a git that keeps
# its system settings elsewhere. Without these, it would commit other content than the person's git does.
_AFFECTS_CONTENT = ("filter.", "core.autocrlf", "core.eol")


class Copy(NamedTuple):
    mode: int
    data: bytes
    """The content, or a symlink's target."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"%d %s" % self).hexdigest()[:16]


class Preferences(PersonalSettings):
    def __init__(self, machine: MachineSide, top_in_box: str, shared: Path, shared_in_box: str) -> None:
        super().__init__(machine.git, machine.location.top, top_in_box, shared, shared_in_box)
        self._machine, self._common_dir = machine, machine.location.common_dir
        self.values: Values = {}
        """The repository's own settings, as the box gets them."""
        self.with_credentials: set[Key] = set()
        self.is_partial_clone = self.is_sparse = False

    def read(self) -> None:
        if not self.has_changes:
            return
        own = self._machine.location.git_dir
        # An includeIf can depend on the branch.
        entries, files, stamps = self._read([f"{self._common_dir}/config", f"{own}/HEAD", f"{own}/config.worktree"])
        conditional = self._conditional(entries)
        local: settings.Entries = []
        general: settings.Entries = []
        self.with_credentials = set()
        for scope, key, value in entries:
            if (given := self._for_box(key, value)) is not None:
                if scope in _LOCAL_SCOPES:
                    local.append((key, given))
                elif key in conditional or key.startswith(_AFFECTS_CONTENT):
                    general.append((key, given))
                if given != value:
                    self.with_credentials.add(Key("setting", key))
        general += self._share_files(files, with_secrets=True)
        self._share("config", settings.render(general))
        self.values = settings.to_values(local)
        self.is_partial_clone = any(
            key.endswith(".promisor") or key == "extensions.partialclone" for _, key, _ in entries
        )
        self.is_sparse = self.values.get(Key("setting", "core.sparsecheckout"), "").endswith("true")
        self._stamps, self._is_due = stamps, False

    def _conditional(self, entries: Scoped) -> set[str]:
        """Returns the global settings that an includeIf sets for this repository."""
        if not any(key.startswith("includeif.") for _, key, _ in entries):
            return set()
        elsewhere = list_settings(dataclasses.replace(self._git, env={**self._git.env, "GIT_DIR": os.devnull}))[0]
        here = collections.Counter(entry for entry in entries if entry[0] not in _LOCAL_SCOPES)
        return {key for _, key, _ in here - collections.Counter(elsewhere)}

    def copies(self) -> dict[str, Copy]:
        """Returns the files that the box's git directory has too, by their paths in it."""
        location, found = self._machine.location, {}
        with Folder(location.common_dir) as common, self._machine.open() as own:
            hooks = [
                f"{each.path}/{name}"
                for each in common.walk("hooks")
                for name in each.entries
                if not name.endswith(".sample")
            ]
            wanted = dict.fromkeys([*hooks, "info/exclude", "info/attributes"], common) | {"info/sparse-checkout": own}
            for path, folder in wanted.items():
                with contextlib.suppress(OSError):
                    # A symlink is not followed, as it may lead through the work tree to wherever the box likes.
                    if (info := folder.stat(path)) and stat.S_ISLNK(info.st_mode):
                        target = folder.readlink(path)
                        found[path] = Copy(
                            info.st_mode,
                            os.fsencode(
                                self._in_box(os.path.normpath(os.path.join(folder.path, os.path.dirname(path), target)))
                                or target
                            ),
                        )
                    elif info and (data := folder.read(path, _MAX_FILE_BYTES)) is not None:
                        found[path] = Copy(info.st_mode, data)
        # With these, git in the box refuses to check out or delete another worktree's branch, as it does outside.
        for branch, path in self._machine.elsewhere.items():
            stub = {
                "HEAD": f"ref: {branch}",
                "commondir": "../..",
                "gitdir": f"{path}/.git",
                "locked": "on the machine",
            }
            name = f"worktrees/machine-{hashlib.sha256(os.fsencode(branch)).hexdigest()[:8]}"
            found |= {f"{name}/{file}": Copy(0o644, os.fsencode(f"{text}\n")) for file, text in stub.items()}
        return found


def write_copy(folder: Folder, path: str, copy: Copy | None) -> None:
    if copy and not stat.S_ISLNK(copy.mode):
        folder.write(path, copy.data, copy.mode & 0o777)
        return
    if path.startswith("modules/") and (info := folder.stat(path)) and stat.S_ISDIR(info.st_mode):
        with folder.parent(path) as (fd, name):  # the box's own clone of the submodule may have work in it
            os.rename(name, f"{name}-{info.st_ino}", src_dir_fd=fd, dst_dir_fd=fd)
    folder.remove(os.path.dirname(path) if path.startswith("worktrees/") else path)
    if copy:
        folder.make_folders(os.path.dirname(path))
        with folder.parent(path) as (fd, name):
            os.symlink(copy.data, name, dir_fd=fd)
            folder.give_to_owner(name, fd)
