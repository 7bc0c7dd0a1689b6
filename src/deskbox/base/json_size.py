"""The size of text in a JSON response, where a control character takes six bytes."""

import json

_SLICE = 1 << 16


def json_text(text: str) -> bytes:
    """Returns text as it stands between the quotes of a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1].encode()


def json_size(text: str) -> int:
    return sum(len(json_text(text[at : at + _SLICE])) for at in range(0, len(text), _SLICE))


def start_within(text: str, limit: int) -> str:
    """Returns the longest start of `text` whose size in JSON is at most `limit`."""
    end, step = 0, _SLICE
    while step and end < len(text):
        if (size := len(json_text(text[end : end + step]))) <= limit:
            end, limit = end + step, limit - size
        else:
            step //= 2
    return text[:end]
