"""MCP tools: how one is defined and called, helpers for its results, and the named sets of them."""

import base64
import contextlib
import dataclasses
import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_type_hints

import pydantic
from mcp import types
from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel

from ...abilities.budget import Budget
from ...abilities.files.paths import Scope
from ...accounts.accounts import Accounts
from ...auth.calls import CURRENT, Call
from ...auth.principal import Principal
from ...base import json_limits
from ...base.errors import DeskboxError
from ...base.validation import all_problems
from ...box.audit import error_code
from ...box.box import Box
from ...manager.manager import BoxManager
from ..http.audit import audit_if_unrecorded
from . import schemas
from .progress import Progress, ReportProgress
from .schemas import Connection, Variant

INVALID_ARGUMENTS = 'validating "arguments": '
"""How the message about invalid arguments begins. Clients match these exact words."""

_Value = TypeVar("_Value")

UnknownToolHandler = Callable[[str], types.CallToolResult]

_DEFAULT_SETS = "core,files,shell,terminal,browser,desktop,previews,snapshots"
_CORE_TOOLS = frozenset({"ReadFile", "WriteFile", "ExecCommand"})


def _from_json(value: object) -> object:
    """Parses a string as JSON, since some clients send an object or a list as its JSON text."""
    if isinstance(value, str):
        json_limits.check_request(value)
        try:
            return json.loads(value) if value.strip() else {}
        except (ValueError, RecursionError):
            raise ValueError("it is not valid JSON") from None
    return value


def _as_list(value: object) -> object:
    """Turns a string into a list: by parsing it if it is a JSON array, and otherwise as the only item."""
    if not isinstance(value, str):
        return value
    return _from_json(value) if len(value) > 1 and value.startswith("[") else [value] if value else []


AcceptJsonText, AcceptSingleItem = BeforeValidator(_from_json), BeforeValidator(_as_list)


class ToolModel(BaseModel):
    """The base of tools' arguments and structured results. Fields are camelCase on the wire."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class InBox(ToolModel):
    box: str | None = None


@dataclasses.dataclass(frozen=True)
class Caller:
    boxes: BoxManager
    principal: Principal
    """It is never the owner, whatever the client's token: a model is driving."""
    tools: dict[str, "Tool"]
    accounts: Accounts
    url: str
    """The server's base URL as this caller sees it, for building links."""
    progress: Progress | None = None
    """Set for one call, if its client asked for progress notifications."""

    @property
    def max_output_chars(self) -> int:
        return self.boxes.settings.max_output_chars

    @property
    def budget(self) -> Budget:
        return Budget.of(self.max_output_chars)

    def box(self, reference: str | None) -> Box:
        return self.boxes.get(self.principal, reference)

    async def scope(self, reference: str | None) -> Scope:
        box, rule = self.box(reference), self.boxes.settings.file_scope
        # In an isolated box a command reaches every path anyway, and what is protected is so for both.
        is_whole_box = rule == "box" or (
            rule == "auto" and self.tools.keys() != _CORE_TOOLS and (await box.runtime()).capabilities.isolated
        )
        return await Scope.of(box, confined=not is_whole_box)


ToolResult = str | types.CallToolResult
"""What a handler returns. A string is a result of one text block."""
Handler = Callable[[Caller, Any], Awaitable[ToolResult]]


@dataclasses.dataclass(frozen=True)
class Tool:
    definition: types.Tool
    arguments: type[BaseModel]
    handler: Handler
    format_error: Callable[[DeskboxError], types.CallToolResult]
    variant: Callable[[Connection], Variant | None] | None = None
    is_native: bool = False
    """False for another product's tool, whose result has a fixed format and so is never cut."""

    def offered_on(self, connection: Connection) -> "Tool":
        """Returns the tool without the arguments and actions that cannot work on that connection."""
        definition = self.definition
        if variant := self.variant and self.variant(connection):
            definition = variant.applied_to(definition)
        if connection.one_box:
            definition = Variant(without_arguments=["box"]).applied_to(definition)
        return dataclasses.replace(self, definition=definition)

    async def call(
        self, caller: Caller, values: dict[str, Any], report_progress: ReportProgress | None = None
    ) -> types.CallToolResult:
        """Runs the tool. Its result, or its error, ends with any news of a restart and any note that a person left."""
        call = Call(caller.principal, "mcp")
        if progress := report_progress and Progress(self.definition.name, report_progress):
            caller = dataclasses.replace(caller, progress=progress)
        try:
            with progress.reporting() if progress else contextlib.nullcontext():
                result = await self._run(caller, call, values)
        except DeskboxError as error:
            result = self.format_error(error)
        if note := " ".join(filter(None, (caller.boxes.deliver_announcement(call), caller.boxes.deliver_note(call)))):
            result.content.append(types.TextContent(text=f"[{note}]"))
            if result.structured_content is not None:  # some clients show a model nothing else
                result.structured_content["note"] = "\n".join(
                    filter(None, [result.structured_content.get("note"), note])
                )
        return result

    async def _run(self, caller: Caller, call: Call, values: dict[str, Any]) -> types.CallToolResult:
        """Validates the arguments and runs the handler, counting and auditing the call."""
        # Clients that must send every property send null for those they mean to leave out.
        given = {name: value for name, value in values.items() if value is not None}
        with validating_arguments():
            arguments = self.arguments.model_validate(given)
        code, reset_token = None, CURRENT.set(call)
        try:
            with caller.boxes.open_calls.tracking(call):
                returned = await self.handler(caller, arguments)
            if self.is_native and isinstance(returned, str):
                returned = _within_limits(returned, caller.budget)
            result = text_result(returned) if isinstance(returned, str) else returned
            code = (result.meta or {}).get("deskbox/code")  # some tools return their errors instead of raising them
            return result
        except BaseException as error:
            code = error_code(error)
            raise
        finally:
            caller.boxes.metrics.tool_calls.labels(self.definition.name, code or "ok").inc()
            if not (self.definition.annotations and self.definition.annotations.read_only_hint):
                audit_if_unrecorded(caller.boxes.timeline, call, self.definition.name, code)
            CURRENT.reset(reset_token)


def _within_limits(text: str, budget: Budget) -> str:
    """Cuts a text that a client would cut or drop unasked. This margin is beyond the one that tools may use."""
    return budget.with_margin().with_margin().abridge(text, "Ask for less at a time.")


@contextlib.contextmanager
def validating_arguments() -> Iterator[None]:
    """Reports a validation error in its block as the tool's invalid arguments."""
    try:
        yield
    except pydantic.ValidationError as error:
        raise DeskboxError("invalid_request", INVALID_ARGUMENTS + all_problems(error)) from None


def tool(
    name: str,
    *,
    read_only: bool,
    result: type[BaseModel] | None = None,
    open_world: bool = False,
    variant: Callable[[Connection], Variant | None] | None = None,
) -> Callable[[Handler], Tool]:
    """Makes a function a tool. Its docstring is the description, and the type of its `args` gives the input schema."""

    def define(handler: Handler) -> Tool:
        arguments: type[BaseModel] = get_type_hints(handler)["args"]
        definition = types.Tool(
            name=name,
            description=" ".join(inspect.cleandoc(handler.__doc__ or "").split()),
            input_schema=schemas.input_schema(arguments),
            output_schema=schemas.output_schema(result) if result else None,
            # An open world is the protocol's default, and the tool list must stay short.
            annotations=types.ToolAnnotations(read_only_hint=read_only, open_world_hint=None if open_world else False),
        )
        return Tool(
            definition, arguments, handler, error_result, variant, is_native=".compat." not in handler.__module__
        )

    return define


def text_result(text: str, structured: BaseModel | None = None) -> types.CallToolResult:
    content = structured and structured.model_dump(exclude_none=True)
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=content)


def image_content(data: bytes, media_type: str = "image/png") -> types.ImageContent:
    return types.ImageContent(data=base64.b64encode(data).decode(), mime_type=media_type)


def required(value: _Value | None, name: str) -> _Value:
    """Returns the value of an argument that only some of a tool's actions require, or raises if it is missing."""
    if value is None:
        raise DeskboxError("invalid_request", f"This action needs {name}.")
    return value


def error_result(error: DeskboxError) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=error.message)]
    return types.CallToolResult(content=content, is_error=True, _meta={"deskbox/code": error.code})


class Catalog:
    """Every tool set, by the name with which a client chooses it in `?tools=`."""

    def __init__(
        self, sets: Mapping[str, Sequence[Tool]], unknown_tool_handlers: Mapping[str, UnknownToolHandler]
    ) -> None:
        self.sets = sets
        self.unknown_tool_handlers = unknown_tool_handlers
        """By server name: what to return for an unknown tool, instead of the protocol's error."""
        self.choose = functools.lru_cache(64)(self._choose)

    def _choose(self, sets: str, *, one_box: bool) -> dict[str, Tool]:
        """Returns the tools of these comma-separated sets by name, or with no sets the default tools."""
        # The default list has room for one more set, and a caller with a single box has no boxes to manage.
        names = [name.strip() for name in (sets or f"{_DEFAULT_SETS},{'code' if one_box else 'boxes'}").split(",")]
        if unknown := [name for name in names if name not in self.sets]:
            message = f"There is no tool set {unknown[0][:40]!r}. Choose from: {', '.join(self.sets)}."
            raise DeskboxError("invalid_request", message)
        chosen: dict[str, tuple[str, Tool]] = {}
        for name in names:
            for tool in self.sets[name]:
                first_set, first_tool = chosen.setdefault(tool.definition.name, (name, tool))
                if first_tool is not tool:
                    both = " and ".join(sorted((first_set, name)))
                    raise DeskboxError("invalid_request", f"{both} have tools of one name. Choose one.")
        connection = Connection(one_box, chosen.keys())
        return {name: tool.offered_on(connection) for name, (_, tool) in chosen.items()}


def with_note(text: str, note: str | None) -> str:
    return f"{text}\nnote: {note}" if note else text
