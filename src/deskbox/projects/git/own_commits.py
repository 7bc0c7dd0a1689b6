"""What the person has committed on the machine. The reflog tells that from the commits that a box has sent."""

import itertools
import re
from collections.abc import Iterator

from ..changes import Committed
from .command import Git

_MAX_ENTRIES = 1000
_ENTRY = re.compile(r"HEAD@\{(\d+)\} ([0-9a-f]+) (.*)", re.DOTALL)
# A checkout or a reset only moves between commits, which may be a box's.
_COMMITS = re.compile(r"(commit|merge|pull|rebase|cherry-pick|revert|am)\b(?!.*\((start|abort)\): )")
_CHANGE = re.compile(r"([0-9a-f]+)\0|:\d+ \d+ [0-9a-f]+ ([0-9a-f]+) (\w)\0([^\0]+)\0")


def since(git: Git, time: float) -> Iterator[tuple[str, Committed]]:
    """Yields each path that a commit of the person's has changed after a time, the oldest first."""
    options = "--walk-reflogs", "--ignore-missing", "-z", "--date=unix", "--format=%gd %H %gs", f"-{_MAX_ENTRIES}"
    lines = reversed(git.text("log", *options, "HEAD", "--").split("\0"))
    entries = [found.groups() for line in lines if (found := _ENTRY.match(line))]
    steps = [
        (int(at), f"{new} {old}".strip())
        for (_, old, _), (at, new, message) in itertools.pairwise([("", "", ""), *entries])
        if int(at) > time and _COMMITS.match(message) and new != old
    ]
    if not steps:
        return
    query = "".join(f"{commits}\n" for _, commits in steps)
    times, at = (at for at, _ in steps), 0
    output = git.text("diff-tree", "--stdin", "--always", "--root", "--no-renames", "-r", "-z", stdin=query)
    for commit, blob, status, path in _CHANGE.findall(output):
        if commit:
            at = next(times)
        else:
            yield path, Committed(at, None if status == "D" else blob)
