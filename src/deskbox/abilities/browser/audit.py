"""What the timeline records of a browser action. Typed text is left out, as any field may be for a password."""

import re
from typing import Any

from ...auth import calls
from ...auth.principal import Principal
from ..desktop.keys import without_characters
from .models import Action

_TARGETS = ("ref", "selector", "x", "y", "to_ref", "to_selector", "to_x", "to_y")
_USER = re.compile(r"^([^/?#]*//)[^/?#]*@")


def facts_of(action: Action, by: Principal) -> dict[str, Any]:
    facts = {"action": action.action, **{name: getattr(action, name) for name in _TARGETS}}
    if action.action == "upload":
        facts["paths"] = action.values
    if not calls.is_person(by):
        facts["url"] = action.url and _USER.sub(r"\1", action.url)
        facts["keys"] = without_characters((action.text or "").split()) if action.action == "press" else None
    return facts


def page_of(url: str) -> str:
    """Returns the URL without its credentials, query and fragment, since a form can put what was typed in the query."""
    return re.split("[?#]", _USER.sub(r"\1", url), maxsplit=1)[0]
