"""Where terminals' recordings are kept, and who may see them. They outlive their terminals and their boxes."""

import asyncio
import contextlib
import dataclasses
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.settings import Settings
from ...base.state_file import StateFile, StateFileError
from ...box.box import Box
from ...transport import Fields

_FORMAT = 1
_METADATA_FILE = "about.json"
_ID = re.compile(r"[0-9a-f]{12}-[0-9a-f]{10}")
_MAX_RECORDINGS = 1000
# All recordings together may take as much as this many full ones.
_MAX_FULL_RECORDINGS = 50


class Recording(BaseModel):
    id: str
    box_id: str
    box: str
    terminal: str
    started_at: float
    bytes: int


def id_of(box: Box, terminal_id: str) -> str:
    return f"{box.record.id}-{terminal_id}"


def begin(box: Box, terminal_id: str, name: str, started_at: float) -> Fields | None:
    """Returns what the emulator needs to start or resume recording, or None if it should not record."""
    settings = box.settings
    if not settings.recording_mb:
        return None
    folder = Home(settings.home).recordings / id_of(box, terminal_id)
    try:
        if not (folder / _METADATA_FILE).exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            about = {"box_id": box.record.id, "box": box.name, "terminal": name, "started_at": started_at}
            StateFile(folder / _METADATA_FILE, _FORMAT).write(about, durable=False)
            _prune(settings)
    except OSError:
        return None
    header = {"timestamp": int(started_at), "title": f"{box.name}/{name}", "env": {"TERM": "xterm-256color"}}
    return {"folder": str(folder), "limit": settings.recording_mb << 20, "header": header}


@dataclasses.dataclass(frozen=True)
class Recordings:
    """The recordings that one caller may see: all of them for the owner, and otherwise the `shared` ones."""

    settings: Settings
    principal: Principal
    shared: Collection[str]

    async def list_all(self) -> list[Recording]:
        """Returns the recordings, oldest first."""
        return [found for found in await asyncio.to_thread(_stored, self.settings) if self._may_see(found.id)]

    def folder_of(self, recording_id: str) -> Path:
        folder = Home(self.settings.home).recordings / recording_id
        if not (_ID.fullmatch(recording_id) and self._may_see(recording_id) and folder.is_dir()):
            message = f"There is no recording {recording_id[:40]!r}. `deskbox replay --list` lists them."
            raise DeskboxError("not_found", message)
        return folder

    def delete(self, recording_id: str) -> None:
        self.principal.require_owner("delete a recording")
        shutil.rmtree(self.folder_of(recording_id))

    def _may_see(self, recording_id: str) -> bool:
        return self.principal.is_person or recording_id in self.shared


def _stored(settings: Settings) -> list[Recording]:
    found = []
    for folder in Home(settings.home).recordings.glob("*"):
        with contextlib.suppress(OSError, ValueError, StateFileError):
            size = sum(part.stat().st_size for part in folder.glob("*.cast"))
            if metadata := StateFile(folder / _METADATA_FILE, _FORMAT).read():
                found.append(Recording(**metadata, id=folder.name, bytes=size))
    return sorted(found, key=lambda recording: recording.started_at)


def _prune(settings: Settings) -> None:
    stored = _stored(settings)
    total = sum(recording.bytes for recording in stored)
    for left, oldest in zip(range(len(stored), 1, -1), stored, strict=False):
        if left <= _MAX_RECORDINGS and total <= _MAX_FULL_RECORDINGS * settings.recording_mb << 20:
            break
        shutil.rmtree(Home(settings.home).recordings / oldest.id, ignore_errors=True)
        total -= oldest.bytes
