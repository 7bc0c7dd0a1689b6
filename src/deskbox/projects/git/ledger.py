"""What the server remembers of one repository of one box."""

import contextlib
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...base.state_file import DamagedFileError, StateFile
from . import listing
from .values import Key, Values

_FORMAT = 1


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.exists = False
        self.base: Values = {}
        """The values that both sides last agreed on. A side that differs from them has made a change."""
        self.index = b""
        """The same for the index, as a listing."""
        self.ahead: dict[Key, str | None] = {}
        """In review mode, where the box differed from the base when we last looked."""
        self.shared_commit: str | None = None
        """In review mode, the person's commit when the box's checkout last had it."""
        self.held: list[str] = []
        self.pins: list[str] = []
        """The objects that `ahead` needs: those that the server holds, and the machine's commits that they rest on."""
        self.pinned_in: list[str] = []
        """The git directory that has the pins, and the name that they have there."""
        self.shallow: list[str] = []
        self.copies: dict[str, str] = {}
        """The digests of the person's hooks and other files that the box was given."""
        self.skipped: list[str] = []
        """The secret and hidden files that we have marked as skip-worktree in the box's index."""
        self.behind: list[str] = []
        """The files outside a subfolder that the box's git may have failed to update."""
        self._saved: dict[str, Any] = {}
        self._saved_index: tuple[bytes, str] = (b"", "")
        self._folder = folder
        # Without a base, the two sides' differences all count as conflicts, which loses nothing.
        with contextlib.suppress(DamagedFileError, FileNotFoundError):
            self.load(folder)

    def load(self, folder: Path) -> None:
        def parse(fields: dict[str, Any]) -> None:
            self.index = (folder / fields["index"]).read_bytes()
            if _index_name(self.index) != fields["index"]:
                self.index = b""
                raise ValueError("a power cut has damaged the listing")
            self.base, self.ahead = ({Key(*key): value for *key, value in fields[name]} for name in ("base", "ahead"))
            self.held, self.pins, self.shallow = fields["held"], fields["pins"], fields["shallow"]
            self.shared_commit = fields.get("shared_commit")
            if folder == self._folder:
                self.copies, self.pinned_in = fields["copies"], fields["pinned_in"]
                self.skipped, self.behind = fields.get("skipped", []), fields.get("behind", [])
            self.exists = True

        StateFile(folder / "ledger.json", _FORMAT).load(parse)

    def settle(self, values: Mapping[Key, str | None]) -> None:
        """Records that both sides have these values."""
        if entries := {key.name: value for key, value in values.items() if key.kind == "index"}:
            self.index = listing.patched(self.index, entries)
        self.base = updated(self.base, values)

    def save(self, folder: Path | None = None) -> None:
        """Writes the ledger if it has changed, or a copy of it to another folder."""
        if self.index is not self._saved_index[0] or not self._saved_index[1]:
            self._saved_index = self.index, _index_name(self.index)
        name = self._saved_index[1]
        fields = {
            "base": _rows(self.base),
            "ahead": _rows(self.ahead),
            "index": name,
            "pinned_in": self.pinned_in,
            "shared_commit": self.shared_commit,
            "held": self.held,
            "pins": self.pins,
            "shallow": self.shallow,
            "copies": self.copies,
            "skipped": self.skipped,
            "behind": self.behind,
        }
        if folder is None and fields == self._saved:
            return
        target = folder or self._folder
        if folder or name != self._saved.get("index"):
            (target / "draft").write_bytes(self.index)
            os.replace(target / "draft", target / name)
        StateFile(target / "ledger.json", _FORMAT).write(fields, durable=False, compact=True)
        for old in target.glob("listing-*"):
            if old.name != name:
                old.unlink()
        if folder is None:
            self._saved, self.exists = fields, True


def updated(values: Values, changes: Mapping[Key, str | None]) -> Values:
    """Returns `values` with these changes, apart from those of the index."""
    return {key: value for key, value in {**values, **changes}.items() if value is not None and key.kind != "index"}


def _rows(values: Mapping[Key, str | None]) -> list[tuple[str, str, str | None]]:
    return [(*key, value) for key, value in values.items()]


def _index_name(index: bytes) -> str:
    return f"listing-{len(index)}-{zlib.crc32(index):08x}"
