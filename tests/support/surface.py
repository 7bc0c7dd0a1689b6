"""What programs may rely on, as one fact a line: the parts of the code's interfaces whose names the docs show.

`make reference` adds newly documented facts to their file, and refuses a break. A fact stays when the docs drop it.
"""

import argparse
import dataclasses
import importlib
import inspect
import re
import typing
from pathlib import Path

import pydantic
from fastapi.routing import iter_route_contexts

from deskbox.base.errors import STATUS_OF_CODE
from deskbox.base.settings import OPTIONS
from deskbox.cli.parser import build_parser
from deskbox.server.introspection import rest_app, tool_catalog

CHECKOUT = Path(__file__).parents[2]
PROMISED = CHECKOUT / "tests/promised/surface.txt"
NEEDS = " needs "
"""Such a fact is a demand on the caller, so it may go, and must not come."""
_MADE_BY_CALLERS = ("Box", "Client", "DeskboxError", "Runtime")


class Docs:
    """The identifiers that a set of documentation pages mentions."""

    def __init__(self, pages):
        self._pages = pages
        text = "\n".join(pages)
        code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
        self.words, self.code_words = _words(text), _words(code)

    @classmethod
    def of_checkout(cls):
        return cls([page.read_text() for page in (CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md"))])

    def about(self, module):
        """Keeps only the pages that name `module`, since its members' names are often common words."""
        return Docs([page for page in self._pages if module in page])


class _Everything:
    """Stands in for docs that show every name."""

    words = code_words = property(lambda self: self)

    def __contains__(self, name):
        return True

    def about(self, module):
        return self


def facts(docs=None):
    """The facts about the code whose names `docs` show, or all of them."""
    docs = docs or _Everything()
    found = {*_routes(docs), *_tools(docs), *_command(build_parser(), docs), *_settings(docs), *_python(docs)}
    return found | {f"error {code} {status}" for code, status in STATUS_OF_CODE.items() if code in docs.code_words}


def broken(promised, now):
    gone = {fact for fact in promised - now if NEEDS not in fact}
    return sorted(gone | {fact for fact in now - promised if NEEDS in fact and fact.partition(NEEDS)[0] in promised})


def _words(text):
    """Splits text into words, including those with hyphens or dots, such as flags and qualified names."""
    return {word for pattern in (r"\w+", r"[\w-]+", r"[\w.-]+") for word in re.findall(pattern, text)}


def _shows_path(docs, path):
    """The docs write a path in several ways, often without its prefix, so each of its fixed parts is looked for."""
    return all(part in docs.code_words for part in re.sub(r"\{\w+\}", "", path).split("/") if part)


def _shape(subject, shape, names, schemas, *, is_input=True, is_shown=True):
    """A value's types and fields. A field is known by its path, so that the name of its schema is no promise.

    An input may come to take more types, and an output must not come to have more.
    """
    choices, schemas = _choices(shape, schemas)
    if is_shown:
        kinds = sorted({each.get("type", "any") for each in choices})
        kinds = [kind for kind in kinds if kind != "null"] if is_input else [" or ".join(kinds)]
        yield from (f"{subject}: {kind}" for kind in kinds)
    for each in choices:
        if is_shown:
            yield from (f"{subject} = {value}" for value in each.get("enum", ()) if str(value) in names)
            yield from (f"{subject}: object{NEEDS}{name}" for name in each.get("required", ()) if is_input)
        for name, part in each.get("properties", {}).items():
            yield from _shape(f"{subject}.{name}", part, names, schemas, is_input=is_input, is_shown=name in names)
        for inner in (each.get("items"), each.get("additionalProperties")):
            if isinstance(inner, dict) and inner:
                yield from _shape(f"{subject}[]", inner, names, schemas, is_input=is_input, is_shown=is_shown)


def _choices(shape, schemas):
    """The shapes that a value may have, and the schemas left for its fields, so that a recursive one ends."""
    choices, left = [], schemas
    for each in shape.get("anyOf") or shape.get("oneOf") or [shape]:
        if name := each.get("$ref", "").rpartition("/")[2]:
            others = {key: schema for key, schema in left.items() if key != name}
            found, left = _choices(schemas.get(name, {}), others)
            choices += found
        else:
            choices.append(each)
    return choices, left


def _routes(docs):
    api = rest_app()
    description = api.openapi()
    for route in iter_route_contexts(api.routes):
        path = re.sub(r":\w+}", "}", route.path or route.starlette_route.path)
        if _shows_path(docs, path):
            yield from (f"{method} {path}" for method in route.methods or ["WEBSOCKET"])
    for path, operations in description["paths"].items():
        is_a_short_form = path.replace("/v1", "/v1/boxes/{box}", 1) in description["paths"]
        if _shows_path(docs, path) and not is_a_short_form:
            for method, operation in operations.items():
                route = f"{method.upper()} {path}"
                yield from _operation(route, operation, docs.code_words, description["components"]["schemas"])


def _operation(route, operation, names, schemas):
    for each in (each for each in operation.get("parameters", ()) if each["in"] != "path"):
        if each["name"] in names or each["in"] == "header":
            yield from _shape(f"{route} {each['in']} {each['name']}", each["schema"], names, schemas)
        if each.get("required"):
            yield route + NEEDS + each["name"]
    for body in operation.get("requestBody", {}).get("content", {}).values():
        yield from _shape(f"{route} body", body.get("schema", {}), names, schemas)
    for status, answer in operation["responses"].items():
        if status < "400":
            shape = answer.get("content", {}).get("application/json", {}).get("schema", {})
            yield from _shape(f"{route} {status}", shape, names, schemas, is_input=False)


def _tools(docs):
    for one_box in (False, True):
        chosen = (name for name in tool_catalog().choose("", one_box=one_box) if name in docs.words)
        yield from (f"tools for {'one box' if one_box else 'all'}: {name}" for name in chosen)
    for name, members in tool_catalog().sets.items():
        for definition in (tool.definition for tool in members if tool.definition.name in docs.words):
            subject, takes, gives = f"tool {name}/{definition.name}", definition.input_schema, definition.output_schema
            yield subject
            yield from _shape(subject, takes, docs.words, takes.get("$defs", {}))
            if gives:
                yield from _shape(f"{subject} result", gives, docs.words, gives.get("$defs", {}), is_input=False)


def _command(parser, docs):
    yield parser.prog
    positions = iter(range(1, 99))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                if name in docs.code_words:
                    yield from _command(command, docs)
        elif action.dest != "help":
            names = action.option_strings or [f"argument {next(positions)}"]
            shown = [name for name in names if not action.option_strings or name in docs.code_words]
            yield from (f"{parser.prog} {name}{' VALUE' * (action.nargs != 0)}" for name in shown)
            if action.nargs == argparse.REMAINDER and names == ["argument 1"]:  # which takes the next word too
                yield f"{parser.prog} argument 2 VALUE"
            if shown:
                choices = (choice for choice in action.choices or () if choice in docs.words)
                yield from (f"{parser.prog} {names[-1]} = {choice}" for choice in choices)
            if action.required:
                yield parser.prog + NEEDS + names[-1]


def _settings(docs):
    return (f"setting {option.key} {option.variable}" for option in OPTIONS.values() if option.key in docs.code_words)


def _python(docs):
    for module in map(importlib.import_module, ("deskbox", "deskbox.runtimes", "deskbox.conformance")):
        names = docs.about(module.__name__).code_words
        for name in (name for name in module.__all__ if name in names):
            full_name = f"{module.__name__}.{name}"
            found = set(_member(full_name, getattr(module, name), names, set()))
            if twin := getattr(module, f"Async{name}", None):
                # The two have the same methods, so one fact stands for both, and goes if either loses it.
                found &= set(_member(full_name, twin, names, set()))
            yield from [full_name] if name.startswith("Async") else found


def _member(name, thing, names, outer):
    """`outer` has the classes on the way here, which are not entered again."""
    yield name
    if inspect.ismodule(thing):
        yield from (f"{name}.{key}" for key in vars(thing) if f"{name}.{key}" in names)
    elif inspect.isclass(thing):
        yield from _class(name, thing, names, outer)
    elif inspect.isfunction(thing):
        yield from _parameters(name, thing, names)
        yield from _result(f"{name}()", thing, names, outer)
    elif getter := getattr(thing, "func", None) or getattr(thing, "fget", None):
        yield from _result(name, getter, names, outer)


def _result(name, function, names, outer):
    """Such as box.files, or what box.run returns: the name of its class is no promise, but its members are."""
    kind = inspect.signature(function).return_annotation
    if typing.get_origin(kind) is not None:
        kind = next(iter(typing.get_args(kind)), None)
    if not inspect.isclass(kind) or not kind.__module__.startswith("deskbox.client"):
        return
    # A model's fields are those of its route, and a box's members are listed under its own name.
    if not issubclass(kind, pydantic.BaseModel) and kind.__name__ not in ("Box", "AsyncBox", "Client", "AsyncClient"):
        yield from _class(name, kind, names, outer)


def _class(name, kind, names, outer):
    if kind in outer:
        return
    outer = outer | {kind}
    if name in ("deskbox.Client", "deskbox.AsyncClient", "deskbox.SandboxClient"):
        for key, part in vars(kind("http://127.0.0.1:1", "any")).items():
            if key in names and not key.startswith("_"):
                yield from _member(f"{name}.{key}", type(part), names, outer)
    bases = (base.__name__ for base in kind.__mro__[1:] if issubclass(base, Exception))
    yield from (f"{name} is a {base}" for base in bases if base in names)
    abstract = getattr(kind, "__abstractmethods__", ())
    yield from (f"{name}{NEEDS}method {number}" for number in range(1, len(abstract) + 1))
    if issubclass(kind, pydantic.BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields if field in names)
    elif dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind) if field.name in names)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("deskbox")]
    for key, item in {key: item for base in reversed(ours) for key, item in vars(base).items()}.items():
        is_shown = key in names and not key.startswith(("_", "test_", "model_"))
        if is_shown or (key == "__init__" and name.endswith(_MADE_BY_CALLERS)):
            yield from _member(f"{name}.{key}", getattr(item, "__func__", item), names, outer)


def _parameters(name, function, names):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    for position, each in enumerate(parameters, 1):
        if each.kind is each.VAR_KEYWORD:
            options = getattr(each.annotation, "__args__", [None])[0]
            yield from (f"{name}({key})" for key in getattr(options, "__annotations__", ()) if key in names)
            continue
        is_named = each.kind is each.KEYWORD_ONLY
        if each.name in names:
            yield f"{name}({each.name})" if is_named else f"{name}({each.name}) is number {position}"
        if each.default is each.empty and each.kind is not each.VAR_POSITIONAL:
            yield name + NEEDS + (each.name if is_named else f"argument {position}")


def promised():
    return set(PROMISED.read_text().splitlines())


if __name__ == "__main__":
    now = facts()
    if breaks := broken(promised(), now):
        raise SystemExit("\n".join(["These would break programs that were written for a release:", *breaks]))
    PROMISED.write_text("".join(f"{fact}\n" for fact in sorted(promised() & now | facts(Docs.of_checkout()))))
