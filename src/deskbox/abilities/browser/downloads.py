"""Giving each finished download its name. The browser saves it under an id, so that it never overwrites anything."""

import posixpath

from ...auth.calls import unnoted
from ...base.errors import DeskboxError
from ...box.box import Box
from ..files import filesystem
from ..files.paths import Scope
from ..text import printable
from .driver import Driver
from .models import Download

_MOST_NAMESAKES = 1000


def folder_in(workspace: str) -> str:
    return posixpath.join(workspace, "Downloads")


async def name_each(box: Box, driver: Driver) -> None:
    """Renames each download as it finishes, until the driver is closed."""
    while True:
        try:
            download = Download.model_validate((await driver.ask("next_arrival", {}, timeout=None))[0])
        except ValueError:
            return
        await driver.ask("end_download", {"guid": download.id, "path": await _name(box, download)}, timeout=None)


async def _name(box: Box, download: Download) -> str | None:
    name = printable(download.name).replace("/", "")
    stem, ending = posixpath.splitext(name.lstrip(".") or "download")
    # A file's name is at most 255 bytes.
    stem, ending = (part.encode()[:most].decode(errors="ignore") for part, most in ((stem, 200), (ending, 40)))
    for count in range(_MOST_NAMESAKES):
        try:
            scope = await Scope.of(box)
            folder = folder_in(scope.workspace)
            path = f"{folder}/{stem}{f' ({count})' if count else ''}{ending}"
            with unnoted():
                await filesystem.move(scope, f"{folder}/{download.id}", path, overwrite=False)
        except DeskboxError as error:
            if error.code != "already_exists":
                break
        else:
            return path
    return None
