"""Choosing tool sets."""

import pytest

from deskbox.api.mcp.tool import Catalog, ToolModel, tool
from deskbox.base.errors import DeskboxError


def named(name):
    async def handler(caller, args: ToolModel): ...

    return tool(name, read_only=True)(handler)


READ = named("Read")
CATALOG = Catalog({"a": [READ, named("Write")], "b": [named("Edit"), READ], "c": [named("Read")]}, {})


def test_tools_are_listed_in_the_order_of_their_sets_and_once_each():
    assert list(CATALOG.choose("b, a", one_box=False)) == ["Edit", "Read", "Write"]


@pytest.mark.parametrize(("sets", "message"), [("a,d", "no tool set 'd'.*a, b, c"), ("c,a", "a and c have tools of")])
def test_unknown_and_conflicting_sets_are_refused(sets, message):
    with pytest.raises(DeskboxError, match=message):
        CATALOG.choose(sets, one_box=False)
