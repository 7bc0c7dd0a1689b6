"""The names that the SDK writes by hand, checked against the server's schema."""

import re
from pathlib import Path

import pytest

from deskbox.client import aio, options
from deskbox.server.introspection import rest_app

JSON_TYPES = {"str": "string", "int": "integer", "bool": "boolean"}
# The route is an argument of the call, or is assigned on the line before it.
FIELD_CALL = re.compile(r'(?:route = "(.*)"\n.*)?\._field\(\s*(\w+),\s+"(\w+)",\s+(?:route|"([^"]*)")')


@pytest.fixture(scope="module")
def schema():
    return rest_app().openapi()


def operation_of(schema, route):
    method, path = route.replace("…", "/v1/boxes/{box}").split()
    return schema["paths"][path][method.lower()]


def properties_of(schema, message):
    body = message["content"]["application/json"]["schema"]
    named = [schema["components"]["schemas"][name] for name in re.findall(r"schemas/([\w-]+)", str(body))]
    return {key: field for shape in (body, *named) for key, field in shape.get("properties", {}).items()}


@pytest.mark.parametrize(
    ("keywords", "route"),
    [
        (options.SearchOptions, "GET …/files/search"),
        (options.TerminalOptions, "POST …/terminals"),
        (options.SecretOptions, "PUT /v1/secrets/{name}"),
        (options.TokenOptions, "POST /v1/tokens"),
        (options.SendOptions, "POST /v1/accounts/{account}/send"),
    ],
)
def test_a_route_takes_every_keyword_that_is_passed_on_to_it(schema, keywords, route):
    operation = operation_of(schema, route)
    if "requestBody" in operation:
        taken = set(properties_of(schema, operation["requestBody"]))
    else:
        taken = {parameter["name"] for parameter in operation["parameters"]}
    assert set(keywords.__annotations__) <= taken


def test_a_response_has_the_one_field_that_a_method_returns(schema):
    source = "".join(path.read_text() for path in Path(aio.__file__).parent.glob("*.py"))
    calls = FIELD_CALL.findall(source)
    assert len(calls) == source.count("._field(") > 0
    for assigned, kind, key, passed in calls:
        responses = operation_of(schema, passed or assigned)["responses"]
        assert properties_of(schema, responses[min(responses)])[key]["type"] == JSON_TYPES[kind]
