"""Masks secrets in HTTP responses, much of whose content the box can choose."""

import base64
import functools
import html
import re
from collections.abc import Collection, Iterator

_PRINTABLE = bytes(range(0x20, 0x7F))
_MAX_ESCAPE_LENGTH = len("&#0126;")


class Mask:
    """Replaces each secret with as many asterisks, so that lengths stay correct.

    `values` are also matched when escaped or in base64, and `exact` texts only as they are. All are matched against the
    original response: if they were replaced in turn, a box could break one match with another that overlaps it.
    """

    def __init__(self, values: Collection[str], exact: Collection[bytes] = ()) -> None:
        encodings = [encoding for value in values for encoding in _encodings(value)]
        self._patterns, self._exact = [pattern for pattern, _ in encodings], exact
        self._max_length = max([*(length for _, length in encodings), *map(len, exact)])
        self._held = self._held_masked = b""

    def apply(self, data: bytes) -> bytes:
        return self._overwrite(data, data)

    def feed(self, data: bytes) -> bytes:
        """Masks a chunk, and holds back its end, where a secret may have begun, but never a finished line.

        The amount held back must not depend on a secret's characters, or a box could guess them one by one.
        """
        plain = self._held + data
        masked = self._overwrite(plain, self._held_masked + data)
        tail = plain[max(0, len(plain) - self._max_length + 1) :]
        cut = len(plain) - len(tail) + len(tail.rstrip(_PRINTABLE))
        self._held, self._held_masked = plain[cut:], masked[cut:]
        return masked[:cut]

    def finish(self) -> bytes:
        rest, self._held, self._held_masked = self._held_masked, b"", b""
        return rest

    def _overwrite(self, plain: bytes, shown: bytes) -> bytes:
        masked = bytearray(shown)
        for start, end in self._spans(plain):
            masked[start:end] = b"*" * (end - start)
        return bytes(masked)

    def _spans(self, plain: bytes) -> Iterator[tuple[int, int]]:
        for pattern in self._patterns:
            start = -1
            while found := pattern.search(plain, start + 1):
                yield (start := found.start()), found.end()
        for text in self._exact:
            start = -1
            while (start := plain.find(text, start + 1)) >= 0:
                yield start, start + len(text)


@functools.lru_cache(256)
def _encodings(value: str) -> list[tuple[re.Pattern[bytes], int]]:
    """Returns a pattern for each form in which a response might echo the value, with its maximum length."""
    texts = {value}
    for shift, skipped in enumerate((0, 2, 3)):  # in base64, the characters that depend on the value alone
        end = (shift + len(value)) * 4 // 3
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            texts.add(encode(bytes(shift) + value.encode())[skipped:end].decode())
    return [
        (re.compile("".join(map(_escapes, text)).encode()), sum(1 if c.isalnum() else _MAX_ESCAPE_LENGTH for c in text))
        for text in texts
    ]


def _escapes(character: str) -> str:
    """Returns a pattern for one character. URL, JSON and HTML encoders differ in which ones they escape."""
    if character.isalnum():
        return character
    code = ord(character)
    numbered = rf"(?i:%(?:25)?{code:x}|\\u00{code:x}|&#x{code:x};|&#0?{code};)"
    named = {" ": "+", "'": "&apos;"}.get(character, html.escape(character))
    forms = [numbered, *([re.escape(named)] if named != character else []), rf"\\{{0,3}}{re.escape(character)}"]
    return f"(?:{'|'.join(forms)})"
