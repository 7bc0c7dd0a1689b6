"""Recognising files that the host would execute if they were applied to a person's directory."""

import itertools
import posixpath
import re
from typing import NamedTuple


class Hazard(NamedTuple):
    reason: str
    runs_automatically: bool
    """Whether the file would run without the person choosing to run anything of the project's."""


# Each pattern also matches the directory itself, because a symlink of that name would bring other files there.
_GIT = r"[^/]*\.git"
_RUN_AUTOMATICALLY = {
    "git runs it as a hook": rf"{_GIT}/(.*/)?hooks(/.*(?<!\.sample))?|\.(husky|githooks)(/.*)?",
    "git's hooks run what it names": r"\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.\w+",
    "git runs what it names": rf"\.git|{_GIT}/(.*/)?(config|config\.worktree|commondir|gitdir|modules|worktrees)",
    "git runs its commands when a rebase goes on": rf"{_GIT}/(.*/)?(rebase-merge|sequencer)(/.*todo)?",
    "your shell may run it on entering the folder": r"\.envrc|\.?mise(\.\w+)?\.toml",
    "your editor runs what it names": r"\.vscode(/(tasks|settings|launch|mcp)\.json)?|.*\.code-workspace",
    "your editor may run it": r"\.idea(/.*\.xml)?|\.devcontainer(/.*|\.json)?|\.(exrc|nvim\.lua|dir-locals\.el)",
    "your agent runs what it names": r"\.mcp\.json|\.(claude|cursor|codex|gemini)(/[^/]*\.(json|toml)|/hooks(/.*)?)?",
    "Python runs it at every start": r"sitecustomize\.py|(\.?venv|env)/.*\.pth",
}
_RUN_ON_REQUEST = {
    "CI runs it, with your secrets": r"\.github(/workflows(/.*)?)?|\.gitlab-ci\.yml",
    "building runs it": r"(GNU)?makefile|justfile|package\.json|setup\.py|pyproject\.toml|conftest\.py|build\.rs",
    "your tools fetch or run what it names": r"\.npmrc|\.yarnrc(\.yml)?|\.cargo(/config(\.toml)?)?|\.gitmodules",
}
_PATTERNS = [
    (re.compile(rf"(?:^|/)(?:{pattern})\Z", re.IGNORECASE | re.DOTALL), Hazard(reason, patterns is _RUN_AUTOMATICALLY))
    for patterns in (_RUN_AUTOMATICALLY, _RUN_ON_REQUEST)
    for reason, pattern in patterns.items()
]


def hazard_of(path: str, link: str | None) -> Hazard | None:
    """Returns the hazard of a file, or of a symlink to `link`. `path` is relative to the reviewed directory."""
    *folders, name = path.lower().split("/")
    if link is not None:
        leads_to = posixpath.normpath(posixpath.join(posixpath.dirname(path), link))
        # A .. after a name could escape through another symlink.
        rest = itertools.dropwhile(lambda part: part in ("..", ".", ""), link.split("/"))
        if leads_to.partition("/")[0] in ("", "..") or ".." in rest:
            return Hazard("it is a symlink that may lead out of the folder", True)
        if ".git" in folders:
            return Hazard("it is a symlink among git's own files", True)
    if name == "head" and ".git" not in folders:
        return Hazard("it can make its folder a git repository, whose settings git obeys", True)
    return next((hazard for pattern, hazard in _PATTERNS if pattern.search(path)), None)
