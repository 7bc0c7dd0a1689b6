"""Finding the version of a path that the person has committed. It is theirs, whoever seemed to write it."""

import hashlib
import stat
from collections.abc import Mapping, Sequence

from ..changes import Committed
from .journal import Journal
from .versions import Revision, Version

LAG_SECONDS = 5
"""How much later than a commit a checkpoint may record the files that went into it."""

_SHA1_DIGITS = 40


def last_committed(
    journal: Journal, revisions: Sequence[Revision], commits: Sequence[Committed], times: Mapping[int, float]
) -> int:
    """Returns the index of the revision that the last commit took, or else 0. `times` are the checkpoints'.

    A box that goes back to a committed version, as `git reset --hard` does, has made a change of its own.
    """
    found = 0
    for commit in commits:
        earlier = (
            index
            for index in range(found, len(revisions))
            if times.get(revisions[index].checkpoint, 0) <= commit.time + LAG_SECONDS
        )
        found = next((index for index in earlier if _is_blob(journal, revisions[index].version, commit.blob)), found)
    return found


def _is_blob(journal: Journal, version: Version, blob: str | None) -> bool:
    if blob is None:
        return not version.exists or version.is_folder
    if not (version.is_stored_file or stat.S_ISLNK(version.mode)):
        return False
    digest = hashlib.new("sha1" if len(blob) == _SHA1_DIGITS else "sha256", b"blob %d\0" % version.size)
    try:
        for chunk in journal.load(version.content) if version.is_stored_file else [version.content]:
            digest.update(chunk)
    except OSError:
        return False
    return digest.hexdigest() == blob
