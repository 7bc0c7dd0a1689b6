"""Tools' input schemas, and the validation of their arguments."""

import asyncio
from typing import Annotated, Literal
from unittest import mock

import pytest
from pydantic import Field

from deskbox.abilities.budget import Budget
from deskbox.api.mcp.tool import AcceptJsonText, AcceptSingleItem, ToolModel, text_result, tool
from deskbox.auth.calls import OpenCalls

BOXES = mock.Mock(open_calls=OpenCalls(), deliver_note=lambda call: None, deliver_announcement=lambda call: None)
CALLER = mock.Mock(budget=Budget.of(30_000), boxes=BOXES)


class Arguments(ToolModel):
    """This is not for the model to read."""

    file_name: str
    """Which file."""
    mode: Literal["a", "b"] | None = None
    count: int = Field(3, ge=1)
    force: bool = False
    keys: Annotated[list[str], AcceptSingleItem] = []
    env: Annotated[dict[str, str], AcceptJsonText] = {}


@tool("Echo", read_only=True)
async def echo(caller, args: Arguments):
    """Return the
    arguments."""
    return text_result("done", args)


def call(**arguments):
    return asyncio.run(echo.call(CALLER, {"fileName": "a", **arguments})).structured_content


def test_the_definition_has_a_one_line_description_and_a_flat_schema():
    assert echo.definition.description == "Return the arguments."
    assert echo.definition.input_schema == {
        "type": "object",
        "required": ["fileName"],
        "additionalProperties": False,
        "properties": {
            "fileName": {"type": "string", "description": "Which file."},
            "mode": {"type": "string", "enum": ["a", "b"]},
            "count": {"type": "integer", "default": 3},
            "force": {"type": "boolean"},
            "keys": {"type": "array", "items": {"type": "string"}},
            "env": {"type": "object", "additionalProperties": {"type": "string"}},
        },
    }


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("count", None, 3),
        ("keys", "Enter", ["Enter"]),
        ("keys", "[", ["["]),
        ("keys", '["a", "b"]', ["a", "b"]),
        ("keys", "", []),
        ("env", '{"A": "1"}', {"A": "1"}),
    ],
)
def test_arguments_are_accepted_as_clients_send_them(name, value, expected):
    assert call(**{name: value})[name] == expected


def test_one_error_names_every_invalid_argument():
    result = asyncio.run(echo.call(CALLER, {"fileName": "a", "count": 0, "env": "{"}))
    assert (result.is_error, result.meta) == (True, {"deskbox/code": "invalid_request"})
    assert result.content[0].text == (
        'validating "arguments": count: Input should be greater than or equal to 1; env: it is not valid JSON'
    )


def test_a_returned_string_is_a_result_of_one_text_block():
    @tool("Greet", read_only=True)
    async def greet(caller, args: ToolModel):
        return "hello"

    result = asyncio.run(greet.call(CALLER, {}))
    assert ([block.text for block in result.content], result.is_error) == (["hello"], False)
