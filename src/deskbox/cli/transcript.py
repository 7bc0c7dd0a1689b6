"""Showing an agent at work: the model's text on stdout, and its tool calls on stderr."""

import json
import shutil
import sys
import unicodedata
from typing import Any

from .output import printable

_MAX_RESULT_LINES = 6
_MAX_CALL_CHARS = 400
# Line breaks and tabs, and the joiners that emoji and several scripts are written with.
_ALLOWED_CHARACTERS = "\n\t\u200c\u200d"


def _printable_prose(text: str) -> str:
    """Makes prose printable character by character, so that no escape sequence slips through in two chunks."""
    return "".join(
        char if char in _ALLOWED_CHARACTERS or unicodedata.category(char) == "Zs" else printable(char)
        for char in text.replace("\r", "")
    )


def _truncate(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


class Transcript:
    def __init__(self, *, show_text: bool) -> None:
        self._show_text = show_text
        self._is_mid_line = False

    def on_text(self, text: str) -> None:
        if self._show_text and text:
            encoding = sys.stdout.encoding
            print(_printable_prose(text).encode(encoding, "replace").decode(encoding), end="", flush=True)
            self._is_mid_line = not text.endswith("\n")

    def on_tool_call(self, tool: str, arguments: dict[str, Any]) -> None:
        shown = " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
        self.status(printable(_truncate(f"* {tool} {shown}", _MAX_CALL_CHARS)))

    def on_tool_result(self, text: str) -> None:
        lines, width = text.strip().splitlines(), max(40, shutil.get_terminal_size().columns - 4)
        if (hidden := len(lines) - _MAX_RESULT_LINES) > 1:
            lines[_MAX_RESULT_LINES:] = [f"({hidden} more lines)"]
        for line in lines:
            self.status(f"  | {_truncate(line.expandtabs(), width)}")

    def status(self, text: str) -> None:
        """Prints a line to stderr, after ending the model's unfinished line."""
        self.end_line()
        print(_printable_prose(text), file=sys.stderr, flush=True)

    def end_line(self) -> None:
        if self._is_mid_line:
            self._is_mid_line = False
            print(flush=True)
