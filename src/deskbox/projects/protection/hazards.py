"""Recognising the files in a person's folder that their machine would run."""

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
    "git runs it as a hook": rf"{_GIT}/(.*/)?hooks(/.*(?<!\.sample))?|\.(husky|githooks)(/.*(?<!/\.gitignore))?",
    "git's hooks run what it names": r"\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.\w+",
    "git runs what it names": rf"\.git|{_GIT}/(.*/)?(config|config\.worktree|commondir|gitdir|modules|worktrees)",
    "git runs its commands when a rebase goes on": rf"{_GIT}/(.*/)?(rebase-merge|sequencer)(/.*todo)?",
    "your shell may run it on entering the folder": r"\.envrc|\.?mise(\.\w+)?\.toml",
    "your editor runs what it names": r"\.vscode(/(tasks|settings|launch|mcp)\.json)?|.*\.code-workspace",
    "your editor may run it": r"\.idea(/.*\.xml)?|\.devcontainer(/.*|\.json)?|\.(exrc|nvim\.lua|dir-locals\.el)",
    "your agent runs what it names": r"\.mcp\.json|\.(claude|cursor|codex|gemini)(/[^/]*\.(json|toml)|/hooks(/.*)?)?",
    "your editor runs the tasks in it": r"\.zed(/[^/]*\.json)?",
    "your agent runs the plugins in it": r"opencode\.jsonc?|\.opencode(/.*)?",
    "it sets up the project's box": r"deskbox\.toml",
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

# What a live box gets a private copy of. Folders are taken whole, as a file that is mounted over cannot be replaced.
# The other hazards are left out, since editing them is ordinary work and they seldom run by themselves.
_GUARDED = re.compile(
    r"\.(husky|githooks|vscode|idea|zed|claude|cursor|codex|gemini|opencode)|\.pre-commit-config\.ya?ml"
    r"|\.?lefthook(-local)?\.(ya?ml|toml|jsonc?)|\.envrc|\.?mise(\.\w+)?\.toml|.*\.code-workspace"
    r"|\.(exrc|nvim\.lua|dir-locals\.el|mcp\.json)|opencode\.jsonc?|deskbox\.toml",
    re.IGNORECASE | re.DOTALL,
)
_SAMPLES = re.compile(r"(^|/)_*(tests?|test[-_]?data|fixtures?|templates?|examples?|samples?)_*/", re.IGNORECASE)
_CHECKOUTS = re.compile(r"(^|/)\.(claude|cursor|codex|gemini)/worktrees\Z")


def is_run_unasked(path: str) -> bool:
    """Returns whether a live box's changes to this file or folder must wait for the owner's word."""
    return bool(_GUARDED.fullmatch(path.rpartition("/")[2])) and not _SAMPLES.search(path)


def holds_checkouts(path: str) -> bool:
    """Returns whether this is where an agent keeps its work trees, which are ordinary work among its settings."""
    return bool(_CHECKOUTS.search(path))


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
