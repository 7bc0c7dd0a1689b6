"""What commands, code and screenshots give back. The server's plainer answers are in models.py."""

import base64
import codecs
import dataclasses
import functools
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SkipValidation

from .exceptions import CodeError, CommandError
from .models import FileInfo
from .options import AnyPath, Language
from .responses import Answer

StreamName = Literal["stdout", "stderr"]
ChangeType = Literal["create", "write", "remove", "rename", "chmod"]

MAX_OUTPUT = 16 << 20
_QUOTED = 2000


@dataclasses.dataclass(frozen=True)
class Output:
    """A piece of a command's output. It need not be a whole line."""

    stream: StreamName
    data: bytes
    text: str
    """A character that two pieces share comes with the second."""


@dataclasses.dataclass(frozen=True, repr=False)
class CommandResult:
    command: str
    exit_code: int
    """Minus the signal's number if one killed it, and -1 after a timeout."""
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    out_of_memory: bool
    truncated: bool
    """A stream was longer than `max_output`, or than the box's log of it, and lost its middle."""
    process_id: str
    note: str | None
    """What the network policy denied meanwhile, and how to ask for it."""

    @functools.cached_property
    def stdout(self) -> str:
        """As UTF-8, with U+FFFD for other bytes."""
        return self.stdout_bytes.decode(errors="replace")

    @functools.cached_property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def check(self) -> Self:
        """Raises CommandError unless the command succeeded."""
        if self.ok:
            return self
        ending = "timed out" if self.timed_out else f"exited with {self.exit_code}"
        memory = ", out of memory" if self.out_of_memory else ""
        said = (self.stderr.strip() or self.stdout.strip())[-_QUOTED:]
        lines = f"{self.command[:200]!r} {ending}{memory}.", said, self.note
        error = CommandError("command_failed", "\n".join(filter(None, lines)))
        error.result = self
        raise error

    def __repr__(self) -> str:
        flags = "".join(f", {name}=True" for name in ("timed_out", "out_of_memory", "truncated") if getattr(self, name))
        stdout, stderr = ("…" * (len(text) > _QUOTED) + text[-_QUOTED:] for text in (self.stdout, self.stderr))
        return f"CommandResult(exit_code={self.exit_code}, stdout={stdout!r}, stderr={stderr!r}{flags})"


class Capture:
    """The head and the tail of one stream, `most` bytes in all."""

    def __init__(self, stream: StreamName, most: int) -> None:
        self.stream = stream
        self.truncated = False
        self._most = max(0, most)
        self._kept = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> Output:
        self._kept += data
        self.truncated |= len(self._kept) > self._most
        if len(self._kept) > 2 * self._most:  # trimming moves the whole tail, so it is done seldom
            self._trim()
        return Output(self.stream, data, self._decoder.decode(data))

    def unfinished(self) -> list[Output]:
        """For a stream that ends within a character."""
        text = self._decoder.decode(b"", final=True)
        return [Output(self.stream, b"", text)] if text else []

    def value(self) -> bytes:
        self._trim()
        return bytes(self._kept)

    def _trim(self) -> None:
        head = self._most // 2
        del self._kept[head : head + max(0, len(self._kept) - self._most)]


@dataclasses.dataclass(frozen=True)
class Image:
    """A picture, which a notebook shows."""

    data: bytes = dataclasses.field(repr=False)
    media_type: str

    @property
    def base64(self) -> str:
        """As models' APIs take it."""
        return base64.b64encode(self.data).decode()

    def save(self, path: AnyPath) -> None:
        Path(path).write_bytes(self.data)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {self.media_type: self.base64}


@dataclasses.dataclass(frozen=True)
class PageImage(Image):
    next_offset: int | None
    """Set if the page goes on below. Pass it as `offset`."""


@dataclasses.dataclass(frozen=True)
class DevTools:
    """For Playwright's `connect_over_cdp(url, headers=headers)` and its kin."""

    url: str
    headers: dict[str, str] = dataclasses.field(repr=False)


class Progress(Answer):
    step: str
    done: int = 0
    total: int | None = None
    """In bytes, where it is known."""


class FileChange(Answer):
    type: ChangeType
    path: str
    """From the watched folder."""
    entry: FileInfo | None = None


class Table(Answer):
    columns: list[str]
    index: list[Any]
    rows: list[list[Any]]
    total_rows: int
    """More than `rows` holds if the table was cut."""


class CodeResult(Answer):
    """A value or a display, in each form that it has. `png`, `jpeg` and `pdf` are base64."""

    is_main: bool = False
    """It is the last expression's value."""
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
    """Its JSON form."""
    table: Table | None = None
    chart: dict[str, Any] | None = None
    """A plot's data."""
    extra: dict[str, Any] = {}
    """Other forms, by media type."""

    @property
    def image(self) -> Image | None:
        encoded = self.png or self.jpeg
        return Image(base64.b64decode(encoded), "image/png" if self.png else "image/jpeg") if encoded else None


class CodeFailure(Answer):
    name: str
    value: str
    traceback: str


class Execution(Answer):
    context: str
    stdout: str
    stderr: str
    results: list[CodeResult]
    error: CodeFailure | None
    """What the code raised. Its name is `Timeout` or `KernelDied` if that is what ended it."""
    execution_count: int | None
    timed_out: bool
    state_lost: bool
    """The context's variables are gone."""
    truncated: bool
    note: str | None

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def text(self) -> str | None:
        """The last expression's value."""
        return next((result.text for result in self.results if result.is_main), None)

    @property
    def images(self) -> list[Image]:
        return [image for result in self.results if (image := result.image)]

    @property
    def tables(self) -> list[Table]:
        return [result.table for result in self.results if result.table]

    def check(self) -> Self:
        """Raises CodeError if the code raised."""
        if self.error is None:
            return self
        text = f"{self.error.name}: {self.error.value[:_QUOTED]}\n{self.error.traceback[-_QUOTED:]}"
        error = CodeError("code_failed", text.strip())
        error.execution = self
        raise error


class ContextInfo(Answer):
    id: str
    language: SkipValidation[Language]
    cwd: str
    state: SkipValidation[Literal["idle", "busy", "dead"]]
