"""Replacing exact text in a file's content. Every byte outside the change stays as it was. Runs in a job."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..shared import text
from ..shared.protocol import GuestError

if TYPE_CHECKING:
    from ..shared.requests import FileEdit

Replacement = tuple[str, str, bool]
"""The old text, the new text, and whether to replace every occurrence."""

_LINE_END = re.compile(r"\r?\n")
_EITHER_ENDING = r"(?:\r\n|(?<!\r)\n)"
_MAX_LINES_REPORTED = 10
_NOT_UTF8 = (
    "the file is not UTF-8, and this edit depends on its encoding. Read the file to see which it is likely to be, "
    "and set encoding to that, such as cp1252, cp1250 or shift_jis."
)


def split_texts(texts: str, args: "FileEdit") -> list[Replacement]:
    """Returns a request's edits, from the old and new texts that its stream has one after another."""
    more = args.get("more", ())
    new_length = len(texts) - args["old_length"] - sum(old + new for old, new, _ in more)
    edits, at = [], 0
    for old, new, replace_all in [(args["old_length"], new_length, args["replace_all"]), *more]:
        edits.append((texts[at : at + old], texts[at + old : at + old + new], replace_all))
        at += old + new
    return edits


def apply_all(
    content: bytes | bytearray, edits: Sequence[Replacement], *, max_size: int, encoding: str | None = None
) -> tuple[bytes | bytearray, dict[str, Any]]:
    """Applies each edit to the result of the one before it, and returns the new content and a report of them all."""
    total: dict[str, Any] = {"lines": [], "replacements": 0}
    for number, (old, new, replace_all) in enumerate(edits, 1):
        try:
            content, report = apply(content, old, new, replace_all=replace_all, max_size=max_size, encoding=encoding)
        except GuestError as error:
            if len(edits) == 1:
                raise
            raise GuestError(error.code, f"edit {number} of {len(edits)} failed, so none was made: {error}") from None
        total["lines"] = (total["lines"] + report["lines"])[:_MAX_LINES_REPORTED]
        total["replacements"] += report["replacements"]
        total["encoding"] = report["encoding"]
    return content, total


def apply(
    content: bytes | bytearray, old: str, new: str, *, replace_all: bool, max_size: int, encoding: str | None = None
) -> tuple[bytearray, dict[str, Any]]:
    """Returns the new content and a report. A line break in `old` matches any kind; `new` gets the file's kind.

    A file of unknown encoding is taken byte by byte, and only its ASCII can be changed.
    """
    start = bytes(content[: text.SAMPLE])
    known = text.declared_encoding(start, encoding) or _utf8_or_none(content)
    encoding = known or "ascii"
    if text.is_binary(start, encoding):
        raise _failure("the file is binary. Change it with a command or, if it is UTF-16, set encoding.")
    if not known and not (old + new).isascii():
        raise _failure(_NOT_UTF8)
    errors = "surrogatepass" if text.is_wide(encoding) else "surrogateescape"
    document = _decoded(content, encoding, errors)
    # With one kind of ending the pattern is plain text, which is found in linear time.
    ending = _only_ending(document)
    line_break = "\r" if ending == "\r" else "\n"
    pattern = re.compile((ending or _EITHER_ENDING).join(map(re.escape, _LINE_END.split(old))))
    first = pattern.search(document)
    if first is None:
        from .edit_hints import why_not_found

        raise _failure(why_not_found(document, old, line_break))
    # After a high byte, what looks like ASCII may be the second half of a character.
    starts = (match.start() for match in pattern.finditer(document))
    if not known and any(at and content[at - 1] > 0x7F for at in starts):
        raise _failure(_NOT_UTF8)
    count = sum(1 for _ in pattern.finditer(document))
    found = zip(range(_MAX_LINES_REPORTED), pattern.finditer(document), strict=False)
    lines = [document.count(line_break, 0, match.start()) + 1 for _, match in found]
    # Matches that overlap are just as ambiguous.
    if not replace_all and pattern.search(document, first.start() + 1):
        where = ", ".join(map(str, lines))
        message = f"the old text occurs {max(count, 2)} times (at line {where}). Add lines around it, or replace all."
        raise _failure(message)
    if len(document) + count * (len(new) - len(old)) > max_size:
        raise GuestError("too_large", f"the result would be over {max_size >> 20} MiB. Use a command")
    everywhere = _with_file_endings(new, first) if ending or "\n" not in new else None
    # Piece by piece, as re.sub would hold an object for every match.
    changed, at = bytearray(), 0
    try:
        for match in pattern.finditer(document):
            replacement = _with_file_endings(new, match) if everywhere is None else everywhere
            changed += (document[at : match.start()] + replacement).encode(encoding, errors)
            at = match.end()
        changed += document[at:].encode(encoding, errors)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise _failure(f"the file is in {encoding}, which has no {character!r}. Convert it with iconv first.") from None
    return changed, {"lines": lines, "replacements": count, "encoding": known}


def _utf8_or_none(content: bytes | bytearray) -> str | None:
    try:
        content.decode()
    except UnicodeDecodeError:
        return None
    return "utf-8"


def _decoded(content: bytes | bytearray, encoding: str, errors: str) -> str:
    try:
        document = content.decode(encoding, errors)
    except UnicodeDecodeError:
        raise _failure(f"the file is damaged {encoding}. Repair it with a command such as iconv -c.") from None
    if encoding != "utf-8" and document.encode(encoding, errors) != content:  # cp932 has two codes for some characters
        raise _failure(f"saving the file as {encoding} would change other bytes. Convert it with iconv first.")
    return document


def _only_ending(document: str) -> str | None:
    """Returns the file's line ending, or None if it mixes several."""
    if "\r" not in document:
        return "\n"
    if "\n" not in document:
        return "\r"
    return "\r\n" if document.count("\r\n") == document.count("\n") else None


def _with_file_endings(new: str, match: re.Match[str]) -> str:
    """Gives `new` the line endings of the text that it replaces. Unchanged lines keep theirs in a mixed file."""
    new_lines, old_lines = _LINE_END.split(new), _LINE_END.split(match.group())
    if len(new_lines) == 1 or new_lines == old_lines:  # the second is an edit of the endings themselves
        return new
    endings = _LINE_END.findall(match.group())
    unchanged = 0
    while unchanged < min(len(endings), len(new_lines) - 1) and new_lines[-1 - unchanged] == old_lines[-1 - unchanged]:
        unchanged += 1
    start, end = endings[: len(endings) - unchanged], endings[len(endings) - unchanged :]
    filler = (start[-1:] or end[:1] or [_ending_near(match)]) * len(new_lines)
    chosen = [*(start + filler)[: len(new_lines) - 1 - unchanged], *end, ""]
    return "".join(line + ending for line, ending in zip(new_lines, chosen, strict=True))


def _ending_near(match: re.Match[str]) -> str:
    document = match.string
    at = after if (after := document.find("\n", match.end())) >= 0 else document.rfind("\n", 0, match.start())
    if at < 0:
        return "\r" if "\r" in document else "\n"
    return "\r\n" if document[at - 1 : at] == "\r" else "\n"


def _failure(reason: str) -> GuestError:
    return GuestError("edit_failed", reason)
