"""How much text one result may hold, measured as MCP clients measure it before they cut or drop it.

Codex keeps 40,000 bytes of a result's JSON, Gemini CLI 40,000 characters, Claude Code 50,000 characters, and opencode
51,200 bytes and 2,000 lines. Bytes of JSON are never fewer than any of the others, so they and lines are what count.
"""

import dataclasses
from collections.abc import Sequence
from typing import Self

from ..base.json_size import json_size, start_within

MARKER = "... output truncated ..."

_MAX_LINES = 1900
_MARGIN_BYTES, _MARGIN_LINES = 3000, 30
_MAX_SIZE_SENT_TWICE = 18_000
# Whoever sets a size beyond a client's own limit does not use that client.
_CODEX_LIMIT, _OPENCODE_LIMIT = 40_000, 51_200


@dataclasses.dataclass(frozen=True)
class Budget:
    size: int
    """In bytes of JSON."""
    lines: int
    """In line breaks."""

    @classmethod
    def of(cls, size: int) -> Self:
        return cls(size, _MAX_LINES if size <= _OPENCODE_LIMIT else size)

    @property
    def is_overdrawn(self) -> bool:
        return self.size < 0 or self.lines < 0

    def fits(self, text: str) -> bool:
        return len(text) <= self.size and text.count("\n") <= self.lines and json_size(text) <= self.size

    def less(self, text: str) -> "Budget":
        """Returns what is left after `text`."""
        return Budget(self.size - json_size(text), self.lines - text.count("\n"))

    def with_margin(self) -> "Budget":
        """Returns the budget of a whole result, which has headings, markers and notes around its output."""
        return Budget(self.size + _MARGIN_BYTES, self.lines + _MARGIN_LINES)

    def sent_twice(self) -> "Budget":
        """Returns the budget for text that is also in the structured content. Codex shows a model both copies."""
        return Budget(min(self.size, _MAX_SIZE_SENT_TWICE), self.lines) if self.size <= _CODEX_LIMIT else self

    def half(self) -> "Budget":
        return Budget(self.size // 2, self.lines // 2)

    def shared_by(self, texts: Sequence[str]) -> list["Budget"]:
        """Returns each text's share. What a short one leaves over goes to the longer ones."""
        sizes = _shares(self.size, [json_size(text[: self.size + 1]) for text in texts])
        lines = _shares(self.lines, [text.count("\n") for text in texts])
        return [Budget(*share) for share in zip(sizes, lines, strict=True)]

    def start_of(self, text: str) -> str:
        """Returns the longest start of `text` that fits."""
        start = start_within(text[: self.size], self.size)
        if start.count("\n") <= self.lines:
            return start
        return start[: len(start) - len(start.split("\n", self.lines)[-1])]

    def end_of(self, text: str) -> str:
        return self.start_of(text[: -self.size - 1 : -1])[::-1]

    def abridge(self, text: str, hint: str = "") -> str:
        """Returns `text`, or its head and tail around a marker. `hint` says how to get what is left out."""
        if self.fits(text):
            return text
        head, tail = self.half().start_of(text), self.half().end_of(text)
        about = f"{len(text) - len(head) - len(tail)} characters left out. {hint}".strip()
        return f"{head}\n{MARKER}\n[{about}]\n{tail}"


def _shares(total: int, needs: Sequence[int]) -> list[int]:
    shares = [0] * len(needs)
    for done, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        shares[index] = total // (len(needs) - done)
        total -= min(shares[index], needs[index])
    return shares
