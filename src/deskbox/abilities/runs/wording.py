"""The pieces that the summaries of a run and of a branch share."""

from collections.abc import Sequence
from typing import Self

from ...guest.shared import names
from ...projects.git.commits import Commit
from ...state.spec import Documented

_MAX_COMMIT_LINES, _MAX_SUBJECT_LENGTH = 5, 72


class CommitInfo(Documented):
    id: str
    subject: str

    @classmethod
    def of(cls, commit: Commit) -> Self:
        return cls(id=commit.id, subject=names.spell(commit.subject))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def commit_lines(newest_first: Sequence[CommitInfo], total: int) -> list[str]:
    lines = [
        f"  {each.id[:7]} {each.subject[:_MAX_SUBJECT_LENGTH]}{'…' * (len(each.subject) > _MAX_SUBJECT_LENGTH)}"
        for each in newest_first[:_MAX_COMMIT_LINES]
    ]
    return lines + ([f"  and {total - len(lines):,} more"] if total > len(lines) else [])
