"""The code interpreter: contexts that keep their variables, each with a kernel in the box."""

from .interpreter import Interpreter
from .models import (
    LANGUAGES,
    Cell,
    CellSummary,
    CodeError,
    Context,
    ContextId,
    Execution,
    Language,
    Result,
    StreamOutput,
)
from .output import truncate_middle
from .runs import Run

__all__ = [
    "LANGUAGES",
    "Cell",
    "CellSummary",
    "CodeError",
    "Context",
    "ContextId",
    "Execution",
    "Interpreter",
    "Language",
    "Result",
    "Run",
    "StreamOutput",
    "truncate_middle",
]
