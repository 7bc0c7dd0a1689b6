"""Deciding which way each difference between a box's repository and the person's goes."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from ..changes import GitChange
from . import settings
from .carrier import Carrier
from .command import GitError
from .ledger import updated
from .locks import BusyError, wait_until_free
from .quarantine import is_line, object_types
from .sides import Difference, Sides
from .values import HEAD, Key, Move, Values, branch_of, is_gitlink, is_object_id, object_of, short

_RETRY_SECONDS = 2
_REFUSAL_SECONDS = 60
_MAX_NOTICES = 8
_MAX_ANCESTRY_CHECKS = 100


@dataclasses.dataclass
class GitSync:
    carried: list[GitChange] = dataclasses.field(default_factory=list)
    """The changes that were made on the machine."""
    notices: list[str] = dataclasses.field(default_factory=list)
    incoming: bool = False
    """Whether the box's side was changed."""
    layout_changed: bool = False
    """Whether `prepare` would now return something else."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy:
    carries: bool
    """Whether the box's changes go to the machine unasked."""
    reviews: bool
    follows: bool
    history_days: float


@dataclasses.dataclass
class _Plan:
    outgoing: dict[Key, Move] = dataclasses.field(default_factory=dict)
    conflicts: dict[Key, Move] = dataclasses.field(default_factory=dict)
    """Both go from the machine's value to the box's."""
    incoming: dict[Key, Move] = dataclasses.field(default_factory=dict)
    differences: dict[Key, Difference] = dataclasses.field(default_factory=dict)


class Repository:
    def __init__(self, name: str, sides: Sides, policy: Policy, is_covered: Callable[[str], bool]) -> None:
        """`is_covered` says whether a path in the work tree is a repository whose `.git` the box cannot write."""
        self.name, self.sides, self._policy, self._is_covered = name, sides, policy, is_covered
        self._retry_at: float | None = 0
        self._notices: list[str] = []
        self._told: set[str] = set()
        self._refusals: dict[tuple[Key, str | None], tuple[float, str]] = {}

    @property
    def has_changes(self) -> bool:
        return self.sides.has_changes or (self._retry_at is not None and time.monotonic() >= self._retry_at)

    def sync(self, result: GitSync) -> None:
        with self._round(result):
            plan = self._plan()
            self._exchange(plan, [*plan.outgoing, *plan.conflicts] if self._policy.carries else [], result)

    def pending(self) -> list[GitChange]:
        self._retry_at = 0  # this takes the news of changes, which the next sync needs
        plan = self._plan()
        return [self._change(key, move) for key, move in (plan.outgoing | plan.conflicts).items()]

    def apply(self, changes: Collection[GitChange], result: GitSync) -> None:
        self._refusals.clear()
        self._told.clear()
        with self._round(result):
            plan = self._plan()
            chosen = self._chosen(plan, changes)
            if len(chosen) < len(changes):
                self._notices.append("Some of git's changes were not applied, as they changed since they were listed.")
            self._exchange(plan, chosen, result)

    def discard(self, changes: Collection[GitChange]) -> None:
        self._retry_at = 0
        plan = self._plan()
        moves = {
            key: Move(plan.differences[key].box, plan.differences[key].machine) for key in self._chosen(plan, changes)
        }
        self.sides.awaits_lock = False
        self._bring_in(moves, GitSync())
        self.sides.ledger.save()
        if self.sides.awaits_lock:
            raise GitError("git is at work in the box")

    def revert(self, changes: Sequence[GitChange], result: GitSync) -> None:
        """Takes back these changes, which are in the order in which they were made."""
        sides = self.sides
        with self._round(result):
            sides.read_machine()
            keys = dict.fromkeys(Key(change.kind, change.name) for change in changes)
            now = {key: sides.machine_value(key) for key in keys}
            then = dict(now)
            for change in reversed(changes):
                if then[key := Key(change.kind, change.name)] == change.new:
                    then[key] = change.old
            moves = {key: Move(now[key], then[key]) for key in keys if now[key] != then[key]}
            firsts = {Key(change.kind, change.name): change.old for change in reversed(changes)}
            stays = {key: "it has changed since" for key in keys if then[key] != firsts[key]}
            stays |= self._obstacles_to_revert(moves, stays)
            carrier = self._carrier()
            carrier.write({key: move for key, move in moves.items() if key not in stays})
            stays |= {
                key: carrier.refused.get(key, "git has locked it")
                for key in moves
                if key not in carrier.done and key not in stays
            }
            result.carried += [self._change(key, move) for key, move in carrier.done.items()]
            self._told.clear()
            self._notices += [f"The undo left {_describe(key)} as it is, as {why}." for key, why in stays.items()]
            self._exchange(self._plan(), [], result)

    def _obstacles_to_revert(self, moves: Mapping[Key, Move], stays: Collection[Key]) -> dict[Key, str]:
        machine = self.sides.machine
        objects = {key: name for key, move in moves.items() if (name := object_of(key, move.new))}
        present = object_types(machine.git, set(objects.values()))
        found = {key: "git no longer has its old content" for key, name in objects.items() if name not in present}
        found |= {key: "another worktree has it checked out" for key in moves if key.name in machine.elsewhere}
        found |= {key: "it now has credentials" for key in moves if key in self.sides.preferences.with_credentials}
        branch = branch_of(machine.values)
        # An index that goes back without its branch would have the person's next commit revert the commits since.
        if machine.is_busy or not {HEAD, branch}.isdisjoint([*stays, *found]):
            why = "a merge or rebase is in progress" if machine.is_busy else f"{short(branch.name)} has changed since"
            found |= {key: why for key in moves if key.kind == "index" or key in (HEAD, branch)}
        return found

    @contextlib.contextmanager
    def _round(self, result: GitSync) -> Iterator[None]:
        """Turns failures into notices, and passes on the notices that were not given already in the last round."""
        self._retry_at, self.sides.awaits_lock = None, False
        try:
            yield
        except BusyError as error:
            self._wait_for(str(error))
        except (GitError, OSError) as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            reason = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else error
            self._notices.append(
                f"Git's changes are not being carried between the box and the machine ({reason}). They will be once "
                f"that is mended."
            )
        notices, self._notices = list(dict.fromkeys(self._notices)), []
        new, self._told = [notice for notice in notices if notice not in self._told], set(notices)
        if len(new) > _MAX_NOTICES:
            new[_MAX_NOTICES - 1 :] = [
                f"The same goes for {len(new) - _MAX_NOTICES + 1} more of git's refs or settings."
            ]
        result.notices += [f"In the repository {self.name}: {notice}" if self.name else notice for notice in new]

    def _plan(self) -> _Plan:
        sides = self.sides
        if (differences := sides.look()) is None:
            self._rebuild()
            if (differences := sides.look()) is None:
                raise GitError("the box keeps deleting its git directory")
        self._find_fast_forwards(differences)
        sides.ledger.settle({key: each.box for key, each in differences.items() if each.box == each.machine})
        plan = _Plan(differences={key: each for key, each in differences.items() if each.box != each.machine})
        for key, (base, machine, box) in plan.differences.items():
            if box == base:
                plan.incoming[key] = Move(box, machine)
            elif key.kind == "setting" and not settings.may_leave_box(key.name):
                plan.incoming |= {key: Move(box, machine)} if machine != base else {}
            elif machine != base or self._is_elsewhere(key, box):
                plan.conflicts[key] = Move(machine, box)
            elif objection := self._objection(key, Move(machine, box)):
                self._notices.append(objection)
            elif (value := self._exported(key, Move(machine, box))) != machine:
                plan.outgoing[key] = Move(machine, value)
        return plan

    def _find_fast_forwards(self, differences: dict[Key, Difference]) -> None:
        """Moves the base of a ref up to the side whose new commits the other side has too."""
        quarantine, newer = self.sides.quarantine, {}
        both = [
            (key, each)
            for key, each in differences.items()
            if key.kind == "ref" and len(set(each)) == 3 and is_object_id(each.machine) and is_object_id(each.box)
        ]
        if both:
            quarantine.collect()
        for key, (base, machine, box) in both[:_MAX_ANCESTRY_CHECKS]:
            if older := next(
                (one for one, other in ((machine, box), (box, machine)) if is_line(quarantine.git, base, one, other)),
                None,
            ):
                differences[key], newer[key] = Difference(older, machine, box), older
        self.sides.ledger.settle(newer)

    def _is_elsewhere(self, key: Key, value: str | None) -> bool:
        return (value if key == HEAD else key.name if key.kind == "ref" else None) in self.sides.machine.elsewhere

    def _objection(self, key: Key, move: Move) -> str | None:
        """Returns a notice if the machine never gets this change."""
        sides = self.sides
        if key.kind == "setting":
            if key in sides.preferences.with_credentials:
                return f"{key.name} was changed only in the box, as it has credentials on the machine."
            return settings.objection(key.name, move.new, sides.machine_values, sides.box_values)
        if key.kind == "index" and is_gitlink(move.new) and not is_gitlink(move.old) and not self._is_covered(key.name):
            return (
                f"The submodule {key.name} is not in the index on the machine, where git would obey the settings in "
                "its .git. To take it, the owner replaces that folder with a clone of their own, and adds that."
            )
        is_symbolic = move.new is not None and not is_object_id(move.new)
        is_remote_head = key.name.startswith("refs/remotes/") and (move.new or "").startswith("refs/remotes/")
        if key.kind == "ref" and (key.name.lower().startswith("refs/replace/") or (is_symbolic and not is_remote_head)):
            return f"{key.name} exists only in the box, as it would make one commit or branch stand for another."
        until, notice = self._refusals.get((key, move.new), (0, None))
        return notice if time.monotonic() < until else None

    def _exported(self, key: Key, move: Move) -> str | None:
        """Returns the value for the machine. Skip-worktree would hide a changed file from the person's git status."""
        if key.kind == "index" and move.new and move.new[0] != "N" and not self.sides.preferences.is_sparse:
            return ("S" if (move.old or "").startswith("S") else "H") + move.new[1:]
        return move.new

    def _chosen(self, plan: _Plan, changes: Collection[GitChange]) -> list[Key]:
        wanted = set(changes)
        return [key for key, move in (plan.outgoing | plan.conflicts).items() if self._change(key, move) in wanted]

    def _exchange(self, plan: _Plan, chosen: Sequence[Key], result: GitSync) -> None:
        sides, ledger = self.sides, self.sides.ledger
        try:
            incoming = plan.incoming if self._policy.follows else {}
            waits = self._waiting([*chosen, *incoming])
            settled = self._carry_out(plan, chosen, waits, result) if chosen else {}
            moves = {key: move for key, move in incoming.items() if key not in waits} | settled
            self._bring_in(self._fitting(moves, plan), result)
            if self._policy.reviews:
                self._remember(plan)
            if self._policy.carries or chosen:
                sides.machine.expire(self._policy.history_days)
        finally:
            ledger.save()

    def _waiting(self, keys: Sequence[Key]) -> set[Key]:
        """Returns those that must wait. HEAD, its branch and the index move together or not at all."""
        sides = self.sides
        together = {HEAD, *map(branch_of, (sides.ledger.base, sides.machine_values, sides.box_values))}
        found = {key for key in keys if key in together or key.kind == "index"}
        if not found or sides.busy_side:
            return found
        with sides.machine.open() as machine:
            for side, folder, place in (
                (sides.machine, machine, "on the machine"),
                (sides.box, sides.box.folder, "in the box"),
            ):
                try:
                    wait_until_free(folder, "index")
                except BusyError:
                    self._wait_for(f"index.lock {place}")
                    return found
                if not side.index.is_current(folder):  # the watch has seen that too
                    return found
        return set()

    def _carry_out(self, plan: _Plan, chosen: Sequence[Key], waits: set[Key], result: GitSync) -> dict[Key, Move]:
        """Returns the changes to the box that end the conflicts."""
        sides, carrier = self.sides, self._carrier()
        moves = {key: plan.outgoing[key] for key in chosen if key in plan.outgoing and key not in waits}
        lost = {key: plan.conflicts[key] for key in chosen if key in plan.conflicts and key not in waits}
        parked = {
            key: plan.differences[key].box for key in chosen if key in waits and key.kind == "ref" and sides.busy_side
        }
        if (
            HEAD in moves
            and (branch := branch_of(sides.box_values)) in plan.differences
            and branch not in (*moves, *lost)
        ):
            del moves[HEAD]  # the index would not fit the machine's value of that branch
        kept = parked | {
            key: move.new
            for key, move in lost.items()
            if key.kind != "index" and not key.name.startswith("refs/remotes/")
        }
        carrier.send(kept | {key: move.new for key, move in moves.items()})
        carrier.keep(kept)
        carrier.write(moves)
        sides.ledger.settle({key: move.new for key, move in carrier.done.items()})
        result.carried += [self._change(key, move) for key, move in carrier.done.items()]
        for key, move in carrier.done.items():
            if key.kind == "setting" and key.name.endswith(".url") and move.old and move.new:
                self._notices.append(f"{key.name} on the machine was changed from {move.old} to {move.new}.")
        for key, reason in carrier.refused.items():
            notice = f"The machine's git refused {_describe(key)} ({reason}), so that change is only in the box."
            self._refusals[key, (moves[key].new if key in moves else kept[key])] = (
                time.monotonic() + _REFUSAL_SECONDS,
                notice,
            )
            self._notices.append(notice)
        if carrier.lock:
            self._wait_for(carrier.lock)
        for key in parked:
            where = f" Its new commits are there as {carrier.kept[key]}." if key in carrier.kept else ""
            self._notices.append(
                f"{short(key.name)} moves on the machine when the merge, rebase or bisect {sides.busy_side} has "
                f"ended.{where}"
            )
        ended = {key: move for key, move in lost.items() if key in carrier.kept or not object_of(key, kept.get(key))}
        self._notices += [
            self._conflict_notice(key, move, carrier.kept.get(key))
            for key, move in ended.items()
            if not key.name.startswith("refs/remotes/")
        ]
        return {key: Move(move.new, move.old) for key, move in ended.items()}

    def _conflict_notice(self, key: Key, move: Move, kept: str | None) -> str:
        if self._is_elsewhere(key, move.new):
            problem = (
                f"Another worktree on the machine has {short(str(move.new) if key == HEAD else key.name)} checked out"
            )
        else:
            problem = f"Both the box and the machine changed {_describe(key)}"
        where = (
            f" The box's version is commit {object_of(key, move.new)}, which the machine keeps as {kept}: merge or "
            f"cherry-pick it."
            if kept
            else ""
        )
        return f"{problem}, so both now have the machine's version. No file was changed.{where}"

    def _fitting(self, moves: dict[Key, Move], plan: _Plan) -> dict[Key, Move]:
        """Leaves out the changes that would part the box's index from its commit, as when that awaits review."""
        sides = self.sides
        base, machine, box = sides.ledger.base, sides.machine_values, sides.box_values
        branch = branch_of(box)
        stays = [
            key
            for key in (HEAD, branch)
            if key in plan.differences and key not in moves and base.get(key) != box.get(key)
        ]
        if stays or (HEAD in plan.incoming and HEAD not in moves and machine.get(HEAD) != box.get(HEAD)):
            return {key: move for key, move in moves.items() if key not in (HEAD, branch) and key.kind != "index"}
        return moves

    def _bring_in(self, moves: Mapping[Key, Move], result: GitSync) -> None:
        sides = self.sides
        done: dict[Key, str | None] = {}
        after = updated(sides.box_values, {key: move.new for key, move in moves.items()})
        try:
            if entries := {key: move.new for key, move in moves.items() if key.kind == "index"}:
                sides.write_box_index({key.name: value for key, value in entries.items()})
                done |= entries
            # Deleting comes first, as a ref may be in the way of a folder of refs.
            for key in sorted(moves, key=lambda key: (moves[key].new is not None, key == HEAD)):
                if key.kind != "index":
                    try:
                        sides.box.write(key, moves[key], after)
                        done[key] = moves[key].new
                    except (IsADirectoryError, NotADirectoryError):
                        self._notices.append(
                            f"The box lacks the machine's {key.name}, as a ref of its own is in the way."
                        )
        except BusyError as error:
            self._wait_for(f"{error} in the box")
        finally:
            sides.ledger.settle(done)
            sides.box_values = updated(sides.box_values, done)
            result.incoming |= bool(done)

    def _remember(self, plan: _Plan) -> None:
        """Records and protects the work that the machine does not have yet."""
        sides, ledger = self.sides, self.sides.ledger
        # What was exchanged in this round has a new base, on which both sides agree.
        apart = {key: each for key, each in plan.differences.items() if sides.base_value(key) == each.base}
        unseen = {
            key: value for key, value in ledger.ahead.items() if sides.busy_side and key.kind in ("head", "index")
        }
        ledger.ahead = unseen | {key: each.box for key, each in apart.items() if each.box != each.base}
        own = {
            key: value
            for key, value in sides.box_values.items()
            if key.name.startswith("refs/heads/") or key.kind != "ref"
        }
        sides.hold((own if not self._policy.follows else {}) | unseen | {key: each.box for key, each in apart.items()})
        for key, move in plan.conflicts.items():
            if key in apart and key.name.startswith("refs/heads/") and key.kind == "ref" and move.old and move.new:
                self._notices.append(
                    f"{short(key.name)} has new commits on the machine too. Run `git rebase {move.old[:12]} "
                    f"{short(key.name)}` "
                    "in the box, or else apply will leave that branch as it is and keep the box's below refs/deskbox."
                )

    def _rebuild(self) -> None:
        """Sets up the box's side again, without carrying anything that its wreck seems to say."""
        sides, ledger = self.sides, self.sides.ledger
        known = {*ledger.base.values(), *ledger.ahead.values(), *sides.machine_values.values()}
        new: Values = {
            key: value
            for key, value in sides.box_values.items()
            if key.kind in ("ref", "head") and is_object_id(value) and value not in known
        }
        carrier = self._carrier()
        if new and self._policy.carries:
            carrier.send(new)
            carrier.keep(new)
        existed = ledger.exists
        sides.seed(from_machine=not (existed and self._policy.reviews))
        where = ", ".join(list(carrier.kept.values())[:3])
        if rest := {key: value for key, value in new.items() if key not in carrier.kept}:
            where = f"{sides.keep_in_box(rest)}* in the box"
        if existed:
            kept = f" Its new commits are kept as {where}." if where else ""
            self._notices.append(
                f"The box deleted its .git. That deletes nothing on the machine, and the box has the repository "
                f"again.{kept} For a new history, use `git checkout --orphan`."
            )

    def _wait_for(self, lock: str) -> None:
        self.sides.awaits_lock, self._retry_at = True, time.monotonic() + _RETRY_SECONDS
        if ".lock" in lock:
            self._notices.append(
                f"Some of git's changes have not yet crossed between the box and the machine, as git holds a lock "
                f"({lock}). They will when it is gone."
            )

    def _carrier(self) -> Carrier:
        return Carrier(self.sides.machine, self.sides.box, self.sides.quarantine, self.sides.preferences)

    def _change(self, key: Key, move: Move) -> GitChange:
        return GitChange(repository=self.name, kind=key.kind, name=key.name, old=move.old, new=move.new)


def _describe(key: Key) -> str:
    names = {"index": "what is staged", "stash": f"the stash {key.name[:12]}", "setting": f"the setting {key.name}"}
    return names.get(key.kind, short(key.name))
