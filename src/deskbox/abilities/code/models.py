"""What goes into the interpreter, and what comes out."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

Language = Literal["python", "javascript", "typescript", "bash"]
LANGUAGES: tuple[Language, ...] = get_args(Language)
State = Literal["idle", "busy", "dead"]

# It is part of a process's id, which has 64 characters.
ID_PATTERN = "[A-Za-z0-9_-]{1,30}"
ContextId = Annotated[str, Field(pattern=f"^{ID_PATTERN}$")]


class _Shape(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    code: str
    language: Language | None = None
    context: str | None = None
    """Default: the one that is named after the language, which is made on first use."""
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For this cell alone."""
    timeout: float | None = None


class Context(_Shape):
    id: str
    language: Language
    cwd: str
    """Where its kernel starts."""
    state: State
    """A dead one gets a new kernel with its next cell."""


@dataclasses.dataclass(frozen=True)
class Printed:
    stream: str
    data: str


class Table(_Shape):
    columns: list[str]
    index: list[Any]
    rows: list[list[Any]]
    """The first 100,000 cells' worth."""
    total_rows: int


class Result(_Shape):
    """One value, in each form that it has. All of it is the box's word: show HTML and SVG only in a sandbox."""

    is_main: bool = False
    """It is the value of the last expression, and not something that was displayed."""
    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    latex: str | None = None
    javascript: str | None = None
    svg: str | None = None
    png: str | None = None
    """In base64, as are `jpeg` and `pdf`."""
    jpeg: str | None = None
    pdf: str | None = None
    as_json: Any = Field(default=None, alias="json")
    table: Table | None = None
    """Of a pandas data frame."""
    chart: dict[str, Any] | None = None
    """The numbers behind a Matplotlib figure."""
    extra: dict[str, Any] = {}
    """Any other forms, by media type."""

    model_config = ConfigDict(serialize_by_alias=True)


class CodeError(_Shape):
    name: str
    """The exception's class; or Timeout, KernelDied, or ExitStatus in bash."""
    value: str
    traceback: str = ""


class Ending(_Shape):
    context: str
    execution_count: int | None = None
    timed_out: bool = False
    state_lost: bool = False
    """The context's variables are gone, since this cell or since just before it."""
    truncated: bool = False
    """A stream lost its middle, or results were left out."""
    note: str | None = None
    """What else the caller should know, such as what the network policy denied meanwhile."""


class Execution(Ending):
    stdout: str
    stderr: str
    results: list[Result]
    error: CodeError | None
