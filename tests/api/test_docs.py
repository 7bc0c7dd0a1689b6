import re

import pytest

from deskbox.base.errors import STATUS_OF_CODE
from deskbox.cli.parser import build_parser

from ..support import reference
from ..support.docs import CHECKOUT, PAGES, commands


def test_the_reference_pages_match_the_code():
    assert [path.name for path, text in reference.pages() if path.read_text() != text] == [], "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        text = "" if path.is_dir() else path.read_text(errors="replace")
        headings = {
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-")
            for line in text.splitlines()
            if line.startswith("#")
        }
        assert not anchor or anchor in headings, f"{target}#{anchor}"
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()


def test_every_error_code_in_the_source_is_documented():
    source = "".join(path.read_text() for path in (CHECKOUT / "src").rglob("*.py"))
    raised = set(re.findall(r'DeskboxError\(\s*"(\w+)"', source))
    assert raised
    assert raised <= STATUS_OF_CODE.keys()


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_every_command_that_a_page_shows_is_one_that_there_is(page):
    for words in commands(page):
        assert build_parser().parse_args(words)
