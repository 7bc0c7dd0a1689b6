"""How git behaves for the person in a repository: the settings, ignore files and hooks that a box gets a copy of."""

import contextlib
import hashlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

from ..files.folder import Folder, Stamp, stamp_of
from . import settings
from .machine_side import MachineSide
from .values import Key, Values

_MAX_FILE_BYTES = 16 << 20
_PERSONAL_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}


class Copy(NamedTuple):
    mode: int
    data: bytes
    """The content, or a symlink's target."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"%d %s" % self).hexdigest()[:16]


class Preferences:
    def __init__(self, machine: MachineSide, top_in_box: str, shared: Path, shared_in_box: str) -> None:
        """The files for all of the person's repositories go to `shared`, which the box can only read."""
        self._machine, self._top_in_box, self._shared, self._shared_in_box = machine, top_in_box, shared, shared_in_box
        self._stamps: dict[str, Stamp] = {}
        self.values: Values = {}
        """The repository's own settings, as the box gets them."""
        self.with_credentials: set[Key] = set()
        self.is_partial_clone = self.is_sparse = False

    @property
    def has_changes(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def read(self) -> None:
        if self._stamps and not self.has_changes:
            return
        git, location = self._machine.git, self._machine.location
        home = git.env.get("HOME", "/nonexistent")
        config_home = f"{git.env.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git"
        usual = [f"{home}/.gitconfig", f"{config_home}/config", f"{location.common_dir}/config"]
        # An includeIf can depend on the branch.
        stamps = {
            path: _stamp(path)
            for path in (*usual, *self._stamps, f"{location.git_dir}/HEAD", f"{location.git_dir}/config.worktree")
        }
        fields = os.fsdecode(git.run("config", "-z", "--list", "--show-scope", "--show-origin", settings=())).split(
            "\0"
        )
        origins = {os.path.join(git.cwd, origin.removeprefix("file:")) for origin in fields[1::3]}
        entries = [(scope, *settings.parse(record)) for scope, record in zip(fields[::3], fields[2::3], strict=False)]
        files = {key: f"{config_home}/{name}" for key, name in _PERSONAL_FILES.items()}
        # If a box can write a file of settings, those could name any file of the person's to be copied in.
        trusts_paths = not any(map(self._in_work_tree, origins))
        local: settings.Entries = []
        general: settings.Entries = []
        self.with_credentials = set()
        for scope, key, value in entries:
            if key in files:
                files[key] = _expand(value, home, location.top) if trusts_paths else files[key]
            elif (
                given := self._hooks_path(value, home) if key == "core.hookspath" else settings.for_box(key, value)
            ) is not None:
                (local if scope in ("local", "worktree") else general).append((key, given))
                if given != value:
                    self.with_credentials.add(Key("setting", key))
        general += [(key, self._personal_file(_PERSONAL_FILES[key], path)) for key, path in files.items()]
        self._share("config", settings.render(entry for entry in general if entry[1] or entry[0] not in files))
        self.values = settings.to_values(local)
        self.is_partial_clone = any(
            key.endswith(".promisor") or key == "extensions.partialclone" for _, key, _ in entries
        )
        self.is_sparse = self.values.get(Key("setting", "core.sparsecheckout"), "").endswith("true")
        self._stamps = {path: _stamp(path) for path in (*origins, *files.values())} | stamps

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

    def _in_box(self, path: str) -> str | None:
        top = self._machine.location.top
        return self._top_in_box + path.removeprefix(top) if path.startswith(f"{top}/") else None

    def _in_work_tree(self, path: str) -> bool:
        location = self._machine.location
        return any(
            self._in_box(each) and not each.startswith(f"{location.common_dir}/")
            for each in (os.path.normpath(path), os.path.realpath(path))
        )

    def _hooks_path(self, value: str, home: str) -> str | None:
        if value == os.devnull or not value.startswith(("/", "~")):
            return value
        return self._in_box(_expand(value, home, "/"))

    def _personal_file(self, name: str, path: str) -> str:
        """Gives the box the person's global ignore or attributes file, and returns its path there."""
        if self._in_work_tree(path):
            return self._in_box(path) or self._in_box(os.path.realpath(path)) or os.devnull
        data = b""
        with contextlib.suppress(OSError), Folder(os.path.dirname(real := os.path.realpath(path))) as folder:
            info, owner = folder.stat(os.path.basename(real)), self._machine.git.owner
            if info and (not owner or info.st_uid == owner[0] or info.st_mode & stat.S_IROTH):
                data = folder.read(os.path.basename(real), _MAX_FILE_BYTES) or b""
        self._share(name, data)
        return f"{self._shared_in_box}/{name}" if data else ""

    def _share(self, name: str, data: bytes) -> None:
        with Folder(self._shared) as shared:
            if shared.read(name, _MAX_FILE_BYTES) != data:
                shared.write(name, data)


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


def _expand(path: str, home: str, top: str) -> str:
    return os.path.normpath(home + path[1:] if path.startswith("~/") else os.path.join(top, path))


def _stamp(path: str) -> Stamp:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return None
