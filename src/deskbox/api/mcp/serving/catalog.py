"""The named tool sets that a client chooses among with `?tools=`."""

import functools
from collections.abc import Callable, Mapping, Sequence

from mcp import types

from ....base.errors import DeskboxError
from ..tool import Tool

UnknownToolHandler = Callable[[str], types.CallToolResult]

_DEFAULT_SETS = "core,files,shell,terminal,browser,desktop,previews,snapshots"


class Catalog:
    """Every tool set, by name."""

    def __init__(
        self, sets: Mapping[str, Sequence[Tool]], unknown_tool_handlers: Mapping[str, UnknownToolHandler]
    ) -> None:
        self.sets = sets
        self.unknown_tool_handlers = unknown_tool_handlers
        """By server name: what to return for an unknown tool, instead of the protocol's error."""
        self.choose = functools.lru_cache(64)(self._choose)

    def _choose(self, sets: str, *, one_box: bool) -> dict[str, Tool]:
        """Returns the tools of these comma-separated sets by name, or with no sets the default tools."""
        # The default list has room for one more set, and a caller with a single box has no boxes to manage.
        names = [name.strip() for name in (sets or f"{_DEFAULT_SETS},{'code' if one_box else 'boxes'}").split(",")]
        if unknown := [name for name in names if name not in self.sets]:
            message = f"There is no tool set {unknown[0][:40]!r}. Choose from: {', '.join(self.sets)}."
            raise DeskboxError("invalid_request", message)
        chosen: dict[str, tuple[str, Tool]] = {}
        for name in names:
            for tool in self.sets[name]:
                first_set, first_tool = chosen.setdefault(tool.definition.name, (name, tool))
                if first_tool is not tool:
                    both = " and ".join(sorted((first_set, name)))
                    raise DeskboxError("invalid_request", f"{both} have tools of one name. Choose one.")
        return {name: tool for name, (_, tool) in chosen.items()}
