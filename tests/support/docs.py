"""The pages of the docs, and the examples in them."""

import itertools
import re
import shlex

from . import reference

CHECKOUT = reference.DOCS.parent
TOP_PAGES = [CHECKOUT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
PAGES = [*TOP_PAGES, *sorted(reference.DOCS.rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """The arguments of each `deskbox` command in a page's shell blocks, up to a redirection or a pipe."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("; deskbox", "\ndeskbox").splitlines()
    return [
        list(itertools.takewhile(lambda word: word not in ("<", ">", "|", "&"), shlex.split(line, comments=True)[1:]))
        for line in lines
        if line.startswith("deskbox ")
    ]
