"""The local side of an upload or a download. What a box sends has no say in where it lands."""

import contextlib
import os
import tempfile
from typing import IO

from ..base.errors import DeskboxError
from ..guest.shared import archive
from ..guest.shared.atomic_write import AtomicWrite
from ..guest.shared.protocol import GuestError
from .exceptions import InvalidRequestError
from .options import AnyPath


def pack_folder(folder: AnyPath) -> IO[bytes]:
    """Returns a tar archive of the folder's contents, in a temporary file."""
    with contextlib.ExitStack() as stack:
        spool = stack.enter_context(tempfile.TemporaryFile())
        archive.pack(os.fspath(folder), spool)
        spool.seek(0)
        stack.pop_all()
        return spool


class PendingDownload(contextlib.ExitStack):
    """A `file` that receives a download, which with `unpack` is an archive. The target is untouched until `commit`."""

    def __init__(self, target: AnyPath, *, unpack: bool) -> None:
        super().__init__()
        self._target = os.path.realpath(target)
        self._replacement = None if unpack else self.enter_context(_replace(self._target))
        self.file: IO[bytes] = self.enter_context(
            open(self._replacement.fd, "wb", closefd=False) if self._replacement else tempfile.TemporaryFile()  # noqa: SIM115
        )

    def commit(self) -> None:
        self.file.seek(0)
        try:
            if self._replacement:
                self.file.flush()
                self._replacement.commit(None)
            else:
                archive.unpack(self.file, self._target)
        except GuestError as error:
            raise DeskboxError("file_error", f"Cannot save what the box sent: {error}.") from None


def _replace(path: str) -> AtomicWrite:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        return AtomicWrite(path)
    except (GuestError, IsADirectoryError):
        raise InvalidRequestError("invalid_request", f"{path} is not a plain file. Name the file to write.") from None
