"""The kit carries the guest into any image, so it has only the standard library, and pays for each import."""

import ast
import importlib.util
import sys
from pathlib import Path

import pytest

from deskbox import guest

ROOT = Path(guest.__file__).parent
MODULES = {
    ".".join(("deskbox.guest", *path.relative_to(ROOT).with_suffix("").parts)): path for path in ROOT.rglob("*.py")
}
SLOW = {"asyncio", "collections", "contextlib", "dataclasses", "enum", "functools", "json", "re", "socket", "typing"}


def imports(module, nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" if f"{base}.{alias.name}" in MODULES else base for alias in node.names)


def test_the_guest_imports_only_itself_and_the_standard_library():
    assert "deskbox.guest.programs.main" in MODULES
    foreign = [
        (module, name)
        for module, path in MODULES.items()
        for name in imports(module, ast.walk(ast.parse(path.read_text())))
        if name not in MODULES and name.partition(".")[0] not in sys.stdlib_module_names
    ]
    assert foreign == []


@pytest.mark.parametrize("program", ["programs.main", "programs.pod", "relay", "ops.files", "ops.terminals"])
def test_the_guest_starts_without_slow_imports(program):
    loaded = [f"deskbox.guest.{program}"]
    for module in loaded:
        if module in MODULES:
            loaded += set(imports(module, ast.parse(MODULES[module].read_text()).body)).difference(loaded)
    assert "os" in loaded
    assert {name.partition(".")[0] for name in loaded} & SLOW == set()
