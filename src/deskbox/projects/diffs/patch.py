"""Writing a change as a patch that `git apply` takes, forwards and in reverse."""

import base64
import hashlib
import io
import os
import stat
import string
import zlib
from typing import NamedTuple

from ..changes import FileVersion
from .lines import Span, edits

MAX_FILE_BYTES = 8 << 20
_MAX_LINES = 1_000_000
_CONTEXT = 3
_NO_BLOB = "0" * 40
# A line of a binary patch starts with the letter for its number of bytes.
_LENGTHS = string.ascii_uppercase + string.ascii_lowercase


class NoPatchError(Exception):
    """A change has no patch. The message says why."""


class _File(NamedTuple):
    mode: int
    data: bytes


def patch(
    old: FileVersion | None, new: FileVersion | None, old_name: str, new_name: str, *, git_modes: bool = True
) -> str:
    """Returns the patch, which is a rename if the names differ. Raises NoPatchError.

    With `git_modes`, permissions are rounded to the two that git knows, unless that would hide something.
    """
    before, after = _read(old), _read(new)
    if not (before or after):
        raise NoPatchError("it is a folder")
    if before == after and old_name == new_name:
        raise NoPatchError("its content and its mode are the same")
    if before and after and stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
        return _patch(before, None, old_name, old_name, git_modes) + _patch(None, after, new_name, new_name, git_modes)
    return _patch(before, after, old_name, new_name, git_modes)


def is_folder(version: FileVersion | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def _read(version: FileVersion | None) -> _File | None:
    if version is None or is_folder(version):
        return None
    if not (stat.S_ISREG(version.mode) or stat.S_ISLNK(version.mode)):
        raise NoPatchError("it is neither a file, a folder nor a symlink")
    if version.withheld or version.read is None:
        raise NoPatchError(version.withheld or "its content was not kept")
    try:
        data = version.read() if version.size <= MAX_FILE_BYTES else None
    except OSError as error:
        raise NoPatchError(f"it cannot be read ({error.strerror or error})") from None
    if data is None or len(data) > MAX_FILE_BYTES:
        raise NoPatchError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
    return _File(stat.S_IFLNK if stat.S_ISLNK(version.mode) else version.mode, data)


def _patch(old: _File | None, new: _File | None, old_name: str, new_name: str, git_modes: bool) -> str:
    names = _quoted(f"a/{old_name}"), _quoted(f"b/{new_name}")
    header = [f"diff --git {names[0]} {names[1]}", *_mode_lines(old, new, git_modes)]
    if old_name != new_name:
        header += [f"rename from {_quoted(old_name)}", f"rename to {_quoted(new_name)}"]
    before, after = (file.data if file else b"" for file in (old, new))
    if before == after:
        body = ""
    elif _is_text(before) and _is_text(after):
        for mark, name, file in zip(("---", "+++"), names, (old, new), strict=True):
            header.append(f"{mark} {name}" + "\t" * (" " in name) if file else f"{mark} /dev/null")
        body = _hunks(before, after).decode()
    else:
        header += [f"index {_blob_id(old)}..{_blob_id(new)}", "GIT binary patch"]
        body = _literal(after) + _literal(before)
    return "".join(f"{line}\n" for line in header) + body


def _mode_lines(old: _File | None, new: _File | None, git_modes: bool) -> list[str]:
    modes = [file.mode for file in (old, new) if file]
    if git_modes and len(set(rounded := list(map(_git_mode, modes)))) == len(set(modes)):
        modes = rounded
    if not (old and new):
        return [f"{'new' if new else 'deleted'} file mode {modes[0]:o}"]
    return [f"old mode {modes[0]:o}", f"new mode {modes[1]:o}"] if modes[0] != modes[1] else []


def _git_mode(mode: int) -> int:
    if stat.S_ISLNK(mode) or mode & (stat.S_ISUID | stat.S_ISGID):
        return mode
    return stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644)


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _hunks(before: bytes, after: bytes) -> bytes:
    if max(before.count(b"\n"), after.count(b"\n")) > _MAX_LINES:
        raise NoPatchError(f"it has over {_MAX_LINES:,} lines")
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()  # `splitlines` would split at a CR too
    groups: list[list[Span]] = []
    for span in edits(old, new):
        if not groups or span.old_start - groups[-1][-1].old_end > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(span)
    parts = []
    for group in groups:
        first, last = group[0], group[-1]
        lead, trail = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
        at = first.old_start - lead
        ranges = _range(at, last.old_end + trail), _range(first.new_start - lead, last.new_end + trail)
        parts.append(b"@@ -%s +%s @@\n" % ranges)
        for span in group:
            parts.append(_marked(b" ", old[at : span.old_start]))
            parts.append(_marked(b"-", old[span.old_start : span.old_end]))
            parts.append(_marked(b"+", new[span.new_start : span.new_end]))
            at = span.old_end
        parts.append(_marked(b" ", old[at : at + trail]))
    return b"".join(parts)


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> bytes:
    if not lines:
        return b""
    return mark + mark.join(lines) + (b"" if lines[-1].endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _blob_id(file: _File | None) -> str:
    if file is None:
        return _NO_BLOB
    return hashlib.sha1(b"blob %d\0%s" % (len(file.data), file.data), usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> str:
    packed, width = zlib.compress(data), len(_LENGTHS)
    rows = (packed[at : at + width] for at in range(0, len(packed), width))
    lines = (f"{_LENGTHS[len(row) - 1]}{base64.b85encode(row, pad=True).decode()}\n" for row in rows)
    return f"literal {len(data)}\n{''.join(lines)}\n"


def _quoted(name: str) -> str:
    """Quotes a file name as git does, so that a line feed in it cannot forge the rest of the patch."""
    # Unquoted, a folder whose name ends in a space keeps git from telling where the first name of a header ends.
    if name.isprintable() and not set(name) & set('"\\') and " /" not in name:
        return name
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}" for byte in os.fsencode(name)
    )
    return f'"{"".join(escaped)}"'
