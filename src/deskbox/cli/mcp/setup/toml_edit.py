"""Changing one value in the text of a TOML document, so that its comments stay where they belong."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

# Comments that lead up to a header: those right above it, and those that a blank line sets off from the table before.
_COMMENT = r"[ \t]*#(?!:schema).*\n"
_HEADING = re.compile(rf"^((?<=\n\n){_COMMENT}(?:{_COMMENT}|\n)*|(?:{_COMMENT})+)([ \t]*\[.*)", re.MULTILINE)


def set_value(text: str, key: Sequence[str], value: object) -> str:
    """Sets the value at a path of keys, or deletes it if it is None.

    To tomlkit, the comments above a header are the end of the table before. It would add values below them, and delete
    them with that table. So they are taken out for the edit, and a mark on the header says where they go back.
    """
    mark = f" #{secrets.token_hex(8)}-"
    comments = {heading.start(): heading[1] for heading in _HEADING.finditer(text)}

    def take_out(heading: re.Match[str]) -> str:
        return f"{heading[2]}{mark}{heading.start()}" if heading.start() in comments else heading[0]

    marked = re.compile(rf"^(.*){mark}(\d+)$", re.MULTILINE)
    edited = _edit(_HEADING.sub(take_out, text), key, value)
    remaining = {int(match[2]) for match in marked.finditer(edited)}
    if remaining != comments.keys():  # those above a table that goes may be about anything, so they stay in place
        comments = {start: comments[start] for start in remaining}
        edited = _edit(_HEADING.sub(take_out, text), key, value)
    return marked.sub(lambda match: comments[int(match[2])] + match[1], edited)


def _edit(text: str, key: Sequence[str], value: object) -> str:
    import tomlkit

    document = tomlkit.parse(text)
    table: Any = document
    depth = 0
    while depth < len(key) - 1 and key[depth] in table:
        table, depth = table[key[depth]], depth + 1
    if value is None:
        del table[key[-1]]
    else:
        for inner in reversed(key[depth + 1 :]):
            value = {inner: value}
        table[key[depth]] = value
    return tomlkit.dumps(document)
