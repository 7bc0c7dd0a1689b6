"""Recognising the folders that a tool can make again: dependencies, virtual environments and caches."""

import os
from collections.abc import Container

NAMES = frozenset(
    {
        *("node_modules", "bower_components", ".pnpm-store", ".next", ".nuxt", ".svelte-kit", ".turbo"),
        *(".parcel-cache", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox"),
        *(".gradle", ".dart_tool", ".zig-cache", ".stack-work", ".pixi"),
    }
)
# A virtual environment, a conda environment, and the tag that Cargo and others give a cache.
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def is_generated(path: str, entries: Container[str] = ()) -> bool:
    """Returns whether the folder at `path`, which holds these names, can be made again. The top never can."""
    return bool(path) and (path.rpartition("/")[2] in NAMES or any(marker in entries for marker in _MARKERS))


def is_generated_in(top: str, path: str) -> bool:
    """Like `is_generated`, for the folder as it is below `top`."""
    return is_generated(path, [marker for marker in _MARKERS if os.path.lexists(f"{top}/{path}/{marker}")])
