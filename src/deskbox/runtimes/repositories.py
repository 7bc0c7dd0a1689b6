"""Which parts of the git repositories in a box's writable mounts are frozen."""

import json
import os
from pathlib import Path

from ..base.home import write_private
from .interface import BoxConfig

# What git on the machine would run, or would take for the name of something to run.
_GIT_CONTROLS = ("config", "config.worktree", "hooks", "commondir")
_FIRST_SEEN = "repositories.json"


def to_freeze(box: BoxConfig) -> dict[str, list[str]]:
    """By source. One level down, a repository that came after the first start is taken for the box's own clone."""
    file = box.folder / _FIRST_SEEN
    try:
        before = json.loads(file.read_text())["seen"]
    except (FileNotFoundError, ValueError, KeyError):  # looking again can only freeze more
        before = {}
    seen, found = dict(before), {}
    for folder in (Path(mount.source) for mount in box.mounts if mount.writes_through and os.path.isdir(mount.source)):
        key = f"{folder.stat().st_ino}:{folder}"  # a folder that was made again is a new mount
        if key not in seen:
            seen[key] = [git.parent.name for git in folder.glob("*/.git")]
        found[str(folder)] = _git_controls(folder, seen[key])
    if seen != before:
        write_private(file, json.dumps({"format": 1, "seen": seen}), durable=False)
    return found


def _git_controls(folder: Path, below: list[str]) -> list[str]:
    """Those of the repository at `folder`, of its submodules and worktrees, and of those in the folders `below`."""
    controls = []
    for git in (folder / ".git", *(folder / name / ".git" for name in below), *_submodule_links(folder)):
        if git.resolve() != git or not git.exists():
            continue
        if not git.is_dir():  # it names the repository, so it must keep naming that one
            controls.append(git)
            continue
        _ensure_hooks_folder(git)
        for repository in (git, *_inner_repositories(git)):
            controls += [repository / name for name in _GIT_CONTROLS]
    return [
        str(path.relative_to(folder)) for path in dict.fromkeys(controls) if path.exists() and path.resolve() == path
    ]


def _submodule_links(folder: Path) -> list[Path]:
    """The top repository's git goes into its submodules by itself, whenever they were added."""
    return [git for git in folder.glob("*/.git") if git.is_file()] if (folder / ".gitmodules").exists() else []


def _inner_repositories(git: Path) -> list[Path]:
    found = []
    for top in (git / "modules", git / "worktrees"):
        for folder, inner, files in os.walk(top):
            if "HEAD" in files:
                found.append(Path(folder))
                inner[:] = [name for name in inner if name == "modules"]
    return found


def _ensure_hooks_folder(git: Path) -> None:
    """Only what exists can be frozen."""
    if not os.path.lexists(git / "hooks") and os.access(git, os.W_OK):
        (git / "hooks").mkdir()
        if os.geteuid() == 0:
            os.lchown(git / "hooks", git.stat().st_uid, git.stat().st_gid)
