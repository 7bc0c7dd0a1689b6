"""Reading and editing the index of either side. Git works on a copy, which then replaces it under git's lock."""

import os
import re
import shutil
from collections.abc import Mapping

from ...guest.shared.staging import TEMP_PREFIX
from ..files.folder import Folder, Stamp, ignore_vanished, stamp_of
from . import listing
from .locks import BusyError, locked
from .quarantine import Quarantine

_MAX_BYTES = 512 << 20
_INTENT_TO_ADD = 1 << 29
_DEBUG_RECORD = re.compile(rb"([^\0]*)\0(?:  [^\n]*\n){4}  size: \d+\tflags: ([0-9a-f]+)\n")


class Index:
    def __init__(self, quarantine: Quarantine) -> None:
        self._quarantine = quarantine
        self._stamp: Stamp = None
        self.listing: bytes | None = None
        """The entries at the last `read`. None if there was no index."""
        self.has_conflicts = False

    def is_current(self, folder: Folder) -> bool:
        return stamp_of(folder.stat("index")) == self._stamp

    def read(self, folder: Folder) -> None:
        if self.is_current(folder):
            return
        info, data = self._copy(folder)
        self.listing = self._list(data) if info else None
        self.has_conflicts = b"\0M " in b"\0" + (self.listing or b"")
        self._stamp = stamp_of(info)

    def edit(self, folder: Folder, entries: Mapping[str, str | None]) -> None:
        """Changes these entries, and keeps what git knows of the other files. Raises BusyError if git was first."""
        info, _ = self._copy(folder)
        if stamp_of(info) != self._stamp:
            raise BusyError("index")
        self._update(entries)
        self._install(folder, info)
        self.listing = listing.patched(self.listing or b"", entries)

    def replace(self, folder: Folder, wanted: bytes, model: Folder) -> None:
        """Writes an index that lists `wanted`. It starts from the one in `model`, for what that knows of the files."""
        info, data = self._copy(model)
        found = self._list(data) if info else b""
        self._update({path: move.new for path, move in listing.differences(found, wanted).items()})
        self._stamp = stamp_of(folder.stat("index"))
        self._install(folder, info)
        self.listing, self.has_conflicts = wanted, False

    def _copy(self, folder: Folder) -> tuple[os.stat_result | None, bytes]:
        copy = self._quarantine.path / "index"
        for leftover in (copy, copy.with_suffix(".lock"), *copy.parent.glob("sharedindex.*")):
            leftover.unlink(missing_ok=True)
        info, data = folder.stat("index"), folder.read("index", _MAX_BYTES)
        if data is None:
            return None, b""
        copy.write_bytes(data)
        for name in os.listdir(folder.fd):  # a split index names the file that has its other entries
            if (found := re.fullmatch(r"sharedindex\.((?:[0-9a-f]{2})+)", name)) and bytes.fromhex(found[1]) in data:
                copy.with_name(name).write_bytes(folder.read(name, _MAX_BYTES) or b"")
        if b"sdir\0\0\0\0" in data:  # a sparse index names trees
            self._quarantine.collect()
        return info, data

    def _list(self, data: bytes) -> bytes:
        arguments = ("ls-files", "-z", "-t", "--stage")
        # Only the slower listing shows intent-to-add. Such an entry has the empty blob and extended flags.
        if not re.search(re.escape(self._quarantine.hash_of(b"blob 0\0")) + rb"[\x40-\x7f].[\x20\x60]\0", data, re.S):
            return self._quarantine.output(*arguments, limit=_MAX_BYTES)
        records = _DEBUG_RECORD.findall(self._quarantine.output(*arguments, "--debug", limit=_MAX_BYTES))
        return b"".join(
            (b"N" + each[1:] if int(flags, 16) & _INTENT_TO_ADD else each) + b"\0" for each, flags in records
        )

    def _update(self, entries: Mapping[str, str | None]) -> None:
        git, tree = self._quarantine.git, self._quarantine.path / "tree"
        tagged = {tag: [path for path, value in entries.items() if value and value[0] == tag] for tag in "HSN"}
        # Removing comes first, as it also drops a conflict's stages and makes room for a folder.
        lines = [f"0 {self._quarantine.no_object}\t{path}\0" for path in entries]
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

    def _install(self, folder: Folder, original: os.stat_result | None) -> None:
        draft = f"{TEMP_PREFIX}index-{self._quarantine.name}"
        folder.write(
            draft, (self._quarantine.path / "index").read_bytes(), original.st_mode & 0o666 if original else 0o644
        )
        try:
            if original:  # git checks the content of the files that are no older than the index
                times = (original.st_atime_ns, original.st_mtime_ns)
                os.utime(draft, ns=times, dir_fd=folder.fd, follow_symlinks=False)
            with locked(folder, "index"):
                if not self.is_current(folder):
                    raise BusyError("index")
                os.rename(draft, "index", src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
                self._stamp = stamp_of(folder.stat("index"))
        finally:
            folder.remove(draft)
