"""Runs git so that it writes protected files in place.

Git updates a file by deleting it and creating it again. A protected path is a mount point, which cannot be deleted, so
a checkout, a rebase or a stash would fail halfway. Here a tracer has the deletion empty the file, and the creation open
it. This enforces nothing: git writes only the box's copy, which any program in the box can.
"""

from __future__ import annotations

import ctypes
import os
import stat
import sys

from ..core.paths import read_small
from ..shared.git_patterns import ignore_line
from ..shared.locations import GIT_WRAPPERS
from ..shared.mount_calls import mount_points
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
    """The first argument says how many of the others, from the end, are git's subcommand and its arguments."""
    leave_out_of_path(GIT_WRAPPERS)
    options, command = sys.argv[2 : -int(sys.argv[1])], sys.argv[-int(sys.argv[1]) :]
    points = mount_points("/proc/self/mountinfo")
    if command[0] == "stash":
        options += _ignoring_files(points, options)
    names = {os.path.basename(point) for point in points} - {".git"}
    trace(_RULES, lambda tracee: _handle(tracee, points, names))
    exec_wrapped(["git", *options, *command], GIT_WRAPPERS)


def _ignoring_files(points: set[str], options: list[str]) -> list[str]:
    """Returns options that keep `git stash -u` from taking a protected file, which would be in the way of `pop`."""
    top = _git(".", *options, "rev-parse", "--show-toplevel").removesuffix("\n") + "/"
    files = [point.removeprefix(top) for point in points if point.startswith(top) and os.path.isfile(point)]
    default = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    usual = _git(".", *options, "config", "--path", "--default", default, "core.excludesFile").removesuffix("\n")
    ignore = os.memfd_create("ignore", 0)
    os.write(ignore, read_small(usual, _MAX_IGNORE_BYTES) + b"".join(map(ignore_line, files)))
    return ["-c", f"core.excludesFile=/proc/self/fd/{ignore}"]


def _handle(tracee: Tracee, points: set[str], names: set[str]) -> bool:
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
    folder, name = os.path.split(path)
    is_file = stat.S_ISREG(mode := os.lstat(path).st_mode)
    if kind == _REMOVE:
        if is_file and _git(folder, "--literal-pathspecs", "ls-files", "--", name):
            os.truncate(path, 0)
            _set_ignored(folder, name, True)
        tracee.skip_call()
    elif is_file:
        if (mode ^ tracee.argument(at + 2)) & stat.S_IXUSR:
            os.chmod(path, mode & ~0o111 if mode & stat.S_IXUSR else mode | (mode & 0o444) >> 2)
        _set_ignored(folder, name, False)
        tracee.set_argument(at + 1, tracee.argument(at + 1) & ~os.O_EXCL | os.O_TRUNC)
    return True


def _set_ignored(folder: str, name: str, is_ignored: bool) -> None:
    """What is left of a deleted file must neither be added again, nor stand in the way of a checkout that has it."""
    found = _git(folder, "rev-parse", "--git-path", "info/exclude", "--show-prefix").split("\n")
    if len(found) == 3:
        exclude = os.path.join(folder, found[0])
        entry = (
            b"\n# Git deleted this protected file, which stays as an empty one." + ignore_line(found[1] + name) + b"\n"
        )
        lines = read_small(exclude, _MAX_IGNORE_BYTES).replace(entry, b"")
        os.makedirs(os.path.dirname(exclude), exist_ok=True)
        with open(exclude, "wb") as file:
            file.write(lines + entry if is_ignored else lines)


def _git(folder: str, *arguments: str) -> str:
    import subprocess

    return os.fsdecode(subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False).stdout)
