"""Asking the person's git which paths it ignores, and which it passes through a filter."""

import bisect
import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Sequence

from ..files.folder import join, parents
from .command import Git, GitError


def ignored(source: str, paths: Sequence[str]) -> set[str]:
    """Returns those of `paths` that the repository which holds them ignores. Folders end in `/`.

    A tracked file is never ignored, nor is a folder that holds one. Without git or a repository, nothing is.
    """
    return _ask(source, paths, _ignored_in)


def filtered(source: str, paths: Sequence[str]) -> set[str]:
    """Returns those of `paths` of which git stores something else than the content, as with Git LFS."""
    return _ask(source, paths, _filtered_in)


def _ask(source: str, paths: Sequence[str], question: Callable[[str, list[str]], list[str]]) -> set[str]:
    is_link = functools.cache(lambda folder: os.path.islink(f"{source}/{folder}"))
    is_top = functools.cache(lambda folder: os.path.lexists(f"{source}/{folder}/.git"))
    by_repository = defaultdict(list)
    for path in paths:
        if path.strip("/") and not any(map(is_link, parents(path))):  # git refuses to look beyond a symlink
            by_repository[next(filter(is_top, reversed(parents(path.rstrip("/")))), "")].append(path)
    found: set[str] = set()
    for top, inside in by_repository.items():
        with contextlib.suppress(GitError, OSError):
            relative = [path.removeprefix(f"{top}/") if top else path for path in inside]
            found.update(join(top, path) for path in question(os.path.join(source, top), relative))
    return found


def _filtered_in(folder: str, paths: list[str]) -> list[str]:
    asked = "".join(f"./{path}\0" for path in paths)
    fields = Git.of_person(folder).text("check-attr", "-z", "--stdin", "filter", stdin=asked).split("\0")
    return [path for path, value in zip(paths, fields[2::3], strict=False) if value not in ("unspecified", "unset")]


def _ignored_in(folder: str, paths: list[str]) -> list[str]:
    git = Git.of_person(folder)
    # With its slash, `logs/` would match the pattern `logs/*`. Without it, git knows a folder only if it exists.
    asked = {f"./{path.rstrip('/') if os.path.isdir(f'{folder}/{path}') else path}": path for path in paths}
    # With the index, git would search all of it for each path, and would refuse those in a submodule.
    answer = git.text("check-ignore", "--no-index", "-z", "--stdin", stdin="\0".join(asked) + "\0", ok=(0, 1))
    matched = [asked[name] for name in answer.split("\0") if name in asked]
    tracked = sorted(git.text("ls-files", "-z").split("\0")) if matched else []

    def is_tracked(path: str) -> bool:
        at = bisect.bisect_left(tracked, path)
        return at < len(tracked) and (tracked[at].startswith(path) if path.endswith("/") else tracked[at] == path)

    return [path for path in matched if not is_tracked(path)]
