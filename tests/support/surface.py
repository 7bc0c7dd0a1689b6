"""All that programs may rely on, as one fact a line. `make reference` adds to their file, and refuses a break."""

import argparse
import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import pydantic
from fastapi.routing import iter_route_contexts

from deskbox.base.errors import STATUS_OF_CODE
from deskbox.base.settings import OPTIONS
from deskbox.cli.parser import build_parser
from deskbox.server.introspection import rest_app, tool_catalog

PROMISED = Path(__file__).parents[1] / "promised/surface.txt"
NEEDS = " needs "
"""Such a fact is a demand on the caller, so it may go, and must not come."""
_MADE_BY_CALLERS = ("Box", "Client", "DeskboxError", "Runtime")


def facts():
    return {*_routes(), *_tools(), *_command(build_parser()), *_settings(), *_python()}


def broken(promised, now):
    gone = {fact for fact in promised - now if NEEDS not in fact}
    return sorted(gone | {fact for fact in now - promised if NEEDS in fact and fact.partition(NEEDS)[0] in promised})


def _shape(subject, shape, *, is_input=True):
    """An input may come to take more types, and an output must not come to have more."""
    choices = shape.get("anyOf") or shape.get("oneOf") or [shape]
    kinds = sorted({each.get("$ref", "").rpartition("/")[2] or each.get("type", "any") for each in choices})
    yield from (f"{subject}: {kind}" for kind in (kinds if is_input else [" or ".join(kinds)]))
    for each in choices:
        yield from (f"{subject} = {value}" for value in each.get("enum", ()))
        if each.get("properties"):
            yield subject
        for name, part in each.get("properties", {}).items():
            yield from _shape(f"{subject}.{name}", part, is_input=is_input)
        yield from (subject + NEEDS + name for name in each.get("required", ()) if is_input)
        for inner in (each.get("items"), each.get("additionalProperties")):
            if isinstance(inner, dict) and inner:
                yield from _shape(f"{subject}[]", inner, is_input=is_input)


def _routes():
    api = rest_app()
    description = api.openapi()
    for route in iter_route_contexts(api.routes):
        path = re.sub(r":\w+}", "}", route.path or route.starlette_route.path)
        yield from (f"{method} {path}" for method in route.methods or ["WEBSOCKET"])
    schemas, sent = description["components"]["schemas"], set()

    def note_sent(part):
        for name in set(re.findall(r"schemas/([\w-]+)", str(part))) - sent:
            sent.add(name)
            note_sent(schemas[name])

    for path, operations in description["paths"].items():
        # A generated client names its methods by these.
        yield from (f"{method.upper()} {path} is called {each['operationId']}" for method, each in operations.items())
        is_a_short_form = path.replace("/v1", "/v1/boxes/{box}", 1) in description["paths"]
        for method, operation in () if is_a_short_form else operations.items():
            route = f"{method.upper()} {path}"
            note_sent([operation.get("parameters"), operation.get("requestBody")])
            for each in (each for each in operation.get("parameters", ()) if each["in"] != "path"):
                yield from _shape(f"{route} {each['in']} {each['name']}", each["schema"])
                yield from [route + NEEDS + each["name"]] * each.get("required", False)
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from _shape(f"{route} body", body.get("schema", {}))
            for status, answer in operation["responses"].items():
                if status < "400":
                    shape = answer.get("content", {}).get("application/json", {}).get("schema", {})
                    yield from _shape(f"{route} {status}", shape, is_input=False)
    for name, shape in schemas.items():
        yield from _shape(f"schema {name}", shape, is_input=name in sent)
    yield from (f"error {code} {status}" for code, status in STATUS_OF_CODE.items())


def _tools():
    for one_box in (False, True):
        yield from (
            f"tools for {'one box' if one_box else 'all'}: {name}"
            for name in tool_catalog().choose("", one_box=one_box)
        )
    for name, members in tool_catalog().sets.items():
        for definition in (tool.definition for tool in members):
            yield f"tool {name}/{definition.name}"
            yield from _shape(f"tool {name}/{definition.name}", definition.input_schema)
            if definition.output_schema:
                yield from _shape(f"tool {name}/{definition.name} result", definition.output_schema, is_input=False)


def _command(parser):
    yield parser.prog
    positions = iter(range(1, 99))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _command(command)
        elif action.dest != "help":
            names = action.option_strings or [f"argument {next(positions)}"]
            yield from (f"{parser.prog} {name}{' VALUE' * (action.nargs != 0)}" for name in names)
            yield from (f"{parser.prog} {names[-1]} = {choice}" for choice in action.choices or ())
            yield from [parser.prog + NEEDS + names[-1]] * action.required


def _settings():
    return (f"setting {option.key} {option.variable}" for option in OPTIONS.values())


def _python():
    seen = set()
    for module in map(importlib.import_module, ("deskbox", "deskbox.runtimes", "deskbox.conformance")):
        for name in module.__all__:
            yield from _member(f"{module.__name__}.{name}", getattr(module, name), seen)


def _member(name, thing, seen):
    yield name
    if inspect.ismodule(thing):
        models = {key: item for key, item in vars(thing).items() if getattr(item, "__module__", "") == thing.__name__}
        yield from (f"{name}.{key}" for key in models if not key.startswith("_"))
    elif inspect.isclass(thing) and thing not in seen:
        seen.add(thing)
        yield from _class(name, thing, seen)
    elif inspect.isfunction(thing):
        yield from _parameters(name, thing)


def _class(name, kind, seen):
    if name in ("deskbox.Client", "deskbox.AsyncClient"):
        for key, part in vars(kind("http://127.0.0.1:1", "any")).items():
            yield from () if key.startswith("_") else (f"{name}.{key}", *_class(f"{name}.{key}", type(part), seen))
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:] if issubclass(base, Exception))
    yield from (name + NEEDS + method for method in getattr(kind, "__abstractmethods__", ()))
    if issubclass(kind, pydantic.BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    elif dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    ours = [base for base in kind.__mro__ if base.__module__.startswith("deskbox")]
    for key, item in {key: item for base in reversed(ours) for key, item in vars(base).items()}.items():
        if not key.startswith(("_", "test_", "model_")) or (key == "__init__" and name.endswith(_MADE_BY_CALLERS)):
            yield from _member(f"{name}.{key}", getattr(item, "__func__", item), seen)
            getter = getattr(item, "func", None) or getattr(item, "fget", None)
            # Such as box.files: the name of its class is no promise, but its methods are.
            part = getter and inspect.signature(getter).return_annotation
            if inspect.isclass(part) and part.__module__.startswith("deskbox.client") and part not in seen:
                yield from _class(f"{name}.{key}", part, seen | {part})


def _parameters(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            options = getattr(each.annotation, "__args__", [None])[0]
            yield from (f"{name}({key})" for key in getattr(options, "__annotations__", ()))
        elif each.name not in ("self", "cls"):
            yield f"{name}({each.name})"
            yield from [f"{name}({each.name}) is number {position}"] * (each.kind is not each.KEYWORD_ONLY)
            yield from [name + NEEDS + each.name] * (
                each.default is each.empty and each.kind is not each.VAR_POSITIONAL
            )


def promised():
    return set(PROMISED.read_text().splitlines())


if __name__ == "__main__":
    if breaks := broken(promised(), facts()):
        raise SystemExit("\n".join(["These would break programs that were written for a release:", *breaks]))
    PROMISED.write_text("".join(f"{fact}\n" for fact in sorted(facts())))
