"""The person's global git settings, ignore file and attributes file, as a box gets them."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from ...guest.shared.git_patterns import escaped, ignore_line
from ...guest.shared.locations import OWNERS_GIT
from ...runtimes import Mount
from ..files.folder import Folder, Stamp, stamp_of
from . import settings
from .command import Git, GitError

_MAX_FILE_BYTES = 16 << 20
_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
_IGNORE = "core.excludesfile"

Scoped = list[tuple[str, str, str]]
"""The scope, key and value of each setting."""


class PersonalSettings:
    """Reads the settings that `git` has, and writes the copies to `shared`, which the box can only read."""

    def __init__(self, git: Git, top: str, top_in_box: str, shared: Path, shared_in_box: str) -> None:
        self._git, self._top, self._top_in_box = git, top, top_in_box
        self._shared, self._shared_in_box = shared, shared_in_box
        self._common_dir = f"{top}/.git"
        self._stamps: dict[str, Stamp] = {}
        self._secrets: list[str] = []
        self._is_due = True

    @property
    def has_changes(self) -> bool:
        return self._is_due or any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def ignore_too(self, secrets: Collection[str]) -> None:
        """Has git in the box ignore these paths, so that `git add -A` does not stage their placeholders."""
        self._is_due |= self._secrets != sorted(secrets)
        self._secrets = sorted(secrets)

    def _read(self, more_files: Iterable[str] = ()) -> tuple[Scoped, dict[str, bytes | str], dict[str, Stamp]]:
        """Returns all the settings, the global files as `_file` gives them, and the stamps of what was read."""
        home = self._git.env.get("HOME", "/nonexistent")
        config_home = f"{self._git.env.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git"
        usual = (f"{home}/.gitconfig", f"{config_home}/config", *self._stamps, *more_files)
        stamps = {path: _stamp(path) for path in usual}
        entries, origins = list_settings(self._git)
        files = {key: f"{config_home}/{name}" for key, name in _FILES.items()}
        # If a box can write a file of settings, those could name any file of the person's to be copied in.
        if not any(map(self._in_work_tree, origins)):
            files |= {key: _expand(value, home, self._top) for _, key, value in entries if key in files}
        stamps = {path: _stamp(path) for path in (*origins, *files.values())} | stamps
        return entries, {key: self._file(path) for key, path in files.items()}, stamps

    def _for_box(self, key: str, value: str) -> str | None:
        if key != "core.hookspath":
            return None if key in _FILES else settings.for_box(key, value)
        if value == os.devnull or not value.startswith(("/", "~")):
            return value
        return self._in_box(_expand(value, self._git.env.get("HOME", "/nonexistent"), "/"))

    def _share_files(self, files: dict[str, bytes | str], *, with_secrets: bool) -> settings.Entries:
        """Gives the box these files, and returns the settings that name them."""
        entries = []
        for key, found in files.items():
            name, data = _FILES[key], found if isinstance(found, bytes) else b""
            if key == _IGNORE and with_secrets:
                name, data = "project-ignore", data + b"".join(map(ignore_line, self._secrets))
            self._share(name, data)
            if path := found if isinstance(found, str) else data and f"{self._shared_in_box}/{name}":
                entries.append((key, path))
        return entries

    def _in_box(self, path: str) -> str | None:
        return self._top_in_box + path.removeprefix(self._top) if path.startswith(f"{self._top}/") else None

    def _in_work_tree(self, path: str) -> bool:
        return any(
            self._in_box(each) and not each.startswith(f"{self._common_dir}/")
            for each in (os.path.normpath(path), os.path.realpath(path))
        )

    def _file(self, path: str) -> bytes | str:
        """Returns the content of a global ignore or attributes file, or its path in the box if that has it anyway."""
        if self._in_work_tree(path):
            return self._in_box(path) or self._in_box(os.path.realpath(path)) or os.devnull
        with contextlib.suppress(OSError), Folder(os.path.dirname(real := os.path.realpath(path))) as folder:
            info, owner = folder.stat(os.path.basename(real)), self._git.owner
            if info and (not owner or info.st_uid == owner[0] or info.st_mode & stat.S_IROTH):
                return folder.read(os.path.basename(real), _MAX_FILE_BYTES) or b""
        return b""

    def _share(self, name: str, data: bytes) -> None:
        with Folder(self._shared) as shared:
            if shared.read(name, 2 * _MAX_FILE_BYTES) != data:
                shared.write(name, data)


class SystemSettings(PersonalSettings):
    """What a box's /etc/gitconfig includes. It applies to every repository there, and the box's own settings win."""

    def __init__(self, project: Mount, shared: Path, *, carries_over: bool) -> None:
        git = Git.of_person(project.source, GIT_DIR=os.devnull)
        super().__init__(git, project.source, project.target, shared, OWNERS_GIT)
        self.mount = Mount(source=str(shared), target=OWNERS_GIT, read_only=True)
        self._carries_over = carries_over
        shared.mkdir(parents=True, exist_ok=True)
        shared.chmod(0o755)

    def update(self) -> None:
        if not self.has_changes:
            return
        entries: Scoped = []
        files: dict[str, bytes | str] = dict.fromkeys(_FILES, b"")
        stamps: dict[str, Stamp] = {}
        if self._carries_over:
            with contextlib.suppress(GitError):  # the machine has no git, or settings that its git cannot read
                entries, files, stamps = self._read()
        general = [(key, given) for _, key, value in entries if (given := self._for_box(key, value)) is not None]
        general += self._share_files(files, with_secrets=False)
        # The secrets' paths are right only for a repository that the box makes of the project itself.
        self._share("project", settings.render(self._share_files(files, with_secrets=True)))
        if "\n" not in self._top_in_box:
            general.append((f"includeIf.gitdir:{escaped(self._top_in_box)}/.git.path", "project"))
        self._share("config", settings.render(general))
        self._stamps, self._is_due = stamps or {path: _stamp(path) for path in self._stamps}, False


def list_settings(git: Git) -> tuple[Scoped, set[str]]:
    """Returns the settings, and the files that they come from."""
    fields = os.fsdecode(git.run("config", "-z", "--list", "--show-scope", "--show-origin", settings=())).split("\0")
    origins = {os.path.join(git.cwd, origin.removeprefix("file:")) for origin in fields[1::3]}
    return [(scope, *settings.parse(record)) for scope, record in zip(fields[::3], fields[2::3], strict=False)], origins


def _expand(path: str, home: str, top: str) -> str:
    return os.path.normpath(home + path[1:] if path.startswith("~/") else os.path.join(top, path))


def _stamp(path: str) -> Stamp:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return None
