"""What the timeline records of a browser action. Typed text is left out, as any field may be for a password."""

import re
from typing import Any

from ...auth import calls
from ...auth.principal import Principal
from ..desktop.keys import without_characters
from .models import Action

_TARGETS = ("ref", "selector", "x", "y", "to_ref", "to_selector", "to_x", "to_y")
_USERINFO = re.compile(r"^([^/?#]*//)[^/?#]*@")


def fields_of(action: Action, principal: Principal) -> dict[str, Any]:
    fields = {"action": action.action, **{name: getattr(action, name) for name in _TARGETS}}
    if action.action == "upload":
        fields["paths"] = action.values
    if not calls.is_person(principal):
        fields["url"] = action.url and _USERINFO.sub(r"\1", action.url)
        fields["keys"] = without_characters((action.text or "").split()) if action.action == "press" else None
    return fields


def page_of(url: str) -> str:
    """Returns the URL without its credentials, query and fragment, since a form can put what was typed in the query."""
    return re.split("[?#]", _USERINFO.sub(r"\1", url), maxsplit=1)[0]
