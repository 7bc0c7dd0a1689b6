"""The changes that wait to be applied to a folder's repositories, as one item for each repository."""

import hashlib
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from ..changes import GitChange


class GitProposal(NamedTuple):
    path: str
    """The repository's `.git`, relative to the folder. It starts with `..` for a subfolder's repository."""
    version: str
    changes: list[GitChange]


def git_proposals(changes: Sequence[GitChange]) -> list[GitProposal]:
    proposals = []
    for repository in sorted({change.repository for change in changes}):
        own = [change for change in changes if change.repository == repository]
        digest = hashlib.sha256(ascii(sorted(map(ascii, own))).encode()).hexdigest()[:32]
        proposals.append(GitProposal(posixpath.join(repository, ".git"), f"git-{digest}", own))
    return proposals
