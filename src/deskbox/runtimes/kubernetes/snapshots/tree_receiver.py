"""Validating a tree as it arrives from a guest. Nothing in it is trusted, and none of its paths is ever opened here."""

import re
import stat
from collections.abc import Iterator, Sequence

from ....base.errors import DeskboxError
from ....guest.shared import tree_format
from ....guest.shared.protocol import ProtocolError
from ....guest.shared.tree_format import END, ENTRY, HEADER, MAP, PAGE, PIECE, SPAN, Entry
from .blob_store import StagedTree

MAX_ENTRIES = 1_000_000

_MAX_LISTING_BYTES = 256 << 20
# The entry of a file of 200 GB.
_MAX_RECORD_BYTES = 16 << 20
_MAX_NAME_BYTES, _MAX_SYMLINK_BYTES = 255, 4095
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFSOCK)
_FIELD_TYPES = [str, int, int, int, int, int, dict, str, str, int, bool, str, list]
_DIGEST = re.compile("[0-9a-f]{64}")


class RecordParser:
    """Cuts a stream into records, wherever the reads happen to end."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._has_ended = False

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        self._buffer += data
        while len(self._buffer) >= HEADER.size:
            kind, length = HEADER.unpack_from(self._buffer)
            _require(not self._has_ended and length <= _MAX_RECORD_BYTES, "a record that is too long, or too late")
            if len(self._buffer) < (end := HEADER.size + length):
                return
            payload = bytes(self._buffer[HEADER.size : end])
            del self._buffer[:end]
            self._has_ended = kind == END
            if kind != END:
                yield kind, payload

    def finish(self) -> None:
        _require(self._has_ended, "a stream that breaks off")


class TreeReceiver:
    def __init__(self, staged: StagedTree, folders: Sequence[str], capacity: int, known: dict[str, int] | None) -> None:
        """`known` maps each piece that the box need not send again to its length. It is None for a bare listing."""
        self._staged, self._capacity, self._known = staged, capacity, known
        self._tops = tree_format.top_folders(folders)
        self._records = RecordParser()
        self._unreferenced: set[str] = set()
        self._open_folders: list[str] = []
        self._last: list[str] = []
        self._first_names: set[str] = set()
        self._count = self._listed = self._sent = self._size = 0

    def feed(self, data: bytes) -> None:
        for kind, payload in self._records.feed(data):
            if kind == PIECE:
                self._receive_piece(payload)
            else:
                _require(kind == ENTRY, "a record of an unknown kind")
                self._receive_entry(payload)

    def finish(self) -> str:
        self._records.finish()
        _require(not self._unreferenced, "content that belongs to no file")
        return self._staged.finish(self._tops, self._size)

    def _receive_piece(self, piece: bytes) -> None:
        _require(self._known is not None and MAP < len(piece) <= MAP + SPAN, "content out of place")
        assert self._known is not None
        self._sent += max(len(piece) - MAP, PAGE)
        self._require_capacity(self._sent)
        self._unreferenced.add(digest := self._staged.put(piece))
        self._known[digest] = len(piece)

    def _receive_entry(self, payload: bytes) -> None:
        self._count, self._listed = self._count + 1, self._listed + len(payload)
        if self._count > MAX_ENTRIES or self._listed > min(_MAX_LISTING_BYTES, self._capacity):
            message = f"The box has too many files for a snapshot, which holds up to {MAX_ENTRIES:,}. Delete some."
            raise DeskboxError("too_large", message)
        try:
            entry = Entry.parse(payload)
            _check_fields(entry)
            self._check_path(entry)
            size = self._check_content(entry)
        except (ValueError, TypeError, RecursionError):
            raise ProtocolError("an entry of the wrong shape") from None
        if self._known is not None and not entry.is_hard_link:
            self._size += size
            self._require_capacity(self._size)
        self._staged.add(entry)

    def _check_path(self, entry: Entry) -> None:
        """Checks that an entry is in a folder that came before it, so that restoring the tree follows no symlink."""
        position, is_folder = tree_format.listing_order(entry.path), stat.S_ISDIR(entry.mode)
        _require(position > self._last, "paths out of order")
        self._last, (parent, _, name) = position, entry.path.rpartition("/")
        while self._open_folders and self._open_folders[-1] != parent:
            self._open_folders.pop()
        _require(bool(self._open_folders) or (is_folder and entry.path in self._tops), "a path outside its folders")
        _require(name not in ("", ".", "..") and len(_raw(name)) <= _MAX_NAME_BYTES, "an impossible name")
        if not self._open_folders:
            self._first_names.clear()
        if is_folder:
            self._open_folders.append(entry.path)
        if entry.first_name == entry.path:
            self._first_names.add(entry.path)
        if entry.first_name:
            _require(not is_folder and entry.first_name in self._first_names, "a hard link to nothing")

    def _check_content(self, entry: Entry) -> int:
        """Checks an entry's pieces, and returns the bytes that it takes on a claim."""
        last, size = -1, 0
        for number, digest, length in entry.pieces:
            _require(type(number) is type(length) is int, "a bad piece")
            _require(last < number and number * SPAN < entry.size, "a bad piece")
            _require(bool(_DIGEST.fullmatch(digest)), "a bad digest")
            # The store is never asked, or a box could obtain another's file by naming its digest.
            _require(self._known is None or self._known.get(digest) == length, "the digest of content that it withheld")
            self._unreferenced.discard(digest)
            last, size = number, size + length - MAP
        return size if entry.is_sparse else max(size, entry.size)

    def _require_capacity(self, size: int) -> None:
        if size > self._capacity:
            problem = f"The box's files take more than the {self._capacity >> 20} MB of its claim."
            raise DeskboxError("too_large", f"{problem} Delete some.")


def _check_fields(entry: Entry) -> None:
    _require([type(field) for field in entry] == _FIELD_TYPES, "an entry of the wrong shape")
    _require(0 <= entry.mode < 1 << 16 and stat.S_IFMT(entry.mode) in _KINDS, "an impossible mode")
    _require(all(0 <= number < (1 << 32) - 1 for number in (entry.uid, entry.gid)), "an impossible owner")
    _require(all(abs(time) < 10**9 << 63 for time in (entry.atime_ns, entry.mtime_ns)), "an impossible time")
    _require(0 <= entry.size < (1 << 63 if stat.S_ISREG(entry.mode) else 1), "an impossible size")
    _require(stat.S_ISLNK(entry.mode) == bool(entry.link) and len(_raw(entry.link)) <= _MAX_SYMLINK_BYTES, "a bad link")
    for name, value in entry.attributes.items():
        _require(bool(_raw(name)) and bytes.fromhex(value).hex() == value, "a bad attribute")


def _raw(text: str) -> bytes:
    raw = text.encode(errors="surrogateescape")
    _require(b"\0" not in raw and raw.decode(errors="surrogateescape") == text, "an impossible name")
    return raw


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ProtocolError(problem)
