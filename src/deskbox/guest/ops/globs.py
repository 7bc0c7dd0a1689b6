"""Globs for a search. Runs in a job."""

import re
import warnings

_TOKENS = re.compile(r"\*\*/|\*\*|\\[][*?{}\\]|\{[^{}]*\}|\[[^\]/]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Glob:
    """As in .gitignore, a glob with no slash matches a name at any depth.

    Brackets and braces also match themselves, since web frameworks and templates name folders `[id]` or `{{name}}`.
    """

    def __init__(self, glob: str, flags: int) -> None:
        glob = glob.removeprefix("./").strip("/") if "/" in glob.rstrip("/") else f"**/{glob.rstrip('/')}"
        self._whole = re.compile(_to_regex(glob), flags | re.DOTALL)
        self._folders = frozenset(re.split("[/{},]", glob.rpartition("/")[0]))
        self._leading: list[re.Pattern[str]] = []
        """What the first folders of a matching path must be."""
        self._has_any_depth = False
        name = ""
        for token in _TOKENS.findall(glob):
            if token == "/":
                self._leading.append(re.compile(name, flags | re.DOTALL))
                name = ""
            elif "/" in token or "**" in token:
                self._has_any_depth = True
                break
            else:
                name += _to_regex(token)

    def matches(self, path: str) -> bool:
        return self._whole.fullmatch(path) is not None

    def may_match_inside(self, folder: str) -> bool:
        names = folder.split("/")
        is_too_deep = len(names) > len(self._leading) and not self._has_any_depth
        return not is_too_deep and all(part.fullmatch(name) for part, name in zip(self._leading, names, strict=False))

    def names_folder(self, name: str) -> bool:
        return name in self._folders


def _to_regex(glob: str) -> str:
    return _TOKENS.sub(_translate, glob)


def _translate(found: re.Match[str]) -> str:
    token = found.group()
    if token in _WILDCARDS or len(token) == 1:
        return _WILDCARDS.get(token) or re.escape(token)
    if token[0] == "\\":
        return re.escape(token[1])
    meanings = map(_to_regex, token[1:-1].split(",")) if token[0] == "{" else _character_class(token[1:-1])
    return f"(?:{'|'.join([re.escape(token), *meanings])})"


def _character_class(inside: str) -> list[str]:
    """Returns the class as a regular expression, or nothing if it can only be a name, such as [user-id]."""
    is_negated = inside[0] in "!^" and len(inside) > 1
    characters = "-".join(map(re.escape, inside[is_negated:].split("-")))
    regex = f"[^/{characters}]" if is_negated else f"[{characters}]"
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(regex)
    except (re.error, FutureWarning):
        return []
    return [regex]
