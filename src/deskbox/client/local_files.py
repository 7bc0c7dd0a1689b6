"""The local side of an upload or a download. What a box sends has no say in where it lands."""

import contextlib
import os
import tempfile
from typing import IO, Self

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


class PendingDownload:
    """Receives a file's bytes, or with `unpack` an archive of a folder. The target is untouched until `commit`."""

    def __init__(self, target: AnyPath, *, unpack: bool) -> None:
        self._target = os.path.realpath(target)
        self._unpack = unpack

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            if self._unpack:
                self._file: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
            else:
                os.makedirs(os.path.dirname(self._target), exist_ok=True)
                try:
                    self._replacement = stack.enter_context(AtomicWrite(self._target))
                except (GuestError, IsADirectoryError):
                    raise InvalidRequestError(
                        "invalid_request", f"{self._target} is not a plain file. Name the file to write."
                    ) from None
                self._file = stack.enter_context(open(self._replacement.fd, "wb", closefd=False))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def write(self, data: bytes) -> None:
        self._file.write(data)

    def commit(self) -> None:
        self._file.seek(0)
        try:
            if self._unpack:
                archive.unpack(self._file, self._target)
            else:
                self._file.flush()
                self._replacement.commit(None, None)
        except GuestError as error:
            raise DeskboxError("file_error", f"Cannot save what the box sent: {error}.") from None
