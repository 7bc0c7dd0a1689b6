"""Writes the SDK's generated files: client/sync/ from client/aio/, and client/models.py from the server's schema.

python scripts/generate_sdk.py
"""

import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deskbox.server.introspection import rest_app

ROOT = Path(__file__).parents[1]
CLIENT = ROOT / "src/deskbox/client"

TO_SYNC = {
    r"\basync (def|for|with)\b": r"\1",
    r"\bawait ": "",
    r"\b(_?|Abstract)Async(?=[A-Z])": r"\1",
    r"(?<![a-z])async(_|(?=contextmanager))": "",
    r"(\b|(?<=__))a(close|next|iter_stream|iter__|enter__|exit__)\b": r"\2",
    "async API": "blocking API",
}
# The models that the SDK names differently, as the server's name is clear only within its own module.
SERVERS_NAME = {
    "AndroidNode": "Node",
    "DesktopScreen": "Screen",
    "FileInfo": "Entry",
    "PageExcerpt": "Excerpt",
    "PendingChanges": "Review",
    "ProcessInfo": "Process",
    "TerminalScreen": "ScreenView",
    "TimelinePage": "Page",
    "TimelineSummary": "Summary",
}
OUR_NAME = {theirs: ours for ours, theirs in SERVERS_NAME.items()}
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
SECRET_FIELDS = {("NewToken", "token")}
MODELS_HEAD = '''"""The server's responses. A value that a newer server adds to a `Literal` is let through."""

from typing import Any, Literal

from pydantic import Field, SkipValidation

from .responses import ResponseModel

Json = dict[str, Any]
'''

Schema = dict[str, Any]


def api_schema() -> Schema:
    return rest_app().openapi()


def to_blocking(source: str) -> str:
    """Returns the blocking version of an async module's source."""
    for pattern, replacement in TO_SYNC.items():
        source = re.sub(pattern, replacement, source)
    return source


def annotation(schema: Schema) -> str:
    """Returns the Python type annotation for a JSON schema."""
    match schema:
        case {"$ref": reference}:
            name = reference.rpartition("/")[2]
            return "Any" if name == "JsonValue" else OUR_NAME.get(name, name)
        case {"anyOf": choices}:
            return " | ".join(map(annotation, choices))
        case {"enum": values}:  # their order depends on what `typing` has cached
            return f"SkipValidation[Literal[{', '.join(map(repr, sorted(values)))}]]"
        case {"prefixItems": items}:
            return f"tuple[{', '.join(map(annotation, items))}]"
        case {"type": "array"}:
            return f"list[{annotation(schema['items'])}]"
        case {"additionalProperties": dict(values)}:
            return f"dict[str, {annotation(values)}]"
        case {"type": "object"}:
            return "Json"
    return SCALARS.get(schema.get("type", ""), "Any")


def model_lines(name: str, schema: Schema) -> Iterator[str]:
    yield f"class {name}(ResponseModel):"
    for field, field_schema in schema["properties"].items():
        default = ""
        if field not in schema.get("required", ()) and "$ref" not in field_schema:
            default = f" = {field_schema.get('default')!r}"
        if (name, field) in SECRET_FIELDS:
            default = " = Field(repr=False)"
        yield f"    {field}: {annotation(field_schema)}{default}"
        if "description" in field_schema:
            yield textwrap.indent(textwrap.fill(f'"""{field_schema["description"]}"""', 116), "    ")


def models(schemas: dict[str, Schema], names: set[str]) -> str:
    """Returns the source of models.py: the named models and those that they refer to, each after its dependencies."""
    written: dict[str, str] = {}

    def add(name: str) -> None:
        if name not in (*written, "JsonValue"):
            for inner in re.findall(r"#/components/schemas/([\w-]+)", str(schemas[name])):
                add(inner)
            written[name] = "\n".join(model_lines(OUR_NAME.get(name, name), schemas[name]))

    for name in sorted(names - {"Json"}):
        add(SERVERS_NAME.get(name, name))
    return "\n\n".join([MODELS_HEAD, *written.values()])


def generate() -> dict[Path, str]:
    """Returns the formatted text of every generated file, by path."""
    sources = {path.name: path.read_text() for path in (CLIENT / "aio").glob("*.py")}
    names = set(re.findall(r"\bmodels\.([A-Z]\w+)", "".join(sources.values())))
    header = "# Generated from {} by scripts/generate_sdk.py. Do not edit.\n".format
    files = {f"sync/{name}": header(f"../aio/{name}") + to_blocking(source) for name, source in sources.items()}
    files["models.py"] = header("the server's schema") + models(api_schema()["components"]["schemas"], names)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sync").mkdir()
        for name, text in files.items():
            Path(folder, name).write_text(text)
        for job in (["check", "--fix-only", "--unsafe-fixes", "--select", "C416,I,UP028,UP034"], ["format"]):
            ruff = [sys.executable, "-m", "ruff", *job, "--quiet", "--no-cache", "--config", ROOT / "pyproject.toml"]
            subprocess.run([*ruff, folder], check=True)
        return {CLIENT / name: Path(folder, name).read_text() for name in files}


if __name__ == "__main__":
    generated = generate()
    for stale in set(CLIENT.glob("sync/*.py")) - set(generated):
        stale.unlink()
    for path, text in generated.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
