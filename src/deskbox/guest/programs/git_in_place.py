"""Runs git so that it writes protected files in place.

Git updates a file by deleting it and creating it again. A protected path is a mount point, which cannot be deleted, so
a checkout, a rebase or a stash would fail halfway. Here a tracer has the deletion leave a whiteout, and the creation
open it. This enforces nothing: git writes only the box's copy, as any program in the box can.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import sys
from collections.abc import Callable, Iterable

from ..core.paths import read_small
from ..shared.git_patterns import DELETED_FILES, ignore_line
from ..shared.locations import GIT_WRAPPERS
from ..shared.mount_calls import mount_points
from ..shared.whiteouts import is_whiteout
from .tracing import HAS_ANY, TRACE, Rule, Tracee, trace
from .wrappers import exec_wrapped, leave_out_of_path

# The index of the call's path argument is added to these.
_REMOVE, _CREATE, _PATH_INDEX = 0xD600, 0xD602, 1
_CURRENT_FOLDER, _MAX_PATH, _MAX_IGNORE_BYTES = -100, 4096, 16 << 20


def _creation(call: int, path: int) -> Rule:
    return Rule(call, TRACE | _CREATE + path, [(path + 1, HAS_ANY, os.O_EXCL), (path + 1, HAS_ANY, os.O_WRONLY)])


# The calls behind the C library's unlink, rmdir and open.
_RULES = {
    "x86_64": [Rule(87, TRACE | _REMOVE), Rule(84, TRACE | _REMOVE), _creation(2, 0), _creation(257, 1)],
    "aarch64": [Rule(35, TRACE | _REMOVE + 1), _creation(56, 1)],
}


def main() -> None:
    """The last of its own arguments says how many of git's, from the end, are the subcommand and its arguments."""
    _, how, protected_lines, exclude_lines, words, *arguments = sys.argv
    options, command = arguments[: len(arguments) - int(words)], arguments[len(arguments) - int(words) :]
    protected, excludes = (list(filter(None, lines.split("\n"))) for lines in (protected_lines, exclude_lines))
    leave_out_of_path(GIT_WRAPPERS)

    def ignore_deleted() -> None:
        with contextlib.suppress(OSError):  # this user may not write the repository
            _ignore_deleted(protected, excludes)

    ignore_deleted()
    if command[:1] == ["stash"]:
        options += _ignoring(_in_work_tree(filter(os.path.isfile, protected), options), options)
    elif command[:1] == ["clean"]:
        command += [f":(top,exclude,literal){path}" for path in _in_work_tree(protected, options)]
    if how == "trace":
        points = mount_points("/proc/self/mountinfo")
        names = {os.path.basename(point) for point in points} - {".git"}
        trace(_RULES, lambda tracee: _handle(tracee, points, names, ignore_deleted))
    exec_wrapped(["git", *options, *command], GIT_WRAPPERS)


def _in_work_tree(paths: Iterable[str], options: list[str]) -> list[str]:
    top = _git(".", *options, "rev-parse", "--show-toplevel").removesuffix("\n")
    return [path.removeprefix(f"{top}/") for path in paths if top and path.startswith(f"{top}/")]


def _ignoring(files: list[str], options: list[str]) -> list[str]:
    """Returns options that keep `git stash -u` from taking these files, which would be in the way of `pop`."""
    default = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    usual = _git(".", *options, "config", "--path", "--default", default, "core.excludesFile").removesuffix("\n")
    ignore = os.memfd_create("ignore", 0)
    os.write(ignore, read_small(usual, _MAX_IGNORE_BYTES) + b"".join(map(ignore_line, files)))
    return ["-c", f"core.excludesFile=/proc/self/fd/{ignore}"]


def _handle(tracee: Tracee, points: set[str], names: set[str], on_change: Callable[[], None]) -> bool:
    value = tracee.filter_value()
    kind, at = value & ~_PATH_INDEX, value & _PATH_INDEX
    if kind not in (_REMOVE, _CREATE) or (at and ctypes.c_int(tracee.argument(0)).value != _CURRENT_FOLDER):
        return False
    process = f"/proc/{tracee.pid}"
    with open(f"{process}/mem", "rb", buffering=0) as memory:
        given = os.fsdecode(os.pread(memory.fileno(), _MAX_PATH, tracee.argument(at)).partition(b"\0")[0].rstrip(b"/"))
    if os.path.basename(given) not in names:
        return True
    path = os.path.normpath(os.path.join(os.readlink(f"{process}/cwd"), given))
    # A hook or a test that git runs meets the box as it is.
    if path not in points or os.path.basename(os.readlink(f"{process}/exe")) != "git":
        return True
    is_file = stat.S_ISREG(mode := os.lstat(path).st_mode)
    if kind == _REMOVE:
        if is_file and _git(os.path.dirname(path), "--literal-pathspecs", "ls-files", "--", os.path.basename(path)):
            os.chmod(path, mode | stat.S_ISVTX)
            os.truncate(path, 0)
        tracee.skip_call()
    elif is_file:
        executable = (mode & 0o444) >> 2 if tracee.argument(at + 2) & stat.S_IXUSR else 0
        os.chmod(path, mode & 0o666 | executable)
        tracee.set_argument(at + 1, tracee.argument(at + 1) & ~os.O_EXCL | os.O_TRUNC)
    on_change()
    return True


def _ignore_deleted(protected: list[str], excludes: list[str]) -> None:
    """What is left of a deleted file must neither be added again, nor stand in the way of a checkout that has it."""
    patterns = dict.fromkeys(filter(os.path.exists, excludes), b"")
    for path in filter(os.path.isfile, protected):
        if is_whiteout(info := os.lstat(path)):
            folder, name = os.path.split(path)
            found = _git(folder, "rev-parse", "--git-path", "info/exclude", "--show-prefix").split("\n")
            if len(found) == 3:
                exclude = os.path.normpath(os.path.join(folder, found[0]))
                patterns[exclude] = patterns.get(exclude, b"") + ignore_line(found[1] + name)
        elif info.st_mode & stat.S_ISVTX:
            os.chmod(path, info.st_mode & 0o777)
    heading = DELETED_FILES.encode()
    for exclude, lines in patterns.items():
        old = read_small(exclude, _MAX_IGNORE_BYTES)
        own = old.partition(b"\n\n")[2] if old.startswith(heading) else old
        if old != (new := b"%s%s\n\n%s" % (heading, lines, own) if lines else own):
            os.makedirs(os.path.dirname(exclude), exist_ok=True)
            with open(exclude, "wb") as file:
                file.write(new)


def _git(folder: str, *arguments: str) -> str:
    import subprocess

    return os.fsdecode(subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False).stdout)
