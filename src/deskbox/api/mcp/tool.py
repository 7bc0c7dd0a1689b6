"""What a tool is: arguments in a flat schema that every client accepts, and an answer that is whole in either form."""

import base64
import dataclasses
import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar, get_type_hints

import pydantic
from mcp import types
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from ...abilities.files.paths import Scope
from ...accounts.accounts import Accounts
from ...auth.calls import CURRENT, Call
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.validation import all_problems
from ...box.audit import code_of
from ...box.box import Box
from ...manager.manager import Boxes
from ..http.audit import note_if_silent

INVALID_ARGUMENTS = 'validating "arguments": '
"""How the message about invalid arguments begins. Clients match these exact words."""
_SCHEMA_WORDS = ("type", "description", "enum", "default", "required")

_Value = TypeVar("_Value")


def _from_json(value: object) -> object:
    """Some clients send an object or a list as the text of one."""
    if isinstance(value, str):
        try:
            return json.loads(value) if value.strip() else {}
        except (ValueError, RecursionError):
            raise ValueError("it is not valid JSON") from None
    return value


def _as_list(value: object) -> object:
    """Or one item where a list of them is wanted."""
    if not isinstance(value, str):
        return value
    return _from_json(value) if len(value) > 1 and value.startswith("[") else [value] if value else []


MaybeAsText, MaybeAsList = BeforeValidator(_from_json), BeforeValidator(_as_list)


class Shape(BaseModel):
    """Fields are camelCase on the wire, as ButterBox's are."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class InBox(Shape):
    box: Annotated[str | None, Field(description="Another box.")] = None


@dataclasses.dataclass(frozen=True)
class Caller:
    boxes: Boxes
    principal: Principal
    tools: dict[str, "Tool"]
    accounts: Accounts
    url: str
    """What to put before a route, in a link for this caller."""

    @property
    def agent(self) -> Principal:
        """For what a person can lock agents out of. Whatever its token, an MCP client is not that person."""
        return dataclasses.replace(self.principal, role="agent") if self.principal.role == "owner" else self.principal

    def box(self, reference: str | None) -> Box:
        return self.boxes.get(self.principal, reference)

    async def scope(self, reference: str | None) -> Scope:
        return await Scope.of(self.box(reference), confined=self.boxes.settings.file_scope == "workspace")


Handler = Callable[[Caller, Any], Awaitable[types.CallToolResult]]


@dataclasses.dataclass(frozen=True)
class Tool:
    definition: types.Tool
    arguments: type[BaseModel]
    handler: Handler
    refusal: Callable[[DeskboxError], types.CallToolResult]

    async def call(self, caller: Caller, given: dict[str, Any]) -> types.CallToolResult:
        try:
            # Clients that must send every property send null for those they mean to leave out.
            arguments = self.arguments.model_validate(
                {name: value for name, value in given.items() if value is not None}
            )
        except pydantic.ValidationError as error:
            raise invalid(error) from None
        call, code = Call(caller.principal, "mcp"), None
        before = CURRENT.set(call)
        try:
            result = await self.handler(caller, arguments)
            code = (result.meta or {}).get("deskbox/code")  # another product's tools answer with their failures
            return result
        except BaseException as error:
            code = code_of(error)
            raise
        finally:
            caller.boxes.metrics.tool_calls.labels(self.definition.name, code or "ok").inc()
            if not (self.definition.annotations and self.definition.annotations.read_only_hint):
                note_if_silent(caller.boxes.timeline, call, self.definition.name, code)
            CURRENT.reset(before)


def invalid(error: pydantic.ValidationError) -> DeskboxError:
    return DeskboxError("invalid_request", INVALID_ARGUMENTS + all_problems(error))


def tool(
    name: str, *, reads_only: bool, result: type[BaseModel] | None = None, open_world: bool = False
) -> Callable[[Handler], Tool]:
    """The handler's docstring is the description, and the type of its `args` gives the input schema."""

    def define(handler: Handler) -> Tool:
        arguments: type[BaseModel] = get_type_hints(handler)["args"]
        definition = types.Tool(
            name=name,
            description=" ".join(inspect.cleandoc(handler.__doc__ or "").split()),
            input_schema=_flat(arguments.model_json_schema()),
            output_schema=_flat(result.model_json_schema()) if result else None,
            annotations=types.ToolAnnotations(read_only_hint=reads_only, open_world_hint=open_world),
        )
        return Tool(definition, arguments, handler, failure)

    return define


def answer(text: str, structured: BaseModel | None = None) -> types.CallToolResult:
    content = structured and structured.model_dump(exclude_none=True)
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=content)


def image(data: bytes, media_type: str = "image/png") -> types.ImageContent:
    return types.ImageContent(data=base64.b64encode(data).decode(), mime_type=media_type)


def needed(value: _Value | None, name: str) -> _Value:
    """For an argument that only some of a tool's actions take."""
    if value is None:
        raise DeskboxError("invalid_request", f"This action needs {name}.")
    return value


def failure(error: DeskboxError) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=error.message)]
    return types.CallToolResult(content=content, is_error=True, _meta={"deskbox/code": error.code})


def _flat(schema: dict[str, Any]) -> dict[str, Any]:
    """One type for each property, and only the words that all clients know. The server checks the bounds."""
    if "anyOf" in schema:
        (only,) = (choice for choice in schema["anyOf"] if choice["type"] != "null")
        schema = only | schema
    flat = {word: schema[word] for word in _SCHEMA_WORDS if schema.get(word) not in (None, {}, [], "")}
    if flat.get("default") is False:  # it goes without saying, and the list is short of room
        del flat["default"]
    if "properties" in schema:
        flat.pop("description", None)
        flat["properties"] = {name: _flat(part) for name, part in schema["properties"].items()}
    for word in ("items", "additionalProperties"):
        if word in schema:
            flat[word] = _flat(schema[word]) if isinstance(schema[word], dict) else schema[word]
    return flat
