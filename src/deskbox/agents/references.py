"""Finding the files that the person's settings and instructions name: hooks' scripts, and imported Markdown."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from . import documents
from .person import Found, Person, read

# Only scripts, because a command may also name a log or a key.
_SCRIPT = r"/([\w./@+-]+\.(?:sh|bash|zsh|py|[cm]?[jt]s|rb|pl))(?![\w.-])"
_IMPORT = re.compile(r"(?<!\S)@(~/)?([\w.+-][\w./+-]*\.md)(?![\w-])")
_MAX_INSTRUCTIONS_BYTES = 1 << 20
_MAX_FILES = 200


def find(person: Person, instructions: Sequence[Found]) -> list[Found]:
    """Returns the files in the home folder. A file that a box can write is not searched, as it could name any."""
    found = {each.path: each for path in _scripts(person) for each in _file(person, path)}
    queue = list(instructions)
    for file in queue:
        for each in (each for path in _imports(person, file) for each in _file(person, path)):
            if each.path not in found and len(found) < _MAX_FILES:
                found[each.path] = each
                queue.append(each)
    return list(found.values())


def _scripts(person: Person) -> list[str]:
    pattern = re.compile(rf"""(?:~|\$HOME"?|\$\{{HOME\}}"?|(?<![\w.-]){re.escape(str(person.home))}){_SCRIPT}""")
    paths: list[str] = []

    def collect(name: str, text: str) -> str:
        if name == "command":
            paths.extend(pattern.findall(text))
        return text

    for path, rules in person.agent.settings.items():
        document = person.trusted_document(path) or {}
        documents.map_text({key: document[key] for key in rules.only or document if key in document}, collect)
    return paths


def _imports(person: Person, file: Found) -> Iterator[str]:
    if file.info.st_size > _MAX_INSTRUCTIONS_BYTES or person.is_writable_by_a_box(file.source):
        return
    if os.access(file.source, os.R_OK):
        text = (read(file.source, _MAX_INSTRUCTIONS_BYTES) or b"").decode(errors="replace")
        for from_home, path in _IMPORT.findall(text):
            yield path if from_home else posixpath.join(posixpath.dirname(file.path), path)


def _file(person: Person, path: str) -> list[Found]:
    path = posixpath.normpath(path)
    if path.startswith(("../", "/")) or person.is_writable_by_a_box(person.locate(path)):
        return []  # what is in a project, the box sees where it is
    return [each for each in person.walk(path) if each.path == path]
