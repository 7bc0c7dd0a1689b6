"""The state of a repository as plain values, and the names that may cross between a box and the machine."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ...base.errors import DeskboxError

Kind = Literal["ref", "head", "index", "stash", "setting"]


class Key(NamedTuple):
    kind: Kind
    name: str
    """A ref's full name, `HEAD`, a path, a stash's commit or a setting's key."""


Values = dict[Key, str]
"""A ref or HEAD has an object id or a ref's name. A stash has its message, and a setting a line for each value."""


class Move(NamedTuple):
    """None means that the value does not exist."""

    old: str | None
    new: str | None


HEAD = Key("head", "HEAD")
STASH = "refs/stash"
OURS = "refs/deskbox/"
IN_PROGRESS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or `git am`",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_START": "bisect",
}
"""The files that show that an operation has stopped half way, and its name."""

_OBJECT_ID = re.compile(r"(?!0+$)[0-9a-f]{40}([0-9a-f]{24})?")
_BAD_IN_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[./]$")
# Some file systems ignore case.
_LOCAL_REFS = re.compile(r"refs/(deskbox|stash|bisect|worktree|rewritten|prefetch)(/|$)", re.IGNORECASE)
_MAX_REF_LENGTH = 1000


def is_object_id(value: str | None) -> bool:
    return bool(value and _OBJECT_ID.fullmatch(value))


def is_ref_name(name: str) -> bool:
    return name.startswith("refs/") and len(name) <= _MAX_REF_LENGTH and not _BAD_IN_REF.search(name)


def require_branch_name(name: str) -> None:
    is_misleading = name in ("HEAD", "@") or name.startswith(("-", "refs/")) or is_object_id(name)
    if is_misleading or not (is_ref_name(f"refs/heads/{name}") and name.isprintable() and len(name.encode()) <= 200):
        problem = f"{name[:80]!r} cannot be the name of a branch."
        raise DeskboxError("invalid_request", f"{problem} Use one such as fix-login or feature/search.")


def is_shared_ref(name: str) -> bool:
    """Returns whether both sides have this ref, as opposed to one that each keeps for itself."""
    return is_ref_name(name) and not _LOCAL_REFS.match(name)


def branch_of(values: Mapping[Key, str]) -> Key:
    """Returns the key that holds the current commit: the branch that is checked out, or a detached HEAD."""
    return Key("ref", name) if (name := values.get(HEAD, "")).startswith("refs/") else HEAD


def commit_of(values: Mapping[Key, str]) -> str | None:
    """Returns the commit that is checked out. A new branch has none yet."""
    return values.get(branch_of(values))


def object_of(key: Key, value: str | None) -> str | None:
    """Returns the object that a value needs in its repository, if any."""
    if value is None or key.kind == "setting":
        return None
    if key.kind == "index":
        return None if is_gitlink(value) or value.startswith("N") else value.split()[2]
    return key.name if key.kind == "stash" else value if is_object_id(value) else None


def is_gitlink(entry: str | None) -> bool:
    return entry is not None and entry.startswith("160000", 2)


def short(name: str) -> str:
    return re.sub(r"^refs/(heads|tags|remotes)/", "", name)


def reflog_message(key: Key, move: Move, source: str) -> str:
    # `git checkout -` looks for these very words.
    return f"checkout: moving from {short(move.old or '')} to {short(move.new or '')}" if key == HEAD else source
