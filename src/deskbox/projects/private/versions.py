"""Git's blobs as the files that a copy would have of them."""

import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..git.blobs import Blob
from .base import Row, State
from .sides import Found, digest_of_bytes


class Version(NamedTuple):
    mode: int
    data: bytes

    @property
    def state(self) -> State:
        return State(self.mode, digest_of_bytes(self.data))


def as_files(
    blobs: Sequence[Blob | None], content: Mapping[str, bytes], present: Sequence[Found | Row]
) -> Iterator[Version | None]:
    """Yields the blobs of one path with the permissions and the line endings that it has had."""
    files = [each.state for each in present if stat.S_ISREG(each.state.mode)]
    texts = (content[blob.name] for blob in blobs if blob)
    converted = {text: text.replace(b"\n", b"\r\n") for text in texts if b"\n" in text and b"\r" not in text}
    if {each.digest for each in files}.isdisjoint(map(digest_of_bytes, converted.values())):
        converted = {}
    for blob in blobs:
        if blob is None:
            yield None
        elif stat.S_ISLNK(blob.mode):
            yield Version(stat.S_IFLNK | 0o777, content[blob.name])
        else:
            mode = files[0].mode if files else blob.mode
            if (mode ^ blob.mode) & stat.S_IXUSR:
                mode = mode & ~0o111 | ((mode & 0o444) >> 2 if blob.mode & stat.S_IXUSR else 0)
            yield Version(mode, converted.get(content[blob.name], content[blob.name]))


def is_version(found: Found | Row | None, version: Version | None) -> bool:
    """Compares what git compares."""
    if not (found and version):
        return not (found or version)
    bits = ~0o677
    return found.state.mode & bits == version.mode & bits and found.state.digest == version.state.digest
