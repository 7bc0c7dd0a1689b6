"""What a box has in place of a credential in a secret file."""

PLACEHOLDER_PREFIX = "deskbox-hidden-"

_ENCODED = [PLACEHOLDER_PREFIX.encode(encoding) for encoding in ("ascii", "utf-16-le")]


def has_placeholder(data: bytes) -> bool:
    return any(each in data for each in _ENCODED)
