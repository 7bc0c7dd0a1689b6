"""Mounts covers and pins in the container whose pid namespace this helper shares. Its arguments add up to JSON."""

from __future__ import annotations

import json
import os
import sys

from ..shared import covers, mount_calls
from ..shared.locations import HELPER_SOURCES, PINS


def main() -> None:
    try:
        guest, sources = os.open("/proc/1", os.O_PATH), os.open(HELPER_SOURCES, os.O_PATH)
        folders = covers.missing(guest, json.loads("".join(sys.argv[1:])), sources)
        covers.add(guest, folders, sources, _clone, PINS)
    except OSError as error:
        os.write(2, f"{error.strerror}\n".encode())
        os._exit(1)
    os._exit(0)  # its root is now the box's, from which nothing must be loaded


def _clone(folder: covers.Folder, source: int, read_only: bool) -> int:
    tree = mount_calls.clone_tree(source)
    mount_calls.restrict_tree(tree, read_only=read_only)
    return tree
