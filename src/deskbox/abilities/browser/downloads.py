"""Giving each finished download its name. The browser saves it under an id, so that it never overwrites anything."""

import posixpath

from ...auth.calls import unaudited
from ...base.errors import DeskboxError
from ...box.box import Box
from ..files import filesystem
from ..files.paths import Scope
from ..text import printable
from .driver import Driver
from .models import Download

_MAX_DUPLICATE_NAMES = 1000


def folder_in(workspace: str) -> str:
    return posixpath.join(workspace, "Downloads")


async def rename_finished(box: Box, driver: Driver) -> None:
    """Renames each download as it finishes, until the driver is closed."""
    while True:
        try:
            download = Download.model_validate((await driver.ask("next_finished_download", {}, timeout=None))[0])
        except ValueError:
            return
        await driver.ask("end_download", {"guid": download.id, "path": await _rename(box, download)}, timeout=None)


async def _rename(box: Box, download: Download) -> str | None:
    name = printable(download.name).replace("/", "")
    stem, extension = posixpath.splitext(name.lstrip(".") or "download")
    # A file's name is at most 255 bytes.
    stem, extension = (part.encode()[:limit].decode(errors="ignore") for part, limit in ((stem, 200), (extension, 40)))
    for count in range(_MAX_DUPLICATE_NAMES):
        try:
            scope = await Scope.of(box)
            folder = folder_in(scope.workspace)
            path = f"{folder}/{stem}{f' ({count})' if count else ''}{extension}"
            with unaudited():
                await filesystem.move(scope, f"{folder}/{download.id}", path, overwrite=False)
        except DeskboxError as error:
            if error.code != "already_exists":
                break
        else:
            return path
    return None
