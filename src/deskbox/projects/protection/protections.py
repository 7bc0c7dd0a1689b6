"""The protected paths of one folder, for one box."""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from ...base.state_file import StateFile
from ...runtimes.box_config import Cover, Mount
from ..files.folder import Folder, is_under, join, parents
from ..files.placeholder import PLACEHOLDER_PREFIX, has_placeholder
from ..git.ignored import ignored
from . import redaction
from .git_programs import GitPrograms
from .hard_links import unlink_others
from .hazards import Hazard, hazard_of, holds_checkouts, is_run_unasked
from .inventory import Inventory, is_dot_git, kind_of
from .nested import NestedRepositories, leads_nowhere, repositories_in
from .origins import Origins
from .patterns import Patterns
from .pointers import read_pointer
from .secret_files import SecretFiles
from .secret_names import secret_name
from .trail import trail

Protection = Literal["run_unasked", "secret", "hidden"]

# No protected name ends so, which spares the walk a closer look at most files.
_ORDINARY_SUFFIXES = (
    *(".py", ".js", ".jsx", ".ts", ".tsx", ".c", ".h", ".cc", ".cpp", ".go", ".rs", ".java", ".kt", ".cs", ".rb"),
    *(".php", ".swift", ".md", ".rst", ".html", ".css", ".png", ".jpg", ".svg", ".o", ".class"),
)
_BUSY = re.compile(rb"[Rr]esource busy|EBUSY")
_MAX_BUSY_LINES = 20
_IN_PLACE = "Write to it in place, as with `cat new > file`. Changes reach the project by `deskbox apply --trust`."
_WAYS_OUT: dict[Protection, str] = {
    "run_unasked": f"The machine runs it unasked, so the box has a private copy. {_IN_PLACE}",
    "secret": f"It is secret, so the box has a private copy with placeholders. {_IN_PLACE}",
    "hidden": "The owner has hidden it, and can show it with `deskbox unhide`.",
}


class Protections:
    def __init__(
        self,
        source: str,
        state: Path,
        on_change: Callable[[], None],
        *,
        hide: Sequence[str],
        share: Sequence[str],
        is_live: bool,
        writable_git: bool,
        target: str | None = None,
        origins: Origins | None = None,
    ) -> None:
        """`target` is where the box has the folder. All of a server's boxes must have the same `origins`."""
        self.guarded: Mapping[str, Protection] = {}
        """What exists and is protected. Only a secret or hidden path may lie below another, in a run_unasked folder."""
        self.dot_gits: Sequence[str] = ()
        self.pinned: Sequence[str] = ()
        self.covers: Sequence[Cover] = ()
        self._source, self._state, self._is_live, self._on_change = source, state, is_live, on_change
        self._origins = origins or Origins(state / "origins.json")
        self._hide, self._share = Patterns(hide), Patterns(share)
        self._file = StateFile(state / "protections.json", 1, "Delete it, and check the project's nested repositories.")
        self._stored = stored = self._file.read() or {}
        self._inventory = Inventory(
            source, on_change, self._matters, self._is_opaque, () if hide or share else _ORDINARY_SUFFIXES
        )
        self._secrets = SecretFiles(stored.get("secrets", {}), self._share.covers)
        self._programs = GitPrograms(
            stored.get("programs", {}), on_change, is_live=is_live, with_hooks=not (writable_git and is_live)
        )
        self._nested: NestedRepositories | None = None
        if not writable_git:
            self._nested = NestedRepositories(
                source, target or source, state, stored.get("repositories", {}), self._origins, on_change
            )
        self._defusing = self._nested.defusing if self._nested and is_live else None
        self.mounts: Sequence[Mount] = [self._defusing.mount] if self._defusing else []
        """What the box needs beside the folder. The sources exist after the first `update`."""
        self._watches = [
            self._inventory.watch,
            self._programs.watch,
            *([self._defusing.watch] if self._defusing else []),
        ]
        self._is_first = self._is_due = self._is_new_run = True
        self._is_running = True
        self._accepted: dict[str, str | None] = {}
        """The person's paths that are run unasked, also if they are gone, each with its target if it is a symlink."""
        self._made_by_box: dict[str, str | None] = {}
        self._locked: set[str] = set()
        """The folders that could not be searched for secrets at the start, and that the box could open with chmod."""
        self._asked_about: tuple[object, ...] = ()
        self._is_woken = False
        self._origins.listeners[self._wake] = source

    @property
    def has_changes(self) -> bool:
        is_copy_due = self._defusing is not None and self._defusing.is_copy_due
        return self._is_due or self._is_woken or is_copy_due or any(watch.has_changes for watch in self._watches)

    def set_running(self, is_running: bool) -> None:
        """Says that the box is about to start, or that it has stopped and its last work has been seen."""
        self._is_running = is_running
        self._is_due = self._is_new_run = True

    def set_active(self, is_active: bool) -> None:
        """Tells the other boxes on the folder whether a new repository may be this box's work."""
        (self._origins.active.add if is_active else self._origins.active.discard)(str(self._state))
        if not is_active and self._defusing and self._defusing.has_borrowers:
            self._wake()

    @property
    def awaits_restart(self) -> bool:
        """Whether a new repository of the person's can be protected only once this box has stopped."""
        return bool(self._nested and self._nested.awaits_restart)

    def end_run(self, *, by_box: bool, is_gone: bool = False) -> list[str]:
        """Records and purges the repositories of a box that has stopped, if that is still to do. Returns notices."""
        if not (nested := self._nested) or not nested.is_writing:
            return []
        unsearched = None
        try:
            notices = [] if is_gone else self.update(by_box=by_box)
            if not is_gone:
                with Folder(self._source) as folder, self._origins.holding(self._source):
                    notices += nested.defuse(folder, is_last=True) + nested.defusing.copy_borrowed(folder, at_once=True)
                    unlink_others(folder, self._made_by_box)
                unsearched = self._inventory.unsearched
            return notices
        finally:
            self._is_running = False
            with self._origins.holding(self._source):
                nested.end_run(unsearched)

    @contextlib.contextmanager
    def applying(self, paths: Collection[str]) -> Iterator[None]:
        """Keeps a repository that the block writes for a box from being taken for the person's as it is."""
        dot_gits = {path for path in paths if is_dot_git(path) and not os.path.lexists(f"{self._source}/{path}")}
        with self._origins.holding(self._source) if dot_gits else contextlib.nullcontext():
            try:
                yield
            finally:
                if self._nested and dot_gits:
                    self._nested.expect(dot_gits)
                    self._wake()

    def is_persons(self, dot_git: str) -> bool:
        """Returns whether no box may have written a `.git` outside the folder, nor what it leads to."""
        with contextlib.suppress(OSError), Folder(top := os.path.dirname(dot_git)) as folder:
            target = os.path.realpath(os.path.join(top, read_pointer(folder, ".git") or ".git"))
            return not (self._nested and any(map(self._origins.is_doubted, (dot_git, target))))
        return False

    def find_stores_with(self, stores_at: Callable[[str], list[str]]) -> None:
        """See `purge.dissociate`."""
        if self._defusing:
            self._defusing.stores_at = stores_at

    def _wake(self) -> None:
        self._is_woken = True
        self._on_change()

    def close(self) -> None:
        self._origins.listeners.pop(self._wake, None)
        for watch in self._watches:
            watch.close()

    def update(self, *, by_box: bool) -> list[str]:
        """Looks at what has changed. `by_box` says that the box has run since the last call. Returns notices."""
        by_box = by_box and self._is_live and (bool(self._stored) or not self._is_first)
        self._is_due = True  # until this call has succeeded
        is_new_run, self._is_new_run = self._is_new_run, False
        # A box can pretend to be idle, so what git would run is never accepted on that ground.
        has_run = (self._is_running and not is_new_run) or bool(self._nested and self._nested.is_writing)
        distrusts = by_box or (self._is_live and has_run)
        with Folder(self._source) as folder, self._origins.holding(self._source):
            self._is_woken = False
            if is_new_run:
                known = self._origins.protected_in(self._source)
                self._inventory.searched = {parent for path in known for parent in parents(path)[:-1]}
                self._secrets.remember(path for path, is_secret in known.items() if is_secret)
            self._inventory.refresh(folder)
            notices = self._update_repositories(folder, by_box, is_new_run)
            work_trees = {"", *(path.rpartition("/")[0] for path in self.dot_gits)}
            existed = self._programs.existing
            notices += self._programs.update(folder, sorted(work_trees), distrusts=distrusts)
            if notices or self._programs.existing != existed:  # a hooks folder was made, or something was moved
                self._inventory.refresh(folder)
            # A new server cannot tell who wrote a file while none ran, and takes it for the person's.
            is_boxs = by_box and not self._is_first
            self._secrets.update(folder, self._inventory, self._repositories(folder), by_box=is_boxs)
            if is_new_run:
                self._made_by_box = {}
                self._locked = {path for path in self._inventory.closed if path and _is_owners(folder, path)}
            notices += self._sort_run_unasked(folder, is_boxs)
            self._choose(folder)
            if (nested := self._nested) and self._is_live:
                if self._is_running and not nested.is_writing:
                    nested.begin_run(self.guarded, self._programs.git_directories)
                self.covers = nested.covers(folder)
                protected = [path for path in (*self.guarded, *self.dot_gits) if not self._inventory.is_left_out(path)]
                self._origins.protect({f"{self._source}/{path}": path in self.secrets for path in protected})
        self._save()
        self._is_first = False
        self._is_due = self._is_new_run
        return notices

    def is_secret(self, path: str) -> bool:
        """Returns whether the real content must never reach the box or a diff, whether or not the file exists now."""
        if not (self._is_live or self._inventory.is_left_out(path)):
            self._secrets.judge_if_changed(self._source, path)
        return self._is_hidden(path) or self._secrets.is_secret(path, self._inventory)

    def may_become_secret(self, path: str) -> bool:
        return bool(secret_name(path)) and not (self._share.covers(path) or self._inventory.is_left_out(path))

    @property
    def secrets(self) -> Collection[str]:
        """The secret files that exist, of which some may also be run unasked."""
        return self._secrets.present

    def redact(self, path: str, data: bytes) -> bytes:
        """Returns what the box gets for a secret file."""
        if self._is_hidden(path):
            return b""
        return data if self._secrets.may_read(path, data) else redaction.redact(data, self._secrets.layout(path))

    def unredact(self, path: str, from_box: bytes, real: bytes) -> bytes:
        """Returns the box's version of a secret file with the real values back in it."""
        if self._is_hidden(path):
            return from_box or real
        return redaction.unredact(from_box, real, self._secrets.layout(path))

    def hazard(self, path: str, link: str | None) -> Hazard | None:
        """Returns why the machine may run this file, or this symlink to `link`."""
        found = hazard_of(path, link)
        if found and found.runs_automatically:
            return found
        programs = self._programs.paths
        if is_under(path, programs) or (link is not None and any(path in parents(each) for each in programs)):
            return Hazard("this project's git runs it", True)
        steps = (*parents(path), path)
        is_guarded = any(self.guarded.get(each) == "run_unasked" or is_run_unasked(each) for each in steps)
        if is_guarded and not any(map(holds_checkouts, steps)):
            return Hazard("your tools may run what it names", True)
        return found

    def is_protected(self, path: str) -> bool:
        """Returns whether this lies in a path of the person's that their machine runs unasked."""
        steps = (*parents(path), path)
        return any(self.guarded.get(each) == "run_unasked" for each in steps) and not any(map(holds_checkouts, steps))

    def explain(self, output: bytes) -> list[str]:
        """Returns notices for the output of a command or a read that met a placeholder or a covered path."""
        notices = []
        if has_placeholder(output) and self._secrets.present:
            notices.append(
                f"A value that starts with {PLACEHOLDER_PREFIX} is a placeholder: the box does not get the "
                "credentials in the project's secret files. Leave it in place. The owner can share a file with "
                "`deskbox unhide PATH`, or give the box a secret with `deskbox secret`."
            )
        if self._is_live and _BUSY.search(output):
            lines = [os.fsdecode(line) for line in output.splitlines() if _BUSY.search(line)][:_MAX_BUSY_LINES]
            named = {path for line in lines if (path := _named_in(line, [*self.guarded, *self.pinned]))}
            for protection, way_out in _WAYS_OUT.items():
                if paths := ", ".join(sorted(path for path in named if self.guarded.get(path) == protection)):
                    notices.append(f"{paths} cannot be deleted, renamed or replaced in the box. {way_out}")
            if self.guarded and any("sed: " in line for line in lines):  # it names only its own temporary file
                notices.append(f"`sed -i` cannot replace a protected file in the box. {_IN_PLACE}")
            notices += [
                f"{path} holds a protected path, so it cannot be deleted or renamed in the box. Do that on the machine."
                for path in sorted(named.difference(self.guarded))
            ]
        return notices[:4]

    def _is_hidden(self, path: str) -> bool:
        if self._share.covers(path):
            return False
        return self._hide.covers(path) or any(self.guarded.get(each) == "hidden" for each in (path, *parents(path)))

    def _matters(self, path: str, is_folder: bool) -> bool:
        if is_run_unasked(path) or self._hide.matches(path, is_folder) or self._share.matches(path, is_folder):
            return True
        return holds_checkouts(path) if is_folder else secret_name(path) is not None

    def _is_opaque(self, path: str) -> bool:
        return not self._share and self._hide.matches(path, True)

    def _update_repositories(self, folder: Folder, by_box: bool, is_new_run: bool) -> list[str]:
        notices = []
        if self._defusing:
            if is_new_run:
                self._defusing.prepare_mount(folder)
            self._enter_unignored(folder)
        if nested := self._nested:
            directories, guarded = self._programs.git_directories, None if self._is_first else self._accepted
            takes_top = is_new_run and not by_box
            notices = nested.update(folder, self._inventory, directories, guarded, by_box=by_box, takes_top=takes_top)
            if self._defusing:
                notices += nested.defuse(folder) + self._defusing.copy_borrowed(folder, at_once=not by_box)
        found = nested.persons if nested else repositories_in(folder, self._inventory)
        dot_gits = (path for path in found if is_dot_git(path) and not leads_nowhere(folder, path))
        self.dot_gits = sorted(
            (path for path in dot_gits if not self._is_hidden(path.rpartition("/")[0])),
            key=lambda path: (path.count("/"), path),
        )
        return notices

    def _repositories(self, folder: Folder) -> dict[str, bool]:
        """Returns each `.git`, and whether the box can read all the objects that the machine's git finds there."""
        found = dict.fromkeys(self.dot_gits, True)
        for path in (*self._nested.own, *self._nested.waiting) if self._nested else ():
            borrows = kind_of(folder, f"{path}/objects/info/alternates") or kind_of(folder, path) != "folder"
            found[path] = self._is_live and not borrows
        if ".git" not in found:
            above = (f"{each}/.git" for each in Path(self._source).parents if os.path.lexists(each / ".git"))
            found[".git"] = self.is_persons(next(above, "/.git"))
        return found

    def _enter_unignored(self, folder: Folder) -> None:
        """The person's `git add` finds a repository in any folder that git does not ignore, so that must be watched."""
        inventory = self._inventory
        if inventory.skipped and self._asked_about != (inventory.ignore_changes, inventory.skipped):
            if self._is_in_repository():
                # Python's caches come often, and are quicker to walk than to ask about.
                asked = [f"{path}/" for path in inventory.skipped if not path.endswith("__pycache__")]
                is_ignored = ignored(self._source, asked)
                inventory.enter(folder, [path for path in inventory.skipped if f"{path}/" not in is_ignored])
            self._asked_about = (inventory.ignore_changes, inventory.skipped)

    def _is_in_repository(self) -> bool:
        return any(os.path.lexists(each / ".git") for each in (Path(self._source), *Path(self._source).parents))

    def _sort_run_unasked(self, folder: Folder, by_box: bool) -> list[str]:
        """Takes each path that is run unasked for the person's or the box's, and tells of the box's."""
        notices, paths = [], self._inventory.paths
        present = [path for path in paths if is_run_unasked(path) and not self._share.covers(path)]
        self._made_by_box = {path: link for path, link in self._made_by_box.items() if path in paths}
        for path in (path for path in present if not self._is_in_own_repository(path)):
            link = None
            with contextlib.suppress(OSError):
                link = folder.readlink(path) if paths[path] == "link" else None
            if (path, link) in self._accepted.items() or (path, link) in self._made_by_box.items():
                continue
            if (
                by_box
                and not is_under(path, self._programs.existing)
                and not any(path in parents(each) for each in self._programs.existing)
            ):
                self._made_by_box[path] = link
                verb = "replaced" if path in self._accepted else "created"
                self._accepted.pop(path, None)
                if not any(map(holds_checkouts, parents(path))):
                    notices.append(
                        f"{path} was {verb} in the project, and tools on the machine may run what it names. "
                        "The owner should read it: `deskbox diff` lists it first."
                    )
            else:
                self._made_by_box.pop(path, None)
                self._accepted[path] = link
        return notices

    def _is_in_own_repository(self, path: str) -> bool:
        """What is in the box's own clones is not covered, so that it can delete them."""
        return bool(self._is_live and self._nested and self._nested.surrounds_only_own(path))

    def _choose(self, folder: Folder) -> None:
        paths, programs = self._inventory.paths, self._programs
        accepted = [path for path in self._accepted if path in paths]
        trails = [trail(self._source, path) for path in accepted]
        run_unasked = {end for _, end in trails if end}
        hidden = {
            path for path, kind in paths.items() if self._hide.matches(path, kind == "folder") and not is_dot_git(path)
        }
        hidden |= {path for path in self._hide.literal if self._inventory.is_left_out(path)}
        hidden |= {end for path in hidden if paths.get(path) == "link" and (end := trail(self._source, path).end)}
        hidden |= self._locked & self._inventory.closed
        exempt = {
            path for path, kind in paths.items() if holds_checkouts(path) or self._share.matches(path, kind == "folder")
        }
        chosen: dict[str, Protection] = dict.fromkeys(self._secrets.present, "secret")
        chosen |= dict.fromkeys(self._without(folder, run_unasked, exempt), "run_unasked")
        chosen |= dict.fromkeys(programs.existing, "run_unasked")
        chosen |= dict.fromkeys(self._without(folder, hidden, exempt), "hidden")
        guarded: dict[str, Protection] = {}
        for path, protection in sorted(chosen.items()):
            above = {guarded[parent] for parent in parents(path) if parent in guarded}
            if above and protection == "run_unasked" and path in self._secrets.present:
                protection = "secret"
            if "hidden" not in above and not (above and protection == "run_unasked"):
                guarded[path] = protection
        # Renaming a parent would free a path for a file of the box's, or take it to where nothing is looked for.
        pinned = {parent for path in guarded for parent in parents(path)}
        self.pinned = sorted(path for path in pinned if not is_under(path, guarded))
        self.guarded = guarded
        links = [path for each in trails for path in each.links]
        own = (*self._nested.own, *self._nested.waiting) if self._nested else ()
        followed = [*guarded, *run_unasked, *links, *programs.paths, *self._secrets.watched, *self._hide.literal, *own]
        self._inventory.follow(folder, followed)

    def _without(self, folder: Folder, paths: set[str], exempt: set[str]) -> Iterator[str]:
        """Yields the files and folders that make up `paths`, less those that are exempt or shared."""
        pending, split = list(paths), {parent for path in exempt for parent in parents(path)}
        while pending:
            path = pending.pop()
            if path in exempt or self._share.covers(path) or kind_of(folder, path) not in ("file", "folder"):
                continue
            if path in split:
                with contextlib.suppress(OSError), folder.opened(path) as fd:
                    pending += [join(path, name) for name in os.listdir(fd) if not is_dot_git(name)]
                    continue
            yield path

    def _save(self) -> None:
        stored = {"secrets": self._secrets.stored(), "programs": self._programs.stored()}
        stored["repositories"] = self._nested.stored() if self._nested else {}
        if stored != self._stored:
            with contextlib.suppress(OSError):  # a full disk must not keep the covers from being mounted
                self._file.path.parent.mkdir(parents=True, exist_ok=True)
                self._file.write(stored)
                self._stored = stored


def _named_in(line: str, paths: Sequence[str]) -> str | None:
    """Returns the path of which an error message has the longest ending. The command may have run in any folder."""
    found = [
        (start - len(path), start, path)
        for path in paths
        if path.rpartition("/")[2] in line
        for start in (0, *(len(parent) + 1 for parent in parents(path)))
        if re.search(rf"(?<![\w.-]){re.escape(path[start:])}(?!/?[\w.-])", line)
    ]
    return min(found)[2] if found else None


def _is_owners(folder: Folder, path: str) -> bool:
    with contextlib.suppress(PermissionError):
        info = folder.stat(path)
        return info is not None and info.st_uid == folder.info.st_uid
    return False
