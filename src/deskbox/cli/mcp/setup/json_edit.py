"""Changing one value in the text of a JSON object, so that its comments and its layout stay as they are."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from ....base import jsonc

_SEPARATORS = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    name: str
    start: int
    value_start: int
    end: int


def set_value(text: str, key: Sequence[str], value: object) -> str:
    """Sets the value at a path of keys, or deletes it if it is None. What lies on that path must be objects."""
    plain = jsonc.blank(text)
    opening = plain.index("{")
    step = _indent_at(text, top[0].start) if (top := _members(plain, opening)[0]) else ""
    step = step or "  "
    for depth, name in enumerate(key, 1):
        members, closing = _members(plain, opening)
        member = next((each for each in reversed(members) if each.name == name), None)  # the last of several counts
        if member is None:
            if value is None:
                return text
            for inner in reversed(key[depth:]):
                value = {inner: value}
            return _append(text, opening, members, closing, f"{json.dumps(name)}: {_dump(value, step)}", step)
        opening = member.value_start
    assert member is not None
    if value is None:
        return set_value(_remove(text, plain, members, member), key, None)
    dumped = _dump(value, step).replace("\n", "\n" + _indent_at(text, member.start))
    return text[: member.value_start] + dumped + text[member.end :]


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    """Returns the members of the object that opens at this offset, and the offset of its closing brace."""
    members, position = [], _skip_separators(plain, opening + 1)
    while plain[position] != "}":
        name, name_end = _decode(plain, position)
        value_start = _skip_separators(plain, name_end)
        members.append(_Member(name, position, value_start, _decode(plain, value_start)[1]))
        position = _skip_separators(plain, members[-1].end)
    return members, position


def _skip_separators(plain: str, position: int) -> int:
    match = _SEPARATORS.match(plain, position)
    assert match is not None
    return match.end()


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _dump(value: object, step: str) -> str:
    return json.dumps(value, indent=step, ensure_ascii=False)


def _comma_after(text: str, member: _Member, limit: int) -> int | None:
    # With a value after it, even a trailing comma survives the blanking of the comments.
    offset = jsonc.blank(text[member.end : limit] + "0").find(",")
    return member.end + offset if offset >= 0 else None


def _append(text: str, opening: int, members: list[_Member], closing: int, new: str, step: str) -> str:
    outer = _indent_at(text, opening)
    is_on_own_line = members and "\n" in text[opening : members[-1].start]
    indent = _indent_at(text, members[-1].start) if is_on_own_line else outer + step
    end = len(text[:closing].rstrip())  # after any comment, which belongs to the member before
    before, gap = text[:end], text[end:closing]
    new = f"\n{new}".replace("\n", f"\n{indent}")
    if members and _comma_after(text, members[-1], closing) is not None:
        new += ","
    elif members:
        before = f"{before[: members[-1].end]},{before[members[-1].end :]}"
    return before + new + (gap if "\n" in gap else f"\n{outer}") + text[closing:]


def _remove(text: str, plain: str, members: list[_Member], member: _Member) -> str:
    start = len(text[: member.start].rstrip())
    comma = _comma_after(text, member, _skip_separators(plain, member.end))
    rest = text[member.end :] if comma is None else text[member.end : comma] + text[comma + 1 :]
    if not rest.lstrip(" \t").startswith("\n"):  # what follows on the line must not join a comment on the one above
        start = member.start
    before = text[:start]
    if comma is None and len(members) > 1:
        comma = plain.index(",", members[-2].end)
        before = before[:comma] + before[comma + 1 :]
    if len(members) == 1 and before.rstrip().endswith("{") and rest.lstrip().startswith("}"):
        opening = len(before.rstrip()) - 1
        if plain[opening] == "{":  # and not the end of a comment
            return before.rstrip() + rest.lstrip()
    return before + rest
