"""Asking the person's git which files it would run, or would read its settings from."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from ..git.command import Git, GitError

_COMMAND = re.compile(
    r"core\.(fsmonitor|pager|editor|sshcommand|askpass|gitproxy|alternaterefscommand)|pager\..+|sequence\.editor"
    r"|credential\.(.+\.)?helper|filter\..+\.(clean|smudge|process)|diff\.(external|.+\.(command|textconv))"
    r"|merge\..+\.driver|gpg\.(.+\.)?program|interactive\.difffilter|hook\..+\.command",
    re.DOTALL,
)
_INCLUDE = re.compile(r"include\.path|includeif\..+\.path", re.DOTALL)
_SCRIPT = re.compile(r"/|\.(sh|py|pl|rb|[cm]?js|awk|sed)\Z")


class GitSettings(NamedTuple):
    """Every path is absolute, and need not exist."""

    git_directory: str | None = None
    hooks: str | None = None
    programs: tuple[str, ...] = ()
    """Scripts that a setting names, and included files."""
    read_from: tuple[str, ...] = ()
    """The files whose change can change all this."""


def read_settings(work_tree: str) -> GitSettings:
    """Returns the settings of the repository that `work_tree` lies in. Without one, nothing runs."""
    try:
        git = Git.of_person(work_tree)
        top, own, common = git.text("rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir").split(
            "\n"
        )
        git = Git.of_person(top)
        fields = os.fsdecode(git.run("config", "--list", "--show-origin", "-z", settings=())).split("\0")
    except (GitError, OSError, ValueError):
        return GitSettings(read_from=(f"{work_tree}/.git/config", f"{work_tree}/.git/HEAD"))
    common, home = os.path.realpath(os.path.join(work_tree, common)), git.env.get("HOME", "/")

    def absolute(path: str, start: str) -> str:
        return os.path.join(start, home + path[1:] if path.startswith("~/") else os.path.expanduser(path))

    hooks, programs = f"{common}/hooks", []
    read_from = [f"{common}/config", f"{own}/config.worktree", git.env.get("GIT_CONFIG_GLOBAL", f"{home}/.gitconfig")]
    read_from += [f"{git.env.get('XDG_CONFIG_HOME') or home + '/.config'}/git/config"]
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        file = os.path.join(top, origin.removeprefix("file:"))
        key, _, value = setting.partition("\n")
        read_from.append(file)
        if key == "core.hookspath" and value:
            hooks = absolute(value, top)
        elif _INCLUDE.fullmatch(key) and value:
            read_from.append(absolute(value, os.path.dirname(file)))
            read_from += [f"{own}/HEAD"] if key.startswith("includeif.onbranch:") else []
        elif _COMMAND.fullmatch(key):
            programs += [path for word in _scripts(value) if not os.path.isdir(path := absolute(word, top))]
    read_from = list(dict.fromkeys(read_from))
    return GitSettings(common, hooks, (*programs, *read_from), tuple(read_from))


def _scripts(command: str) -> Iterator[str]:
    """Yields the words of a shell command that may name a script."""
    words = shlex.shlex(
        re.sub(r"\$\(git rev-parse --show-toplevel\)", ".", command.lstrip("!")), posix=True, punctuation_chars=True
    )
    words.whitespace_split = True
    with contextlib.suppress(ValueError):
        for word in words:
            for each in word.split() if " " in word else ():  # as in sh -c '...'
                if _SCRIPT.search(each):
                    yield each
            if _SCRIPT.search(word) and not word.startswith("-"):
                yield word
