"""A program that was written for a release keeps working."""

import re

from ..support import surface


def test_nothing_that_programs_rely_on_has_changed():
    now = surface.facts()
    assert surface.broken(surface.promised(), now) == []
    assert sorted(now - surface.promised()) == [], "run `make reference`"


def test_no_schema_is_named_after_a_module_or_a_namesake():
    """That happens when two classes share a name, and moving a file would then break generated clients."""
    assert not [fact for fact in surface.promised() if re.match(r"schema \w*(deskbox__|-Input|-Output)", fact)]


def test_a_loss_and_a_new_demand_are_breaks_and_an_addition_is_not():
    before = {"GET /a", "GET /a query b: string", "GET /a needs b"}
    assert surface.broken(before, {"GET /a", "GET /a query b: string", "GET /new", "GET /new needs c"}) == []
    assert surface.broken(before, before | {"GET /a needs c"}) == ["GET /a needs c"]
    assert surface.broken(before, {"GET /a", "GET /a query b: integer"}) == ["GET /a query b: string"]
