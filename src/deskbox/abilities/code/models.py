"""The code interpreter's requests and results."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import ConfigDict, Field

from ...state.spec import Documented

Language = Literal["python", "javascript", "typescript", "bash"]
LANGUAGES: tuple[Language, ...] = get_args(Language)
State = Literal["idle", "busy", "dead"]

# It is part of a process's id, which has 64 characters.
ID_PATTERN = "[A-Za-z0-9_-]{1,30}"
ContextId = Annotated[str, Field(pattern=f"^{ID_PATTERN}$")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    code: str
    language: Language | None = None
    context: str | None = None
    """The context's id. Default: the context named after the language, which is created on first use."""
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Environment variables for this cell alone."""
    timeout: float | None = None


class Context(Documented):
    id: str
    language: Language
    cwd: str
    """The directory in which the context's kernel starts."""
    state: State
    """A dead context gets a new kernel with its next cell."""


@dataclasses.dataclass(frozen=True)
class StreamOutput:
    stream: str
    data: str


class Table(Documented):
    columns: list[str]
    index: list[Any]
    rows: list[list[Any]]
    """The rows that hold the first 100,000 cells."""
    total_rows: int


class Result(Documented):
    """One value, in each format that it has. It is untrusted: show HTML and SVG only in a sandbox."""

    is_main: bool = False
    """Whether this is the value of the cell's last expression, rather than something that it displayed."""
    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    latex: str | None = None
    javascript: str | None = None
    svg: str | None = None
    png: str | None = None
    """A PNG image in base64. `jpeg` and `pdf` are in base64 too."""
    jpeg: str | None = None
    pdf: str | None = None
    as_json: Any = Field(default=None, alias="json")
    table: Table | None = None
    """The contents of a pandas data frame."""
    chart: dict[str, Any] | None = None
    """The numbers behind a Matplotlib figure."""
    extra: dict[str, Any] = {}
    """Any other forms, by media type."""

    model_config = ConfigDict(serialize_by_alias=True)


class CodeError(Documented):
    name: str
    """The exception's class; or Timeout, KernelDied, or ExitStatus in bash."""
    value: str
    traceback: str = ""


class CellSummary(Documented):
    context: str
    execution_count: int | None = None
    timed_out: bool = False
    state_lost: bool = False
    """The context's variables are gone, since this cell or since just before it."""
    truncated: bool = False
    """A stream lost its middle, or results were left out."""
    note: str | None = None
    """What else the caller should know, such as what the network policy denied meanwhile."""


class Execution(CellSummary):
    stdout: str
    stderr: str
    results: list[Result]
    error: CodeError | None
