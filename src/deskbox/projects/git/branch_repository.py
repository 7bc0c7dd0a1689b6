"""A repository of a box that works on one branch: what has reached the machine, and undoing the box's commits."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from ..changes import GitChange
from . import blobs, unfinished
from .branch_exchange import BranchExchange
from .carrier import Carrier
from .exchange import GitSync, changes_of
from .repository import Repository
from .values import HEAD, Key, Move, branch_of, is_object_id, object_of, short


class BranchState(NamedTuple):
    agreed: str | None
    """The branch's commit when both sides last had the same."""
    machine: str | None
    box: str | None
    is_checked_out: bool
    """Whether the box's HEAD is the branch."""
    obstacle: str | None
    """Why the machine's branch lacks the box's commits."""
    kept_as: str | None


class BranchRepository(Repository):
    exchange_class = BranchExchange
    _exchange: BranchExchange

    @property
    def state(self) -> BranchState:
        """As of the last `sync`."""
        sides, exchange, ref = self.sides, self._exchange, self._exchange.ref
        values = (side.get(ref) for side in (sides.ledger.base, sides.machine_values, sides.box_values))
        agreed, machine, box = (value if is_object_id(value) else None for value in values)
        obstacle = exchange.obstacle or " ".join(self._rounds.delays) or None
        return BranchState(agreed, machine, box, branch_of(sides.box_values) == ref, obstacle, exchange.kept_as)

    def pending(self) -> list[GitChange]:
        return []

    def unfinished(self) -> list[str]:
        found = unfinished.operation(self.sides.box)
        return [f"{self._rounds.prefix}A {found.name} is in progress in the box."] if found else []

    def has_work(self) -> bool:
        return bool(self.operation or self._only_in_box())

    def keep_other_work(self) -> dict[str, str | None]:
        """Keeps the box's other branches and its stashes on the machine. Returns the ref for each, if git took it."""
        tips = {key: value for key, value in self._only_in_box().items() if key != self._exchange.ref}
        carrier = Carrier(self.sides)
        carrier.send(tips)
        carrier.keep(tips)
        return {_describe(key): carrier.kept.get(key) for key in tips}

    def _only_in_box(self) -> dict[Key, str]:
        """Returns the box's refs with commits that neither the person's refs nor a remote has."""
        sides = self.sides
        self._rounds.retry_now()  # this takes the news of changes, which the next sync needs
        self._exchange.look()
        box, base = sides.box_values, sides.ledger.base
        fetched = {key: value for key, value in box.items() if key.name.startswith("refs/remotes/")}
        own = {key: value for key, value in box.items() if value != base.get(key) and key not in fetched}
        if not (tips := {key: name for key, value in own.items() if (name := object_of(key, value))}):
            return {}
        known = {object_of(*each) for side in (fetched, base, sides.machine_values) for each in side.items()}
        sides.quarantine.collect()
        new = sides.quarantine.beyond(set(tips.values()), set(filter(None, known)))[0]
        return {key: own[key] for key, name in tips.items() if name in new}

    def preview_revert(self, changes: Sequence[GitChange], kept: Container[str], result: GitSync) -> None:
        result.carried += changes_of(self.name, self._plan_rewind(changes, result))

    def revert(self, changes: Sequence[GitChange], kept: Container[str], result: GitSync) -> None:
        """Moves the box's branch back. The machine's follows, as after any other rewind."""
        sides = self.sides
        with self._rounds.next(result.notices):
            for key, move in self._plan_rewind(changes, result).items():
                if branch_of(sides.box_values) == key:
                    sides.quarantine.collect()
                    entries = blobs.differences(sides.quarantine.git, str(move.old), str(move.new))
                    sides.write_box_index({path: each.new for path, each in entries.items()})
                sides.box.write(key, move, sides.box_values)
                result.carried += changes_of(self.name, {key: move})
        result.notices += self._rounds.delays
        self._exchange.run(GitSync(notices=result.notices))

    def _plan_rewind(self, changes: Sequence[GitChange], result: GitSync) -> dict[Key, Move]:
        ref, state = self._exchange.ref, self.state
        if state.box != changes[-1].new:
            result.kept += self._phrases({ref: "it has changed since"})
            return {}
        if state.machine not in (state.agreed, None) or self.sides.machine.is_in_use(ref.name):
            result.notices.append(f"Your own {short(ref.name)} stays, as you have moved it or have it checked out.")
        return {ref: Move(state.box, changes[0].old)}


def _describe(key: Key) -> str:
    return "a stash" if key.kind == "stash" else "a detached HEAD" if key == HEAD else short(key.name)
