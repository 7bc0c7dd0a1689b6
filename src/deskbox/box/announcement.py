"""Telling each of a box's users why its processes are gone."""

from ..auth.principal import Principal


class Announcement:
    """The latest such news. Each token gets it once, and the person apart from an agent that has the same token."""

    def __init__(self) -> None:
        self._text = ""
        self._told: set[tuple[bool, str]] = set()
        self._is_for_person = True

    def restarted(self, change: str) -> None:
        self._set(f"This box was restarted, which ended its processes, as the owner {change}.", is_for_person=True)

    def replaced(self) -> None:
        text = "The project has a new box. Its folder is the same, and all other files and all processes are gone."
        self._set(text, is_for_person=False)

    def deliver(self, principal: Principal | None) -> str | None:
        if not (self._text and principal) or (principal.is_person and not self._is_for_person):
            return None
        if (reader := (principal.is_person, principal.token_id)) in self._told:
            return None
        self._told.add(reader)
        return self._text

    def _set(self, text: str, *, is_for_person: bool) -> None:
        # An agent that has yet to hear of the new box must not take it for a restart that kept the files.
        if not self._is_for_person and is_for_person and not self._told:
            return
        self._text, self._told, self._is_for_person = text, set(), is_for_person
