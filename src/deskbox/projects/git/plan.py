"""Deciding which way each difference between a box's repository and the person's goes."""

import contextlib
from collections.abc import Callable, Sequence

from ..changes import GitChange
from . import blobs, placeholders, settings, stashes
from .command import GitError
from .ledger import updated
from .quarantine import is_line, object_types
from .sides import Difference, Sides
from .staging import Staging
from .values import HEAD, Key, Move, branch_of, commit_of, is_gitlink, is_object_id, object_of, short

_MAX_ANCESTRY_CHECKS = 100


class Plan:
    def __init__(self, sides: Sides, found: dict[Key, Difference], is_covered: Callable[[str], bool]) -> None:
        """Sorts what `sides.look` found. What the sides agree on becomes the base."""
        self._sides, self._is_covered = sides, is_covered
        self._find_fast_forwards(found)
        sides.ledger.settle({key: each.box for key, each in found.items() if each.box == each.machine})
        self.differences = {key: each for key, each in found.items() if each.box != each.machine}
        self.outgoing: dict[Key, Move] = {}
        self.conflicts: dict[Key, Move] = {}
        """Both go from the machine's value to the box's."""
        self.incoming: dict[Key, Move] = {}
        self.objections: list[str] = []
        """A notice for each change that the machine never gets."""
        for key, (base, machine, box) in self.differences.items():
            is_boxs_own = key.kind == "setting" and not settings.may_leave_box(key.name)
            if box == base or (is_boxs_own and machine != base):
                self.incoming[key] = Move(box, machine)
            elif is_boxs_own:
                continue
            elif machine != base or self.branch_elsewhere(key, box) or self.only_person_is_on(key):
                self.conflicts[key] = Move(machine, box)
            else:
                self._send(key, Move(machine, box))
        self.staging = Staging(sides)
        if self._checks_out_boxs_commit:
            changed = (key for key in (*self.conflicts, *self.incoming) if key.kind == "index")
            self.staging.fit({key: self.differences[key] for key in changed})
        elif self.person_has_left:
            # These entries belong beside the box's commit. Beside the person's they would be staged changes.
            for key in self.staging.committed_apart([key for key in self.outgoing if key.kind == "index"]):
                self.conflicts[key] = self.outgoing.pop(key)
        for key, value in self.staging.entries.items():
            if value != (machine := self.differences[key].machine):
                self.conflicts.pop(key, None)
                self.incoming.pop(key, None)
                self._send(key, Move(machine, value))

    @property
    def pending(self) -> dict[Key, Move]:
        return self.outgoing | self.conflicts

    @property
    def person_has_left(self) -> bool:
        """Whether the person has switched to another branch than the box's."""
        head = self.differences.get(HEAD)
        if head is None or head.machine == head.base:
            return False
        return not (is_object_id(head.machine) and is_object_id(head.box))

    @property
    def leaves_commits_on_branch(self) -> bool:
        """Whether the person is on another branch than the box's, and that one can take the box's commits."""
        return self.person_has_left and branch_of(self._sides.box_values) not in self.conflicts

    @property
    def box_has_persons_commit(self) -> bool:
        sides = self._sides
        sides.quarantine.collect()
        return is_line(sides.quarantine.git, commit_of(sides.machine_values), commit_of(sides.box_values))

    def branch_elsewhere(self, key: Key, value: str | None) -> str | None:
        """Returns the branch that this value would move or check out, if another worktree of the person's has it."""
        name = value if key == HEAD else key.name if key.kind == "ref" else None
        return name if name in self._sides.machine.elsewhere else None

    def only_person_is_on(self, key: Key) -> bool:
        """Returns whether the person has switched to this branch, where no index of the box's would go with a move."""
        head = self.differences.get(HEAD)
        return key.kind == "ref" and head is not None and head.base != head.machine == key.name

    def is_only_checked_out(self, key: Key) -> bool:
        """Returns whether this branch is in conflict just because the person has switched to it."""
        return self.only_person_is_on(key) and self.differences[key].base == self.differences[key].machine

    @property
    def _checks_out_boxs_commit(self) -> bool:
        """Whether the outgoing changes leave the person on the commit that the box is on."""
        current = {HEAD, branch_of(self._sides.box_values)}.intersection(self.differences)
        return bool(current) and current.issubset(self.outgoing)

    def _send(self, key: Key, move: Move) -> None:
        if objection := self._objection(key, move):
            self.objections.append(objection)
        elif (value := self._exported(key, move)) != move.old:
            self.outgoing[key] = Move(move.old, value)

    def _find_fast_forwards(self, found: dict[Key, Difference]) -> None:
        """Moves the base of a ref up to the side whose new commits the other side has too."""
        quarantine, bases = self._sides.quarantine, {}
        moved = {key: each for key, each in found.items() if key.kind == "ref" and len(set(each)) == len(each)}
        both = [key for key, each in moved.items() if is_object_id(each.machine) and is_object_id(each.box)]
        if both:
            quarantine.collect()
        for key in both[:_MAX_ANCESTRY_CHECKS]:
            git, (base, machine, box) = quarantine.git, found[key]
            for older, newer in ((machine, box), (box, machine)):
                if key not in bases and is_line(git, base, older, newer):
                    found[key], bases[key] = Difference(older, machine, box), older
            # The person rewrote the branch, and the box has rebased without what they dropped.
            if key not in bases and base and is_line(git, machine, box) and not is_line(git, base, box):
                found[key], bases[key] = Difference(machine, machine, box), machine
        self._sides.ledger.settle(bases)

    def _objection(self, key: Key, move: Move) -> str | None:
        sides = self._sides
        if key.kind == "setting":
            if key in sides.preferences.with_credentials:
                return f"{key.name} was changed only in the box, as it has credentials on the machine."
            return settings.objection(key.name, move.new, sides.machine_values, sides.box_values)
        if key.kind == "index" and (objection := placeholders.objection(sides, key, move)):
            return objection
        if key.kind == "index" and is_gitlink(move.new) and not self._is_covered(key.name):
            # Git does not enter a submodule that a sparse checkout skips.
            if not is_gitlink(move.old) or str(move.old)[0] != str(move.new)[0]:
                return (
                    f"The submodule {key.name} is not in the index on the machine, where git would obey the settings "
                    "in its .git. To take it, the owner replaces that folder with a clone of their own, and adds that."
                )
        elif key.kind == "ref":
            is_symbolic = move.new is not None and not is_object_id(move.new)
            is_remote_head = key.name.startswith("refs/remotes/") and str(move.new).startswith("refs/remotes/")
            if key.name.lower().startswith("refs/replace/") or (is_symbolic and not is_remote_head):
                return f"{key.name} was changed only in the box, as it makes one commit or branch stand for another."
        return None

    def _exported(self, key: Key, move: Move) -> str | None:
        """Returns the value for the machine. Skip-worktree would hide a changed file from the person's git status."""
        if key.kind == "index" and move.new and move.new[0] != "N" and not self._sides.preferences.is_sparse:
            return ("S" if (move.old or "").startswith("S") else "H") + move.new[1:]
        return move.new


def plan_revert(
    sides: Sides, changes: Sequence[GitChange], is_kept: Callable[[str], bool]
) -> tuple[dict[Key, Move], dict[Key, str]]:
    """Returns the moves that take back these changes, oldest first, and why any other value stays as it is.

    `is_kept` says whether a file stays as it is.
    """
    machine, latest_first = sides.machine, [(Key(each.kind, each.name), each) for each in reversed(changes)]
    firsts = {key: change.old for key, change in latest_first}
    now = {key: sides.machine_value(key) for key, _ in reversed(latest_first)}
    then = dict(now)
    for key, change in latest_first:
        if then[key] == change.new:
            then[key] = change.old
    moves = {key: Move(now[key], then[key]) for key in now if now[key] != then[key]}
    objects = {key: name for key, move in moves.items() if (name := object_of(key, move.new))}
    present = object_types(machine.git, set(objects.values()))
    stays = {key: "it has changed since" for key in firsts if then[key] != firsts[key]}
    stays |= {key: "git no longer has its old content" for key, name in objects.items() if name not in present}
    stays |= {key: "another worktree has it checked out" for key in moves if key.name in machine.elsewhere}
    stays |= {key: "it now has credentials" for key in moves if key in sides.preferences.with_credentials}
    dropped = [key for key, move in moves.items() if key.kind == "stash" and move.new is None]
    needed = [key for key in dropped if any(map(is_kept, stashes.paths_in(machine.git, [key.name])))]
    stays |= dict.fromkeys(needed, "it holds changes to a file that is kept")
    branch = branch_of(machine.values)
    # An index that goes back without its branch would have the person's next commit revert the commits since.
    if machine.is_busy or HEAD in stays or branch in stays:
        why = "a merge or rebase is in progress" if machine.is_busy else f"{short(branch.name)} has changed since"
        stays |= {key: why for key in moves if key.kind == "index" or key in (HEAD, branch)}
    after = updated(machine.values, {key: move.new for key, move in moves.items() if key not in stays})
    if (commit := commit_of(after)) and commit != changes[0].commit:
        with contextlib.suppress(GitError):
            paths = blobs.differences(machine.git, changes[0].commit or sides.quarantine.empty_tree, commit)
            why = f"it is committed on {short(branch_of(after).name)}, which stays as it is"
            stays = {key: why for key in moves if key.kind == "index" and key.name in paths} | stays
    return {key: move for key, move in moves.items() if key not in stays}, stays


def rewound_past_remotes(sides: Sides, moves: dict[Key, Move]) -> list[tuple[str, str]]:
    """Returns each branch that these moves take commits off, with a remote branch of its name that has some of them."""
    machine = sides.machine
    branches = [key for key, move in moves.items() if key.name.startswith("refs/heads/") and move.old and move.new]
    return [
        (short(key.name), short(remote.name))
        for key in branches[:_MAX_ANCESTRY_CHECKS]
        for remote, tip in machine.values.items()
        if remote.name.startswith("refs/remotes/") and remote.name.split("/", 3)[3:] == [short(key.name)]
        if tip != moves[key].new and is_line(machine.git, moves[key].new, tip, moves[key].old)
    ]
