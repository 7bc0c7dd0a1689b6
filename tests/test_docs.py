import re
import shlex

import pytest

from deskbox.base.errors import STATUS_OF_CODE
from deskbox.cli.parser import build_parser

from .support import reference, roots
from .support.sdk import run_script
from .support.server import ok

CHECKOUT = reference.DOCS.parent
PAGES = [CHECKOUT / "README.md", *sorted(reference.DOCS.glob("*.md"))]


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


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("; deskbox", "\ndeskbox").splitlines()
    return [
        shlex.split(re.split(r" [<>|&]( |$)", line)[0], comments=True)[1:]
        for line in lines
        if line.startswith("deskbox ")
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_every_command_that_a_page_shows_is_one_that_there_is(page):
    for words in commands(page):
        assert build_parser().parse_args(words)


def test_the_readmes_examples_work(new_server):
    """Debian stands in for the image, which is on Docker Hub. test_attach.py has the command that needs a person."""
    server = new_server(env={"BROWSER": "true"}).start()
    ok(server.owner.post("/v1/images/import?name=python:3.12", content=roots.debian().read_bytes()))
    said = {words[0]: server.cli(*words) for words in commands(PAGES[0]) if words[0] not in ("serve", "attach")}
    assert {name: done.stdout + done.stderr for name, done in said.items() if done.returncode} == {}
    assert "Linux scratch" in said["exec"].stdout
    (script := server.folder / "example.py").write_text("".join(blocks(PAGES[0], "python")))
    assert run_script(server, script).startswith("Linux ")
