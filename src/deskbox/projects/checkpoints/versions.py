"""What a checkpoint knows of one path."""

import stat
from typing import NamedTuple

MAX_FILE_BYTES = 100 << 20

# Why a version has no content. These words are stored.
GENERATED, REPOSITORY, ELSEWHERE, CROWDED, HOME = "generated", "repository", "elsewhere", "crowded", "home"
LARGE, NO_ROOM, UNREADABLE, SPECIAL, DROPPED = "large", "no_room", "unreadable", "special", "dropped"
REASONS = {
    GENERATED: "it can be made again",
    REPOSITORY: "it is your git repository",
    ELSEWHERE: "it is on another file system",
    CROWDED: "it has too many files",
    HOME: "it is Deskbox's own data",
    LARGE: f"it is over {MAX_FILE_BYTES >> 20} MB",
    NO_ROOM: "it does not fit in DESKBOX_CHECKPOINTS_MB",
    UNREADABLE: "Deskbox cannot read it",
    SPECIAL: "it is a pipe, a socket or a device",
    DROPPED: "this version was dropped to stay within DESKBOX_CHECKPOINTS_MB and DESKBOX_HISTORY_DAYS",
}


class Version(NamedTuple):
    mode: int = 0
    """The whole `st_mode`, or 0 if the path does not exist."""
    content: bytes = b""
    """The digests of a file's chunks, or a symlink's target. With `withheld`, anything that shows a change."""
    attributes: str = ""
    """The extended attributes, as JSON with hexadecimal values."""
    withheld: str = ""
    size: int = 0
    mtime_ns: int = 0
    inode: int = 0
    """Set for a file that has several names, and for a repository."""

    def same_as(self, other: "Version") -> bool:
        """Returns whether nothing differs but times and inodes."""
        return self[:4] == other[:4]

    @property
    def exists(self) -> bool:
        return bool(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_stored_file(self) -> bool:
        return stat.S_ISREG(self.mode) and not self.withheld

    @property
    def digest(self) -> str:
        return self.content.hex() if stat.S_ISREG(self.mode) else f"-> {self.content.hex()}"


ABSENT = Version()


class Revision(NamedTuple):
    """A version in a path's history."""

    checkpoint: int
    boxes: frozenset[str]
    """The boxes that were at work when it appeared. There are none if it is the person's."""
    version: Version
