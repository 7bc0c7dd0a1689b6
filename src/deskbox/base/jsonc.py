"""JSON with comments and trailing commas, in which editors and agents keep their settings."""

import json
import re
from typing import Any

# An unclosed string or comment matches to the end, so that no part of the text is searched twice.
_STRING = r'("(?:\\.|[^"\\])*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])", re.DOTALL)


def blank(text: str) -> str:
    """Returns plain JSON in which everything keeps its offset and its line."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or re.sub(r"[^\r\n]", " ", match[0]), text)
    return text


def loads(text: str) -> Any:
    """Parses the text. Raises ValueError, with the line and column."""
    try:
        return json.loads(blank(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
