"""What the server remembers of a branch box's checkout."""

import dataclasses
from pathlib import Path

from ..base.state_file import StateFile


@dataclasses.dataclass
class BranchRecord:
    is_checked_out: bool = False
    """Until it is, the box's copy has the person's uncommitted edits, which must not be committed."""
    reported: str | None = None
    """The last commit that the person was told of, or had already."""
    clean_at: int | None = None
    """A checkpoint at which the box had nothing uncommitted."""

    @classmethod
    def load(cls, state: Path) -> "BranchRecord":
        return _file(state).load(lambda fields: cls(**fields)) or cls()

    def save(self, state: Path) -> None:
        _file(state).save(vars(self))


def _file(state: Path) -> StateFile:
    return StateFile(state / "branch.json", 1, "Copy what you need with `deskbox cp`, and delete the box.")
