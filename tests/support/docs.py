"""The pages of the docs, and the examples in them."""

import re
import shlex

from . import reference

CHECKOUT = reference.DOCS.parent
PAGES = [CHECKOUT / "README.md", *sorted(reference.DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("; deskbox", "\ndeskbox").splitlines()
    return [
        shlex.split(re.split(r" [<>|&]( |$)", line)[0], comments=True)[1:]
        for line in lines
        if line.startswith("deskbox ")
    ]
