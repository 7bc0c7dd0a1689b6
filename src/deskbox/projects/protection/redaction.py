"""Replacing the credentials in a file with placeholders, and putting them back. Every other byte stays as it is."""

import codecs
import re
from collections import Counter
from typing import NamedTuple

from ..files.placeholder import PLACEHOLDER_PREFIX
from .credentials import Credential, find_credentials, has_provider_token
from .secret_names import Layout

MAX_BYTES = 1 << 20
"""A larger secret file is replaced as a whole."""

_WHOLE_FILE = f"{PLACEHOLDER_PREFIX}file\n".encode()
_PLACEHOLDER = re.compile(rf"{PLACEHOLDER_PREFIX}\w+", re.ASCII)
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


class _Text(NamedTuple):
    text: str
    bom: bytes
    encoding: str

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.encoding, "surrogateescape" if self.encoding == "utf-8" else "replace")


def redact(data: bytes, layout: Layout) -> bytes:
    decoded = _decode(data)
    return _WHOLE_FILE if decoded is None else decoded.encode(_replace(decoded.text, layout)[0])


def unredact(from_box: bytes, real: bytes, layout: Layout) -> bytes:
    """Returns the box's version with the real values in place of their placeholders.

    A placeholder stays under any other setting than its own, and where its value would not be hidden again. Otherwise
    the box could have a value sent to another service, or copied to where it can read it.
    """
    if from_box == redact(real, layout):
        return real
    edited, original = _decode(from_box), _decode(real)
    if edited is None or original is None:
        return from_box
    found = _replace(original.text, layout)[1]
    values = {placeholder: original.text[each.start : each.end] for placeholder, each in found.items()}
    restored = [match for match in _PLACEHOLDER.finditer(edited.text) if match[0] in values]
    while True:
        text, position, spans = "", 0, []
        for match in restored:
            text += edited.text[position : match.start()]
            spans.append((len(text), len(text) + len(values[match[0]])))
            text += values[match[0]]
            position = match.end()
        text += edited.text[position:]
        hidden = find_credentials(text, layout)
        safe = [
            match
            for match, (start, end) in zip(restored, spans, strict=True)
            if any(each.start <= start and end <= each.end and each.name == found[match[0]].name for each in hidden)
        ]
        if len(safe) == len(restored):
            return edited.encode(text)
        restored = safe


def holds_provider_token(data: bytes) -> bool:
    decoded = _decode(data)
    return has_provider_token(decoded.text if decoded else data.decode("latin-1"))


def _replace(text: str, layout: Layout) -> tuple[str, dict[str, Credential]]:
    """Returns the text with placeholders, and what each stands for. One tells nothing but its setting's name."""
    pieces, position, values, uses = [], 0, {}, Counter[str]()
    present = set(_PLACEHOLDER.findall(text))
    for start, end, name in find_credentials(text, layout):
        if _PLACEHOLDER.fullmatch(text, start, end):
            continue
        placeholder = stem = PLACEHOLDER_PREFIX + re.sub(r"\W", "_", name, flags=re.ASCII)
        while placeholder in values or placeholder in present:
            uses[stem] += 1
            placeholder = f"{stem}_{uses[stem] + 1}"
        values[placeholder] = Credential(start, end, name)
        pieces += [text[position:start], placeholder]
        position = end
    return "".join(pieces) + text[position:], values


def _decode(data: bytes) -> _Text | None:
    """Returns None for what is not text. Any encoding that extends ASCII passes through as UTF-8 does."""
    if len(data) > MAX_BYTES:
        return None
    bom, encoding = next(((bom, name) for bom, name in _BOMS.items() if data.startswith(bom)), (b"", "utf-8"))
    if not bom and data[:8].count(0) == 4:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data[len(bom) :].decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
    except UnicodeDecodeError:
        return None
    # PowerShell appends UTF-16 to a file in UTF-8, and the other way round. Neither half can then be trusted.
    is_mixed = encoding != "utf-8" and re.search(rb"[ -~]{12}", data)
    return None if is_mixed or re.search(r"[\0-\x08]", text) else _Text(text, bom, encoding)
