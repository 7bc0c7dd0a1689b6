"""The code interpreter in the shapes of `e2b-code-interpreter`."""

import time
from typing import Any

from pydantic import BaseModel

from ...abilities.code import LANGUAGES, Cell, CodeError, Context, Ending, Language, Printed, Result
from ...base.errors import DeskboxError
from ...state.spec import Environment, SystemText, Text
from .errors import lacking

Line = dict[str, Any]

_LANGUAGES: dict[str, Language] = {name: name for name in LANGUAGES}
_LANGUAGES |= {"js": "javascript", "ts": "typescript"}


class Execute(BaseModel):
    code: Text
    context_id: Text | None = None
    language: Text | None = None
    env_vars: Environment | None = None

    def cell(self) -> Cell:
        """It has no timeout: the SDK hangs up when its own has passed."""
        if self.context_id and self.language:
            raise DeskboxError("invalid_request", "Give a context or a language, but not both.")
        language = None if self.context_id else language_of(self.language)
        return Cell(code=self.code, language=language, context=self.context_id, env=self.env_vars or {})


class NewContext(BaseModel):
    language: Text | None = None
    cwd: SystemText | None = None


def language_of(name: str | None) -> Language:
    if found := _LANGUAGES.get((name or "python").strip().lower()):
        return found
    raise lacking(f"the language {str(name)[:40]!r}", f"Use {', '.join(LANGUAGES)}, or run it as a command.")


def context_of(context: Context) -> Line:
    return {"id": context.id, "language": context.language, "cwd": context.cwd}


def line_of(item: Printed | Result) -> Line:
    if isinstance(item, Printed):
        return {"type": item.stream, "text": item.data, "timestamp": time.time_ns()}
    line = item.model_dump(exclude={"is_main", "table"}) | {"type": "result", "is_main_result": item.is_main}
    # Its users expect a string's value, not its repr.
    if item.text and len(item.text) > 1 and item.text[0] == item.text[-1] and item.text[0] in "'\"":
        line["text"] = item.text[1:-1]
    if table := item.table:
        line["data"] = {name: [row[at] for row in table.rows] for at, name in enumerate(table.columns)}
    return line


def last_lines(error: CodeError | None, ending: Ending) -> list[Line]:
    lines = [line_of(Printed("stderr", f"[{ending.note}]\n"))] if ending.note else []
    if error:
        lines.append({"type": "error", **error.model_dump()})
    if ending.execution_count is not None:
        lines.append({"type": "number_of_executions", "execution_count": ending.execution_count})
    return [*lines, {"type": "end_of_execution"}]


def failure_of(error: DeskboxError) -> Line:
    return {"type": "error", "name": error.code, "value": error.message, "traceback": ""}
