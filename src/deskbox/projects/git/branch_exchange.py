"""Carrying one branch from a box's private checkout to the machine, and nothing else that the box does in git."""

from collections.abc import Callable
from typing import NamedTuple

from . import placeholders
from .carrier import Carrier
from .exchange import MAX_ROUNDS, Exchange, GitSync, changes_of
from .plan import Plan
from .quarantine import is_line
from .sides import Difference
from .values import HEAD, OURS, Key, Move, branch_of, commit_of, is_object_id, short

MACHINES_REF = f"{OURS}machine"
"""In the box, the machine's commit of the branch, once the person has moved that."""


class _Obstacle(NamedTuple):
    reason: str
    advice: str | None = None
    """What the box can do about it."""


class BranchExchange(Exchange):
    """Each side has its own HEAD, index and stash. The person's other refs and settings reach the box."""

    obstacle: str | None = None
    """Why the machine's branch lacks the box's commits."""
    kept_as: str | None = None
    """The ref that has those commits on the machine meanwhile."""
    _kept_commit: str | None = None

    @property
    def ref(self) -> Key:
        return Key("ref", f"refs/heads/{self._policy.branch}")

    def run(self, result: GitSync, choose: Callable[[Plan], list[Key]] = lambda _: []) -> None:
        """`result.carried` gets the box's moves of the branch, also those that the machine cannot follow yet."""
        for _ in range(MAX_ROUNDS):
            with self._rounds.next(result.notices):
                try:
                    self._round(result)
                finally:
                    self._sides.ledger.save()
            if self._rounds.retry_at != 0:
                return

    def _round(self, result: GitSync) -> None:
        sides, ledger, ref = self._sides, self._sides.ledger, self.ref
        shared = {key: each for key, each in self.look().items() if key.kind in ("ref", "setting")}
        before, now = ledger.ahead.get(ref, ledger.base.get(ref)), sides.box_values.get(ref)
        if before != now and is_object_id(before) and is_object_id(now):
            result.carried += changes_of(self._name, {ref: Move(before, now)})
        ledger.ahead = ledger.ahead | {ref: now}
        ledger.settle({key: each.box for key, each in shared.items() if each.box == each.machine})
        self._follow_machine(shared, result)
        if not sides.box.is_busy and sides.box.index.entries:
            ledger.index = sides.box.index.listing
            self._rounds.notices += [] if sides.awaits_lock else placeholders.skip_tracked(sides)
        if self._carry():
            self._rounds.retry_now()  # what is held depends on what the machine has now
        else:
            self._hold()

    def _follow_machine(self, shared: dict[Key, Difference], result: GitSync) -> None:
        # Only git in the box can move what is checked out there, as the files must move with it.
        own = (self.ref, branch_of(self._sides.box_values))
        moves = {key: Move(box, machine) for key, (base, machine, box) in shared.items() if base == box != machine}
        self.bring_in({key: move for key, move in moves.items() if key not in own}, result)
        if (found := shared.get(self.ref)) and found.machine and found.machine not in (found.base, found.box):
            text, folder = f"{found.machine}\n".encode(), self._sides.box.folder
            if folder.read(MACHINES_REF, len(text)) != text:
                folder.write(MACHINES_REF, text)

    def _carry(self) -> bool:
        """Gives the machine the box's new commits. Returns whether its branch has moved."""
        sides, ref = self._sides, self.ref
        base, machine, box = (side.get(ref) for side in (sides.ledger.base, sides.machine_values, sides.box_values))
        is_new = is_object_id(box) and box not in (base, machine)
        if is_new:
            sides.quarantine.collect()
            if machine not in (base, None) and is_line(sides.quarantine.git, box, machine):
                sides.ledger.settle({ref: box})
                is_new = False
        obstacle = self._obstacle(base, machine, box) if is_new else None
        carrier = Carrier(sides)
        if is_new and not (obstacle and self._kept_commit == box):
            carrier.send({ref: box})
            if obstacle:
                carrier.keep({ref: box})
            else:
                carrier.write({ref: Move(machine, box)})
            self._replace_kept(carrier, box)
        if ref in carrier.done:
            sides.ledger.settle({ref: box})
        elif carrier.lock:
            obstacle = _Obstacle("git has locked it")
            self._rounds.wait_for(carrier.lock)
        elif reason := carrier.refused.get(ref):
            advice = f"The machine's git refused the commits on {short(ref.name)} ({reason})."
            obstacle = _Obstacle(f"your git refused them ({reason})", advice)
        # Other threads read these at any time, so they change only once.
        self.obstacle = obstacle.reason if obstacle else None
        self.advice = [obstacle.advice] if obstacle and obstacle.advice else []
        return ref in carrier.done

    def _obstacle(self, base: str | None, machine: str | None, box: str | None) -> _Obstacle | None:
        git, name = self._sides.quarantine.git, self.ref.name
        if machine not in (base, None):
            # A branch that the person has rewound must not get back what they dropped.
            restores = base and is_line(git, base, box) and not is_line(git, base, machine)
            if restores or not is_line(git, machine, box):
                problem = f"The owner has moved {short(name)} too, so it does not get your commits."
                rebase = f"git rebase --onto {MACHINES_REF} {base}" if base else f"git rebase {MACHINES_REF}"
                return _Obstacle("you have moved it too", f"{problem} To go on from their version, run `{rebase}`.")
        return _Obstacle("you have it checked out") if self._sides.machine.is_in_use(name) else None

    def _replace_kept(self, carrier: Carrier, commit: str | None) -> None:
        """Drops the ref that held the box's earlier commits, once the machine has later ones."""
        earlier, has_arrived = self._kept_commit, bool(carrier.done or carrier.kept)
        if has_arrived and earlier not in (None, commit) and is_line(self._sides.quarantine.git, earlier, commit):
            self._sides.machine.unkeep({self.ref: earlier})
        self.kept_as = carrier.kept.get(self.ref)
        self._kept_commit = commit if self.kept_as else None

    def _hold(self) -> None:
        """Records the box's refs, and makes what they need outlive a `git gc` on the machine."""
        sides, ledger = self._sides, self._sides.ledger
        base, box = ledger.base, sides.box_values
        ahead = {key: box.get(key) for key in base.keys() | box.keys() if base.get(key) != box.get(key)}
        tips = {self.ref: box.get(self.ref), HEAD: commit_of(box)}
        # Otherwise each commit would leave a pin behind.
        if not set(tips.values()) <= {None, *ledger.held} and set(tips.values()) <= {*sides.machine_values.values()}:
            ledger.held, ledger.pins = [], []
        missing = sides.hold(ahead | tips, self._policy.history_days)
        earlier = {key: ledger.ahead[key] for key in missing if key in ledger.ahead}
        ledger.ahead = {key: value for key, value in ahead.items() if key not in missing} | earlier
        sides.machine.expire(self._policy.history_days)
