"""Tools' JSON schemas: flat enough for every client, and with only what a connection can use."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from mcp import types
from pydantic import BaseModel

_KEYWORDS = ("type", "description", "enum", "default", "required")


@dataclasses.dataclass(frozen=True)
class Connection:
    """What a client has, which decides what its tools offer."""

    one_box: bool
    tools: Collection[str]


@dataclasses.dataclass(frozen=True)
class Variant:
    """How a tool's definition differs on a connection. Calls are still validated against the whole tool."""

    without_arguments: Collection[str] = ()
    without_actions: Collection[str] = ()
    description: str | None = None
    argument_descriptions: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def applied_to(self, definition: types.Tool) -> types.Tool:
        properties = {
            name: dict(part)
            for name, part in definition.input_schema["properties"].items()
            if name not in self.without_arguments
        }
        for name, text in self.argument_descriptions.items():
            properties[name]["description"] = text
        if self.without_actions:
            actions = properties["action"]["enum"]
            properties["action"]["enum"] = [action for action in actions if action not in self.without_actions]
        schema = definition.input_schema | {"properties": properties}
        description = self.description or definition.description
        return definition.model_copy(update={"input_schema": schema, "description": description})


def input_schema(arguments: type[BaseModel]) -> dict[str, Any]:
    schema = arguments.model_json_schema()
    return _flatten(schema, schema.get("$defs", {}))


def output_schema(result: type[BaseModel]) -> dict[str, Any]:
    """Returns the schema of a structured result. It stays open, as a note may be added to any result."""
    schema = input_schema(result)
    del schema["additionalProperties"]
    return schema


def _flatten(schema: dict[str, Any], definitions: Mapping[str, Any]) -> dict[str, Any]:
    """Simplifies a JSON schema to one type for each property, and the keywords that all clients know."""
    # The server still checks the bounds.
    if "anyOf" in schema:
        (only,) = (choice for choice in schema["anyOf"] if choice.get("type") != "null")
        schema = only | schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    flat = {keyword: schema[keyword] for keyword in _KEYWORDS if schema.get(keyword) not in (None, {}, [], "")}
    if flat.get("default") == 0:  # zero and false are implied, and the tool list must stay short
        del flat["default"]
    if "properties" in schema:
        flat.pop("description", None)
        flat["properties"] = {name: _flatten(part, definitions) for name, part in schema["properties"].items()}
    for keyword in ("items", "additionalProperties"):
        if keyword in schema:
            part = schema[keyword]
            flat[keyword] = _flatten(part, definitions) if isinstance(part, dict) else part
    return flat
