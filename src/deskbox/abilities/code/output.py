"""A kernel's output during one cell, validated and kept within bounds."""

import base64
import codecs
import contextlib
from typing import Any

import pydantic_core

from ...base.tasks import Changes
from ..budget import MARKER
from ..shell.output import STREAMS, decode
from .models import CodeError, Result, StreamOutput, Table

MAX_STREAM_SIZE = 4 << 20
MAX_RESULTS_SIZE = 32 << 20
"""The limit on all of a cell's results together."""

_TAIL_SIZE = 1 << 20
# Roughly what a piece of output, a result, or an item in JSON takes in memory beyond its text.
_CHUNK_COST, _RESULT_COST, _ITEM_COST = 16, 4096, 32
_MAX_ERROR_LENGTH = 1 << 16
_TEXTS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "application/javascript": "javascript",
    "image/svg+xml": "svg",
}
_BINARIES = {"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf"}


class _Stream:
    def __init__(self) -> None:
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.remaining = MAX_STREAM_SIZE - _TAIL_SIZE
        self.tail = bytearray()
        self.overflow = 0
        """The bytes that arrived after the budget had run out."""


class OutputCollector:
    """Collects one cell's output as it arrives. Past a stream's limit, only its tail is kept, until the cell ends."""

    def __init__(self) -> None:
        self.changes = Changes()
        self.error: CodeError | None = None
        self.truncated = False
        self.left_out = 0
        """Results that were too large, or malformed."""
        self._pending: list[StreamOutput | Result] = []
        self._streams = {name: _Stream() for name in STREAMS}
        self._remaining = MAX_RESULTS_SIZE

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def take(self) -> list[StreamOutput | Result]:
        taken, self._pending = self._pending, []
        return taken

    def add_output(self, name: str, data: bytes) -> None:
        stream = self._streams[name]
        remaining = max(0, stream.remaining)
        stream.remaining -= len(data) + _CHUNK_COST
        if text := stream.decoder.decode(data[:remaining]):
            self._add(StreamOutput(name, text))
        if rest := data[remaining:]:
            stream.overflow += len(rest)
            stream.tail += rest
            del stream.tail[:-_TAIL_SIZE]

    def add_result(self, payload: bytes | None, is_main: bool) -> None:
        """Adds a displayed or returned value. The payload is None if it was too large to read."""
        if payload is not None and (cost := _cost(payload) + _RESULT_COST) <= self._remaining:
            self._remaining -= cost
            with contextlib.suppress(ValueError):
                if isinstance(bundle := pydantic_core.from_json(payload, allow_inf_nan=False), dict):
                    self._add(_result_of(bundle, is_main))
                    return
        self.left_out += 1
        self.truncated = True

    def set_error(self, payload: bytes | None) -> None:
        self.error = CodeError(name="Error", value="The kernel's account of it was too large, or malformed.")
        if payload is not None and _cost(payload) <= MAX_RESULTS_SIZE:
            with contextlib.suppress(ValueError):
                reported = CodeError.model_validate_json(payload)
                value = truncate_middle(reported.value, _MAX_ERROR_LENGTH)
                traceback = truncate_middle(reported.traceback, _MAX_ERROR_LENGTH)
                self.error = CodeError(name=reported.name[:200], value=value, traceback=traceback)

    def close(self) -> None:
        for name, stream in self._streams.items():
            if omitted := stream.overflow - len(stream.tail):
                self.truncated = True
                text = f"\n{MARKER}\n[{omitted} bytes left out.]\n{decode(bytes(stream.tail))}"
            else:
                text = stream.decoder.decode(bytes(stream.tail), final=True)
            if text:
                self._add(StreamOutput(name, text))

    def _add(self, item: StreamOutput | Result) -> None:
        self._pending.append(item)
        self.changes.notify()


def truncate_middle(text: str, characters: int) -> str:
    """Returns the text, or its head and tail if it is longer than `characters`."""
    if len(text) <= characters:
        return text
    half = max(1, characters // 2)
    return f"{text[:half]}\n{MARKER}\n[{len(text) - 2 * half} characters left out.]\n{text[-half:]}"


def _cost(payload: bytes) -> int:
    return len(payload) + _ITEM_COST * sum(map(payload.count, (b",", b"[", b"{")))


def _result_of(bundle: dict[str, Any], is_main: bool) -> Result:
    """Converts a MIME bundle to a result. Data that does not match its media type goes into `extra`."""
    result = Result(is_main=is_main)
    for media_type, data in bundle.items():
        try:
            if media_type in _TEXTS and isinstance(data, str):
                setattr(result, _TEXTS[media_type], data)
            elif media_type in _BINARIES and isinstance(data, str):
                encoded = data.replace("\n", "")
                base64.b64decode(encoded, validate=True)
                setattr(result, _BINARIES[media_type], encoded)
            elif media_type == "application/json":
                result.as_json = data
            elif media_type == "application/vnd.deskbox.table+json":
                result.table = _table_of(data)
            elif media_type == "application/vnd.deskbox.chart+json" and isinstance(data, dict):
                result.chart = data
            else:
                result.extra[media_type] = data
        except ValueError:
            result.extra[media_type] = data
    return result


def _table_of(data: object) -> Table:
    table = Table.model_validate(data)
    if len(table.index) != len(table.rows) or any(len(row) != len(table.columns) for row in table.rows):
        raise ValueError
    return table
