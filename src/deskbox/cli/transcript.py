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
    """Makes running text printable.

    It works by single characters, so no escape sequence can slip through in two chunks.
    """
    return "".join(
        character
        if character in _ALLOWED_CHARACTERS or unicodedata.category(character) == "Zs"
        else printable(character)
        for character in text.replace("\r", "")
    )


def _truncate(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


class Transcript:
    """Prints a conversation's events as they happen. With `show_text` false, the model's text is left out."""

    def __init__(self, *, show_text: bool) -> None:
        self._show_text = show_text
        self._is_mid_line = False

    def on_text(self, text: str) -> None:
        if self._show_text and text:
            print(
                _printable_prose(text).encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding),
                end="",
                flush=True,
            )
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
