"""Formatting a file's difference as a patch in git's unified format."""

import difflib
import os
import stat

from ..runtimes import Difference

# difflib's time grows with the product of the lengths, and a box chooses those.
_MAX_LINE_PAIRS = 4_000_000
_CONTEXT = 3


def patch(difference: Difference) -> str | None:
    """Returns the patch, or None for a directory or a file whose text was not read."""
    if difference.texts is None:
        return None
    modes = [mode if mode and not stat.S_ISDIR(mode) else None for mode in (difference.old_mode, difference.new_mode)]
    names = [_quoted(side + difference.path) for side in "ab"]
    old_mode, new_mode = (mode and f"{stat.S_IFLNK if stat.S_ISLNK(mode) else mode:o}" for mode in modes)
    lines = [f"diff --git {names[0]} {names[1]}\n"]
    if not (old_mode and new_mode):
        lines.append(f"new file mode {new_mode}\n" if new_mode else f"deleted file mode {old_mode}\n")
    elif old_mode != new_mode:
        lines += [f"old mode {old_mode}\n", f"new mode {new_mode}\n"]
    if hunks := _hunks(*map(_lines, difference.texts)):
        ends = (_label(name) if mode else "/dev/null" for name, mode in zip(names, modes, strict=True))
        lines += [f"{mark} {name}\n" for mark, name in zip(("---", "+++"), ends, strict=True)]
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines + hunks)


def _label(name: str) -> str:
    return f"{name}\t" if " " in name else name


def _lines(text: str) -> list[str]:
    """Splits text at line feeds only, unlike `splitlines`."""
    *complete, last = text.split("\n")
    return [f"{line}\n" for line in complete] + ([last] if last else [])


def _hunks(old: list[str], new: list[str]) -> list[str]:
    start = max(0, _common_prefix(old, new) - _CONTEXT)
    end = max(0, _common_prefix(old[start:][::-1], new[start:][::-1]) - 2 * _CONTEXT)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) * len(new) > _MAX_LINE_PAIRS and old != new:
        groups = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT))
    lines = []
    for group in groups:
        ranges = _range(start, group[0][1], group[-1][2]), _range(start, group[0][3], group[-1][4])
        lines.append("@@ -{} +{} @@\n".format(*ranges))
        for kind, old_from, old_to, new_from, new_to in group:
            lines += [(" " if kind == "equal" else "-") + line for line in old[old_from:old_to]]
            lines += [f"+{line}" for line in new[new_from:new_to] if kind != "equal"]
    return lines


def _common_prefix(one: list[str], other: list[str]) -> int:
    mismatches = (at for at, (left, right) in enumerate(zip(one, other, strict=False)) if left != right)
    return next(mismatches, min(len(one), len(other)))


def _range(offset: int, start: int, end: int) -> str:
    return f"{offset + start + (end > start)},{end - start}"


def _quoted(name: str) -> str:
    """Quotes a file name as git does, so that a line feed in it cannot forge the rest of the patch."""
    if name.isprintable() and not set(name) & set('"\\'):
        return name
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}" for byte in os.fsencode(name)
    )
    return f'"{"".join(escaped)}"'
