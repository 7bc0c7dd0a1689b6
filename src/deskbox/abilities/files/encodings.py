"""The encoding that a caller names for a file, and the guess that a read falls back on."""

import codecs
from typing import Annotated

from pydantic import AfterValidator

from ...base.errors import DeskboxError
from ...guest.shared import text

Encoding = Annotated[str, AfterValidator(text.canonical_name)]

SAMPLE = 1 << 20

# With all of its encodings to choose from, the library takes a short German text for Urdu.
_COMMON = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "koi8_r"]
_COMMON += ["cp932", "euc_jp", "gb18030", "big5", "cp949"]
_WIDE = ["utf_16_le", "utf_16_be"]


def is_utf8(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) < SAMPLE)
    except UnicodeDecodeError:
        return False
    return not text.is_binary(start, "utf-8")


def guess(start: bytes) -> str | None:
    """Returns the likeliest encoding of a file that is not UTF-8. It is slow, and fit only for showing the file."""
    from charset_normalizer import from_bytes

    candidates = _WIDE if text.is_binary(start, "utf-8") else _COMMON
    if len(start) >= SAMPLE:  # it must not end inside a character
        start = start[:SAMPLE] if candidates is _WIDE else start.rpartition(b"\n")[0] or start
    best = from_bytes(start, cp_isolation=candidates).best()
    if best is None:
        return None
    # Of several that give the same text, the library names the first in the alphabet.
    return text.canonical_name(min(best.could_be_from_charset, key=candidates.index))


def encode(content: str, encoding: str) -> bytes:
    try:
        return text.encode(content, encoding)
    except UnicodeEncodeError as error:
        message = f"The text has {error.object[error.start]!r}, which {encoding} lacks. Use another encoding."
        raise DeskboxError("invalid_request", message) from None
