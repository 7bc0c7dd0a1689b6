"""The code interpreter: contexts that keep their variables, each with a kernel in the box."""

from .interpreter import Interpreter
from .models import LANGUAGES, Cell, CodeError, Context, ContextId, Ending, Execution, Language, Printed, Result
from .output import within
from .runs import Run

__all__ = [
    "LANGUAGES",
    "Cell",
    "CodeError",
    "Context",
    "ContextId",
    "Ending",
    "Execution",
    "Interpreter",
    "Language",
    "Printed",
    "Result",
    "Run",
    "within",
]
