"""Saying in a few phrases what has changed in a project's repositories."""

import collections
import re
from collections.abc import Sequence

from ..changes import GitChange

_MAX_PHRASES, _MAX_VALUE_LENGTH = 20, 1000
_REF_KINDS = {"refs/heads/": "branch ", "refs/tags/": "tag ", "refs/remotes/": "remote branch "}


def describe(changes: Sequence[GitChange], *, as_steps: bool = False) -> list[str]:
    """Says what has happened, or with `as_steps` what an undo does."""
    phrases = [
        (change.repository, (_step if as_steps else _phrase)(change)) for change in changes if change.kind != "index"
    ]
    index = "restore the index" if as_steps else "the index changed"
    for repository, count in collections.Counter(each.repository for each in changes if each.kind == "index").items():
        phrases.append((repository, f"{index} at {count:,} path{'s' * (count != 1)}"))
    lines = [f"{phrase} (in {repository})" if repository else phrase for repository, phrase in phrases]
    more = len(lines) - _MAX_PHRASES
    return lines[:_MAX_PHRASES] + ([f"{more:,} more changes"] if more > 0 else [])


def describe_pending(changes: Sequence[GitChange]) -> list[str]:
    """Like `describe`. HEAD's old value is the person's, which the box may never have had."""
    heads = [each for each in changes if each.kind == "head" and each.old and each.new]
    places = [f"the box is on {_short(each.new or '')}, and you are on {_short(each.old or '')}" for each in heads]
    return places + describe([each for each in changes if each not in heads])


def _phrase(change: GitChange) -> str:
    if change.kind == "stash":
        return "the stash changed"
    if change.kind == "setting":
        outcome = (
            "removed" if change.new is None else f"set to {', '.join(change.new.splitlines())[:_MAX_VALUE_LENGTH]}"
        )
        return f"the setting {change.name} was {outcome}"
    name = "HEAD" if change.kind == "head" else _short(change.name)
    if change.old is None or change.new is None:
        return f"{name} was {'deleted' if change.old else 'created'} at {_short(change.old or change.new or '')}"
    return f"{name} moved from {_short(change.old)} to {_short(change.new)}"


def _step(change: GitChange) -> str:
    verb = "delete" if change.new is None else "restore"
    if change.kind in ("stash", "setting"):
        return f"{verb} the {change.kind} {_short(change.name)}"
    name = "HEAD" if change.kind == "head" else _short(change.name)
    if change.old is None or change.new is None:
        return f"{verb} {name} at {_short(change.old or change.new or '')}"
    return f"move {name} from {_short(change.old)} back to {_short(change.new)}"


def _short(value: str) -> str:
    value = value.removeprefix("ref: ")
    for prefix, kind in _REF_KINDS.items():
        if value.startswith(prefix):
            return kind + value.removeprefix(prefix)
    return value[:10] if re.fullmatch(r"[0-9a-f]{40,64}", value) else value
