"""Deletes all that is in a helper container's folder of the host, whoever owns it."""

from ..ops import tree_writer
from ..shared.locations import HELPER_SOURCES


def main() -> None:
    tree_writer.clear([HELPER_SOURCES], "", iter(()))
