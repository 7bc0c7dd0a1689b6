"""Separating the keys that are meant for the program from those typed at F12's command line."""

import dataclasses
import re

_F12 = b"\x1b[24~"
_KEY = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)?|.", re.DOTALL)
_MAX_LINE_BYTES = 500


@dataclasses.dataclass(frozen=True)
class Command:
    line: str
    """Empty if it was cancelled."""


class Keyboard:
    """A parser of terminal input, with the line editor that F12 opens."""

    def __init__(self) -> None:
        self.line: bytes | None = None
        """What has been typed, while the command line is open."""
        self._pending = b""

    def feed(self, data: bytes) -> list[bytes | Command]:
        """Takes input, and returns in order the bytes to pass on and the commands that were entered."""
        data = self._pending + data
        events: list[bytes | Command] = []
        # Over ssh a key can arrive in two parts. Escape and Alt+[ are whole keys, though, and cannot wait.
        self._pending = next((_F12[:length] for length in (4, 3) if data.endswith(_F12[:length])), b"")
        data = data.removesuffix(self._pending)
        while data:
            if self.line is None:
                keys, opened, data = data.partition(_F12)
                if keys:
                    events.append(keys)
                self.line = b"" if opened else None
            else:
                key = _KEY.match(data).group()  # type: ignore[union-attr]
                data = data[len(key) :]
                events += self._edit(self.line, key)
        return events

    def _edit(self, line: bytes, key: bytes) -> list[Command]:
        is_erase = key in (b"\x7f", b"\b")
        if key in (b"\r", b"\n", b"\x03", b"\x1b", _F12) or (is_erase and not line):
            self.line = None
            return [Command(line.decode(errors="replace").strip() if key in b"\r\n" else "")]
        if is_erase:
            self.line = line.decode(errors="ignore")[:-1].encode()
        elif key >= b" " and len(line) < _MAX_LINE_BYTES:
            self.line = line + key
        return []
