"""A client's configuration file, in JSON or TOML, of which only the values that are set change."""

import os
import stat
import tomllib
from pathlib import Path
from typing import Any

from ....base import jsonc
from ....base.client_rules import Document, Key
from ....base.errors import DeskboxError
from ....guest.shared.atomic_write import AtomicWrite
from . import json_edit, toml_edit

_BOM = "\ufeff"


class ConfigFile(Document):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._target = Path(os.path.realpath(path))  # so that a symlink stays one
        self._is_toml = path.suffix == ".toml"
        self.original = self._read()
        try:
            text = (self.original or b"").decode()
            self._bom = _BOM if text.startswith(_BOM) else ""
            self._newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
            self._text = text.removeprefix(_BOM).replace(self._newline, "\n")
            if not self._is_toml and not jsonc.blank(self._text).strip():
                self._text = f"{self._text.rstrip()}\n{{}}\n".lstrip()
            data = self._parse()
        except (ValueError, RecursionError) as error:
            raise self._refusal(f"it is not valid {'TOML' if self._is_toml else 'JSON'} in UTF-8 ({error})") from None
        if not isinstance(data, dict):
            raise self._refusal("it does not hold a JSON object")
        super().__init__(data)
        self._initial = self.get(())

    @property
    def has_changed(self) -> bool:
        return bool(self.data != self._initial)

    @property
    def is_public(self) -> bool:
        return self.original is not None and bool(self._target.stat().st_mode & stat.S_IROTH)

    def require_table(self, key: Key) -> None:
        """Raises if something other than a table is at this key or above it."""
        table = self.data
        for depth, name in enumerate(key, 1):
            table = table.get(name, {})
            if not isinstance(table, dict):
                raise self._refusal(f"its {'.'.join(key[:depth])} is not {'a table' if self._is_toml else 'an object'}")

    def set(self, key: Key, value: Any) -> None:
        self.require_table(key[:-1])
        if self.get(key) == value:
            return
        super().set(key, value)
        try:
            self._text = (toml_edit.set_value if self._is_toml else json_edit.set_value)(self._text, key, value)
            edited = Document(self._parse())
            if len(key) > 1 and self.get(key[:-1]) == {} and edited.get(key[:-1]) is None:
                super().set(key[:-1], None)  # a TOML table with no header of its own ends with its last value
            is_as_meant = edited.data == self.data
        except ValueError:
            is_as_meant = False
        if not is_as_meant:
            raise self._refusal(f"{'.'.join(key)} cannot be set in it without changing something else")

    def require_writable(self) -> None:
        if self.original is not None and not os.access(self._target, os.W_OK):
            raise self._refusal("it is read-only")

    def save(self, *, make_private: bool = False) -> None:
        """Replaces the file atomically. A new one is private, and an old one keeps its mode unless told otherwise."""
        self._target.parent.mkdir(parents=True, exist_ok=True)
        with AtomicWrite(str(self._target)) as write:
            with open(write.fd, "wb", closefd=False) as file:
                file.write((self._bom + self._text.replace("\n", self._newline)).encode(errors="backslashreplace"))
            if self._read() != self.original:
                message = f"{self.path} has just changed, and was left as it is. Run this again."
                raise DeskboxError("file_changed", message)
            write.commit(0o600 if make_private or self.original is None else None)

    def _read(self) -> bytes | None:
        if self._target.exists() and not self._target.is_file():
            raise self._refusal("it is not a regular file")
        try:
            return self._target.read_bytes()
        except FileNotFoundError:
            return None

    def _parse(self) -> Any:
        return tomllib.loads(self._text) if self._is_toml else jsonc.loads(self._text)

    def _refusal(self, reason: str) -> DeskboxError:
        advice = "Correct it, or leave out --write and paste the configuration."
        return DeskboxError("invalid_settings", f"Nothing was written to {self.path}, as {reason}. {advice}")
