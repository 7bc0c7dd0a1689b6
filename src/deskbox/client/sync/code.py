# Generated from ../aio/code.py by scripts/generate_sdk.py. Do not edit.
"""The code interpreter."""

from collections.abc import Callable, Mapping
from typing import Any

from ..exceptions import error_of, specific
from ..http import lost
from ..options import AnyPath, Language
from ..primitives import notify
from ..responses import read_as
from ..results import CodeResult, ContextInfo, Execution
from .resource import NULL, SLOW, Part

_CODE_SECONDS = 60


class Code(Part):
    """Code whose variables last from one run to the next. Each language has a context that is named after it."""

    def run(
        self,
        code: str,
        *,
        language: Language | None = None,
        context: str | ContextInfo | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = _CODE_SECONDS,
        check: bool = False,
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        on_result: Callable[[CodeResult], object] | None = None,
    ) -> Execution:
        """Runs Python, unless `language` or `context` says otherwise. Interrupting the call interrupts the code.

        Code that raises or times out is a result; with `check` it raises CodeError.
        """
        fields: dict[str, Any] = {"code": code, "language": language, "context": _id(context), "env": env}
        fields |= {"timeout": NULL, "_wait": None} if timeout is None else {"timeout": timeout, "_wait": timeout + SLOW}
        if on_stdout or on_stderr or on_result:
            execution = self._streamed(fields, {"stdout": on_stdout, "stderr": on_stderr}, on_result)
        else:
            execution = self._one(Execution, "POST …/code/run", **fields)
        return execution.check() if check else execution

    def _streamed(
        self,
        fields: dict[str, Any],
        on_text: Mapping[str, Callable[[str], object] | None],
        on_result: Callable[[CodeResult], object] | None,
    ) -> Execution:
        texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
        results, error, end = [], None, None
        with self._open("POST …/code/stream", **fields) as response:
            for event in response.events():
                match event["type"]:
                    case "stdout" | "stderr":
                        texts[event["type"]].append(event["data"])
                        notify(on_text[event["type"]], event["data"])
                    case "result":
                        results.append(read_as(CodeResult, event["result"]))
                        notify(on_result, results[-1])
                    case "exception":
                        error = event["error"]
                    case "end":
                        end = event
                    case "error":
                        raise error_of(event["code"], event["detail"])
        if end is None:
            raise specific(lost(EOFError()))
        printed = {name: "".join(pieces) for name, pieces in texts.items()}
        return read_as(Execution, end | printed | {"results": results, "error": error})

    def create_context(
        self,
        language: Language = "python",
        *,
        name: str | None = None,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> ContextInfo:
        """Another interpreter, with variables of its own. `name` becomes its id."""
        return self._one(ContextInfo, "POST …/code/contexts", language=language, id=name, cwd=cwd, env=env, _wait=SLOW)

    def contexts(self) -> list[ContextInfo]:
        return self._many(ContextInfo, "contexts", "GET …/code/contexts")

    def interrupt(self, context: str | ContextInfo = "python") -> None:
        """As Ctrl+C does. Its variables stay."""
        self._json("POST …/code/contexts/{context}/interrupt", context=_id(context))

    def restart(self, context: str | ContextInfo = "python") -> None:
        """Its variables go."""
        self._json("POST …/code/contexts/{context}/restart", context=_id(context), _wait=SLOW)

    def delete_context(self, context: str | ContextInfo) -> None:
        self._json("DELETE …/code/contexts/{context}", context=_id(context))


def _id(context: str | ContextInfo | None) -> str | None:
    return context.id if isinstance(context, ContextInfo) else context
