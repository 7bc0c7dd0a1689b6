"""Keeping a secret out of a reply, much of which the box can choose."""

import base64
import functools
import html
import re
from collections.abc import Collection, Iterator

_PRINTABLE = bytes(range(0x20, 0x7F))
_LONGEST_ESCAPE = len("&#0126;")


class Mask:
    """Puts as many asterisks in the place of each text, so that lengths stay true.

    `values` are also found escaped and in base64, and `exact` texts only as they are. All are looked for in the reply
    as it came: were one replaced after another, a box could spoil the second with a first that overlaps it.
    """

    def __init__(self, values: Collection[str], exact: Collection[bytes] = ()) -> None:
        spellings = [spelling for value in values for spelling in _spellings(value)]
        self._patterns, self._exact = [pattern for pattern, _ in spellings], exact
        self._longest = max([*(longest for _, longest in spellings), *map(len, exact)])
        self._held = self._held_masked = b""

    def whole(self, data: bytes) -> bytes:
        return self._over(data, data)

    def feed(self, data: bytes) -> bytes:
        """Holds back the end, where a text may have begun, but never a finished line.

        How much must not depend on the texts' letters, or a box that chooses the reply could guess them one by one.
        """
        plain = self._held + data
        masked = self._over(plain, self._held_masked + data)
        tail = plain[max(0, len(plain) - self._longest + 1) :]
        cut = len(plain) - len(tail) + len(tail.rstrip(_PRINTABLE))
        self._held, self._held_masked = plain[cut:], masked[cut:]
        return masked[:cut]

    def finish(self) -> bytes:
        rest, self._held, self._held_masked = self._held_masked, b"", b""
        return rest

    def _over(self, plain: bytes, shown: bytes) -> bytes:
        masked = bytearray(shown)
        for start, end in self._places(plain):
            masked[start:end] = b"*" * (end - start)
        return bytes(masked)

    def _places(self, plain: bytes) -> Iterator[tuple[int, int]]:
        for pattern in self._patterns:
            start = -1
            while found := pattern.search(plain, start + 1):
                yield (start := found.start()), found.end()
        for text in self._exact:
            start = -1
            while (start := plain.find(text, start + 1)) >= 0:
                yield start, start + len(text)


@functools.lru_cache(256)
def _spellings(value: str) -> list[tuple[re.Pattern[bytes], int]]:
    """Patterns for the value as a reply might repeat it, each with the most bytes that it can take."""
    texts = {value}
    for shift, skipped in enumerate((0, 2, 3)):  # in base64, the characters that depend on the value alone
        whole = (shift + len(value)) * 4 // 3
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            texts.add(encode(bytes(shift) + value.encode())[skipped:whole].decode())
    return [
        (re.compile("".join(map(_escapes, text)).encode()), sum(1 if c.isalnum() else _LONGEST_ESCAPE for c in text))
        for text in texts
    ]


def _escapes(character: str) -> str:
    """Each encoder of URLs, JSON and HTML has its own idea of which signs to escape."""
    if character.isalnum():
        return character
    code = ord(character)
    numbered = rf"(?i:%(?:25)?{code:x}|\\u00{code:x}|&#x{code:x};|&#0?{code};)"
    named = {" ": "+", "'": "&apos;"}.get(character, html.escape(character))
    ways = [numbered, *[re.escape(named)] * (named != character), rf"\\{{0,3}}{re.escape(character)}"]
    return f"(?:{'|'.join(ways)})"
