"""One page of a diff or a review: the changes as callers see them, and the cursor that leads to the next page."""

import base64
import collections
import dataclasses
import hashlib
import json
import os
import posixpath
import stat
import time
from collections.abc import Sequence
from typing import Any, Literal

from ..base.errors import DeskboxError
from ..base.json_size import json_size
from ..box.box import Box
from ..guest.shared import names
from ..projects.changes import FileChange
from ..projects.diffs.entries import Entry, Order, order
from ..projects.diffs.patch import NoPatchError, is_folder, patch
from ..state.spec import Documented

PAGE_BYTES = 4 << 20
_MAX_PATCH_BYTES = 32 << 20
_PAGE_SECONDS = 5
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Fold(Documented):
    reason: Literal["generated", "ignored", "protected"]
    """A `protected` tree is only in a live box's private copy, and must be listed before it can be applied."""
    added: int
    """The number of files and symlinks. All three are 0 for a generated folder whose content is not recorded."""
    modified: int
    deleted: int
    hazards: int
    """How many of them a build or CI would run. One that would run unasked is folded only if `protected`."""


class Change(Documented):
    path: str
    change: Literal["added", "modified", "deleted"]
    kind: Literal["file", "folder", "link", "other"]
    patch: str | None = None
    """The patch in git's format, if requested."""
    no_patch: str | None = None
    """Why the patch that was requested is missing."""
    not_for_git: str | None = None
    """Why `git apply` would refuse this patch, and with it all the others."""
    folded: Fold | None = None
    """Set if this folder stands for the changes in it. Ask for its path to list them."""
    renamed_from: str | None = None
    renamed_to: str | None = None
    """The path that this deleted file has now. That change's patch covers both."""
    host_path: str | None = None
    """The path on the host, for a change in a mounted folder."""
    version: str | None = None
    """Set if the change waits to be applied. Pass it to apply, to be sure of applying the change that you saw."""
    changed_on_host: bool = False
    hazard: str | None = None
    """How the host would come to execute the file."""
    needs_trust: bool = False
    """Whether the host would execute it unasked, or it is a secret file, or a guarded path of a live folder."""
    git: list[str] = []
    """For a `.git` under review, what would change in its repository."""


class Listing(Documented):
    truncated: bool
    """Whether there are more changes."""
    cursor: str | None = None
    """Repeat the request with this to get the next page."""
    stale: bool = False
    """Whether the changes that earlier pages covered are different now, so that some may be missing. Start again."""
    notes: list[str] = []
    """What else there is to know, such as commits and branches."""
    left_out: list[str]
    """What was not compared."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Query:
    under: Sequence[str] = ()
    """Absolute paths in the box. Empty means everything."""
    limit: int = 10_000
    with_patch: bool = False
    cursor: str | None = None
    relative_to: str | None = None
    """The folder on the host from which patches name the files of mounted folders. Default: the box's root."""
    page_bytes: int = PAGE_BYTES


def paths_in(box: Box, paths: Sequence[str]) -> list[str]:
    """Returns the absolute paths for those that a caller gave."""
    return ["/" + posixpath.normpath(posixpath.join(box.workspace, names.parse(path))).lstrip("/") for path in paths]


@dataclasses.dataclass(frozen=True)
class Section:
    """A mounted folder or the box's own files, and its place among those that a listing goes through."""

    number: int
    target: str
    source: str | None = None
    is_live: bool = False


class Page:
    """Takes the entries of one section after another, until it is full. It always takes at least one."""

    def __init__(self, query: Query, model: type[Change] = Change) -> None:
        self.query, self._model = query, model
        self.changes: list[Change] = []
        self.notes: list[str] = []
        self.cursor: str | None = None
        self.stale = False
        self.is_cut = False
        """Whether there are changes that no page will have."""
        self._start, self._start_key, self._passed = _parse_cursor(query.cursor)
        self._room, self._seconds = query.page_bytes, 0.0

    def reaches(self, section: int) -> bool:
        return self.cursor is None and section >= self._start

    def first_of(self, section: Section, entries: Sequence[Entry]) -> int:
        """Returns the index of the first entry that no earlier page had."""
        if section.number != self._start or (key := self._start_key) is None:
            return 0
        return next((at for at, entry in enumerate(entries) if order(entry) >= key), len(entries))

    def fill(self, section: Section, entries: Sequence[Entry], end: int | None = None) -> None:
        """Adds the entries that fit, and none from `end` on. This reads files, so it belongs in a thread."""
        first = self.first_of(section, entries)
        if section.number == self._start and self._start_key:
            self.stale = _fingerprint(entries[:first]) != self._passed
        for at in range(first, len(entries)):
            if at == end or not self._add(section, entries[at]):
                fields = [section.number, order(entries[at]), _fingerprint(entries[:at])]
                self.cursor = base64.urlsafe_b64encode(json.dumps(fields).encode()).decode()
                return

    def fields(self) -> dict[str, Any]:
        """Returns the fields of a `Listing`, and the changes."""
        paging = {"truncated": self.is_cut or self.cursor is not None, "cursor": self.cursor, "stale": self.stale}
        return {"changes": self.changes, "notes": list(map(names.spell, self.notes)), **paging}

    def _add(self, section: Section, entry: Entry) -> bool:
        if len(self.changes) >= self.query.limit or self._seconds > _PAGE_SECONDS:
            return False
        began, change = time.monotonic(), self._model.model_validate(_describe(section, entry))
        if self.query.with_patch:
            try:
                change.patch = self._patch(section, entry)
            except NoPatchError as reason:
                change.no_patch = str(reason)
        if (size := json_size(change.patch or "")) > _MAX_PATCH_BYTES:
            change.patch, change.no_patch, size = None, f"its patch is over {_MAX_PATCH_BYTES >> 20} MiB", 0
        self._room -= size + len(change.path)
        if self._room < 0 and self.changes:
            return False
        self._seconds += time.monotonic() - began
        self.changes.append(change)
        return True

    def _patch(self, section: Section, entry: Entry) -> str:
        if entry.folded:
            raise NoPatchError("it is folded")
        if entry.renamed_to:
            raise NoPatchError("it was renamed, and the patch of its new path covers it")
        before, after = entry.renamed_from or entry.change, entry.change
        old_name, new_name = (self._name(section, each.path) for each in (before, after))
        return patch(before.old, after.new, old_name, new_name, git_modes=section.source is not None)

    def _name(self, section: Section, path: str) -> str:
        if section.source and self.query.relative_to:
            return posixpath.relpath(_below(section.source, path), self.query.relative_to)
        return _below(section.target, path).lstrip("/")


def _describe(section: Section, entry: Entry) -> dict[str, object]:
    def spelled(path: str | None) -> str | None:
        return None if path is None else names.spell(_below(section.target, path))

    change, hazard = entry.change, entry.hazard
    version = change.new or change.old
    fields: dict[str, object] = {
        "path": spelled(change.path),
        "change": _verb(change),
        "kind": _KINDS.get(stat.S_IFMT(version.mode if version else 0), "other"),
        "renamed_from": spelled(entry.renamed_from.path if entry.renamed_from else None),
        "renamed_to": spelled(entry.renamed_to),
        "host_path": section.source and names.spell(_below(section.source, change.path)),
        "version": change.version or None,
        "not_for_git": entry.not_for_git,
        "changed_on_host": change.changed_on_host,
        "hazard": hazard.reason if hazard else None,
        "needs_trust": bool((hazard and hazard.runs_automatically) or (section.is_live and change.version)),
        "git": list(map(names.spell, entry.git)),
    }
    if entry.folded:
        files = (each for each in entry.members if not all(is_folder(side) for side in (each.old, each.new) if side))
        counts = {"added": 0, "modified": 0, "deleted": 0} | collections.Counter(map(_verb, files))
        fields["folded"] = Fold(reason=entry.folded, hazards=entry.member_hazards, **counts)
    return fields


def _verb(change: FileChange) -> str:
    return "added" if change.old is None else "deleted" if change.new is None else "modified"


def _below(top: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(top, path))


def _fingerprint(entries: Sequence[Entry]) -> str:
    paths = (f"{entry.change.path}\0{entry.renamed_to}\0" for entry in entries)
    return hashlib.sha256(os.fsencode("".join(paths))).hexdigest()[:16]


def _parse_cursor(cursor: str | None) -> tuple[int, Order | None, str]:
    if not cursor:
        return 0, None, ""
    try:
        section, (rank, parts, is_pending), passed = json.loads(base64.urlsafe_b64decode(cursor))
        return int(section), (int(rank), list(map(str, parts)), bool(is_pending)), str(passed)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise DeskboxError("invalid_request", "That is not the cursor of a page. Start again without one.") from None
