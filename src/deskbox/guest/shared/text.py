"""Detecting a text file's encoding."""

SAMPLE = 8192
FALLBACK_ENCODINGS = ("latin-1", "cp1252")
"""The encodings that are assumed for bytes that are not Unicode."""

# UTF-32's little-endian byte order mark begins with UTF-16's, so it comes first.
_BOMS = (
    (b"\xff\xfe\0\0", "utf-32-le"),
    (b"\0\0\xfe\xff", "utf-32-be"),
    (b"\xff\xfe", "utf-16-le"),
    (b"\xfe\xff", "utf-16-be"),
)
_UNASSIGNED_IN_CP1252 = b"\x81\x8d\x8f\x90\x9d"


def wide_encoding(start: bytes) -> str | None:
    """Returns the UTF-16 or UTF-32 encoding of a file that begins with `start`, if it has one."""
    for bom, encoding in _BOMS:
        if start.startswith(bom):
            return encoding
    # Without a byte order mark, UTF-16 shows as a zero in every other byte and next to none in between.
    even, odd = start[:SAMPLE:2], start[1:SAMPLE:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if len(odd) > 1 and high.count(0) * 2 > len(high) and low.count(0) * 50 < len(low):
            return encoding
    return None


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:SAMPLE] and wide_encoding(start) is None


def narrow_encoding(data: bytes) -> str:
    """Returns UTF-8, even with a few damaged bytes. Otherwise Latin-1, or cp1252 if its extra characters occur."""
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        readable = data.decode("utf-8", "ignore")
        damaged = len(data) - len(readable.encode())
        if len(readable) - len(readable.encode("ascii", "ignore")) < damaged:
            uses_c1 = data.translate(None, bytes(range(0x80, 0xA0))) != data
            return "cp1252" if uses_c1 and data.translate(None, _UNASSIGNED_IN_CP1252) == data else "latin-1"
    return "utf-8"


def encoding_of(data: bytes) -> str:
    return wide_encoding(data) or narrow_encoding(data)
