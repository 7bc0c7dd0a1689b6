"""Text encodings. Nothing here guesses: a file is in the encoding that it is said to be in, or else UTF-8."""

import codecs

ENCODINGS = (
    *("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "ascii"),
    *(f"cp{number}" for number in (*range(1250, 1259), 437, 850, 852, 866, 874, 932, 949, 950)),
    *(f"iso8859-{number}" for number in (*range(1, 11), *range(13, 17))),
    *("koi8-r", "koi8-u", "mac-roman", "shift_jis", "euc_jp", "euc_kr", "gb2312", "gbk", "gb18030", "big5"),
)
"""The encodings that every box has a codec for, by Python's names for them."""
BOM = "\ufeff"
SAMPLE = 8192

# UTF-32's little-endian byte order mark begins with UTF-16's, so it comes first.
_MARKED = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_SYNONYMS = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


def canonical_name(encoding: str) -> str:
    """Returns the name in ENCODINGS for any usual name, such as windows-1250. Raises ValueError if there is none."""
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        name = ""
    if (name := _SYNONYMS.get(name, name)) not in ENCODINGS:
        raise ValueError("it is not a known encoding. Use one such as utf-8, utf-16, cp1252, cp1250 or shift_jis")
    return name


def declared_encoding(start: bytes, given: str | None = None) -> str | None:
    """Returns the encoding that a file's byte order mark names, or else the `given` one."""
    return next((encoding for encoding in _MARKED if start.startswith(BOM.encode(encoding))), given)


def is_wide(encoding: str) -> bool:
    return encoding.startswith(("utf-16", "utf-32"))


def is_binary(start: bytes, encoding: str) -> bool:
    return b"\0" in start[:SAMPLE] and not is_wide(encoding)


def decode(data: bytes, errors: str = "strict") -> str:
    """Returns the text of a whole file, without its byte order mark."""
    return data.decode(declared_encoding(data) or "utf-8", errors).removeprefix(BOM)


def encode(text: str, encoding: str) -> bytes:
    """Returns a whole file. UTF-16 and UTF-32 get a byte order mark, without which they could only be guessed."""
    return (BOM + text.removeprefix(BOM) if is_wide(encoding) else text).encode(encoding)
