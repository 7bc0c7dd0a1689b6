"""Reading and editing the index of either side. Git works on a copy, which then replaces it under git's lock."""

import os
import re
import shutil
from collections.abc import Mapping

from ...guest.shared.staging import TEMP_PREFIX
from ..files.folder import Folder, Stamp, ignore_vanished, stamp_of
from . import listing
from .command import GitError
from .index_file import Entries, IndexReader, with_new_content
from .locks import BusyError, locked
from .quarantine import Quarantine
from .values import Move

_MAX_BYTES = 256 << 20
_TAIL_BYTES = 256
_MAX_PATCHED = 20


class Index:
    def __init__(self, quarantine: Quarantine) -> None:
        self._quarantine, self._reader = quarantine, IndexReader(len(quarantine.no_object) // 2)
        self._copy = quarantine.path / "index"
        self._stamp: Stamp = None
        self.entries: Entries | None = None
        """What it had at the last `read` or edit. None if there was no index, or a damaged one."""

    @property
    def listing(self) -> bytes:
        return self.entries.listing if self.entries else b""

    @property
    def has_conflicts(self) -> bool:
        return self.entries is not None and self.entries.has_conflicts

    @property
    def is_damaged(self) -> bool:
        return self.entries is None and self._stamp is not None

    def is_current(self, folder: Folder) -> bool:
        return stamp_of(folder.stat("index")) == self._stamp

    def read(self, folder: Folder) -> None:
        if self.is_damaged or not self.is_current(folder):
            info, data = _load(folder)
            self.entries = self._parse(folder, data) if info else None
            self._stamp = stamp_of(info)

    def edit(self, folder: Folder, entries: Mapping[str, str | None]) -> None:
        """Changes these entries, and keeps what git knows of the other files. Raises BusyError if git was first."""
        info, data = _load(folder)
        if stamp_of(info) != self._stamp:
            raise BusyError("index")
        if not (edited := self._patched(data, entries)):
            self._make_copy(folder, data)
            edited = self._update(entries)
        self._install(folder, info, edited)

    def replace(self, folder: Folder, wanted: bytes, model: Folder) -> None:
        """Writes an index that lists `wanted`. It starts from the one in `model`, for what that knows of the files."""
        info, data = _load(model)
        found = self._parse(model, data)
        is_usable = found is not None and not found.has_conflicts
        self._make_copy(model, data if is_usable else b"")
        moves = listing.differences(found.listing if found and is_usable else b"", wanted)
        edited = self._update({path: move.new for path, move in moves.items()})
        self._stamp = stamp_of(folder.stat("index"))
        self._install(folder, info, edited)

    def _patched(self, data: bytes, entries: Mapping[str, str | None]) -> bytes | None:
        """Makes the usual edit, of a few files' content, without the cost of having git read and write the index."""
        if len(entries) > _MAX_PATCHED or not (found := self.entries) or not found.end or found.has_conflicts:
            return None
        moves = {path: Move(listing.entry(found.listing, path), value) for path, value in entries.items()}
        body = with_new_content(data, found.end, moves, len(self._quarantine.no_object) // 2)
        return b"".join((body, self._quarantine.hash_of(body))) if body else None

    def _parse(self, folder: Folder, data: bytes) -> Entries | None:
        if (entries := self._reader.read(data)) or not data:
            return entries
        self._make_copy(folder, data)
        try:
            self._quarantine.git.run("update-index", "--no-split-index", "--index-version=2", "--force-write-index")
        except GitError:
            return None
        with Folder(self._quarantine.path) as own:
            entries = self._reader.read(_load(own)[1])
        return entries and entries._replace(end=0)  # that place is in another file than `data`

    def _make_copy(self, folder: Folder, data: bytes) -> None:
        for leftover in (self._copy, self._copy.with_suffix(".lock"), *self._copy.parent.glob("sharedindex.*")):
            leftover.unlink(missing_ok=True)
        if data:
            self._copy.write_bytes(data)
        for name in os.listdir(folder.fd):  # a split index names the file that has its other entries
            if (found := re.fullmatch(r"sharedindex\.((?:[0-9a-f]{2})+)", name)) and bytes.fromhex(found[1]) in data:
                self._copy.with_name(name).write_bytes(folder.read(name, _MAX_BYTES) or b"")
        if b"sdir\0\0\0\0" in data[-_TAIL_BYTES:]:  # a sparse index names trees
            self._quarantine.collect()

    def _update(self, entries: Mapping[str, str | None]) -> bytes:
        git, tree = self._quarantine.git, self._quarantine.path / "tree"
        tagged = {tag: [path for path, value in entries.items() if value and value[0] == tag] for tag in "HSN"}
        # Removing comes first, as it makes room for a folder.
        lines = [
            f"0 {self._quarantine.no_object}\t{path}\0"
            for path, value in entries.items()
            if not value or value[0] == "N"
        ]
        lines += [f"{value[2:]}\t{path}\0" for path, value in entries.items() if value and value[0] != "N"]
        git.text("update-index", "--no-split-index", "--force-write-index", "-z", "--index-info", stdin="".join(lines))
        if tagged["S"]:
            git.text("update-index", "--skip-worktree", "-z", "--stdin", stdin="\0".join(tagged["S"]))
        if tagged["N"]:  # only `git add` sets this flag, and it wants to see the files
            try:
                with Folder(tree) as folder:
                    for path in tagged["N"]:
                        with ignore_vanished():
                            folder.write(path, b"", 0o755 if " 100755 " in (entries[path] or "") else 0o644)
                git.text("add", "--intent-to-add", "--force", "--ignore-removal", ".")
            finally:
                shutil.rmtree(tree)
                tree.mkdir()
        return self._copy.read_bytes()

    def _install(self, folder: Folder, original: os.stat_result | None, data: bytes) -> None:
        draft = f"{TEMP_PREFIX}index-{self._quarantine.name}"
        entries = self._parse(folder, data)
        folder.write(draft, data, original.st_mode & 0o666 if original else 0o644)
        try:
            if original:  # git checks the content of the files that are no older than the index
                times = (original.st_atime_ns, original.st_mtime_ns)
                os.utime(draft, ns=times, dir_fd=folder.fd, follow_symlinks=False)
            with locked(folder, "index"):
                if not self.is_current(folder):
                    raise BusyError("index")
                os.rename(draft, "index", src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
                self._stamp, self.entries = stamp_of(folder.stat("index")), entries
        finally:
            folder.remove(draft)


def _load(folder: Folder) -> tuple[os.stat_result | None, bytes]:
    return folder.stat("index"), folder.read("index", _MAX_BYTES) or b""
