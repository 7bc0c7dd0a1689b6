"""The SDK's methods for files."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from typing import Unpack, get_args

from .. import models
from ..encoding import stream_ended_early, to_base64
from ..exceptions import IsDirectoryError, NotDirectoryError, PathNotFoundError
from ..local_files import pack_folder
from ..options import AnyPath, SearchOptions, check_options
from ..primitives import AsyncContent, async_chunks, async_offload
from ..responses import parse_response
from ..results import ChangeType, FileChange
from .connection import MAX_RESPONSE_BYTES, AsyncResponse
from .resource import AsyncResource, open_if_path, save

_MAX_DOWNLOAD_BYTES = 64 << 30
_PAGE_SIZE = 100_000


class AsyncFiles(AsyncResource):
    """A box's files. A relative path starts at the workspace. With `user`, a call has that user's permissions."""

    async def read(
        self, path: AnyPath, *, encoding: str = "utf-8", max_bytes: int = MAX_RESPONSE_BYTES, user: str | None = None
    ) -> str:
        """Returns a file's text, with its line endings as they are. Bytes that do not decode become U+FFFD."""
        return (await self.read_bytes(path, max_bytes=max_bytes, user=user)).decode(encoding, "replace")

    async def read_bytes(self, path: AnyPath, *, max_bytes: int = MAX_RESPONSE_BYTES, user: str | None = None) -> bytes:
        """Returns a file's bytes. Raises TooLargeError for a file of over `max_bytes`."""
        async with self._open("GET …/files/download", path=path, user=user) as response:
            return await _require_file(response, path).read(max_bytes)

    async def read_lines(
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
        return await self._field(
            str, "content", route, path=path, start_line=start, line_count=count, encoding=encoding, user=user
        )

    @contextlib.asynccontextmanager
    async def stream(self, path: AnyPath, *, user: str | None = None) -> AsyncGenerator[AsyncIterator[bytes]]:
        """Reads a file of any size within a `with` block, which yields an iterator of its chunks."""
        async with self._open("GET …/files/download", path=path, user=user) as response:
            yield _require_file(response, path).chunks()

    async def write(
        self,
        path: AnyPath,
        content: AsyncContent,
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
            return await self._write_as_json(path, content, mode, attributes, user)
        route = "PUT …/files/upload"
        return await self._model(models.WriteResult, route, path=path, mode=mode, user=user, _content=content)

    async def _write_as_json(
        self, path: AnyPath, content: AsyncContent, mode: int | None, attributes: Mapping[str, str], user: str | None
    ) -> models.WriteResult:
        data = to_base64(b"".join([chunk async for chunk in async_chunks(content)]))
        return await self._model(
            models.WriteResult,
            "POST …/files/write",
            path=path,
            content=data,
            encoding="base64",
            mode=mode,
            attributes=attributes,
            user=user,
        )

    async def edit(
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
        return await self._field(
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

    async def edit_many(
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
        return await self._field(int, "replacements", route, path=path, edits=listed, encoding=encoding, user=user)

    async def upload(self, source: AnyPath, target: AnyPath, *, user: str | None = None) -> None:
        """Copies a local file to `target`, or a local folder's contents into the folder `target`."""
        if os.path.isdir(source):
            with await async_offload(lambda: pack_folder(source)) as archive:
                await self.unpack(target, archive, user=user)
        else:
            async with open_if_path(source) as file:
                await self.write(target, file, mode=os.stat(source).st_mode & 0o777, user=user)

    async def download(
        self, source: AnyPath, target: AnyPath, *, max_bytes: int = _MAX_DOWNLOAD_BYTES, user: str | None = None
    ) -> None:
        """Copies a file of the box to the local `target`, or a folder's contents into the local folder `target`.

        Nothing lands outside `target`. A folder's symlinks are copied as symlinks, and may point anywhere.
        """
        async with self._open("GET …/files/download", path=source, user=user) as response:
            await save(response, target, max_bytes, unpack=_is_folder(response))

    async def unpack(self, folder: AnyPath, archive: AsyncContent, *, user: str | None = None) -> int:
        """Unpacks a tar archive, compressed or not, into a folder. Returns the number of its entries."""
        return await self._field(int, "entries", "PUT …/files/archive", path=folder, user=user, _content=archive)

    async def stat(self, path: AnyPath, *, user: str | None = None) -> models.FileInfo:
        """Returns the type, size and other details of a path. Raises PathNotFoundError if there is none."""
        return await self._model(models.FileInfo, "GET …/files/stat", path=path, user=user)

    async def exists(self, path: AnyPath, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except (PathNotFoundError, NotDirectoryError):
            return False
        return True

    async def search(self, pattern: str | None = None, **options: Unpack[SearchOptions]) -> models.Matches:
        """Finds lines by a regular expression, or files by `glob`."""
        check_options(SearchOptions, options)
        return await self._model(models.Matches, "GET …/files/search", pattern=pattern, **options)

    @contextlib.asynccontextmanager
    async def watch(
        self, folder: AnyPath = ".", *, recursive: bool = False, entries: bool = False, user: str | None = None
    ) -> AsyncGenerator[AsyncIterator[FileChange]]:
        """Watches a folder within a `with` block, which yields an iterator of the changes from then on.

        With `entries`, each change also describes the file as it left it.
        """
        async with self._open(
            "GET …/files/watch", path=folder, recursive=recursive, entries=entries, user=user
        ) as response:
            yield _changes(response)

    async def mkdir(self, path: AnyPath, *, user: str | None = None) -> None:
        """Creates a folder and its parents. It is no error if the folder exists."""
        await self._json("POST …/files/mkdir", path=path, user=user)

    async def move(self, source: AnyPath, target: AnyPath, *, overwrite: bool = False, user: str | None = None) -> None:
        """Moves or renames a file or folder. An existing `target` is replaced only with `overwrite`."""
        await self._json("POST …/files/move", path=source, to=target, overwrite=overwrite, user=user)

    async def delete(self, path: AnyPath, *, recursive: bool = False, user: str | None = None) -> None:
        """Deletes a file, a symlink or an empty folder. With `recursive`, it deletes any folder."""
        await self._json("DELETE …/files/delete", path=path, recursive=recursive, user=user)

    async def list(
        self, path: AnyPath = ".", *, limit: int = 1_000_000, user: str | None = None
    ) -> list[models.FileInfo]:
        """Lists a folder's first `limit` entries, sorted by name."""
        entries: list[models.FileInfo] = []
        while len(entries) < limit:
            page_size = min(limit - len(entries), _PAGE_SIZE)
            route = "GET …/files/list"
            page = await self._model(models.Listing, route, path=path, offset=len(entries), limit=page_size, user=user)
            entries += page.entries
            if len(entries) >= page.total or not page.entries:
                break
        return entries


async def _changes(response: AsyncResponse) -> AsyncGenerator[FileChange]:
    async for event in response.events():
        if event["type"] in get_args(ChangeType):
            yield parse_response(FileChange, event)
    raise stream_ended_early()


def _is_folder(response: AsyncResponse) -> bool:
    return response.headers.get("content-type") == "application/x-tar"


def _require_file(response: AsyncResponse, path: AnyPath) -> AsyncResponse:
    if _is_folder(response):
        raise IsDirectoryError("is_directory", f"{os.fspath(path)} is a folder. List it, or download it.")
    return response
