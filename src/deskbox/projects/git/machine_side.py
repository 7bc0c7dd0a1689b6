"""The person's repository. Apart from its index, it is read and changed only by git, as the repository's owner."""

import contextlib
import hashlib
import itertools
import os
import re
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import IO

from ..files.folder import Folder, ignore_vanished
from ..files.watch import Watch
from . import settings
from .command import TRANSFER_TIMEOUT_SECONDS, Git, GitError
from .index import Index
from .location import Location
from .locks import BusyError, locked
from .quarantine import Quarantine
from .values import (
    HEAD,
    IN_PROGRESS,
    OURS,
    STASH,
    Key,
    Move,
    Values,
    is_object_id,
    is_shared_ref,
    reflog_message,
)

_REF_FORMAT = "%(refname)%00%(objectname)%00%(symref)%00%(HEAD)%00%(worktreepath)"
# These flaws are harmless, and common in the history of real projects, which a box may fetch.
_TOLERATED = (
    *("zeroPaddedFilemode", "zeroPaddedDate", "badTimezone", "badDate", "badEmail", "badName", "missingEmail"),
    *("missingSpaceBeforeDate", "missingSpaceBeforeEmail", "missingNameBeforeEmail"),
)
_CHECKS = ",".join(f"{flaw}=ignore" for flaw in _TOLERATED)
_UNPACK_LIMIT = 100
_PINS = f"{OURS}pinned/"
_KEPT = re.compile(rf"{OURS}[^/]+/(\d+)-[0-9a-f]+/.+")
_CONTENDED = re.compile(r"\.lock'?: File exists|but expected|reference already exists|could not lock config")


class MachineSide:
    def __init__(self, location: Location, quarantine: Quarantine, watch: Watch, box: str) -> None:
        self.location, self._watch, self._box = location, watch, box
        self.git = Git.of_person(location.git_dir, GIT_DIR=location.git_dir, GIT_WORK_TREE=location.git_dir)
        self.index = Index(quarantine)
        self.values: Values = {}
        """The refs, HEAD and the stashes."""
        self.elsewhere: dict[str, str] = {}
        """The branches that other worktrees have checked out, and the paths of those."""
        self.ours: dict[str, str] = {}
        """The refs below refs/deskbox."""
        self._prefix = OURS + (re.sub(r"[^\w-]", "-", box, flags=re.ASCII) or "box")

    def open(self) -> Folder:
        return Folder(self.location.git_dir)

    @property
    def is_busy(self) -> bool:
        return self.index.has_conflicts or any(
            os.path.lexists(f"{self.location.git_dir}/{name}") for name in IN_PROGRESS
        )

    def read(self) -> None:
        self._watch_folders()
        values: Values = {}
        self.elsewhere, self.ours, has_stash = {}, {}, False
        for line in self.git.text("for-each-ref", f"--format={_REF_FORMAT}").split("\n"):
            if line.count("\0") != _REF_FORMAT.count("%00"):
                continue
            name, value, target, is_head, worktree = line.split("\0")
            has_stash |= name == STASH
            if name.startswith(OURS):
                self.ours[name] = value
            elif is_shared_ref(name):
                values[Key("ref", name)] = target or value
            if is_head == "*":
                values[HEAD] = name
            elif worktree:
                self.elsewhere[name] = worktree
        if HEAD not in values:  # it is detached, or its branch has no commit yet
            values[HEAD] = self.git.text("symbolic-ref", "-q", "HEAD", ok=(0, 1)) or self.git.text("rev-parse", "HEAD")
        stashes = reversed(self._stashes()) if has_stash else ()
        self.values = values | {Key("stash", commit): message for commit, message in stashes}

    def is_in_use(self, branch: str) -> bool:
        """Returns whether any worktree has this branch checked out, or is rebasing it."""
        if branch == self.values.get(HEAD) or branch in self.elsewhere:
            return True
        common = Path(self.location.common_dir)
        for file in itertools.chain(common.glob("rebase-*/head-name"), common.glob("worktrees/*/rebase-*/head-name")):
            with ignore_vanished():
                if os.fsdecode(file.read_bytes()).strip() == branch:
                    return True
        return False

    def shallow_commits(self) -> set[str]:
        with Folder(self.location.common_dir) as common:
            return set((common.read("shallow", 64 << 20) or b"").decode().split())

    def add_shallow(self, commits: set[str]) -> None:
        with Folder(self.location.common_dir) as common, locked(common, "shallow"):
            if known := self.shallow_commits():
                common.write("shallow", "".join(f"{commit}\n" for commit in sorted(known | commits)).encode())

    def receive(self, pack: bytes | IO[bytes], *, is_partial: bool) -> None:
        """Adds a pack's objects. Git checks each of them, and that nothing they refer to is missing."""
        count = int.from_bytes(pack[8:12] if isinstance(pack, bytes) else os.pread(pack.fileno(), 4, 8))
        if is_partial:  # only the objects of a promisor pack may refer to missing ones
            command = ["index-pack", "--stdin", "--fsck-objects", "--promisor"]
        else:
            command = ["unpack-objects", "-q"] if count < _UNPACK_LIMIT else ["index-pack", "--stdin"]
            command.append(f"--strict={_CHECKS}")
        if count:
            self.git.run(*command, stdin=pack, timeout=TRANSFER_TIMEOUT_SECONDS)

    def receive_large_files(self, box: Folder) -> None:
        """Adds the box's Git LFS objects, each only if its content has the digest that names it."""
        for folder, _, entries in box.walk("lfs/objects"):
            for name in entries:
                path = f"lfs/objects/{name[:2]}/{name[2:4]}/{name}"
                is_new = path == f"{folder}/{name}" and not os.path.lexists(f"{self.location.common_dir}/{path}")
                if is_new and re.fullmatch(r"[0-9a-f]{64}", name):
                    with ignore_vanished(), box.open(path) as file, Folder(self.location.common_dir) as common:
                        _copy_checked(file, common, path)

    def write_refs(self, moves: Mapping[Key, Move]) -> None:
        """Moves, creates or deletes these refs, all or none. Each must still have its old value."""
        lines = []
        for key, (old, new) in moves.items():
            expected = old if is_object_id(old) else "" if old else "0" * len(new or "")
            change = f"update {key.name}\0{new}" if new else f"delete {key.name}"
            lines.append(f"option no-deref\0{change}\0{expected}\0")
        self._change("update-ref", "-m", self._message, "-z", "--stdin", stdin="".join(lines))

    def write(self, key: Key, move: Move) -> None:
        """Makes one change. Raises BusyError if the person's git got there first, and GitError if git refuses."""
        if key.kind == "setting":
            for arguments in settings.commands(key.name, move.new):
                self._change("config", "--local", *arguments, ok=(0, 5))
        elif key.kind == "stash":
            self._write_stash(key.name, move.new)
        elif key != HEAD and (move.new is None or is_object_id(move.new)):
            self.write_refs({key: move})
        else:
            if key == HEAD and self.git.text("symbolic-ref", "-q", "HEAD", ok=(0, 1)) != (
                "" if is_object_id(move.old) else move.old
            ):
                raise BusyError("HEAD")
            message = reflog_message(key, move, self._message)
            if is_object_id(move.new):
                expected = [str(move.old)] if is_object_id(move.old) else []
                self._change("update-ref", "--no-deref", "-m", message, "HEAD", str(move.new), *expected)
            else:
                self._change("symbolic-ref", "-m", message, key.name, str(move.new))

    def keep(self, tips: Mapping[Key, str]) -> dict[Key, str]:
        """Makes these objects reachable below refs/deskbox for a while, and returns the names of the refs."""
        known, now = self._kept(), int(time.time())
        names = {
            key: known.get((_tail(key), value)) or f"{self._prefix}/{now}-{value[:8]}/{_tail(key)}"
            for key, value in tips.items()
        }
        self._set_ours({name: tips[key] for key, name in names.items()})
        return names

    def unkeep(self, refs: Mapping[Key, str | None]) -> None:
        """Deletes what was kept of these values, which their own refs now have."""
        known = self._kept()
        self._set_ours({name: None for key, value in refs.items() if (name := known.get((_tail(key), value or "")))})

    def expire(self, days: float) -> None:
        """Deletes what any box has kept for longer than this."""
        oldest = time.time() - days * 86400
        self._set_ours({name: None for name in self.ours if (kept := _KEPT.fullmatch(name)) and int(kept[1]) < oldest})

    def pin(self, owner: str, commits: Collection[str]) -> None:
        """Keeps exactly these commits reachable on behalf of `owner`, with no time limit."""
        prefix = f"{_PINS}{owner}/"
        unpinned = dict.fromkeys(name for name in self.ours if name.startswith(prefix))
        self._set_ours(unpinned | {prefix + commit: commit for commit in commits})

    @property
    def _message(self) -> str:
        return f"deskbox: from the box {self._box}"

    def _kept(self) -> dict[tuple[str, str], str]:
        own = (name for name in self.ours if name.startswith(f"{self._prefix}/"))
        return {(name.split("/", 4)[-1], self.ours[name]): name for name in own}

    def _set_ours(self, refs: Mapping[str, str | None]) -> None:
        if changed := {name: value for name, value in refs.items() if self.ours.get(name) != value}:
            lines = (
                f"update {name}\0{value}\0\0" if value else f"delete {name}\0\0" for name, value in changed.items()
            )
            self._change("update-ref", "-z", "--stdin", stdin="".join(lines))
            self.ours = {name: value for name, value in {**self.ours, **changed}.items() if value}

    def _stashes(self) -> list[tuple[str, str]]:
        """Returns each stash's commit and message, newest first."""
        text = self.git.text("log", "--walk-reflogs", "--ignore-missing", "-z", "--format=%H %gs", STASH, "--")
        return [
            (line.partition(" ")[0], " ".join(line.partition(" ")[2][:1000].split()) or "stash")
            for line in text.split("\0")
            if line
        ]

    def _write_stash(self, commit: str, message: str | None) -> None:
        stashes = self._stashes()
        commits = [each for each, _ in stashes]
        if message is not None and commit not in commits:
            self._insert_stash(commit, message, stashes)
        elif message is None and commits == [commit]:
            self._change("update-ref", "-d", STASH, commit)
        elif message is None and commit in commits:
            self._drop_stash(commits.index(commit))

    def _insert_stash(self, commit: str, message: str, stashes: Sequence[tuple[str, str]]) -> None:
        """Keeps the newer ones on top, for `git stash pop`. A reflog grows only at its end, so they are added again."""
        query = "".join(f"{each}\n" for each in (commit, *dict(stashes)))
        lines = self.git.text("rev-list", "--no-walk", "--timestamp", "--stdin", stdin=query) if stashes else ""
        times = {name: int(seconds) for seconds, name in map(str.split, lines.splitlines())}
        newer = list(itertools.takewhile(lambda each: times[each[0]] > times[commit], stashes))
        self._change("update-ref", "--create-reflog", "-m", message, STASH, commit)
        for each, text in reversed(newer):
            self._change("update-ref", "-m", text, STASH, each)
            self._drop_stash([name for name, _ in self._stashes()].index(each, 1))

    def _drop_stash(self, position: int) -> None:
        self._change("reflog", "delete", "--updateref", "--rewrite", f"{STASH}@{{{position}}}")

    def _change(self, *args: str, stdin: str = "", ok: Collection[int] = (0,)) -> None:
        try:
            self.git.text(*args, stdin=stdin, ok=ok)
        except GitError as error:
            if _CONTENDED.search(str(error)):
                raise BusyError(str(error)) from None
            raise

    def _watch_folders(self) -> None:
        for path in {self.location.git_dir, self.location.common_dir}:
            with Folder(path) as folder:
                for name in ("", "logs", "logs/refs", "hooks", "info", "reftable", "lfs"):
                    with ignore_vanished(), folder.opened(name) as fd:
                        self._watch.add(name, fd)
                for _ in folder.walk("refs", self._watch):
                    pass
                for inner, _, entries in folder.walk("worktrees", self._watch):
                    if inner != "worktrees":
                        entries.clear()


def unpin(git_dir: str, owner: str) -> None:
    git = Git.of_person(git_dir, GIT_DIR=git_dir)
    if commands := git.text("for-each-ref", "--format=delete %(refname)", _PINS + owner):
        git.text("update-ref", "--stdin", stdin=f"{commands}\n")


def _tail(key: Key) -> str:
    return "stash" if key.kind == "stash" else key.name.removeprefix("refs/")


def _copy_checked(file: IO[bytes], target: Folder, path: str) -> None:
    folder, _, digest = path.rpartition("/")
    deadline, found = time.monotonic() + TRANSFER_TIMEOUT_SECONDS, hashlib.sha256()
    target.make_folders("lfs/tmp")
    draft = f"{digest}-{os.urandom(6).hex()}"
    with target.opened("lfs/tmp") as drafts:
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=drafts), "wb") as copy:
                while time.monotonic() < deadline and (chunk := file.read(1 << 20)):
                    found.update(chunk)
                    if chunk.strip(b"\0"):  # a sparse file must not fill the person's disk
                        copy.write(chunk)
                    else:
                        copy.seek(len(chunk), os.SEEK_CUR)
                copy.truncate()
            if found.hexdigest() == digest:
                target.give_to_owner(draft, drafts)
                target.make_folders(folder)
                with target.opened(folder) as fd:
                    os.rename(draft, digest, src_dir_fd=drafts, dst_dir_fd=fd)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=drafts)
