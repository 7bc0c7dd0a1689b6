"""Replacing the credentials in a parsed settings file with placeholders."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ..projects.files.placeholder import PLACEHOLDER_PREFIX
from ..projects.protection.redaction import redact

# A value that only names a variable is how a secret of the box's reaches a setting.
_REFERENCE = re.compile(r"((Bearer|Basic|token) )?(\{env:\w+\}|\$\{\w+\}|\$[A-Z_]+)")
_NAMES_A_VARIABLE = ("env_key", "env_var")
# An MCP server may have any name, such as auth0, which says nothing about these settings of its.
_OF_A_SERVER = ("command", "args", "type", "cwd")


def without_credentials(value: Any, hidden: list[str], plain: Sequence[Sequence[str]], path: Sequence[str] = ()) -> Any:
    """Returns a copy, and adds to `hidden` the names of what it replaced. What is below a `plain` path stays."""
    if list(path) in plain:
        return value
    if isinstance(value, dict):
        return {key: without_credentials(item, hidden, plain, [*path, key]) for key, item in value.items()}
    if isinstance(value, list):
        # In a list of arguments, only the flag before it tells that a value is a credential.
        flagged = (
            _hide([before.lstrip("-")], item, hidden) if _is_flag(before) and not _is_flag(item) else item
            for before, item in zip(["", *value], value, strict=False)
        )
        return [without_credentials(item, hidden, plain, path) for item in flagged]
    return _hide(path[-1:] if path[-1] in _OF_A_SERVER else path[-2:], value, hidden)


def _is_flag(item: Any) -> bool:
    return isinstance(item, str) and bool(re.fullmatch(r"--[\w-]+", item))


def _hide(names: Sequence[str], value: Any, hidden: list[str]) -> Any:
    """`names` are those of the setting's group, if that matters, and of the setting."""
    if not isinstance(value, str) or _REFERENCE.fullmatch(value) or names[-1].endswith(_NAMES_A_VARIABLE):
        return value
    nested: Any = value
    for name in reversed(names):
        nested = {name: nested}
    try:
        result = json.loads(redact(json.dumps(nested, ensure_ascii=False).encode(errors="replace"), "settings"))
        for _ in names:
            (result,) = result.values()
    except (ValueError, AttributeError):  # the placeholder took the place of more than the value
        result = f"{PLACEHOLDER_PREFIX}value"
    if result != value:
        hidden.append(names[-1])
    return result
