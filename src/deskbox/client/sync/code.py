# Generated from ../aio/code.py by scripts/generate_sdk.py. Do not edit.
"""The code interpreter."""

from collections.abc import Callable, Mapping
from typing import Any

from ..options import AnyPath, Language
from ..primitives import notify
from ..responses import parse_response
from ..results import CodeResult, ContextInfo, Execution
from .connection import stream_ended_early
from .resource import NULL, SLOW_CALL_TIMEOUT, Resource

_DEFAULT_TIMEOUT = 60


class Code(Resource):
    """A code interpreter, whose variables last from one run to the next.

    Each language has a default context that is named after it.
    """

    def run(
        self,
        code: str,
        *,
        language: Language | None = None,
        context: str | ContextInfo | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = _DEFAULT_TIMEOUT,
        check: bool = False,
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        on_result: Callable[[CodeResult], object] | None = None,
    ) -> Execution:
        """Runs code: Python, unless `language` or `context` says otherwise. Interrupting the call interrupts the code.

        Code that raises an exception or times out is returned as a result, unless `check` is set: then it raises
        CodeError. The `on_` callbacks receive output and results as they come.
        """
        fields: dict[str, Any] = {"code": code, "language": language, "context": _context_id(context), "env": env}
        fields |= (
            {"timeout": NULL, "_wait": None}
            if timeout is None
            else {"timeout": timeout, "_wait": timeout + SLOW_CALL_TIMEOUT}
        )
        if on_stdout or on_stderr or on_result:
            execution = self._run_streaming(fields, {"stdout": on_stdout, "stderr": on_stderr}, on_result)
        else:
            execution = self._model(Execution, "POST …/code/run", **fields)
        return execution.check() if check else execution

    def _run_streaming(
        self,
        fields: dict[str, Any],
        on_text: Mapping[str, Callable[[str], object] | None],
        on_result: Callable[[CodeResult], object] | None,
    ) -> Execution:
        texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
        results = []
        error = end = None
        with self._open("POST …/code/stream", **fields) as response:
            for event in response.events():
                match event["type"]:
                    case "stdout" | "stderr":
                        texts[event["type"]].append(event["data"])
                        notify(on_text[event["type"]], event["data"])
                    case "result":
                        results.append(parse_response(CodeResult, event["result"]))
                        notify(on_result, results[-1])
                    case "exception":
                        error = event["error"]
                    case "end":
                        end = event
        if end is None:
            raise stream_ended_early()
        printed = {name: "".join(parts) for name, parts in texts.items()}
        return parse_response(Execution, end | printed | {"results": results, "error": error})

    def create_context(
        self,
        language: Language = "python",
        *,
        name: str | None = None,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> ContextInfo:
        """Starts another interpreter, with variables of its own. `name` becomes its id."""
        return self._model(
            ContextInfo, "POST …/code/contexts", language=language, id=name, cwd=cwd, env=env, _wait=SLOW_CALL_TIMEOUT
        )

    def contexts(self) -> list[ContextInfo]:
        """Lists the contexts."""
        return self._models(ContextInfo, "contexts", "GET …/code/contexts")

    def interrupt(self, context: str | ContextInfo = "python") -> None:
        """Interrupts the code that a context is running, as Ctrl+C does. Its variables are kept."""
        self._json("POST …/code/contexts/{context}/interrupt", context=_context_id(context))

    def restart(self, context: str | ContextInfo = "python") -> None:
        """Restarts a context. Its variables are lost."""
        self._json("POST …/code/contexts/{context}/restart", context=_context_id(context), _wait=SLOW_CALL_TIMEOUT)

    def delete_context(self, context: str | ContextInfo) -> None:
        """Terminates a context and deletes it."""
        self._json("DELETE …/code/contexts/{context}", context=_context_id(context))


def _context_id(context: str | ContextInfo | None) -> str | None:
    return context.id if isinstance(context, ContextInfo) else context
