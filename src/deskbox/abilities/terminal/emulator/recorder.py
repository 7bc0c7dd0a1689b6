"""A terminal's output as asciicast v2. Input is never recorded, so a key that was not echoed is not here.

A recording is a folder of parts, each an asciicast that begins by drawing the screen. The first part and the last two
are kept, so a flood can push out neither how a session began nor how it ended.
"""

import codecs
import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from .asciicast import parts_of
from .renderer import Renderer
from .screen import Screen

_MAX_PARTS = 3
# A character that needs escaping takes six bytes.
_MAX_EVENT_LENGTH = 16 << 10


class Recorder:
    def __init__(self, folder: str, limit: int, header: dict[str, Any]) -> None:
        self._folder = Path(folder)
        self._part_size = limit // _MAX_PARTS
        self._header = header
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._fd = -1
        self._written = 0
        self._last_time = 0.0

    def output(self, data: bytes, screen: Screen) -> None:
        """Records output. Call it before the screen is fed, so that a new part starts from the screen as it was."""
        self._rotate_if_full(screen)
        text = self._decoder.decode(data)
        for start in range(0, len(text), _MAX_EVENT_LENGTH):
            if self._written < self._part_size:
                self._event("o", text[start : start + _MAX_EVENT_LENGTH])
            else:
                self._event("m", "output left out")
                break

    def resize(self, screen: Screen) -> None:
        self._rotate_if_full(screen)
        self._event("r", "{}x{}".format(*screen.vt.size))

    def _rotate_if_full(self, screen: Screen) -> None:
        if self._fd >= 0 and self._written < self._part_size:
            return
        # A full disk, or a recording that was deleted meanwhile, must not cost the terminal.
        with contextlib.suppress(OSError):
            parts = parts_of(self._folder)
            if self._fd < 0 and parts and parts[-1].stat().st_size < self._part_size:
                self._open(parts[-1])
                os.write(self._fd, b"" if parts[-1].read_bytes().endswith(b"\n") else b"\n")
                return
            for part in parts[1 : 2 - _MAX_PARTS]:
                part.unlink()
            self._open(self._folder / f"{int(parts[-1].stem) + 1 if parts else 0:09}.cast")
            cols, rows = screen.vt.size
            self._write({"version": 2, "width": cols, "height": rows, **self._header})
            if screen.offset:
                self._event("r", f"{cols}x{rows}")
                self._event("o", Renderer(cols, rows).frame(screen))

    def _open(self, path: Path) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = fd
        self._written = os.fstat(fd).st_size

    def _event(self, kind: str, text: str) -> None:
        self._last_time = max(self._last_time, time.time() - self._header["timestamp"])
        self._write([round(self._last_time, 4), kind, text])

    def _write(self, line: object) -> None:
        with contextlib.suppress(OSError):
            self._written += os.write(self._fd, json.dumps(line).encode() + b"\n")
