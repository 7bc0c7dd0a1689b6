"""Replacing exact text in a file's content. Every byte outside the change stays as it was. Runs in a job."""

from __future__ import annotations

import re
from typing import Any

from ..shared import text
from ..shared.protocol import Refusal

_LINE_END = re.compile(r"\r?\n")
_EITHER_ENDING = r"(?:\r\n|(?<!\r)\n)"
_LINES_NAMED = 10
# Western text has its accents one or two at a time, inside words. The last is Shift-JIS, less Windows' punctuation.
_ANOTHER_SCRIPT = rb"[\x80-\xff]{3}|(?<![A-Za-z])[\x80-\xff]{2}(?![A-Za-z])|(?:[\x81-\x90\x95\x98-\x9f][\x40-\xfc]){2}"
_UNSURE = (
    "the file is not UTF-8, and may be in an encoding such as Shift-JIS or cp1251, which this edit could corrupt. "
    "Convert it with iconv, edit it, and convert it back."
)


def apply(content: bytes, old: str, new: str, *, replace_all: bool, largest: int) -> tuple[bytearray, dict[str, Any]]:
    """The new content, and a report. A line break in `old` matches any kind, and `new` takes the file's kind."""
    if text.is_binary(content):
        raise _failure("the file is binary. Change it with a command.")
    encoding = text.encoding_of(content)
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        whole = content.decode(encoding, errors)
    except UnicodeDecodeError:
        raise _failure(f"the file is damaged {encoding}. Repair it with a command such as iconv -c.") from None
    unsure = encoding in text.GUESSES and re.search(_ANOTHER_SCRIPT, content) is not None
    if unsure and not (old + new).isascii():
        raise _failure(_UNSURE)
    # With one kind of ending the pattern is plain text, which is found in linear time.
    ending = _only_ending(whole)
    line_break = "\r" if ending == "\r" else "\n"
    pattern = re.compile((ending or _EITHER_ENDING).join(map(re.escape, _LINE_END.split(old))))
    first = pattern.search(whole)
    if first is None:
        from .edit_hints import why_not_found

        raise _failure(why_not_found(whole, old, line_break))
    # After a high byte, what looks like ASCII may be the second half of a character.
    if unsure and any(match.start() and content[match.start() - 1] > 0x7F for match in pattern.finditer(whole)):
        raise _failure(_UNSURE)
    count = sum(1 for _ in pattern.finditer(whole))
    found = zip(range(_LINES_NAMED), pattern.finditer(whole), strict=False)
    lines = [whole.count(line_break, 0, match.start()) + 1 for _, match in found]
    # Matches that overlap are just as ambiguous.
    if not replace_all and pattern.search(whole, first.start() + 1):
        where = ", ".join(map(str, lines))
        message = f"the old text occurs {max(count, 2)} times (at line {where}). Add lines around it, or replace all."
        raise _failure(message)
    if len(whole) + count * (len(new) - len(old)) > largest:
        raise Refusal("too_large", f"the result would be over {largest >> 20} MiB. Use a command")
    everywhere = _in_local_style(new, first) if ending or "\n" not in new else None
    # Piece by piece, as re.sub would hold an object for every match.
    changed, at = bytearray(), 0
    try:
        for match in pattern.finditer(whole):
            replacement = _in_local_style(new, match) if everywhere is None else everywhere
            changed += (whole[at : match.start()] + replacement).encode(encoding, errors)
            at = match.end()
        changed += whole[at:].encode(encoding, errors)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise _failure(f"the file is in {encoding}, which has no {character!r}. Convert it with iconv first.") from None
    return changed, {"lines": lines, "replacements": count}


def _only_ending(whole: str) -> str | None:
    """None if the file mixes them."""
    if "\r" not in whole:
        return "\n"
    if "\n" not in whole:
        return "\r"
    return "\r\n" if whole.count("\r\n") == whole.count("\n") else None


def _in_local_style(new: str, match: re.Match[str]) -> str:
    """Lines that the edit leaves alone keep their own endings, even where a file mixes them."""
    new_lines, old_lines = _LINE_END.split(new), _LINE_END.split(match.group())
    if len(new_lines) == 1 or new_lines == old_lines:  # the second is an edit of the endings themselves
        return new
    endings = _LINE_END.findall(match.group())
    kept = 0
    while kept < min(len(endings), len(new_lines) - 1) and new_lines[-1 - kept] == old_lines[-1 - kept]:
        kept += 1
    start, end = endings[: len(endings) - kept], endings[len(endings) - kept :]
    filler = (start[-1:] or end[:1] or [_ending_near(match)]) * len(new_lines)
    chosen = [*(start + filler)[: len(new_lines) - 1 - kept], *end, ""]
    return "".join(line + ending for line, ending in zip(new_lines, chosen, strict=True))


def _ending_near(match: re.Match[str]) -> str:
    whole = match.string
    at = after if (after := whole.find("\n", match.end())) >= 0 else whole.rfind("\n", 0, match.start())
    if at < 0:
        return "\r" if "\r" in whole else "\n"
    return "\r\n" if whole[at - 1 : at] == "\r" else "\n"


def _failure(reason: str) -> Refusal:
    return Refusal("edit_failed", reason)
