"""One repository of one box: exchanging its changes with the machine, and saying what did not cross."""

import contextlib
import dataclasses
import shlex
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from ..changes import GitChange
from ..files.folder import Folder
from . import placeholders, proposed, unfinished
from .carrier import Carrier
from .command import GitError
from .divergence import CommittedChange, Divergence
from .ledger import updated
from .locks import BusyError, wait_until_free
from .plan import Plan, plan_revert, rewound_past_remotes
from .quarantine import is_line
from .sides import Sides
from .values import HEAD, Key, Move, branch_of, is_object_id, object_of, short

_RETRY_SECONDS = 2
_REFUSAL_SECONDS = 60
_MAX_NOTICES = 8
_MAX_ROUNDS = 3
_MAX_NAMED = 3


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


class Repository:
    def __init__(
        self,
        name: str,
        sides: Sides,
        policy: Policy,
        in_folder: Callable[[str], str | None],
        is_covered: Callable[[str | None], bool],
    ) -> None:
        """`in_folder` makes a path of the work tree relative to the mounted folder, or gives None for one outside it.

        `is_covered` says whether such a path is a repository whose `.git` the box cannot write.
        """
        self.name, self.sides, self._policy, self._in_folder = name, sides, policy, in_folder
        self._is_covered = lambda path: is_covered(in_folder(path))
        self._place = f"In the repository {name}: " if name else ""
        self.delays: list[str] = []
        """A notice for each thing that keeps changes from crossing at present."""
        self.warnings: list[str] = []
        self._divergence = Divergence(sides)
        self._listed_last: Mapping[Key, Move] = {}
        self._retry_at: float | None = 0
        self._notices: list[str] = []
        self._delays: list[str] = []
        self._told: set[str] = set()
        self._refusals: dict[tuple[Key, str | None], tuple[float, str]] = {}

    @property
    def has_changes(self) -> bool:
        return self.sides.has_changes or (self._retry_at is not None and time.monotonic() >= self._retry_at)

    def conceal(self, paths: set[str]) -> None:
        if paths != self.sides.concealed:
            self.sides.concealed, self._retry_at = paths, 0
            self.sides.preferences.ignore_too(paths)

    @property
    def operation(self) -> str | None:
        """The name of the merge, rebase or the like that is in progress in the box."""
        found = unfinished.operation(self.sides.box)
        return found.name if found else None

    def unfinished(self) -> list[str]:
        if self._policy.reviews:
            found = unfinished.operation(self.sides.box)
            return [self._place + found.notice_for_review] if found else []
        operation = unfinished.operation(self.sides.box) if self._policy.carries else None
        notices = [operation and operation.notice, unfinished.left_behind(self.sides)]
        return [self._place + notice for notice in notices if notice]

    def end_operation(self, since: float, result: GitSync, *, dry_run: bool) -> None:
        if not (operation := unfinished.operation(self.sides.box)):
            return
        if operation.began_at < since:
            result.notices.append(f"{self._place}{operation.notice} This undo does not end it.")
        elif dry_run:
            result.notices.append(f"{self._place}The undo ends the {operation.name} that is in progress in the box.")
        else:
            with self._round(result):
                kept = unfinished.end(self.sides, self._carrier())
                where = f" Its new commits are kept as {', '.join(kept)}." if kept else ""
                self._notices.append(f"The undo ended the {operation.name} that was in progress in the box.{where}")
            result.notices += self.delays
            self._retry_at = 0

    def sync(self, result: GitSync) -> None:
        self._exchange(result, lambda plan: list(plan.pending) if self._policy.carries else [])

    def pending(self) -> list[GitChange]:
        self._retry_at = 0  # this takes the news of changes, which the next sync needs
        plan = self._plan()
        self.warnings, self._listed_last = _warnings(plan), plan.pending
        return self._changes(plan.pending)

    def unlisted(self, listed: Collection[str]) -> list[str]:
        """Says what the commits that `pending` last returned change beyond these paths of the folder."""
        found = proposed.committed(self.sides, self._listed_last, lambda path: self._in_folder(path) not in listed)
        return [
            f"the commits on {branch} also change {_some(paths)}, which this list does not show"
            for branch, paths in list(found.items())[:_MAX_NOTICES]
        ]

    def wait_for_checkout(self) -> None:
        self._divergence.wait_for_checkout()

    def withheld(self) -> dict[str, CommittedChange]:
        return {inner: change for path, change in self._divergence.changes.items() if (inner := self._in_folder(path))}

    def committed_elsewhere(self, work_tree: Folder) -> dict[str, bool]:
        self._retry_at = 0
        entries = self._divergence.committed_in_box() if self._plan().person_has_left else {}
        return {
            inner: unfinished.matches(self.sides, work_tree, inner, entry)
            for path, entry in entries.items()
            if (inner := self._in_folder(path))
        }

    def has_work(self) -> bool:
        self._retry_at = 0
        return not proposed.is_only_fetched(self.sides, self._plan().pending)

    def apply(self, changes: Collection[GitChange], result: GitSync) -> None:
        dropped: set[GitChange] = set()

        def choose(plan: Plan) -> list[Key]:
            chosen = self._listed(plan, changes)
            # The person's index is meant to stay as it is at these, and a notice names what the box had staged there.
            dropped.update(self._changes({key: move for key, move in plan.conflicts.items() if key.kind == "index"}))
            is_whole = set(chosen).issuperset(key for key in plan.pending if key.kind == "index")
            # A commit without its index would look as if the person had staged its reversal.
            return [key for key in chosen if is_whole or key not in (HEAD, branch_of(self.sides.machine_values))]

        self._refusals.clear()
        self._told.clear()
        self._exchange(result, choose)
        result.notices += self.delays
        missed = set(changes).difference(result.carried, dropped)
        if missed and not result.notices:
            result.notices.append("Some of git's changes were not applied, as they changed since they were listed.")

    def discard(self, changes: Collection[GitChange]) -> None:
        self._retry_at, self.sides.awaits_lock = 0, False
        plan = self._plan()
        found = {key: plan.differences[key] for key in self._listed(plan, changes)}
        self._bring_in({key: Move(each.box, each.machine) for key, each in found.items()}, GitSync())
        self.sides.ledger.save()
        if self.sides.awaits_lock:
            raise GitError("git is at work in the box")

    def discard_operation(self) -> list[str]:
        if not (name := self.operation):
            return []
        self._retry_at = 0
        unfinished.end(self.sides, None)
        return [f"{self._place}The discard ended the {name} that was in progress in the box."]

    def discard_staged(self, paths: Collection[str]) -> list[str]:
        """Unstages the box's changes to these paths. Returns a notice for each branch that has committed some."""
        self._retry_at = 0
        plan = self._plan()
        staged = [key for key in plan.pending if key.kind == "index" and key.name in paths]
        if staged:
            self.sides.quarantine.collect()
            if entries := plan.staging.unstaged_in_box(staged):
                self.sides.write_box_index(entries)
        return [
            f"{self._place}The box's commits on {branch} still have the discarded change to {_some(found)}, and apply "
            "would bring them to your repository. To keep it out, have the box commit your version there, or drop "
            "its commits with `deskbox discard .git`, which leaves its other files waiting."
            for branch, found in proposed.committed(self.sides, plan.pending, paths.__contains__).items()
        ]

    def preview_revert(self, changes: Sequence[GitChange], result: GitSync) -> None:
        with self._round(result):
            result.carried += self._changes(self._plan_revert(changes, result))
        result.notices += self.delays
        self._retry_at = 0  # this took the news of changes, which the next sync needs

    def revert(self, changes: Sequence[GitChange], result: GitSync) -> None:
        self._told.clear()
        with self._round(result):
            moves, carrier = self._plan_revert(changes, result), self._carrier()
            carrier.write(moves)
            stays = {key: carrier.refused.get(key, "git has locked it") for key in moves if key not in carrier.done}
            result.carried += self._changes(carrier.done)
            result.kept += self._phrases(stays)
        result.notices += self.delays
        self._exchange(result, lambda plan: [])
        self._retry_at = 0  # the box may have changes that were not carried just now

    def _plan_revert(self, changes: Sequence[GitChange], result: GitSync) -> dict[Key, Move]:
        self.sides.read_machine()
        moves, stays = plan_revert(self.sides, changes)
        result.kept += self._phrases(stays)
        result.notices += [
            f"{remote} keeps the commits that this takes off {branch}, as they were pushed or came from there."
            for branch, remote in rewound_past_remotes(self.sides, moves)
        ]
        return moves

    def _phrases(self, stays: Mapping[Key, str]) -> list[str]:
        place = f" (in {self.name})" if self.name else ""
        return list(dict.fromkeys(f"{_describe(key)}{place}: {why}" for key, why in stays.items()))

    def _exchange(self, result: GitSync, choose: Callable[[Plan], list[Key]]) -> None:
        for _ in range(_MAX_ROUNDS):
            with self._round(result):
                try:
                    plan = self._plan()
                    self._notices += plan.objections
                    self._follow(plan, [key for key in choose(plan) if not self._was_refused(key, plan)], result)
                finally:
                    self.sides.ledger.save()
            if self._retry_at != 0:
                return

    @contextlib.contextmanager
    def _round(self, result: GitSync) -> Iterator[None]:
        """Turns failures into delays, and passes on the notices that were not given already in the last round."""
        self._retry_at, self.sides.awaits_lock, self._delays = None, False, []
        try:
            yield
        except BusyError as error:
            self._wait_for(str(error))
        except (GitError, OSError) as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            reason = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else error
            self._delays.append(f"Git's changes cannot cross between the box and the machine for now ({reason}).")
        notices, self._notices = list(dict.fromkeys(self._notices)), []
        new, self._told = [notice for notice in notices if notice not in self._told], set(notices)
        if (more := len(new) - _MAX_NOTICES) > 0:
            new[_MAX_NOTICES:] = [f"The same goes for {more} more of git's refs or settings."]
        result.notices += [self._place + notice for notice in new]
        self.delays = [self._place + notice for notice in dict.fromkeys(self._delays)]

    def _plan(self) -> Plan:
        if (found := self.sides.look()) is None:
            self._rebuild()
            if (found := self.sides.look()) is None:
                raise GitError("the box keeps deleting its git directory")
        return Plan(self.sides, found, self._is_covered)

    def _listed(self, plan: Plan, changes: Collection[GitChange]) -> list[Key]:
        wanted = {(Key(change.kind, change.name), Move(change.old, change.new)) for change in changes}
        return [key for key, move in plan.pending.items() if (key, move) in wanted]

    def _was_refused(self, key: Key, plan: Plan) -> bool:
        """Checking objects can take long, so what git has just refused is not tried at each change."""
        until, notice = self._refusals.get((key, plan.differences[key].box), (0, ""))
        if is_recent := time.monotonic() < until:
            self._notices.append(notice)
            self._retry_at = until if self._retry_at is None else self._retry_at
        return is_recent

    def _follow(self, plan: Plan, chosen: Sequence[Key], result: GitSync) -> None:
        incoming = plan.incoming if self._policy.follows else {}
        waiting = self._waiting([*chosen, *incoming], is_blocked=bool(chosen and plan.staging.overlapping))
        moves = {key: move for key, move in incoming.items() if key not in waiting}
        if chosen:
            moves |= self._carry_out(plan, chosen, waiting, result)
        self._bring_in(self._fitting(moves, plan), result)
        if not (self.sides.busy_side or self.sides.awaits_lock):
            self._notices += placeholders.skip_tracked(self.sides)
        if self._policy.reviews:
            self._remember(plan)
        if self._policy.reviews and self._policy.follows and not chosen:
            self._divergence.update()
            self._notices += filter(None, [self._divergence.notice(person_has_left=plan.person_has_left)])
        if self._policy.carries or chosen:
            self.sides.machine.expire(self._policy.history_days)

    def _waiting(self, keys: Sequence[Key], *, is_blocked: bool) -> set[Key]:
        """Returns those that must wait. HEAD, its branch and the index move together or not at all."""
        sides = self.sides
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
                    self._wait_for(f"index.lock {place}")
                    return found
                if not index.is_current(folder):
                    self._wait_for("index")
                    return found
        return set()

    def _carry_out(self, plan: Plan, chosen: Sequence[Key], waiting: set[Key], result: GitSync) -> dict[Key, Move]:
        """Returns the changes to the box that end the conflicts."""
        sides, carrier = self.sides, self._carrier()
        moves = {key: plan.outgoing[key] for key in chosen if key in plan.outgoing and key not in waiting}
        lost = {key: plan.conflicts[key] for key in chosen if key in plan.conflicts and key not in waiting}
        overlap = _overlap(plan)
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
        result.carried += self._changes(carrier.done)
        if self.name.startswith("..") and (HEAD in carrier.done or branch in carrier.done):
            outside = {key.name for key in carrier.done if key.kind == "index" and not self._in_folder(key.name)}
            sides.ledger.behind = sorted(outside.union(sides.ledger.behind))
            self._notices += filter(None, [unfinished.left_behind(sides) if outside else None])
        for key, (old, new) in carrier.done.items():
            if key.kind == "setting" and key.name.endswith(".url") and old and new:
                self._notices.append(f"{key.name} on the machine was changed from {old} to {new}.")
        for key, reason in carrier.refused.items():
            notice = f"The machine's git refused {_describe(key)} ({reason}), so that change is only in the box."
            self._retry_at = time.monotonic() + _REFUSAL_SECONDS
            self._refusals[key, plan.differences[key].box] = self._retry_at, notice
            self._notices.append(notice)
        if carrier.lock:
            self._wait_for(carrier.lock)
        if overlap:
            self._delays.append(f"The box's commit is not checked out on the machine, as {overlap}.")
        for key in parked if sides.busy_side else ():
            where = f" Its new commits are there as {carrier.kept[key]}." if key in carrier.kept else ""
            when = f"when the merge, rebase or bisect {sides.busy_side} has ended"
            self._delays.append(f"{short(key.name)} moves on the machine {when}.{where}")
        ended = [key for key in lost if key in carrier.kept or not object_of(key, kept.get(key))]
        self._notices += [_conflict_notice(plan, key, carrier.kept.get(key)) for key in set(told).intersection(ended)]
        return back | {key: Move(lost[key].new, lost[key].old) for key in ended}

    def _fitting(self, moves: dict[Key, Move], plan: Plan) -> dict[Key, Move]:
        """Leaves out the changes that would part the box's index from its commit, as when that awaits review."""
        base, box = self.sides.ledger.base, self.sides.box_values
        current = (HEAD, branch_of(box))
        staying = [key for key in current if key in plan.differences and key not in moves]
        if HEAD in moves and (entered := branch_of({HEAD: moves[HEAD].new or ""})) not in moves:
            staying += [entered] if entered in plan.conflicts else []
        if any(base.get(key) != box.get(key) or key in plan.incoming for key in staying):
            return {key: move for key, move in moves.items() if key not in current and key.kind != "index"}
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
            others = [key for key in moves if key.kind != "index"]
            for key in sorted(others, key=lambda key: (moves[key].new is not None, key == HEAD)):
                try:
                    sides.box.write(key, moves[key], after)
                    done[key] = moves[key].new
                except (IsADirectoryError, NotADirectoryError):
                    self._notices.append(f"The box lacks the machine's {key.name}, as a ref of its own is in the way.")
        except BusyError as error:
            self._wait_for(f"{error} in the box")
        finally:
            sides.ledger.settle(done)
            sides.box_values = updated(sides.box_values, done)
            result.incoming += self._changes({key: moves[key] for key in done})

    def _remember(self, plan: Plan) -> None:
        """Records and protects the work that the machine does not have yet."""
        sides, ledger = self.sides, self.sides.ledger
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
        for key, (theirs, ours) in plan.conflicts.items():
            if key in apart and key.kind == "ref" and key.name.startswith("refs/heads/") and theirs and ours:
                if _is_only_checked_out(plan, key):
                    continue
                name, base, news, onto = (
                    short(key.name),
                    apart[key].base,
                    "has new commits on the machine too",
                    theirs[:12],
                )
                if base and not is_line(sides.machine.git, base, theirs):  # what the person dropped must not return
                    news, onto = "was rewritten on the machine", f"--onto {onto} {base[:12]}"
                # The person's uncommitted edits are in the box too, and would stop a plain rebase.
                command = f"git rebase --autostash {onto} {shlex.quote(name)}"
                self._notices.append(
                    f"{name} {news}. Run `{command}` in the box, "
                    "or else apply will leave that branch as it is and keep the box's below refs/deskbox."
                )

    def _rebuild(self) -> None:
        """Sets up the box's side again, without carrying anything that its wreck seems to say."""
        sides, ledger, carrier = self.sides, self.sides.ledger, self._carrier()
        known = {*ledger.base.values(), *ledger.ahead.values(), *sides.machine_values.values()}
        tips = {key: value for key, value in sides.box_values.items() if key.kind in ("ref", "head")}
        new = {key: value for key, value in tips.items() if is_object_id(value) and value not in known}
        if new and self._policy.carries:
            carrier.send(new)
            carrier.keep(new)
        existed = ledger.exists
        sides.seed(from_machine=not (existed and self._policy.reviews))
        places = [*list(carrier.kept.values())[:3], *sides.keep_in_box(new.keys() - carrier.kept.keys(), new)[:3]]
        if existed:
            kept = f" Its new commits are kept as {', '.join(places)}." if places else ""
            self._notices.append(
                "The box deleted its .git. That deletes nothing on the machine, and the box has the repository "
                f"again, without the settings and hooks that it had added.{kept} "
                "For a new history, use `git checkout --orphan`."
            )

    def _wait_for(self, obstacle: str) -> None:
        """Has the exchange tried again: at once if a value has changed under it, and otherwise when a lock goes."""
        self.sides.awaits_lock, self._retry_at = True, 0
        if ".lock" in obstacle:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._delays.append(
                f"Git's changes cross between the box and the machine once a lock is gone ({obstacle})."
            )

    def _carrier(self) -> Carrier:
        return Carrier(self.sides.machine, self.sides.box, self.sides.quarantine, self.sides.preferences)

    def _changes(self, moves: Mapping[Key, Move]) -> list[GitChange]:
        return [
            GitChange(repository=self.name, kind=key.kind, name=key.name, old=move.old, new=move.new)
            for key, move in moves.items()
        ]


def _warnings(plan: Plan) -> list[str]:
    branches = [key for key in plan.conflicts if key.name.startswith("refs/heads/")]
    outcome = "so apply keeps yours and puts the box's below refs/deskbox"
    found = [
        f"you have switched to {short(key.name)}, {outcome}, unless you switch back"
        if _is_only_checked_out(plan, key)
        else f"you have moved {short(key.name)} too, {outcome}, unless the box rebases"
        for key in branches[:_MAX_NOTICES]
    ]
    if head := plan.outgoing.get(HEAD):
        old, new = (short(value or "") for value in head)
        found.append(f"apply switches your checkout from {old} to {new}, and what only {old} has stays as uncommitted")
    if plan.person_has_left:
        current = short(plan.differences[HEAD].machine or "")
        found.append(
            f"you have switched to {current}, which the listed files are compared with. Apply leaves the box's commits "
            "on their own branch, and writes only its uncommitted changes to your files"
        )
    if overlap := _overlap(plan):
        found.append(f"apply refuses the box's commit, as {overlap}")
    return found


def _is_only_checked_out(plan: Plan, key: Key) -> bool:
    return plan.only_person_is_on(key) and plan.differences[key].base == plan.differences[key].machine


def _overlap(plan: Plan) -> str | None:
    if not (paths := plan.staging.overlapping):
        return None
    return (
        f"it conflicts with what is staged on the machine in {_some(paths)}. "
        "Commit that there, or unstage it with `git restore --staged`"
    )


def _some(paths: Sequence[str]) -> str:
    more = len(paths) - _MAX_NAMED
    return ", ".join(paths[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _conflict_notice(plan: Plan, key: Key, kept: str | None) -> str:
    value = plan.differences[key].box
    problem = f"Both the box and the machine changed {_describe(key)}"
    if branch := plan.branch_elsewhere(key, value):
        problem = f"Another worktree on the machine has {short(branch)} checked out"
    elif _is_only_checked_out(plan, key):
        problem = f"The machine has switched to {short(key.name)}, which the box changed"
    notice = f"{problem}, so both now have the machine's version in git. That by itself changes no file."
    if kept:
        notice += f" The box's version is {object_of(key, value)}, kept as {kept}."
        notice += " Commit its changes to files again, or stash those and merge it."
    return notice


def _describe(key: Key) -> str:
    names = {"index": "what is staged", "stash": f"the stash {key.name[:12]}", "setting": f"the setting {key.name}"}
    return names.get(key.kind, short(key.name))
