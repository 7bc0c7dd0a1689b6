"""Putting Deskbox's entry and rules into a client's files, and taking them out again."""

import itertools
from pathlib import Path
from typing import Any

from ....base import client_rules
from ....base.home import Home, write_private
from .. import config as mcp_config
from . import clients
from .config_file import ConfigFile
from .entry import merge


class Setup:
    """Edits are made in memory, so that a file which is refused stops them all before `save` has written any."""

    def __init__(self, client: str, home: Home) -> None:
        self._client, self._home = client, home
        self._key = (mcp_config.servers_key(client), "deskbox")
        self.config = ConfigFile(clients.config_path(client))
        self.config.require_table(self._key)
        self.config.require_writable()
        self.rules = clients.rules_of(client, self.config.data)
        self.notes: list[str] = []
        self._files = {self.config.path: self.config}
        self._has_token = False
        self._changes: list[client_rules.Change] | None = None
        """What the record of the rules becomes, if it changes."""

    @property
    def entry(self) -> dict[str, Any]:
        return self.config.get(self._key) or {}

    @property
    def are_own_tools_off(self) -> bool:
        """Whether every rule is in place."""
        return self.rules is not None and client_rules.are_in_place(self._rules_file(), self.rules.values)

    def set_entry(self, entry: dict[str, Any]) -> None:
        old, self._has_token = self.entry, "command" not in entry
        new, notes = merge(old, entry)
        self.notes += notes
        if not old:
            self.config.set(self._key, new)
            return
        for name in {**new, **old}:
            self.config.set((*self._key, name), new.get(name))

    def remove_entry(self) -> None:
        self.config.set(self._key, None)

    def turn_own_tools_off(self) -> None:
        assert self.rules is not None
        if changes := client_rules.apply(self._rules_file(), self.rules.values):
            self._changes = client_rules.recorded(self._home, self.rules.file) + changes

    def turn_own_tools_on(self) -> None:
        if self.rules and (changes := client_rules.recorded(self._home, self.rules.file)):
            client_rules.take_back(self._rules_file(), changes)
            self._changes = []

    def save(self) -> list[Path]:
        """Writes the files that have changed, and returns their paths."""
        changed = [file for file in self._files.values() if file.has_changed]
        for file in changed:
            file.require_writable()
        # Whatever fails next, no rule is in force without its record, or without the tools that replace the client's.
        if self.rules and self._changes:
            client_rules.record(self._home, self.rules.file, self._changes)
        for file in changed if self.entry else reversed(changed):
            if file.original:
                self._back_up(file.path, file.original)
            self._save(file)
        if self.rules and self._changes == []:
            client_rules.record(self._home, self.rules.file, [])
        return [file.path for file in changed]

    def _back_up(self, path: Path, content: bytes) -> None:
        """Never replaces a backup, which may have the only copy of something that the person wrote."""
        self._home.create()
        first = self._home.path / f"{self._client}.{path.name.lstrip('.')}.backup"
        names = itertools.chain([first], (Path(f"{first}.{number}") for number in itertools.count(2)))
        backup = next(name for name in names if not name.exists() or name.read_bytes() == content)
        write_private(backup, content.decode())
        self.notes.append(f"{path} as it was is kept in {backup}.")

    def _save(self, file: ConfigFile) -> None:
        if file.path.name == clients.GEMINI_POLICY and not file.data:
            file.path.unlink()
            return
        if exposes_token := file is self.config and self._has_token and file.is_public:
            self.notes.append(f"{file.path} now holds a token, so other users can no longer read it.")
        file.save(make_private=exposes_token)

    def _rules_file(self) -> ConfigFile:
        assert self.rules is not None
        if self.rules.file not in self._files:
            self._files[self.rules.file] = ConfigFile(self.rules.file)
        return self._files[self.rules.file]
