"""Hints on why an edit's old text is not in the file. Runs in a job, in time linear in the text compared."""

import difflib
import heapq
import unicodedata

_MAX_CHARACTERS = 2 << 20
_MAX_LINES = 20_000
_MAX_CANDIDATES = 50
# Two of these must fit in an error message, which the server cuts at 500 characters.
_MAX_QUOTED = 180


def why_not_found(document: str, old: str, line_break: str) -> str:
    lines = document[:_MAX_CHARACTERS].split(line_break)
    return (
        _other_spacing(lines, old)
        or _other_form(lines, old)
        or _nearest_line(lines, old)
        or "the old text is not in the file. Read the file again and copy the text exactly."
    )


def _other_spacing(lines: list[str], old: str) -> str | None:
    squeezed = [" ".join([*line.split(), ""]) for line in lines]
    wanted = " ".join(old.split())
    start = "".join(squeezed).find(wanted)
    if not wanted or start < 0:
        return None
    first = seen = 0
    for last, line in enumerate(squeezed):
        seen += len(line)
        if seen <= start:
            first = last + 1
        if seen >= start + len(wanted):
            break
    shown = "\n".join(lines[first : last + 1])[: 2 * _MAX_QUOTED]
    where = f"line {first + 1} differs only in white space"
    return f"the old text is not in the file, but {where}: {shown!r}. Copy it exactly."


def _other_form(lines: list[str], old: str) -> str | None:
    """Finds text that differs only in Unicode normalization. It looks the same, so the line is not quoted."""
    document, wanted = "\n".join(line.removesuffix("\r") for line in lines), old.replace("\r\n", "\n")
    composed = unicodedata.normalize("NFC", document)
    start = composed.find(unicodedata.normalize("NFC", wanted))
    if start < 0 or wanted in document:
        return None
    line = composed.count("\n", 0, start) + 1
    form = "composed (NFC)" if unicodedata.normalize("NFC", wanted) in document else "as separate marks (NFD)"
    return (
        f"the old text is not in the file, but line {line} differs only in Unicode form: the file has its accents "
        f"{form}. Give them in that form, or choose old text without them."
    )


def _nearest_line(lines: list[str], old: str) -> str | None:
    lines = [line.strip()[:_MAX_QUOTED] for line in lines[:_MAX_LINES]]
    present = dict.fromkeys(lines)
    wanted = (line.strip()[:_MAX_QUOTED] for line in old.split("\n"))
    missing = next((line for line in wanted if line not in present), "")
    if not missing:
        return None
    matcher = difflib.SequenceMatcher(b=missing)

    def similarity(line: str) -> float:
        matcher.set_seq1(line)
        return matcher.quick_ratio()

    likely = heapq.nlargest(_MAX_CANDIDATES, present, key=similarity)
    for near in difflib.get_close_matches(missing, likely, 1, 0.6):
        return f"the old text is not in the file. Nearest to {missing!r} is line {lines.index(near) + 1}: {near!r}."
    return None
