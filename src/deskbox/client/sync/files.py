# Generated from ../aio/files.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for files."""

import contextlib
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Unpack, get_args

from .. import models
from ..encoding import stream_ended_early, to_base64
from ..exceptions import IsDirectoryError, NotDirectoryError, PathNotFoundError
from ..local_files import pack_folder
from ..options import AnyPath, SearchOptions, check_options
from ..primitives import Content, chunks, offload
from ..responses import parse_response
from ..results import ChangeType, FileChange
from .connection import MAX_RESPONSE_BYTES, Response
from .resource import Resource, open_if_path, save

_MAX_DOWNLOAD_BYTES = 64 << 30
_PAGE_SIZE = 100_000


class Files(Resource):
    """A box's files. A relative path starts at the workspace. With `user`, a call has that user's permissions."""

    def read(
        self, path: AnyPath, *, encoding: str = "utf-8", max_bytes: int = MAX_RESPONSE_BYTES, user: str | None = None
    ) -> str:
        """Returns a file's text, with its line endings as they are. Bytes that do not decode become U+FFFD."""
        return (self.read_bytes(path, max_bytes=max_bytes, user=user)).decode(encoding, "replace")

    def read_bytes(self, path: AnyPath, *, max_bytes: int = MAX_RESPONSE_BYTES, user: str | None = None) -> bytes:
        """Returns a file's bytes. Raises TooLargeError for a file of over `max_bytes`."""
        with self._open("GET …/files/download", path=path, user=user) as response:
            return _require_file(response, path).read(max_bytes)

    def read_lines(
        self,
        path: AnyPath,
        start: int = 1,
        count: int | None = None,
        *,
        encoding: str = "auto",
        user: str | None = None,
    ) -> str:
        """Fetches only `count` lines from line `start`, counted from 1. `auto` follows a BOM, or else guesses."""
        route = "GET …/files/read"
        return self._field(
            str, "content", route, path=path, start_line=start, line_count=count, encoding=encoding, user=user
        )

    @contextlib.contextmanager
    def stream(self, path: AnyPath, *, user: str | None = None) -> Generator[Iterator[bytes]]:
        """Reads a file of any size within a `with` block, which yields an iterator of its chunks."""
        with self._open("GET …/files/download", path=path, user=user) as response:
            yield _require_file(response, path).chunks()

    def write(
        self,
        path: AnyPath,
        content: Content,
        *,
        encoding: str = "utf-8",
        mode: int | None = None,
        attributes: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> models.WriteResult:
        """Replaces a file atomically, creating its parent folders. `content` is text, bytes, an open file or chunks.

        A string is stored in `encoding`. `attributes` replace the `user.*` extended attributes. With them, the content
        must fit in one JSON request.
        """
        if isinstance(content, str) and encoding != "utf-8":
            content = content.encode(encoding)
        if attributes is not None:
            return self._write_as_json(path, content, mode, attributes, user)
        route = "PUT …/files/upload"
        return self._model(models.WriteResult, route, path=path, mode=mode, user=user, _content=content)

    def _write_as_json(
        self, path: AnyPath, content: Content, mode: int | None, attributes: Mapping[str, str], user: str | None
    ) -> models.WriteResult:
        data = to_base64(b"".join(list(chunks(content))))
        return self._model(
            models.WriteResult,
            "POST …/files/write",
            path=path,
            content=data,
            encoding="base64",
            mode=mode,
            attributes=attributes,
            user=user,
        )

    def edit(
        self,
        path: AnyPath,
        old: str,
        new: str,
        *,
        replace_all: bool = False,
        encoding: str | None = None,
        user: str | None = None,
    ) -> int:
        """Replaces exact text, which must occur once unless `replace_all` is set. Returns how many were replaced.

        `encoding` is needed to change more than ASCII in a file that is not UTF-8 and has no BOM.
        """
        route = "POST …/files/edit"
        return self._field(
            int,
            "replacements",
            route,
            path=path,
            old_text=old,
            new_text=new,
            replace_all=replace_all,
            encoding=encoding,
            user=user,
        )

    def edit_many(
        self,
        path: AnyPath,
        edits: Iterable[tuple[str, str]],
        *,
        replace_all: bool = False,
        encoding: str | None = None,
        user: str | None = None,
    ) -> int:
        """Like `edit`, for several pairs of old and new text, in order. If one fails, the file stays as it was."""
        listed = [{"old_text": old, "new_text": new, "replace_all": replace_all} for old, new in edits]
        route = "POST …/files/edit"
        return self._field(int, "replacements", route, path=path, edits=listed, encoding=encoding, user=user)

    def upload(self, source: AnyPath, target: AnyPath, *, user: str | None = None) -> None:
        """Copies a local file to `target`, or a local folder's contents into the folder `target`."""
        if os.path.isdir(source):
            with offload(lambda: pack_folder(source)) as archive:
                self.unpack(target, archive, user=user)
        else:
            with open_if_path(source) as file:
                self.write(target, file, mode=os.stat(source).st_mode & 0o777, user=user)

    def download(
        self, source: AnyPath, target: AnyPath, *, max_bytes: int = _MAX_DOWNLOAD_BYTES, user: str | None = None
    ) -> None:
        """Copies a file of the box to the local `target`, or a folder's contents into the local folder `target`.

        Nothing lands outside `target`. A folder's symlinks are copied as symlinks, and may point anywhere.
        """
        with self._open("GET …/files/download", path=source, user=user) as response:
            save(response, target, max_bytes, unpack=_is_folder(response))

    def unpack(self, folder: AnyPath, archive: Content, *, user: str | None = None) -> int:
        """Unpacks a tar archive, compressed or not, into a folder. Returns the number of its entries."""
        return self._field(int, "entries", "PUT …/files/archive", path=folder, user=user, _content=archive)

    def stat(self, path: AnyPath, *, user: str | None = None) -> models.FileInfo:
        """Returns the type, size and other details of a path. Raises PathNotFoundError if there is none."""
        return self._model(models.FileInfo, "GET …/files/stat", path=path, user=user)

    def exists(self, path: AnyPath, *, user: str | None = None) -> bool:
        try:
            self.stat(path, user=user)
        except (PathNotFoundError, NotDirectoryError):
            return False
        return True

    def search(self, pattern: str | None = None, **options: Unpack[SearchOptions]) -> models.Matches:
        """Finds lines by a regular expression, or files by `glob`."""
        check_options(SearchOptions, options)
        return self._model(models.Matches, "GET …/files/search", pattern=pattern, **options)

    @contextlib.contextmanager
    def watch(
        self, folder: AnyPath = ".", *, recursive: bool = False, entries: bool = False, user: str | None = None
    ) -> Generator[Iterator[FileChange]]:
        """Watches a folder within a `with` block, which yields an iterator of the changes from then on.

        With `entries`, each change also describes the file as it left it.
        """
        with self._open("GET …/files/watch", path=folder, recursive=recursive, entries=entries, user=user) as response:
            yield _changes(response)

    def mkdir(self, path: AnyPath, *, user: str | None = None) -> None:
        """Creates a folder and its parents. It is no error if the folder exists."""
        self._json("POST …/files/mkdir", path=path, user=user)

    def move(self, source: AnyPath, target: AnyPath, *, overwrite: bool = False, user: str | None = None) -> None:
        """Moves or renames a file or folder. An existing `target` is replaced only with `overwrite`."""
        self._json("POST …/files/move", path=source, to=target, overwrite=overwrite, user=user)

    def delete(self, path: AnyPath, *, recursive: bool = False, user: str | None = None) -> None:
        """Deletes a file, a symlink or an empty folder. With `recursive`, it deletes any folder."""
        self._json("DELETE …/files/delete", path=path, recursive=recursive, user=user)

    def list(self, path: AnyPath = ".", *, limit: int = 1_000_000, user: str | None = None) -> list[models.FileInfo]:
        """Lists a folder's first `limit` entries, sorted by name."""
        entries: list[models.FileInfo] = []
        while len(entries) < limit:
            page_size = min(limit - len(entries), _PAGE_SIZE)
            route = "GET …/files/list"
            page = self._model(models.Listing, route, path=path, offset=len(entries), limit=page_size, user=user)
            entries += page.entries
            if len(entries) >= page.total or not page.entries:
                break
        return entries


def _changes(response: Response) -> Generator[FileChange]:
    for event in response.events():
        if event["type"] in get_args(ChangeType):
            yield parse_response(FileChange, event)
    raise stream_ended_early()


def _is_folder(response: Response) -> bool:
    return response.headers.get("content-type") == "application/x-tar"


def _require_file(response: Response, path: AnyPath) -> Response:
    if _is_folder(response):
        raise IsDirectoryError("is_directory", f"{os.fspath(path)} is a folder. List it, or download it.")
    return response
