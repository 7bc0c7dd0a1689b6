"""The docs match the code: reference pages, links, error codes and commands."""

import re
import shlex
import subprocess

import pytest

from deskbox.base.errors import STATUS_OF_CODE
from deskbox.cli.parser import build_parser

from ..support import reference
from ..support.docs import CHECKOUT, PAGES, blocks, commands


def _path_in_checkout(page):
    return str(page.relative_to(CHECKOUT))


def test_the_reference_pages_match_the_code():
    assert [path.name for path, text in reference.pages() if path.read_text() != text] == [], "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=_path_in_checkout)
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


def test_every_page_is_in_the_table_of_contents():
    contents = reference.DOCS / "README.md"
    pages = (page.relative_to(reference.DOCS) for page in reference.DOCS.rglob("*.md") if page != contents)
    assert [page for page in pages if f"]({page})" not in contents.read_text()] == []
    assert "(docs/README.md" in PAGES[0].read_text()


def test_every_error_code_in_the_source_is_documented():
    source = "".join(path.read_text() for path in (CHECKOUT / "src").rglob("*.py"))
    raised = set(re.findall(r'DeskboxError\(\s*"(\w+)"', source))
    assert raised
    assert raised <= STATUS_OF_CODE.keys()


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=_path_in_checkout)
def test_every_documented_command_exists(page):
    for words in commands(page):
        assert build_parser().parse_args(words)


def test_the_tutorial_prints_what_it_shows(server, tmp_path):
    page = reference.DOCS / "tutorial.md"
    (tmp_path / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    # This server started with no git identity to carry into boxes, so the project has one.
    steps = "".join(blocks(page, "sh")).replace("\ngit add", "\ncat ~/.gitconfig >> .git/config\ngit add", 1)
    script = f'deskbox() {{ {shlex.join(server.program)} "$@"; }}\n{steps}'
    options = {"env": server.env | {"HOME": str(tmp_path)}, "stdin": subprocess.DEVNULL, "text": True}
    done = subprocess.run(["sh", "-ec", script], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    printed = re.sub(r"\b[0-9a-f]{7}\b", "c493c7e", done.stdout + done.stderr)
    shown = [*blocks(page, "text"), *blocks(page, "diff")]
    assert len(shown) == 5
    assert [block for block in shown if block not in printed] == []
    assert not (tmp_path / "deskbox-tutorial/idea.txt").exists()
