"""Replacing exact text in a file. The guest does the work, so that its time and memory count against the box."""

from typing import Annotated

from pydantic import Field

from ...base.errors import DeskboxError
from ...box.requests import Reply
from ...guest.shared.requests import FILE_EDIT
from . import filesystem
from .paths import Scope

_Count = Annotated[int, Field(ge=1, lt=1 << 62)]


class Edit(Reply):
    lines: Annotated[list[_Count], Field(max_length=100)]
    """The lines on which the first few replacements begin."""
    replacements: _Count


async def edit(scope: Scope, path: str, old: str, new: str, *, replace_all: bool) -> Edit:
    if not old:
        raise _failure("the old text is empty. Give the text to replace, or write the whole file.")
    if old == new:
        raise _failure("the old and the new text are the same, so there is nothing to change.")
    target, limit = filesystem.Target(scope, path, "edit file"), scope.box.settings.max_body_mb << 20
    request = FILE_EDIT(**target.args, old_length=len(old), replace_all=replace_all, limit=limit)
    # Two edits of one file at once would each undo the other. The guest's version check covers every other writer.
    async with scope.box.edit_lock:
        return await target.change("edit", request, Edit, (old + new).encode())  # the texts may not fit in a request


def _failure(reason: str) -> DeskboxError:
    return DeskboxError("edit_failed", f"edit file: {reason}")
