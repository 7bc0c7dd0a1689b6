"""The results of commands, code and screenshots. The server's plain responses are in models.py."""

import base64
import codecs
import dataclasses
import functools
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SkipValidation

from ..base.errors import DeskboxError
from .models import FileInfo
from .options import AnyPath, Language
from .responses import ResponseModel

StreamName = Literal["stdout", "stderr"]
ChangeType = Literal["create", "write", "remove", "rename", "chmod"]

MAX_OUTPUT_BYTES = 16 << 20
_MAX_QUOTED_CHARS = 2000


@dataclasses.dataclass(frozen=True)
class Output:
    """A chunk of a command's output. It need not be a whole line."""

    stream: StreamName
    data: bytes
    text: str
    """`data` as UTF-8. A character that is split between two chunks comes with the second."""


@dataclasses.dataclass(frozen=True, repr=False)
class CommandResult:
    command: str
    exit_code: int
    """The exit code: minus the signal's number if a signal killed the command, and -1 after a timeout."""
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    out_of_memory: bool
    truncated: bool
    """Whether a stream lost its middle, being longer than `max_output` or than the box's log of it."""
    process_id: str
    note: str | None
    """What the network policy denied meanwhile, and how to ask for it."""

    @functools.cached_property
    def stdout(self) -> str:
        """The standard output as UTF-8, with U+FFFD for invalid bytes."""
        return self.stdout_bytes.decode(errors="replace")

    @functools.cached_property
    def stderr(self) -> str:
        """The standard error as UTF-8, with U+FFFD for invalid bytes."""
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def check(self) -> Self:
        """Returns this result, or raises CommandError if the command failed."""
        if self.ok:
            return self
        ending = "timed out" if self.timed_out else f"exited with {self.exit_code}"
        memory = ", out of memory" if self.out_of_memory else ""
        tail = (self.stderr.strip() or self.stdout.strip())[-_MAX_QUOTED_CHARS:]
        lines = f"{self.command[:200]!r} {ending}{memory}.", tail, self.note
        error = CommandError("command_failed", "\n".join(filter(None, lines)))
        error.result = self
        raise error

    def __repr__(self) -> str:
        flags = "".join(f", {name}=True" for name in ("timed_out", "out_of_memory", "truncated") if getattr(self, name))
        stdout, stderr = (
            f"…{text[-_MAX_QUOTED_CHARS:]}" if len(text) > _MAX_QUOTED_CHARS else text
            for text in (self.stdout, self.stderr)
        )
        return f"CommandResult(exit_code={self.exit_code}, stdout={stdout!r}, stderr={stderr!r}{flags})"


class CommandError(DeskboxError):
    """A command failed or timed out, and `check` was asked for."""

    result: CommandResult


class Capture:
    """Keeps the head and the tail of one output stream, `max_bytes` in all."""

    def __init__(self, stream: StreamName, max_bytes: int) -> None:
        self.stream = stream
        self.truncated = False
        self._max_bytes = max(0, max_bytes)
        self._data = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> Output:
        self._data += data
        self.truncated |= len(self._data) > self._max_bytes
        if len(self._data) > 2 * self._max_bytes:  # trimming moves the whole tail, so it is done rarely
            self._trim()
        return Output(self.stream, data, self._decoder.decode(data))

    def unfinished(self) -> list[Output]:
        """Returns the last chunk of a stream that ends in the middle of a character."""
        text = self._decoder.decode(b"", final=True)
        return [Output(self.stream, b"", text)] if text else []

    def value(self) -> bytes:
        self._trim()
        return bytes(self._data)

    def _trim(self) -> None:
        head = self._max_bytes // 2
        del self._data[head : head + max(0, len(self._data) - self._max_bytes)]


@dataclasses.dataclass(frozen=True)
class Image:
    """An encoded image. A notebook displays it."""

    data: bytes = dataclasses.field(repr=False)
    media_type: str

    @property
    def base64(self) -> str:
        """The image in base64, as models' APIs take it."""
        return base64.b64encode(self.data).decode()

    def save(self, path: AnyPath) -> None:
        Path(path).write_bytes(self.data)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {self.media_type: self.base64}


@dataclasses.dataclass(frozen=True)
class PageImage(Image):
    next_offset: int | None
    """Set if the page continues below the image. Pass it as `offset` for the next part."""


@dataclasses.dataclass(frozen=True)
class DevTools:
    """A Chrome DevTools Protocol endpoint, as for Playwright's `connect_over_cdp(url, headers=headers)`."""

    url: str
    headers: dict[str, str] = dataclasses.field(repr=False)


class Progress(ResponseModel):
    step: str
    done: int = 0
    total: int | None = None
    """The step's size in bytes, if it is known."""


class FileChange(ResponseModel):
    type: ChangeType
    path: str
    """The path, relative to the watched folder."""
    entry: FileInfo | None = None


class Table(ResponseModel):
    """A table that code produced, such as a pandas DataFrame."""

    columns: list[str]
    index: list[Any]
    rows: list[list[Any]]
    total_rows: int
    """The number of rows in the whole table, which is more than `rows` holds if it was truncated."""


class CodeResult(ResponseModel):
    """A value or a display that code produced, in each format that it has. `png`, `jpeg` and `pdf` are base64."""

    is_main: bool = False
    """Whether this is the value of the last expression."""
    text: str | None = None
    html: str | None = Field(default=None, repr=False)
    markdown: str | None = None
    latex: str | None = None
    javascript: str | None = None
    svg: str | None = Field(default=None, repr=False)
    png: str | None = Field(default=None, repr=False)
    jpeg: str | None = Field(default=None, repr=False)
    pdf: str | None = Field(default=None, repr=False)
    data: Any = Field(default=None, alias="json")
    """The value as JSON."""
    table: Table | None = None
    chart: dict[str, Any] | None = None
    """A plot's data."""
    extra: dict[str, Any] = {}
    """Other forms, by media type."""

    @property
    def image(self) -> Image | None:
        """The PNG or JPEG form as an Image, if there is one."""
        encoded = self.png or self.jpeg
        return Image(base64.b64decode(encoded), "image/png" if self.png else "image/jpeg") if encoded else None


class CodeFailure(ResponseModel):
    name: str
    value: str
    traceback: str


class Execution(ResponseModel):
    context: str
    stdout: str
    stderr: str
    results: list[CodeResult]
    error: CodeFailure | None
    """The exception that the code raised. Its name is `Timeout` or `KernelDied` if that is what ended it."""
    execution_count: int | None
    timed_out: bool
    state_lost: bool
    """Whether the context's variables were lost."""
    truncated: bool
    note: str | None

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def text(self) -> str | None:
        """The value of the last expression, as text."""
        return next((result.text for result in self.results if result.is_main), None)

    @property
    def images(self) -> list[Image]:
        return [image for result in self.results if (image := result.image)]

    @property
    def tables(self) -> list[Table]:
        return [result.table for result in self.results if result.table]

    def check(self) -> Self:
        """Returns this result, or raises CodeError if the code raised an exception."""
        if self.error is None:
            return self
        text = f"{self.error.name}: {self.error.value[:_MAX_QUOTED_CHARS]}\n{self.error.traceback[-_MAX_QUOTED_CHARS:]}"
        error = CodeError("code_failed", text.strip())
        error.execution = self
        raise error


class CodeError(DeskboxError):
    """Code in the interpreter raised an exception, and `check` was asked for."""

    execution: Execution


class ContextInfo(ResponseModel):
    """An interpreter context: one process with variables of its own."""

    id: str
    language: SkipValidation[Language]
    cwd: str
    state: SkipValidation[Literal["idle", "busy", "dead"]]
