"""Making a git directory that a box can write harmless for the person's git, while it keeps working in the box.

Hooks, and settings that could run a program, move to other names in the same directory. They are then reached through
a path that exists only in a box.
"""

import contextlib
import os
import re
import stat
import time

from ..files.folder import Folder, Stamp, is_under, join, stamp_of
from ..files.watch import Watch
from ..git.command import Git, GitError
from .aside import SUFFIX, is_box_only, move_aside, move_behind_link, replace_with_link
from .inventory import kind_of

Setting = tuple[str, str | None]

_MAX_CONFIG_BYTES = 1 << 20
_LOCK_WAIT_SECONDS = 0.1
_PLAIN = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol"
    r"|safecrlf|quotepath|longpaths|sparsecheckout(cone)?)|extensions\.\w+|index\.sparse|user\.(name|email)|gc\.auto"
    r"|remote\..+\.(fetch|push|tagopt|mirror|prune|promisor|partialclonefilter|gh-resolved)|submodule\.(.+\.)?active"
    r"|branch\..+\.(merge|rebase|description|vscode-merge-base)|lfs\.(repositoryformatversion|.+\.access)"
    r"|pull\.(rebase|ff)|push\.(default|autosetupremote)|init\.defaultbranch|(commit|tag)\.gpgsign|(advice|color)\.\w+"
)
_ADDRESS = re.compile(r"(remote|submodule)\..+\.(url|pushurl)|branch\..+\.(remote|pushremote)")
# Any other scheme, or two colons, names a helper program.
_PLAIN_ADDRESS = re.compile(r"(?!-)(?!.*::)((https?|ssh|git|file)://(?!-).*|(?!.*://).*)")


def is_git_directory(folder: Folder, path: str) -> bool:
    def has(name: str) -> bool:
        return kind_of(folder, join(path, name)) is not None

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


class Defuser:
    def __init__(self, box_only: str, watch: Watch) -> None:
        """`box_only` is a folder that only a box has, in which `project` leads to the project."""
        self._box_only, self._watch = box_only, watch
        self.awaited: set[str] = set()
        """The folders in which a submodule's git directory would be seen as it appears."""
        self._checked: dict[str, Stamp] = {}

    def forget(self) -> None:
        self._checked.clear()

    def defuse(self, folder: Folder, top: str) -> tuple[set[str], list[str]]:
        """Returns the git directories at and in `top`, and the paths of what had to be moved from them."""
        directories, moved, pending = set(), [], [top]
        while pending:
            path = pending.pop()
            directories.add(path)
            self._open_up(folder, path)
            moved += [each for name in ("config", "config.worktree") if self._config(folder, each := join(path, name))]
            moved += self._hooks(folder, join(path, "hooks"))
            common = join(path, "commondir")
            is_linked = (
                path != top and path.rpartition("/")[0].endswith("worktrees") and path.rsplit("/", 2)[0] in directories
            )
            # It is empty between git's creating and filling it.
            if folder.stat(common) and not (is_linked and _read(folder, common) in (b"../..\n", b"")):
                move_aside(folder, common)
                moved.append(common)
            for inner in (join(path, "modules"), join(path, "worktrees")) if path else ():
                pending += self._inner_directories(folder, inner, moved)
        return directories, moved

    def _inner_directories(self, folder: Folder, top: str, moved: list[str]) -> list[str]:
        found, links = [], [top] if kind_of(folder, top) == "link" else []
        closed: list[str] = []
        for listing in folder.walk(top, self._watch, closed):
            if listing.path != top and "HEAD" in listing.entries and is_git_directory(folder, listing.path):
                found.append(listing.path)
                listing.entries.clear()
            else:
                self.awaited.add(listing.path)
            links += [join(listing.path, name) for name, entry in listing.entries.items() if entry.is_symlink()]
        for link in links:
            if SUFFIX not in link.rpartition("/")[2]:
                move_aside(folder, link)
                moved.append(link)
        return found + closed

    def _open_up(self, folder: Folder, path: str) -> None:
        """Watches a folder, after undoing a mode that would keep us out of it but not git."""
        info = folder.stat(path)
        if info and info.st_uid == os.geteuid() and stat.S_ISDIR(info.st_mode) and info.st_mode & 0o700 != 0o700:
            with contextlib.suppress(NotImplementedError), folder.parent(path) as (fd, name):
                os.chmod(name, stat.S_IMODE(info.st_mode) | 0o700, dir_fd=fd, follow_symlinks=False)
        with folder.opened(path) as fd:
            self._watch.add(path, fd)

    def _in_box(self, path: str) -> str:
        return f"{self._box_only}/project/{path}"

    def _is_ours(self, path: str) -> bool:
        """A box on a folder in or above this one has a path of its own, and the two must not undo each other's."""
        return path.startswith(f"{self._box_only}/")

    def _hooks(self, folder: Folder, hooks: str) -> list[str]:
        kind = kind_of(folder, hooks)
        if kind == "link":
            return [hooks] if self._lead_through_box(folder, hooks) else []
        if kind != "folder":
            return []
        self._open_up(folder, hooks)
        with folder.opened(hooks) as fd:
            names = [name for name in os.listdir(fd) if re.fullmatch(r"[a-z0-9-]+", name, re.IGNORECASE)]
        # A hook that is still being written is left for the event of its chmod, which would otherwise miss it.
        runnable = [path for name in names if (info := folder.stat(path := f"{hooks}/{name}")) and info.st_mode & 0o111]
        return [hooks] if runnable and self._lead_through_box(folder, hooks) else []

    def _lead_through_box(self, folder: Folder, path: str) -> bool:
        """Replaces a path with a symlink that reaches it only in a box. Returns False if that was done before."""
        if kind_of(folder, path) == "link" and is_box_only(target := folder.readlink(path)):
            now = self._in_box(join(path.rpartition("/")[0], target.rpartition("/")[2]))
            if target != now and self._is_ours(target):
                replace_with_link(folder, path, now)  # the repository was moved
            return False
        move_behind_link(folder, path, self._in_box)
        return True

    def _config(self, folder: Folder, path: str) -> bool:
        """Moves the settings that are not known to be harmless to an included file. Returns whether there were any."""
        info = folder.stat(path)
        if info is None or stat.S_ISDIR(info.st_mode) or self._checked.get(path) == stamp_of(info):
            return False
        include: Setting = ("include.path", self._in_box(path + SUFFIX))
        settings = _parse(folder, path)
        if settings is None:
            aside = move_aside(folder, path)
            folder.write(path, _serialize([("include.path", self._in_box(aside))]))
            return True
        ours = [each for each in settings if each[0] == include[0] and self._is_ours(each[1] or "")]
        kept = [each for each in settings if self._is_harmless(folder, path, each)]
        moved = [each for each in settings if each not in kept and each not in ours]
        # A file with a second name could be changed under that name without an event here.
        if not moved and ours in ([], [include]) and info.st_nlink == 1:
            if not any(key == "core.worktree" for key, _ in kept):  # where that leads can change
                self._checked[path] = stamp_of(info)
            return False
        if moved:
            earlier = _parse(folder, path + SUFFIX) or []
            folder.write(path + SUFFIX, _serialize([*(each for each in earlier if each not in moved), *moved]))
        # Taking git's lock would make a command in the box fail. Waiting for it does not, and a stale one is passed.
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while folder.stat(f"{path}.lock") and time.monotonic() < deadline:
            time.sleep(0.002)
        if stamp_of(folder.stat(path)) != stamp_of(info):
            latest = _parse(folder, path) or []
            kept = [each for each in latest if self._is_harmless(folder, path, each)]
            if late := [each for each in latest if each not in (*kept, *ours, *moved)]:
                folder.write(path + SUFFIX, _serialize([*(_parse(folder, path + SUFFIX) or []), *late]))
        folder.write(path, _serialize([*kept, include]))
        return bool(moved)

    def _is_harmless(self, folder: Folder, config: str, setting: Setting) -> bool:
        key, value = setting
        if key == "core.worktree" and value:
            work_tree = os.path.realpath(os.path.join(folder.path, os.path.dirname(config), value))
            return "/modules/" in config and is_under(work_tree, [folder.path]) and "/.git/" not in f"{work_tree}/"
        if key == "include.path":
            return is_box_only(value or "") and not self._is_ours(value or "")
        if _ADDRESS.fullmatch(key):
            return bool(_PLAIN_ADDRESS.fullmatch(value or ""))
        return bool(_PLAIN.fullmatch(key))


def _read(folder: Folder, path: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return folder.read(path, _MAX_CONFIG_BYTES)
    return None


def _parse(folder: Folder, path: str) -> list[Setting] | None:
    """Returns the settings as git reads them, or None if it cannot."""
    if (data := _read(folder, path)) is None:
        return None
    try:
        listed = Git("/", {}).run("config", "--file", "-", "--no-includes", "--list", "-z", stdin=data)
    except GitError:
        return None
    parts = [os.fsdecode(each).partition("\n") for each in listed.split(b"\0")[:-1]]
    return [(key, value if has_value else None) for key, has_value, value in parts]


def _serialize(settings: list[Setting]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines, previous = [], None
    for key, value in settings:
        group, _, name = key.rpartition(".")
        section, has_subsection, subsection = group.partition(".")
        if group != previous:
            lines.append(f"[{section} {quoted(subsection)}]" if has_subsection else f"[{section}]")
        lines.append(f"\t{name}" if value is None else f"\t{name} = {quoted(value)}")
        previous = group
    return os.fsencode("\n".join(lines) + "\n")
