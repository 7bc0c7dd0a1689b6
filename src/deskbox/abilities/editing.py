"""Replacing exact text in a file. Every byte outside the change stays as it was."""

import asyncio
import dataclasses
import difflib
import re

from ..errors import DeskboxError
from ..guest import text
from . import files
from .paths import Scope

_LINE_END = re.compile(r"\r?\n")
_LINES_NAMED = 10
_LINES_COMPARED = 20_000


@dataclasses.dataclass(frozen=True)
class Edit:
    content: bytes
    lines: list[int]
    """Where the first few replacements begin."""
    replacements: int


async def edit(scope: Scope, path: str, old: str, new: str, *, replace_all: bool) -> Edit:
    limit = scope.box.services.settings.max_body_mb << 20
    # Two edits of one file at once would each undo the other. The version check covers every other writer.
    async with scope.box.editing:
        content, version = await files.read_whole(scope, path, limit, "Edit it with a command such as sed.")
        done = await asyncio.to_thread(apply, content, old, new, replace_all=replace_all, largest=2 * limit)
        await files.write(scope, path, done.content, parents=False, if_version=version)
    return done


def apply(content: bytes, old: str, new: str, *, replace_all: bool, largest: int) -> Edit:
    """A line break in `old` matches either kind, and `new` takes the kind that the file has there."""
    if not old:
        raise _failure("the old text is empty. Give the text to replace, or write the whole file.")
    if old == new:
        raise _failure("the old and the new text are the same, so there is nothing to change.")
    if text.is_binary(content):
        raise _failure("the file is binary. Change it with a command.")
    encoding = text.encoding_of(content)
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        whole = content.decode(encoding, errors)
    except UnicodeDecodeError:
        raise _failure(f"the file is damaged {encoding}. Repair it with a command such as iconv -c.") from None
    pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, _LINE_END.split(old))))
    first = pattern.search(whole)
    if first is None:
        raise _failure(_why_not_found(whole, old))
    count = sum(1 for _ in pattern.finditer(whole))
    # Matches that overlap are just as ambiguous.
    if not replace_all and pattern.search(whole, first.start() + 1):
        where = ", ".join(map(str, _lines_of(pattern, whole)))
        message = f"the old text occurs {max(count, 2)} times (at line {where}). Add lines around it, or replace all."
        raise _failure(message)
    if len(whole) + count * (len(new) - len(old)) > largest:
        raise DeskboxError("too_large", f"edit file: the result would be over {largest >> 20} MiB. Use a command.")
    changed = pattern.sub(lambda match: _in_local_style(new, match), whole)
    try:
        return Edit(changed.encode(encoding, errors), _lines_of(pattern, whole), count)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise _failure(f"the file is in {encoding}, which has no {character!r}. Convert it with iconv first.") from None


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


def _lines_of(pattern: re.Pattern[str], whole: str) -> list[int]:
    found = zip(range(_LINES_NAMED), pattern.finditer(whole), strict=False)
    return [whole.count("\n", 0, match.start()) + 1 for _, match in found]


def _why_not_found(whole: str, old: str) -> str:
    if old.split() and (loose := re.search(r"\s+".join(map(re.escape, old.split())), whole)):
        start = whole.rfind("\n", 0, loose.start()) + 1
        shown = whole[start : loose.end()][:600]
        line = whole.count("\n", 0, start) + 1
        return (
            f"the old text is not in the file, but line {line} differs only in white space: {shown!r}. Copy it exactly."
        )
    lines = [line.strip()[:200] for line in whole.split("\n", _LINES_COMPARED)[:_LINES_COMPARED]]
    present = set(lines)
    missing = next((line for line in (line.strip()[:200] for line in old.split("\n")) if line not in present), "")
    for near in difflib.get_close_matches(missing, lines, 1, 0.6) if missing else []:
        return f"the old text is not in the file. Nearest to {missing!r} is line {lines.index(near) + 1}: {near!r}."
    return "the old text is not in the file. Read the file again and copy the text exactly."


def _failure(reason: str) -> DeskboxError:
    return DeskboxError("edit_failed", f"edit file: {reason}")
