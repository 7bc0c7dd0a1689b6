"""One repository of one box: syncing it, and listing, applying, discarding and reverting its changes."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence

from ...base.phrases import abbreviate
from ..changes import GitChange
from ..files.folder import Folder
from . import messages, proposed, stashes, unfinished
from .carrier import Carrier
from .command import GitError
from .divergence import CommittedChange
from .exchange import Exchange, GitSync, Policy, changes_of
from .plan import Plan, plan_revert, rewound_past_remotes
from .rounds import MAX_NOTICES, Rounds
from .sides import Sides
from .stashes import Origin
from .values import HEAD, Key, Move, branch_of, commit_of


class Repository:
    exchange_class = Exchange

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
        self._rounds = Rounds(name, sides)
        self._exchange = self.exchange_class(name, sides, policy, self._rounds, in_folder, is_covered)
        self.warnings: list[str] = []
        self._listed_last: Mapping[Key, Move] = {}

    @property
    def has_changes(self) -> bool:
        return self.sides.has_changes or self._rounds.is_due

    @property
    def current_notices(self) -> list[str]:
        return [*self._rounds.delays, *self._exchange.advice]

    def conceal(self, paths: set[str]) -> None:
        if paths != self.sides.concealed:
            self.sides.concealed = paths
            self._rounds.retry_now()
            self.sides.preferences.ignore_too(paths)

    @property
    def operation(self) -> str | None:
        """The name of the merge, rebase or the like that is in progress in the box."""
        found = unfinished.operation(self.sides.box)
        return found.name if found else None

    def unfinished(self) -> list[str]:
        if self._policy.reviews:
            found = unfinished.operation(self.sides.box)
            return [self._rounds.prefix + found.notice_for_review] if found else []
        operation = unfinished.operation(self.sides.box) if self._policy.carries else None
        notices = [operation and operation.notice, unfinished.left_behind(self.sides)]
        return [self._rounds.prefix + notice for notice in notices if notice]

    def end_operation(self, since: float, result: GitSync, *, dry_run: bool) -> None:
        if not (operation := unfinished.operation(self.sides.box)):
            return
        prefix = self._rounds.prefix
        if operation.began_at < since:
            result.notices.append(f"{prefix}{operation.notice} This undo does not end it.")
        elif dry_run:
            result.notices.append(f"{prefix}The undo ends the {operation.name} that is in progress in the box.")
        else:
            with self._rounds.next(result.notices):
                kept = unfinished.end(self.sides, Carrier(self.sides))
                where = f" Its new commits are kept as {', '.join(kept)}." if kept else ""
                ended = f"The undo ended the {operation.name} that was in progress in the box."
                self._rounds.notices.append(ended + where)
            result.notices += self._rounds.delays
            self._rounds.retry_now()

    def sync(self, result: GitSync) -> None:
        self._exchange.run(result, lambda plan: list(plan.pending) if self._policy.carries else [])

    def pending(self) -> list[GitChange]:
        plan = self._look()
        self.warnings, self._listed_last = messages.warnings(plan), plan.pending
        return changes_of(self.name, plan.pending)

    def unlisted(self, listed: Collection[str]) -> list[str]:
        """Says what the commits that `pending` last returned change beyond these paths of the folder."""
        found = proposed.committed(self.sides, self._listed_last, lambda path: self._in_folder(path) not in listed)
        return [
            f"the commits on {branch} also change {abbreviate(paths)}, which this list does not show"
            for branch, paths in list(found.items())[:MAX_NOTICES]
        ]

    def wait_for_checkout(self) -> None:
        self._exchange.divergence.wait_for_checkout()

    def withheld(self) -> dict[str, CommittedChange]:
        changes = self._exchange.divergence.changes
        return {inner: change for path, change in changes.items() if (inner := self._in_folder(path))}

    def committed_elsewhere(self, work_tree: Folder) -> dict[str, bool]:
        entries = self._exchange.divergence.committed_in_box() if self._look().leaves_commits_on_branch else {}
        return {
            inner: unfinished.matches(self.sides, work_tree, inner, entry)
            for path, entry in entries.items()
            if (inner := self._in_folder(path))
        }

    def stash_origins(self, changes: Collection[GitChange], work_tree: Folder) -> dict[str, Origin]:
        names = [each.name for each in changes if each.kind == "stash" and each.old is None]
        entries = stashes.before_discard(self.sides, names) if names else {}
        return stashes.origins(self.sides, entries, work_tree, self._in_folder)

    def take_unstashed(self, work_tree: str) -> dict[str, Origin]:
        entries, self._exchange.unstashed = self._exchange.unstashed, {}
        if not entries:
            return {}
        with Folder(work_tree) as folder:
            return stashes.origins(self.sides, entries, folder, self._in_folder)

    def has_work(self) -> bool:
        return not proposed.is_only_fetched(self.sides, self._look().pending)

    def drop_outdated(
        self, changes: Sequence[GitChange], shown: Container[str], work_tree: Folder, result: GitSync
    ) -> list[GitChange]:
        """Unstages what the box has staged of an edit that the person has since dropped. Returns the other changes."""
        plan = self._look()
        staged = [key for key in self._listed(plan, changes) if key.kind == "index" and key in plan.outgoing]
        outdated = [
            key
            for key in staged
            if (entry := plan.outgoing[key].new) and (path := self._in_folder(key.name)) and path not in shown
            if plan.staging.is_staged_in_box(key, entry) and not unfinished.matches(self.sides, work_tree, path, entry)
        ]
        if keys := set(outdated).difference(plan.staging.committed_apart(outdated)):
            self._reset_in_box(plan, keys)
            result.notices.append(self._rounds.prefix + messages.not_staged(sorted(key.name for key in keys)))
        return [each for each in changes if Key(each.kind, each.name) not in keys]

    def apply(self, changes: Collection[GitChange], result: GitSync) -> None:
        dropped: set[GitChange] = set()

        def choose(plan: Plan) -> list[Key]:
            chosen = self._listed(plan, changes)
            # The person's index is meant to stay as it is at these, and a notice names what the box had staged there.
            staged = {key: move for key, move in plan.conflicts.items() if key.kind == "index"}
            dropped.update(changes_of(self.name, staged))
            is_whole = set(chosen).issuperset(key for key in plan.pending if key.kind == "index")
            # A commit without its index would look as if the person had staged its reversal.
            return [key for key in chosen if is_whole or key not in (HEAD, branch_of(self.sides.machine_values))]

        self._exchange.forget_refusals()
        self._rounds.forget_notices()
        self._exchange.run(result, choose)
        result.notices += self._rounds.delays
        missed = set(changes).difference(result.carried, dropped)
        if missed and not result.notices:
            result.notices.append("Some of git's changes were not applied, as they changed since they were listed.")

    def discard(self, changes: Collection[GitChange]) -> None:
        self.sides.awaits_lock = False
        plan = self._look()
        self._reset_in_box(plan, self._listed(plan, changes))
        self.sides.ledger.save()
        if self.sides.awaits_lock:
            raise GitError("git is at work in the box")

    def discard_operation(self) -> list[str]:
        if not (name := self.operation):
            return []
        self._rounds.retry_now()
        unfinished.end(self.sides, None)
        return [f"{self._rounds.prefix}The discard ended the {name} that was in progress in the box."]

    def discard_staged(self, paths: Collection[str]) -> list[str]:
        """Unstages the box's changes to these paths. Returns a notice for each branch that has committed some."""
        plan = self._look()
        staged = [key for key in plan.pending if key.kind == "index" and key.name in paths]
        if staged:
            self.sides.quarantine.collect()
            if entries := plan.staging.unstaged_in_box(staged):
                self.sides.write_box_index(entries)
        return [
            self._rounds.prefix + messages.still_committed(branch, found)
            for branch, found in proposed.committed(self.sides, plan.pending, paths.__contains__).items()
        ]

    def preview_revert(self, changes: Sequence[GitChange], kept: Container[str], result: GitSync) -> None:
        with self._rounds.next(result.notices):
            result.carried += changes_of(self.name, self._plan_revert(changes, kept, result))
        result.notices += self._rounds.delays
        self._rounds.retry_now()  # this took the news of changes, which the next sync needs

    def revert(self, changes: Sequence[GitChange], kept: Container[str], result: GitSync) -> None:
        self._rounds.forget_notices()
        with self._rounds.next(result.notices):
            moves, carrier = self._plan_revert(changes, kept, result), Carrier(self.sides)
            carrier.write(moves)
            stays = {key: carrier.refused.get(key, "git has locked it") for key in moves if key not in carrier.done}
            result.carried += changes_of(self.name, carrier.done, commit_of(self.sides.machine_values))
            result.kept += self._phrases(stays)
        result.notices += self._rounds.delays
        self._exchange.run(result, lambda plan: [])
        self._rounds.retry_now()  # the box may have changes that were not carried just now

    def _plan_revert(self, changes: Sequence[GitChange], kept: Container[str], result: GitSync) -> dict[Key, Move]:
        self.sides.read_machine()
        moves, stays = plan_revert(self.sides, changes, lambda path: (self._in_folder(path) or "") in kept)
        result.kept += self._phrases(stays)
        result.notices += [
            f"{remote} keeps the commits that this takes off {branch}, as they were pushed or came from there."
            for branch, remote in rewound_past_remotes(self.sides, moves)
        ]
        return moves

    def _reset_in_box(self, plan: Plan, keys: Collection[Key]) -> None:
        found = {key: plan.differences[key] for key in keys}
        self._exchange.bring_in({key: Move(each.box, each.machine) for key, each in found.items()}, GitSync())

    def _phrases(self, stays: Mapping[Key, str]) -> list[str]:
        place = f" (in {self.name})" if self.name else ""
        return list(dict.fromkeys(f"{messages.describe(key)}{place}: {why}" for key, why in stays.items()))

    def _listed(self, plan: Plan, changes: Collection[GitChange]) -> list[Key]:
        wanted = {(Key(change.kind, change.name), Move(change.old, change.new)) for change in changes}
        return [key for key, move in plan.pending.items() if (key, move) in wanted]

    def _look(self) -> Plan:
        self._rounds.retry_now()  # this takes the news of changes, which the next sync needs
        return self._exchange.plan()
