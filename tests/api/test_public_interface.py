"""Backward compatibility of the documented interfaces, as recorded in tests/promised."""

import re

from deskbox.server.introspection import rest_app

from ..support import surface


def test_nothing_that_programs_rely_on_has_changed():
    assert surface.broken(surface.promised(), surface.facts()) == []
    assert sorted(surface.facts(surface.Docs.of_checkout()) - surface.promised()) == [], "run `make reference`"


def test_only_what_the_docs_show_is_promised():
    page = "`deskbox.Box` has `run`. Send `cmd` to `/v1/boxes/{box}/shell/execute`, with a timeout."
    facts = surface.facts(surface.Docs([page]))
    route = "POST /v1/boxes/{box}/shell/execute"
    assert {route, f"{route} body.cmd: string", "POST /v1/shell/execute", "deskbox.Box.run"} <= facts
    assert [fact for fact in facts if re.search("timeout|files|Client|runtimes", fact)] == []


def test_no_schema_is_named_after_a_module_or_a_namesake():
    """That happens when two classes share a name, and moving a file would then break generated clients."""
    schemas = rest_app().openapi()["components"]["schemas"]
    assert not [name for name in schemas if re.match(r"\w*(deskbox__|-Input|-Output)", name)]


def test_removals_and_new_required_fields_are_breaking_and_additions_are_not():
    before = {"GET /a", "GET /a query b: string", "GET /a needs b"}
    assert surface.broken(before, {"GET /a", "GET /a query b: string", "GET /new", "GET /new needs c"}) == []
    assert surface.broken(before, before | {"GET /a needs c"}) == ["GET /a needs c"]
    assert surface.broken(before, {"GET /a", "GET /a query b: integer"}) == ["GET /a query b: string"]
