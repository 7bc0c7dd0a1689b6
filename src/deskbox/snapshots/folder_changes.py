"""The changes that a box has made in a mounted folder, or proposes for it, as a section of a diff or a review."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ..guest.shared import names
from ..projects.changes import FileChange
from ..projects.diffs import folds, git_notes
from ..projects.diffs.entries import Entry, Rules, arrange, fold_protected, git_entries, order
from ..projects.files.folder import is_under
from ..projects.files.generated import is_generated_in
from ..projects.git.ignored import filtered, ignored
from ..projects.mounted import MountedFolder
from .listing import Page, Section

Since = int | Literal["last_run"]


@dataclasses.dataclass(frozen=True)
class SnapshotState:
    id: str
    saved: Path | None
    """What the snapshot holds of the box's private copy of the folder."""


class FolderChanges:
    """Its methods block, and must be called through `MountedFolder.run`."""

    def __init__(self, folder: MountedFolder, box_id: str, page: Page, number: int) -> None:
        self._folder, self._box_id, self._page = folder, box_id, page
        target = folder.mount.target
        self._section = Section(number, target, folder.mount.source, is_live=not folder.mount.review)
        named = [path.lstrip("/") for path in page.query.under]
        self._is_whole = not named or is_under(target[1:], named)
        self._named = [path[len(target) :] for path in named if is_under(path, [target[1:]])]
        self._under = [] if self._is_whole else self._named

    @property
    def is_wanted(self) -> bool:
        return self._page.reaches(self._section.number) and (self._is_whole or bool(self._named))

    def list_pending(self) -> list[str]:
        """Lists what waits to be applied. Returns what that does not cover."""
        self._page.fill(self._section, [] if self._folder.mount.branch else self._pending())
        return self._not_copied()

    def list_since(self, start: Since | SnapshotState | None) -> list[str]:
        """Lists the changes since then, or since the box began. Returns what that does not cover."""
        folder, history = self._folder, self._folder.history
        if folder.mount.branch:
            entries = []
        elif isinstance(start, SnapshotState) and start.saved:
            entries = self._arrange(folder.copy.changes_since(start.saved / "files", self._under))
        elif folder.mount.review:
            entries = self._pending()
        else:
            entries = self._held_back()
        left_out = self._not_copied()
        if history:
            if isinstance(start, SnapshotState):
                since = history.pinned(start.id)
                left_out += [] if since is not None else [f"the mounted folder {folder.mount.target}"]
            else:
                since = history.last_run(self._box_id) if start == "last_run" else start or history.first(self._box_id)
            if start == "last_run" and since is not None and history.is_undo(since):
                self._page.notes.append("the last run was an undo, so these are the changes that the undo made.")
            if folder.has_real_git:
                self._page.notes.append("not shown: changes to git and its hooks, as the box has the real .git.")
            entries += self._recorded(since) if since is not None else ()
            left_out += self._placed(history.left_out(self._folder.hidden))
        self._page.fill(self._section, sorted(entries, key=order))
        return left_out

    def _not_copied(self) -> list[str]:
        copy = self._folder.copy
        hidden = [f"what the box wrote to the hidden {path}" for path in copy.written_while_hidden()]
        return self._placed([names.spell(each) for each in (*copy.left_out(), *hidden)])

    def _placed(self, phrases: Sequence[str]) -> list[str]:
        return [f"in {self._section.target}, {each}" for each in phrases]

    def _pending(self) -> list[Entry]:
        folder = self._folder
        entries = self._arrange(files := folder.copy.pending(self._under))
        if folder.mount.review and folder.repositories:
            listed = {each.path for each in files} if self._is_whole else None
            in_git = git_entries(folder.repositories.pending(), folder.repositories.warnings(listed))
            entries += [each for each in in_git if self._is_whole or is_under(each.change.path, self._named)]
            self._page.notes += folder.repositories.unfinished()
        return sorted(entries, key=order)

    def _held_back(self) -> list[Entry]:
        trees, others = fold_protected(self._folder.copy.pending(self._under), self._named)
        self._page.notes += [
            f"{each.change.path}/ is only in the box. To take it, read it with `deskbox diff {each.change.path}`, "
            "and run `deskbox apply --trust`."
            for each in trees
        ]
        return [*trees, *self._arrange(others)]

    def _recorded(self, since: int) -> list[Entry]:
        history = self._folder.history
        assert history is not None
        # The box cannot have changed what is in a hidden folder, and must not learn the names there.
        hidden = set(self._folder.hidden)
        own = history.changes(since, self._box_id, self._under)
        own = [each for each in own if not folds.tree_of(each.path, hidden)] if hidden else own
        everyones = history.changes(since, None, self._under)
        if others := len({each.path for each in everyones} - {each.path for each in own}):
            paths = "1 path" if others == 1 else f"{others:,} paths"
            self._page.notes.append(f"not shown: {paths} in {self._section.target} that this box did not change.")
        if self._is_whole:
            changes = history.git_changes(since, self._box_id)
            self._page.notes += [names.spell(f"in git: {each}.") for each in git_notes.describe(changes)]
            if self._folder.repositories:
                self._page.notes += map(names.spell, self._folder.repositories.unfinished())
        # The notes cover a repository that has become the person's. What would run unasked there is in no fold.
        carried = self._folder.protections.dot_gits if self._folder.repositories else ()
        return [each for each in self._arrange(own) if not (each.folded and each.change.path in carried)]

    def _arrange(self, changes: Sequence[FileChange]) -> list[Entry]:
        protections, mount = self._folder.protections, self._folder.mount
        rules = Rules(
            hazard=protections.hazard,
            is_secret=self._is_secret,
            is_protected=protections.is_protected,
            ignored=self._ignored,
            generated_names={".git"},
            was_generated=lambda folder: mount.awaits_apply and is_generated_in(mount.source, folder),
        )
        entries = arrange(changes, rules, self._named)
        return self._marked_for_git(entries) if self._page.query.with_patch else entries

    def _marked_for_git(self, entries: Sequence[Entry]) -> list[Entry]:
        """Marks the patches that do not fit what git reads from the person's file."""
        paths = [each.change.path for each in entries if not each.folded]
        reasons = dict.fromkeys(filtered(self._folder.mount.source, paths), "it has a git filter, such as Git LFS")
        reasons |= dict.fromkeys(filter(self._is_secret, paths), "it is a secret file")
        return [
            dataclasses.replace(each, not_for_git=reason)
            if (reason := reasons.get(each.change.path) or reasons.get((each.renamed_from or each.change).path))
            else each
            for each in entries
        ]

    def _is_secret(self, path: str) -> bool:
        """A branch's checkout holds nothing but what the box can read."""
        return not self._folder.mount.branch and self._folder.protections.is_secret(path)

    def _ignored(self, folders: Sequence[str]) -> list[str]:
        """Asks the person's git. What the box writes for review does not reach that, but what it writes live does."""
        found = [each[:-1] for each in ignored(self._folder.mount.source, [f"{folder}/" for folder in folders])]
        history = self._folder.history
        if not (found and history) or (first := history.first(self._box_id)) is None:
            return found
        return folds.unless_rules_changed(
            found, lambda paths: [each.path for each in history.changes(first, self._box_id, paths)]
        )
