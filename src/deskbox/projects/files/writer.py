"""Writing many changes to a folder in which other programs work, without losing what they write.

All new content is first put in a staging folder, and a journal then says what to rename. Without a complete journal
`finish` undoes the staging, and with one it does the remaining renames.
"""

import contextlib
import dataclasses
import os
import shutil
import stat
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from ...base.state_file import StateFile
from ...guest.shared.inodes import closing
from .commit import NOT_ALLOWED, Commit, Parents, Step, flush, stamp_at
from .commit import Written as Written
from .content import attributes_of, set_attributes
from .folder import Folder, Stamp, stamp_of

STAGING_PREFIX = ".deskbox-apply-"
"""How the name of a staging folder starts. It lies at the top of the folder for as long as a write takes."""

_FORMAT = 1
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


class RefusedError(Exception):
    """Raise this in `Content.write` to leave that edit out. Its argument becomes the reason."""


@dataclasses.dataclass(frozen=True)
class Content:
    mode: int
    """The whole `st_mode`, which says whether this is a file, a folder or a symlink. A file loses its set-id bits."""
    write: Callable[[int], None] | None = None
    """Fills an empty file, which is open for reading and writing."""
    link: str | None = None
    attributes: Mapping[str, bytes | None] = dataclasses.field(default_factory=dict)
    """Extended attributes to set, or with None to remove. The replaced file's others are kept."""
    mtime_ns: int | None = None
    hard_link_key: Hashable | None = None
    """The edits that have the same key become names of one file."""


@dataclasses.dataclass(frozen=True)
class Edit:
    path: str
    expected: Stamp
    """What must be at the path now."""
    new: Content | None
    """None deletes the path. A folder must be empty by then, so each path in it needs an edit."""
    in_place: bool | None = None
    """Whether a file keeps its inode. By default it does if it has other names."""


def write(folder: Folder, edits: Sequence[Edit], journal: Path | None, staging: Folder | None = None) -> Written:
    """Makes the edits whose paths are as expected, and creates missing parents. Without a journal nothing is flushed.

    `staging` is a folder on the same mount, to hold the staging folder in place of `folder`. It excludes a journal.
    """
    written = Written()
    if not edits:
        return written
    name, top = f"{STAGING_PREFIX}{os.urandom(6).hex()}", staging or folder
    file = StateFile(journal, _FORMAT) if journal else None
    if file:
        file.write({"staging": name, "steps": []})
    try:
        try:
            os.mkdir(name, 0o700, dir_fd=top.fd)
        except OSError as error:
            if error.errno not in NOT_ALLOWED:
                raise
            _clean_up(top, name, journal)
            return Written(dict.fromkeys((edit.path for edit in edits), "blocked"))
        with top.opened(name) as stage:
            steps = _Staging(folder, stage, written.refused).add_all(edits)
            if file:
                flush(top, [name, "", *(f"{name}/{step.staged}" for step in steps)])
        if file:
            file.write({"staging": name, "steps": [list(vars(step).values()) for step in steps]}, compact=True)
    except BaseException:
        _clean_up(top, name, journal)
        raise
    try:
        with top.opened(name) as stage:
            Commit(folder, stage, written, is_durable=bool(journal), is_repeat=False).run(steps)
    except BaseException:
        if not journal:
            _clean_up(top, name, None)
        raise
    _clean_up(top, name, journal)
    return written


def finish(folder: Folder, journal: Path) -> Written | None:
    """Completes or undoes the write that the journal describes. Returns None if there is none."""
    if (plan := StateFile(journal, _FORMAT).read()) is None:
        return None
    steps = [Step(*row) for row in plan["steps"]]
    for step in steps:
        step.old, step.new = step.old and tuple(step.old), step.new and tuple(step.new)
    written = Written()
    if (info := folder.stat(plan["staging"])) and stat.S_ISDIR(info.st_mode):
        with folder.opened(plan["staging"]) as stage:
            Commit(folder, stage, written, is_durable=True, is_repeat=True).run(steps)
    _clean_up(folder, plan["staging"], journal)
    return written


def _clean_up(top: Folder, name: str, journal: Path | None) -> None:
    if journal and journal.exists():
        # A second run must not take a half-deleted staging folder for work to do.
        with contextlib.suppress(OSError):
            StateFile(journal, _FORMAT).write({"staging": name, "steps": []}, durable=False)
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(name, dir_fd=top.fd)
    if journal:
        journal.unlink(missing_ok=True)


class _Staging:
    """Turns edits into steps, whose content is in the staging folder."""

    def __init__(self, folder: Folder, stage: int, refused: dict[str, str]) -> None:
        self._folder, self._stage, self._refused = folder, stage, refused
        self._first_names: dict[Hashable, Step] = {}
        self._kept_inodes: set[int] = set()

    def add_all(self, edits: Sequence[Edit]) -> list[Step]:
        found = []
        with Parents(self._folder) as parents:
            for edit in sorted(edits, key=lambda edit: edit.path):
                try:
                    found.append((edit, parents.stat(edit.path)))
                except PermissionError:
                    self._refused[edit.path] = "blocked"
        steps = []
        # Of several names for one file, the one that keeps its inode must come first.
        for number, (edit, old) in enumerate(sorted(found, key=lambda pair: not _keeps_inode(*pair))):
            try:
                steps.append(self._add(Step(edit.path, str(number), stamp_of(old)), edit, old))
            except RefusedError as refusal:
                self._refused[edit.path] = str(refusal)
        return sorted(steps, key=lambda step: step.path)

    def _add(self, step: Step, edit: Edit, old: os.stat_result | None) -> Step:
        new, expected = edit.new, tuple(edit.expected) if edit.expected else None
        is_there = (new is None and old is None) or (new and old and stat.S_ISDIR(new.mode) and old.st_mode == new.mode)
        if step.old != expected and not is_there:
            raise RefusedError("changed_on_host")
        if new is None:
            return step
        if stat.S_IFMT(new.mode) not in _KINDS:
            raise RefusedError("unsupported")
        step.mode = new.mode
        if stat.S_ISDIR(new.mode):
            return step
        if stat.S_ISLNK(new.mode):
            os.symlink(new.link or "", step.staged, dir_fd=self._stage)
            self._set_owner(step, old)
        elif not ((first := self._first_names.get(new.hard_link_key)) and self._link(step, first)):
            self._create(step, new, old)
            if old and _keeps_inode(edit, old) and old.st_ino not in self._kept_inodes:
                step.in_place = True
                self._kept_inodes.add(old.st_ino)
            if new.hard_link_key is not None:
                self._first_names[new.hard_link_key] = step
        step.new = stamp_at(self._stage, step.staged)
        return step

    def _create(self, step: Step, new: Content, old: os.stat_result | None) -> None:
        kept: dict[str, bytes] = {}
        if old and stat.S_ISREG(old.st_mode):
            with contextlib.suppress(OSError), self._folder.open(step.path) as file:
                kept = attributes_of(file.fileno())
        with closing(os.open(step.staged, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._stage)) as fd:
            if new.write:
                new.write(fd)
            set_attributes(fd, {name: value for name, value in {**kept, **new.attributes}.items() if value is not None})
            self._set_owner(step, old)
            os.fchmod(fd, new.mode & 0o777)
            if new.mtime_ns is not None:
                os.utime(fd, ns=(new.mtime_ns, new.mtime_ns))

    def _link(self, step: Step, first: Step) -> bool:
        """Stages another name for a file. Returns False where there are no hard links."""
        try:
            with contextlib.ExitStack() as stack:
                at = (self._stage, first.staged)
                parent, name = stack.enter_context(self._folder.parent(first.path)) if first.in_place else at
                os.link(name, step.staged, src_dir_fd=parent, dst_dir_fd=self._stage, follow_symlinks=False)
        except OSError:
            return False
        first.is_linked = step.is_linked = True
        step.follows = first.path if first.in_place else None
        return True

    def _set_owner(self, step: Step, old: os.stat_result | None) -> None:
        owner = old or self._folder.info
        if (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid()):
            with contextlib.suppress(OSError):  # an ordinary user cannot give a file away
                os.chown(step.staged, owner.st_uid, owner.st_gid, dir_fd=self._stage, follow_symlinks=False)


def _keeps_inode(edit: Edit, old: os.stat_result | None) -> bool:
    if not (old and edit.new and stat.S_ISREG(old.st_mode) and stat.S_ISREG(edit.new.mode)):
        return False
    return old.st_nlink > 1 if edit.in_place is None else edit.in_place
