"""What the person and the box are told when git's changes conflict or must wait."""

import shlex
from collections.abc import Sequence

from ...base.phrases import abbreviate
from .command import Git
from .plan import Plan
from .quarantine import is_line
from .rounds import MAX_NOTICES
from .values import HEAD, Key, object_of, short


def warnings(plan: Plan) -> list[str]:
    branches = [key for key in plan.conflicts if key.name.startswith("refs/heads/")]
    found = [_branch_warning(plan, key) for key in branches[:MAX_NOTICES]]
    if head := plan.outgoing.get(HEAD):
        old, new = (short(value or "") for value in head)
        rest = "" if plan.box_has_persons_commit else f", and what only {old} has stays as uncommitted"
        found.append(f"apply switches your checkout from {old} to {new}{rest}")
    if plan.leaves_commits_on_branch:
        current = short(plan.differences[HEAD].machine or "")
        found.append(
            f"you have switched to {current}, which the listed files are compared with. Apply leaves the box's commits "
            "on their own branch, and writes only its uncommitted changes to your files"
        )
    if reason := overlap(plan):
        found.append(f"apply refuses the box's commit, as {reason}")
    return found


def _branch_warning(plan: Plan, key: Key) -> str:
    name, outcome = short(key.name), "so apply keeps yours and puts the box's below refs/deskbox"
    if plan.is_only_checked_out(key):
        return f"you have switched to {name}, {outcome}, unless you switch back"
    if plan.conflicts[key].old:
        return f"you have moved {name} too, {outcome}, unless the box rebases"
    return f"you have deleted {name}, so apply puts the box's below refs/deskbox"


def overlap(plan: Plan) -> str | None:
    if not (paths := plan.staging.overlapping):
        return None
    return (
        f"it conflicts with what is staged on the machine in {abbreviate(paths)}. "
        "Commit that there, or unstage it with `git restore --staged`"
    )


def conflict(plan: Plan, key: Key, kept: str | None) -> str:
    value = plan.differences[key].box
    problem = f"Both the box and the machine changed {describe(key)}"
    if branch := plan.branch_elsewhere(key, value):
        problem = f"Another worktree on the machine has {short(branch)} checked out"
    elif key == HEAD and plan.person_has_left:
        problem = f"The machine has switched to {short(plan.differences[key].machine or '')}"
        if not kept:
            return f"{problem}, and the box has now followed it there."
    elif key.kind == "index":
        problem += f" of {key.name}"
    elif plan.is_only_checked_out(key):
        problem = f"The machine has switched to {short(key.name)}, which the box changed"
    notice = f"{problem}, so both now have the machine's version in git. That by itself changes no file."
    if kept:
        notice += f" The box's version is {object_of(key, value)}, kept as {kept}."
        notice += " Commit its changes to files again, or stash those and merge it."
    return notice


def describe(key: Key) -> str:
    names = {"index": "what is staged", "stash": f"the stash {key.name[:12]}", "setting": f"the setting {key.name}"}
    return names.get(key.kind, short(key.name))


def still_committed(branch: str, paths: Sequence[str]) -> str:
    return (
        f"The box's commits on {branch} still have the discarded change to {abbreviate(paths)}, and apply would bring "
        "them to your repository. To keep it out, have the box commit your version there, or drop its commits with "
        "`deskbox discard .git`, which leaves its other files waiting."
    )


def not_staged(paths: Sequence[str]) -> str:
    return f"Not staged: {abbreviate(paths)}. The box had staged versions that no file has any more."


def rebase_advice(git: Git, branch: Key, base: str | None, theirs: str) -> str:
    """Tells a box in review mode how to get onto a branch that the person has moved to `theirs`."""
    name, news, onto = short(branch.name), "has new commits on the machine too", theirs[:12]
    if base and not is_line(git, base, theirs):  # what the person dropped must not return
        news, onto = "was rewritten on the machine", f"--onto {onto} {base[:12]}"
    # The person's uncommitted edits are in the box too, and would stop a plain rebase.
    command = f"git rebase --autostash {onto} {shlex.quote(name)}"
    return (
        f"{name} {news}. Run `{command}` in the box, "
        "or else apply will leave that branch as it is and keep the box's below refs/deskbox."
    )
