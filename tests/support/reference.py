"""Writes the part of each reference page that follows its marker, from the code."""

import argparse
from collections import defaultdict
from pathlib import Path

from deskbox.base.errors import STATUS_OF_CODE
from deskbox.base.settings import OPTIONS
from deskbox.cli.parser import build_parser
from deskbox.server.introspection import rest_app, tool_catalog

DOCS = Path(__file__).parents[2] / "docs"
MARKER = "<!-- generated -->\n"


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in line) + " |\n" for line in lines
    )


def code(value):
    return "" if value in (None, "", (), False) else f"`{value}`"


def settings():
    rows = ([code(o.key), code(o.variable), code(o.flag), code(o.default), o.meaning] for o in OPTIONS.values())
    yield table(["Key", "Variable", "Flag", "Default", "Meaning"], rows)


def cli(parser=None):
    parser = parser or build_parser()
    rows, words = [], [parser.prog]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from cli(command)
            return
        value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
        if not action.option_strings:
            forms = {"?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}...", "...": f"{value}..."}
            words.append(forms.get(action.nargs, value))
        if (
            action.dest not in ("help", "home", "json")
            and parser.prog != "deskbox serve"
            and (action.option_strings or action.help)
        ):
            meaning = (action.help or "") % vars(action)  # fills in %(default)s, as argparse does
            rows.append([code(f"{', '.join(action.option_strings)} {value}".strip()), meaning])
    yield f"## `{' '.join(words)}`\n\n{parser.description}\n"
    if rows:
        yield table(["Argument", "Meaning"], rows)


def tools():
    rows = (
        [code(name), ", ".join(tool.definition.name for tool in members)]
        for name, members in tool_catalog().sets.items()
    )
    yield "## Sets\n\n" + table(["Set", "Tools"], rows)
    every = {(tool.definition.name, tool.handler): tool for members in tool_catalog().sets.values() for tool in members}
    for (name, _), tool in every.items():
        schema = tool.definition.input_schema
        rows = [
            [
                code(argument) + "*" * (argument in schema.get("required", ())),
                ", ".join(part["enum"]) if "enum" in part else part["type"],
                code(part.get("default")),
                part.get("description", ""),
            ]
            for argument, part in schema["properties"].items()
        ]
        yield f"## {name}\n\n{tool.definition.description}\n"
        if rows:
            yield table(["Argument", "Type", "Default", "Meaning"], rows)


def rest():
    groups, paths = defaultdict(list), rest_app().openapi()["paths"]
    for path, operations in paths.items():
        if path.replace("/v1", "/v1/boxes/{box}", 1) not in paths:
            for method, operation in operations.items():
                route = f"{method.upper()} {path.replace('/v1/boxes/{box}/', '…/')}"
                groups[operation["tags"][0]].append([code(route), operation["description"].replace("\n\n", " ")])
    for tag, rows in groups.items():
        yield f"## {tag.capitalize()}\n\n" + table(["Route", "What it does"], rows)
    statuses = sorted(set(STATUS_OF_CODE.values()))
    rows = (
        [str(wanted), ", ".join(code(name) for name, status in STATUS_OF_CODE.items() if status == wanted)]
        for wanted in statuses
    )
    yield "## Errors\n\n" + table(["Status", "Codes"], rows)


def pages():
    for part in (settings, cli, tools, rest):
        path = DOCS / "reference" / f"{part.__name__}.md"
        yield path, path.read_text().partition(MARKER)[0] + MARKER + "\n" + "\n".join(part())


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
