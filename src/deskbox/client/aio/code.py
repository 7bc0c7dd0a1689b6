"""The SDK's methods for the code interpreter."""

from collections.abc import Callable, Mapping
from typing import Any

from ..encoding import NULL, id_of, stream_ended_early
from ..options import AnyPath, Language
from ..primitives import async_notify
from ..responses import parse_response
from ..results import CodeResult, ContextInfo, Execution
from .resource import SLOW_CALL_TIMEOUT, AsyncResource

_DEFAULT_TIMEOUT = 60


class AsyncCode(AsyncResource):
    """A code interpreter, whose variables last between runs. Each language has a default context of its own name."""

    async def run(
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
        fields: dict[str, Any] = {"code": code, "language": language, "context": id_of(context), "env": env}
        fields["timeout"] = NULL if timeout is None else timeout
        fields["_wait"] = None if timeout is None else timeout + SLOW_CALL_TIMEOUT
        if on_stdout or on_stderr or on_result:
            execution = await self._run_streaming(fields, {"stdout": on_stdout, "stderr": on_stderr}, on_result)
        else:
            execution = await self._model(Execution, "POST …/code/run", **fields)
        return execution.check() if check else execution

    async def _run_streaming(
        self,
        fields: dict[str, Any],
        on_text: Mapping[str, Callable[[str], object] | None],
        on_result: Callable[[CodeResult], object] | None,
    ) -> Execution:
        texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
        results = []
        error = end = None
        async with self._open("POST …/code/stream", **fields) as response:
            async for event in response.events():
                match event["type"]:
                    case "stdout" | "stderr":
                        texts[event["type"]].append(event["data"])
                        await async_notify(on_text[event["type"]], event["data"])
                    case "result":
                        results.append(parse_response(CodeResult, event["result"]))
                        await async_notify(on_result, results[-1])
                    case "exception":
                        error = event["error"]
                    case "end":
                        end = event
        if end is None:
            raise stream_ended_early()
        printed = {name: "".join(parts) for name, parts in texts.items()}
        return parse_response(Execution, end | printed | {"results": results, "error": error})

    async def create_context(
        self,
        language: Language = "python",
        *,
        name: str | None = None,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> ContextInfo:
        """Starts another interpreter, with variables of its own. `name` becomes its id."""
        return await self._model(
            ContextInfo, "POST …/code/contexts", language=language, id=name, cwd=cwd, env=env, _wait=SLOW_CALL_TIMEOUT
        )

    async def contexts(self) -> list[ContextInfo]:
        return await self._models(ContextInfo, "contexts", "GET …/code/contexts")

    async def interrupt(self, context: str | ContextInfo = "python") -> None:
        """Interrupts the code that a context is running, as Ctrl+C does. Its variables are kept."""
        await self._json("POST …/code/contexts/{context}/interrupt", context=id_of(context))

    async def restart(self, context: str | ContextInfo = "python") -> None:
        """Restarts a context. Its variables are lost."""
        route = "POST …/code/contexts/{context}/restart"
        await self._json(route, context=id_of(context), _wait=SLOW_CALL_TIMEOUT)

    async def delete_context(self, context: str | ContextInfo) -> None:
        await self._json("DELETE …/code/contexts/{context}", context=id_of(context))
