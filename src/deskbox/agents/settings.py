"""Merging the person's settings, and those that an agent needs in a box, into the box's files."""

import asyncio
import copy
from collections.abc import Mapping

from ..abilities.files import filesystem
from ..base import client_rules
from ..base.home import Home
from . import documents
from .box_home import BoxHome, Given
from .copies import with_box_paths
from .definitions import SettingsFile
from .documents import Document
from .person import Person
from .redaction import without_credentials


async def update(person: Person, home: BoxHome, given: Given, required: Mapping[str, Document]) -> list[str]:
    """Brings the box's settings files up to date. `required` wins over the person's. Returns notes for them."""
    notes = []
    paths = [*person.agent.settings, *required]
    for path in dict.fromkeys([*paths, *(path for key in person.agent.keys.values() for path in key.set)]):
        if home.is_mounted(path):
            notes.append(f"~/{path} is in a mounted folder, so the box uses it as it is, without Deskbox's settings.")
            continue
        rules, before = person.agent.settings.get(path), given.settings.pop(path, {})
        copied, hidden = await asyncio.to_thread(_from_person, person, home, path, rules) if rules else ({}, [])
        copied = before if copied is None else copied  # a slip in the person's file takes nothing from the box
        after = documents.overlay(copied, required.get(path, {}))
        if not (before or after):
            continue
        if hidden and after != before:
            names = ", ".join(dict.fromkeys(hidden))
            notes.append(
                f"The box's copy of {person.locate(path)} has placeholders for {names}. "
                "`deskbox secret add` lets a box use a credential without seeing it."
            )
        try:
            current = await asyncio.to_thread(documents.parse, path, await home.read(path) or b"")
        except (ValueError, RecursionError):
            current = {}
            await filesystem.move(home.scope, home.absolute(path), home.absolute(f"{path}.broken"), overwrite=True)
            notes.append(f"The box's ~/{path} could not be read, and is now ~/{path}.broken.")
        merged = documents.overlay(documents.carry_changes(current, before, after), required.get(path, {}))
        if current and not merged:
            await filesystem.delete(home.scope, home.absolute(path), recursive=False)
        elif merged != current:
            await home.write(path, await asyncio.to_thread(documents.dump, path, merged))
        given.settings[path] = after
    return notes


def _from_person(person: Person, home: BoxHome, path: str, rules: SettingsFile) -> tuple[Document | None, list[str]]:
    """Returns what comes along of the person's file, and the names of the settings whose credentials do not."""
    if (whole := person.document(path)) is None:
        return None, []
    # `deskbox connect` may have turned off the agent's own tools on the machine. In a box they are the ones to use.
    whole = client_rules.without_rules(Home(home.scope.box.settings.home), person.locate(path), whole)
    document = copy.deepcopy({key: whole[key] for key in whole if rules.only is None or key in rules.only})
    own_variables = [[rules.variables, name] for name in person.agent.variables] if rules.variables else []
    for keys in (*rules.drop, *own_variables):
        documents.drop(document, keys)
    hidden: list[str] = []
    document = without_credentials(document, hidden, rules.plain)
    return documents.map_text(document, lambda _, text: with_box_paths(text, person, home)), hidden
