"""Carrying the changes of one repository between a box and the machine."""

import dataclasses
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from ..changes import GitChange
from . import messages, placeholders, stashes, unfinished
from .carrier import Carrier
from .command import GitError
from .divergence import Divergence
from .ledger import updated
from .locks import BusyError, wait_until_free
from .plan import Plan
from .rounds import Rounds
from .sides import Difference, Sides
from .values import HEAD, Key, Move, branch_of, commit_of, is_object_id, object_of, short

_REFUSAL_SECONDS = 60
MAX_ROUNDS = 3


@dataclasses.dataclass
class GitSync:
    carried: list[GitChange] = dataclasses.field(default_factory=list)
    """The changes that were made on the machine."""
    notices: list[str] = dataclasses.field(default_factory=list)
    kept: list[str] = dataclasses.field(default_factory=list)
    """A phrase for each value that a revert leaves as it is, with the reason."""
    incoming: list[GitChange] = dataclasses.field(default_factory=list)
    """The changes that were made in the box."""
    layout_changed: bool = False
    """Whether `prepare` would now return something else."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy:
    carries: bool
    """Whether the box's changes go to the machine unasked."""
    reviews: bool
    follows: bool
    history_days: float
    branch: str | None = None
    """The one branch that goes to the machine unasked, from a box with a private checkout."""


class Exchange:
    def __init__(
        self,
        name: str,
        sides: Sides,
        policy: Policy,
        rounds: Rounds,
        in_folder: Callable[[str], str | None],
        is_covered: Callable[[str | None], bool],
    ) -> None:
        self._name, self._sides, self._policy, self._rounds, self._in_folder = name, sides, policy, rounds, in_folder
        self._is_covered = lambda path: is_covered(in_folder(path))
        self.divergence = Divergence(sides)
        self.advice: list[str] = []
        """What a box in review mode should know of the person's commits, as things stand."""
        self.unstashed: dict[str, str | None] = {}
        """What `stashes.after_checkout` has returned since this was last emptied."""
        self._refusals: dict[tuple[Key, str | None], tuple[float, str]] = {}

    def forget_refusals(self) -> None:
        self._refusals.clear()

    def run(self, result: GitSync, choose: Callable[[Plan], list[Key]]) -> None:
        for _ in range(MAX_ROUNDS):
            with self._rounds.next(result.notices):
                try:
                    plan = self.plan()
                    self._rounds.notices += plan.objections
                    self._follow(plan, [key for key in choose(plan) if not self._was_refused(key, plan)], result)
                finally:
                    self._sides.ledger.save()
            if self._rounds.retry_at != 0:
                return

    def plan(self) -> Plan:
        return Plan(self._sides, self.look(), self._is_covered)

    def look(self) -> dict[Key, Difference]:
        if (found := self._sides.look()) is None:
            self._rebuild()
            if (found := self._sides.look()) is None:
                raise GitError("the box keeps deleting its git directory")
        return found

    def bring_in(self, moves: Mapping[Key, Move], result: GitSync) -> None:
        sides = self._sides
        done: dict[Key, str | None] = {}
        after = updated(sides.box_values, {key: move.new for key, move in moves.items()})
        try:
            if entries := {key: move.new for key, move in moves.items() if key.kind == "index"}:
                sides.write_box_index({key.name: value for key, value in entries.items()})
                done |= entries
            # Deleting comes first, as a ref may be in the way of a folder of refs.
            others = [key for key in moves if key.kind != "index"]
            for key in sorted(others, key=lambda key: (moves[key].new is not None, key == HEAD)):
                try:
                    sides.box.write(key, moves[key], sides.machine_values if key.kind == "stash" else after)
                    done[key] = moves[key].new
                except (IsADirectoryError, NotADirectoryError):
                    self._rounds.notices.append(
                        f"The box lacks the machine's {key.name}, as a ref of its own is in the way."
                    )
        except BusyError as error:
            self._rounds.wait_for(f"{error} in the box")
        finally:
            sides.ledger.settle(done)
            sides.box_values = updated(sides.box_values, done)
            result.incoming += changes_of(self._name, {key: moves[key] for key in done})

    def _was_refused(self, key: Key, plan: Plan) -> bool:
        """Checking objects can take long, so what git has just refused is not tried at each change."""
        until, notice = self._refusals.get((key, plan.differences[key].box), (0, ""))
        if is_recent := time.monotonic() < until:
            self._rounds.notices.append(notice)
            self._rounds.retry_at = until if self._rounds.retry_at is None else self._rounds.retry_at
        return is_recent

    def _follow(self, plan: Plan, chosen: Sequence[Key], result: GitSync) -> None:
        incoming = plan.incoming if self._policy.follows else {}
        waiting = self._waiting([*chosen, *incoming], is_blocked=bool(chosen and plan.staging.overlapping))
        moves = {key: move for key, move in incoming.items() if key not in waiting}
        if chosen:
            moves |= self._carry_out(plan, chosen, waiting, result)
        before = self._sides.box_values
        self.bring_in(self._fitting(moves, plan), result)
        if self._policy.reviews and not chosen:
            self.unstashed = stashes.after_checkout(self._sides, before) | self.unstashed
        if not (self._sides.busy_side or self._sides.awaits_lock):
            self._rounds.notices += placeholders.skip_tracked(self._sides)
        if self._policy.reviews:
            advice = self._rebase_advice(plan, self._remember(plan))
            if self._policy.follows and not chosen:
                self.divergence.update()
                advice += filter(None, [self.divergence.notice(person_has_left=plan.person_has_left)])
            self.advice = self._rounds.worded(advice)
        if self._policy.carries or chosen:
            self._sides.machine.expire(self._policy.history_days)

    def _waiting(self, keys: Sequence[Key], *, is_blocked: bool) -> set[Key]:
        """Returns those that must wait. HEAD, its branch and the index move together or not at all."""
        sides = self._sides
        together = {HEAD, *map(branch_of, (sides.ledger.base, sides.machine_values, sides.box_values))}
        found = {key for key in keys if key in together or key.kind == "index"}
        if not found or sides.busy_side or is_blocked:
            return found
        with sides.machine.open() as machine:
            places = {
                "on the machine": (sides.machine.index, machine),
                "in the box": (sides.box.index, sides.box.folder),
            }
            for place, (index, folder) in places.items():
                try:
                    wait_until_free(folder, "index")
                except BusyError:
                    self._rounds.wait_for(f"index.lock {place}")
                    return found
                if not index.is_current(folder):
                    self._rounds.wait_for("index")
                    return found
        return set()

    def _carry_out(self, plan: Plan, chosen: Sequence[Key], waiting: set[Key], result: GitSync) -> dict[Key, Move]:
        """Returns the changes to the box that end the conflicts."""
        sides, carrier = self._sides, Carrier(self._sides)
        commit = commit_of(sides.machine_values)
        moves = {key: plan.outgoing[key] for key in chosen if key in plan.outgoing and key not in waiting}
        lost = {key: plan.conflicts[key] for key in chosen if key in plan.conflicts and key not in waiting}
        overlap = messages.overlap(plan)
        parked = [key for key in chosen if key in waiting and key.kind == "ref" and (sides.busy_side or overlap)]
        merged = {key: data for key, data in plan.staging.merged.items() if key in moves}
        for data in merged.values():
            sides.machine.git.run("hash-object", "-w", "--stdin", stdin=data)
        branch = branch_of(sides.box_values)
        if branch in plan.differences and branch not in moves and branch not in lost:
            moves.pop(HEAD, None)  # the index would not fit the machine's value of that branch
        # What a remote has can be fetched again.
        told = [key for key in lost if not (key.kind == "ref" and key.name.startswith("refs/remotes/"))]
        told = [key for key in told if key.kind != "index" or plan.staging.is_staged_in_box(key, lost[key].new)]
        kept = {key: plan.differences[key].box for key in (*parked, *told) if key.kind != "index"}
        carrier.send(kept | {key: move.new for key, move in moves.items()})
        carrier.keep(kept)
        carrier.write(moves)
        sides.ledger.settle({key: move.new for key, move in carrier.done.items()})
        # The box does not have a merged entry yet, so it counts as the machine's change.
        back = {key: Move(plan.differences[key].box, moves[key].new) for key in merged if key in carrier.done}
        sides.ledger.settle({key: move.old for key, move in back.items()})
        result.carried += changes_of(self._name, carrier.done, commit)
        if self._name.startswith("..") and (HEAD in carrier.done or branch in carrier.done):
            outside = {key.name for key in carrier.done if key.kind == "index" and not self._in_folder(key.name)}
            sides.ledger.behind = sorted(outside.union(sides.ledger.behind))
            self._rounds.notices += filter(None, [unfinished.left_behind(sides) if outside else None])
        for key, (old, new) in carrier.done.items():
            if key.kind == "setting" and key.name.endswith(".url") and old and new:
                self._rounds.notices.append(f"{key.name} on the machine was changed from {old} to {new}.")
        for key, reason in carrier.refused.items():
            notice = (
                f"The machine's git refused {messages.describe(key)} ({reason}), so that change is only in the box."
            )
            self._rounds.retry_at = time.monotonic() + _REFUSAL_SECONDS
            self._refusals[key, plan.differences[key].box] = self._rounds.retry_at, notice
            self._rounds.notices.append(notice)
        if carrier.lock:
            self._rounds.wait_for(carrier.lock)
        if overlap:
            self._rounds.new_delays.append(f"The box's commit is not checked out on the machine, as {overlap}.")
        for key in parked if sides.busy_side else ():
            where = f" Its new commits are there as {carrier.kept[key]}." if key in carrier.kept else ""
            when = f"when the merge, rebase or bisect {sides.busy_side} has ended"
            self._rounds.new_delays.append(f"{short(key.name)} moves on the machine {when}.{where}")
        ended = [key for key in lost if key in carrier.kept or not object_of(key, kept.get(key))]
        self._rounds.notices += [
            messages.conflict(plan, key, carrier.kept.get(key)) for key in set(told).intersection(ended)
        ]
        return back | {key: Move(lost[key].new, lost[key].old) for key in ended}

    def _fitting(self, moves: dict[Key, Move], plan: Plan) -> dict[Key, Move]:
        """Leaves out the changes that would part the box's index from its commit, as when that awaits review."""
        base, box = self._sides.ledger.base, self._sides.box_values
        current = (HEAD, branch_of(box))
        staying = [key for key in current if key in plan.differences and key not in moves]
        if HEAD in moves and (entered := branch_of({HEAD: moves[HEAD].new or ""})) not in moves:
            staying += [entered] if entered in plan.conflicts else []
        if any(base.get(key) != box.get(key) or key in plan.incoming for key in staying):
            return {key: move for key, move in moves.items() if key not in current and key.kind != "index"}
        return moves

    def _remember(self, plan: Plan) -> Collection[Key]:
        """Records and protects the work that the machine does not have yet. Returns where the sides still differ."""
        sides, ledger = self._sides, self._sides.ledger
        # What was exchanged in this round has a new base, on which both sides agree.
        apart = {key: each for key, each in plan.differences.items() if sides.base_value(key) == each.base}
        unseen = {key: ledger.ahead[key] for key in ledger.ahead if sides.busy_side and key.kind in ("head", "index")}
        needed = unseen | {key: each.box for key, each in apart.items()}
        if not self._policy.follows:
            own = sides.box_values.items()
            needed |= {key: value for key, value in own if key.kind != "ref" or key.name.startswith("refs/heads/")}
        missing = sides.hold(needed, self._policy.history_days)
        ahead = unseen | {key: each.box for key, each in apart.items() if each.box != each.base and key not in missing}
        ledger.ahead = ahead | {key: ledger.ahead[key] for key in missing if key in ledger.ahead}
        return apart.keys()

    def _rebase_advice(self, plan: Plan, apart: Collection[Key]) -> list[str]:
        return [
            messages.rebase_advice(self._sides.machine.git, key, plan.differences[key].base, theirs)
            for key, (theirs, ours) in plan.conflicts.items()
            if key in apart and key.kind == "ref" and key.name.startswith("refs/heads/")
            if theirs and ours and not plan.is_only_checked_out(key)
        ]

    def _rebuild(self) -> None:
        """Sets up the box's side again, without carrying anything that its wreck seems to say."""
        sides, ledger, carrier = self._sides, self._sides.ledger, Carrier(self._sides)
        known = {*ledger.base.values(), *ledger.ahead.values(), *sides.machine_values.values()}
        tips = {key: value for key, value in sides.box_values.items() if key.kind in ("ref", "head")}
        new = {key: value for key, value in tips.items() if is_object_id(value) and value not in known}
        if new and (self._policy.carries or self._policy.branch):
            carrier.send(new)
            carrier.keep(new)
        existed = ledger.exists
        sides.seed(from_machine=not (existed and self._policy.reviews))
        places = [*list(carrier.kept.values())[:3], *sides.keep_in_box(new.keys() - carrier.kept.keys(), new)[:3]]
        if existed:
            kept = f" Its new commits are kept as {', '.join(places)}." if places else ""
            self._rounds.notices.append(
                "The box deleted its .git. That deletes nothing on the machine, and the box has the repository "
                f"again, without the settings and hooks that it had added.{kept} "
                "For a new history, use `git checkout --orphan`."
            )


def changes_of(repository: str, moves: Mapping[Key, Move], commit: str | None = None) -> list[GitChange]:
    return [
        GitChange(repository=repository, kind=key.kind, name=key.name, old=move.old, new=move.new, commit=commit)
        for key, move in moves.items()
    ]
