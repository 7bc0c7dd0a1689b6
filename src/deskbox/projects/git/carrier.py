"""Carrying a box's changes to the machine: first the objects that they need, then the values."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping

from .command import GitError
from .locks import BusyError
from .quarantine import is_line, object_types
from .sides import Sides
from .values import HEAD, Key, Move, branch_of, is_object_id, object_of

# After a failure, the changes are tried one by one to find the culprit. That takes a few processes for each.
_MAX_SINGLE_TRIES = 50
_TYPES = {"index": "blob", "stash": "commit"}


class Carrier:
    """One round of changes to the machine. A change that is in neither `done` nor `refused` must be tried again."""

    def __init__(self, sides: Sides) -> None:
        self._machine, self._box = sides.machine, sides.box
        self._quarantine, self._preferences = sides.quarantine, sides.preferences
        self.done: dict[Key, Move] = {}
        self.refused: dict[Key, str] = {}
        """Git's reason for each."""
        self.kept: dict[Key, str] = {}
        """The refs below refs/deskbox that now hold values of the box's."""
        self.lock: str | None = None
        """What was in the way of a change that must be tried again."""

    def send(self, values: Mapping[Key, str | None]) -> None:
        """Gives the machine the objects that these values of the box's need."""
        objects = {key: name for key, value in values.items() if (name := object_of(key, value))}
        present = object_types(self._machine.git, {name for key, name in objects.items() if key.kind == "index"})
        needed = [key for key, name in objects.items() if key.kind != "index" or present.get(name) != "blob"]
        if needed:
            self._quarantine.collect()
            self._machine.receive_large_files(self._box.folder)
            self._each_or_all(needed, lambda keys: self._send({key: objects[key] for key in keys}))

    def keep(self, values: Mapping[Key, str | None]) -> None:
        """Keeps these values of the box's, which were sent, without putting them in their place."""
        tips = {
            key: name for key, value in values.items() if (name := object_of(key, value)) and key not in self.refused
        }
        self._each_or_all(
            list(tips), lambda keys: self.kept.update(self._machine.keep({key: tips[key] for key in keys}))
        )

    def write(self, moves: Mapping[Key, Move]) -> None:
        moves = {key: move for key, move in moves.items() if key not in self.refused}
        self._keep_what_would_be_lost(moves)
        # With a new commit and an old index, the person's next commit would revert it. The reverse does no harm.
        if entries := {key: move for key, move in moves.items() if key.kind == "index"}:
            with self._attempt(entries), self._machine.open() as folder:
                if any(move.new and move.new.startswith("N") for move in entries.values()):
                    self._machine.git.run("hash-object", "-w", "--stdin", stdin=b"")  # what `git add -N` refers to
                self._machine.index.edit(folder, {key.name: move.new for key, move in entries.items()})
                self.done |= entries
            if self.lock:
                moves = {key: move for key, move in moves.items() if key not in (HEAD, branch_of(self._machine.values))}
        refs = {key: move for key, move in moves.items() if key.kind == "ref"}
        deleted = [key for key, move in refs.items() if move.new is None]
        is_below = tuple(f"{key.name}/" for key in deleted)
        above = {key.name[:at] for key in deleted for at, mark in enumerate(key.name) if mark == "/"}
        updated = [key for key, move in refs.items() if is_object_id(move.new)]
        # A renamed branch never lacks a name, unless its old name is in the way of the new one.
        late = [key for key in updated if key.name.startswith(is_below) or key.name in above]
        for keys in ([key for key in updated if key not in late], deleted if late else [], late):
            self._write_refs(keys, refs)
        self._write_head(moves)
        current = branch_of({HEAD: self.done[HEAD].new or ""} if HEAD in self.done else self._machine.values)
        self._write_refs([key for key in deleted if not late and (key != current or HEAD not in moves)], refs)
        others = [
            key
            for key, move in moves.items()
            if key.kind in ("stash", "setting") or (key in refs and move.new and not is_object_id(move.new))
        ]
        # A remote gets its URL before anything names it, and loses it last.
        for key in sorted(others, key=lambda key: key.name.endswith(".url") == (moves[key].new is None)):
            with self._attempt([key]):
                self._machine.write(key, moves[key])
                self.done[key] = moves[key]
            if key.name.endswith(".url") and key not in self.done:
                break
        with self._attempt([]):
            self._machine.unkeep({key: move.new for key, move in self.done.items() if key.kind == "ref"})

    def _write_head(self, moves: Mapping[Key, Move]) -> None:
        if move := moves.get(HEAD):
            branch = branch_of({HEAD: move.new or ""})
            if branch == HEAD or branch not in moves or branch in self.done:
                with self._attempt([HEAD]):
                    self._machine.write(HEAD, move)
                    self.done[HEAD] = move

    def _write_refs(self, keys: list[Key], moves: Mapping[Key, Move]) -> None:
        def write(some: list[Key]) -> None:
            self._machine.write_refs(batch := {key: moves[key] for key in some})
            self.done |= batch

        self._each_or_all(keys, write)

    def _send(self, objects: Mapping[Key, str]) -> None:
        is_partial = self._preferences.is_partial_clone
        is_staging = all(key.kind == "index" for key in objects)
        if is_staging and (blobs := self._quarantine.pack_of_blobs(set(objects.values()))):
            self._machine.receive(blobs, is_partial=is_partial)
            return
        known = {
            value
            for key, value in self._machine.values.items()
            if key.kind in ("ref", "head") and is_object_id(value) and not key.name.startswith("refs/tags/")
        }
        shallow = self._machine.shallow_commits()
        # A shallow clone may get the box's new shallow commits, but none of its own commits may lose its parents.
        cut = self._box.shallow_commits() - shallow if shallow else set()
        cut -= object_types(self._machine.git, cut).keys()
        self._quarantine.set_shallow(shallow | cut)
        if cut:
            tips = self._quarantine.commits(list(objects.values()))
            self._machine.add_shallow(cut & self._quarantine.beyond(tips, known)[0])
        with self._quarantine.pack(set(objects.values()), known, is_partial=is_partial) as pack:
            self._machine.receive(pack, is_partial=is_partial)
        types = {(name, _TYPES[key.kind]) for key, name in objects.items() if key.kind in _TYPES}
        if not types <= object_types(self._machine.git, {name for name, _ in types}).items():
            raise GitError("it names an object of the wrong type")

    def _keep_what_would_be_lost(self, moves: Mapping[Key, Move]) -> None:
        """Raises an error if it cannot, so that nothing is changed."""
        olds = {key: name for key, move in moves.items() if key.kind != "index" and (name := object_of(key, move.old))}
        if olds:
            after = {**self._machine.values, **{key: move.new for key, move in moves.items() if key.kind == "ref"}}
            # Only the branch itself, or one that stays as it is, is sure to have its value afterwards.
            staying = {
                value
                for key, value in after.items()
                if key not in moves and key.name.startswith("refs/heads/") and value and is_object_id(value)
            }
            advanced = [key for key in olds if key.kind != "stash" and is_object_id(moves[key].new)]
            forward = {
                key
                for key in advanced[:_MAX_SINGLE_TRIES]
                if not key.name.startswith("refs/tags/") and is_line(self._machine.git, *moves[key])
            }
            if olds := {key: name for key, name in olds.items() if key not in forward}:
                unreached = self._quarantine.beyond(set(olds.values()), staying)[0]
                self._machine.keep(
                    {key: name for key, name in olds.items() if name in unreached or key.name.startswith("refs/tags/")}
                )

    def _each_or_all(self, keys: list[Key], work: Callable[[list[Key]], None]) -> None:
        """Does the work for all keys at once, or else for as many as it succeeds for."""
        groups, tries = [keys] if keys else [], 0
        while groups:
            group, tries = groups.pop(), tries + 1
            # Even a lone change gets a second try, as the person's `git gc` can make one fail.
            if (len(group) == 1 and tries > 1) or tries > _MAX_SINGLE_TRIES:
                with self._attempt(group):
                    work(group)
                continue
            try:
                work(group)
            except (GitError, BusyError):
                groups += filter(None, (group[len(group) // 2 :], group[: len(group) // 2]))

    @contextlib.contextmanager
    def _attempt(self, keys: Iterable[Key]) -> Iterator[None]:
        try:
            yield
        except BusyError as error:
            self.lock = str(error)
        except GitError as error:
            self.refused |= dict.fromkeys(keys, str(error))
