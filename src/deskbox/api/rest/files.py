"""Routes for files: JSON operations, and streamed uploads and downloads of any size."""

import asyncio
import contextlib
import posixpath
from collections.abc import AsyncGenerator, Iterator
from typing import Annotated, Literal
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from ...abilities.files import encodings, filesystem, read
from ...abilities.files.encodings import Encoding
from ...abilities.files.watch import Change, follow
from ...base.errors import DeskboxError
from ...base.json_size import json_text
from ...guest.shared import names
from ...state.spec import Label, StrictModel, SystemText, Text
from ..routing.context import Body, boxes_of, scope_of, while_connected
from ..routing.streaming import (
    NDJSON,
    OCTET_STREAM,
    TAR,
    Stream,
    binary_body,
    download_headers,
    file_response,
    json_events,
    reject_multipart,
)
from .shell import decode_data

# Clients match these exact words.
_MESSAGES = {
    "read": {"not_found": "File not found", "is_directory": "Path is a directory"},
    "list": {"not_found": "Directory not found", "not_directory": "Path is not a directory"},
    "other": {"not_found": "Path not found"},
}


@contextlib.contextmanager
def path_errors(path: str, operation: Literal["read", "list", "other"] = "other") -> Iterator[None]:
    """Gives the block's errors about `path` their fixed messages. Other errors pass unchanged."""
    try:
        yield
    except DeskboxError as error:
        if message := _MESSAGES[operation].get(error.code):
            raise DeskboxError(error.code, f"{message}: {path}") from None
        raise


PathQuery = Annotated[SystemText, Query(description="Absolute, or relative to the workspace.")]
UserQuery = Annotated[Label | None, Query(description="The user to act as. Default: the box's own user.")]


async def _require_utf8_query(request: Request) -> None:
    """Refuses bytes that the framework would replace, which would name another file."""
    query = unquote_to_bytes(request.scope["query_string"]).decode(errors="surrogateescape")
    if (spelled := names.spell_typed(query)) != query:
        raise DeskboxError("invalid_request", f"The query is not UTF-8. Spell names as a listing does: {spelled[:200]}")


per_box = APIRouter(prefix="/files", tags=["files"], dependencies=[Depends(_require_utf8_query)])


class FileText(Body):
    content: str
    path: str
    encoding: str
    guessed: bool = False
    """Whether `encoding` is a guess. Check the text before you write in that encoding."""


class AsUser(Body):
    user: Label | None = None
    """The user to act as, who also owns any new file. Default: the box's own user."""


class WriteBody(AsUser):
    path: SystemText
    content: str
    encoding: Literal["text", "base64"] | Encoding = "text"
    """`text` is stored as UTF-8. Name another encoding, such as `cp1250`, to store it in that."""
    mode: int | None = Field(None, ge=0, le=0o777)
    """Default: the old file's, or 0644."""
    attributes: dict[Label, Text] | None = None
    """Its `user.*` extended attributes, without that prefix. Default: the old file's."""


class WriteResult(Body):
    path: str
    bytes: int
    created: bool


class TextEdit(StrictModel):
    old_text: Text
    new_text: Text
    replace_all: bool = False


class EditBody(AsUser, StrictModel):
    path: SystemText
    old_text: Text | None = None
    """It must occur exactly once, unless `replace_all` is set."""
    new_text: Text | None = None
    replace_all: bool = False
    edits: list[TextEdit] | None = Field(None, max_length=filesystem.MAX_EDITS)
    """Instead of those three: several edits, each made in the result of the one before. If one fails, none is made."""
    encoding: Encoding | None = None
    """The file's encoding. It is needed to change more than ASCII in a file that is not UTF-8 and has no BOM."""


class EditResult(Body):
    path: str
    replacements: int
    encoding: str | None = None
    """Null if it is unknown, and only ASCII was changed."""


class PathBody(Body):
    path: SystemText


class FolderBody(AsUser, PathBody, StrictModel):
    pass


class SearchQuery(AsUser, filesystem.Search):
    pass


class MoveBody(AsUser, PathBody, StrictModel):
    to: SystemText
    overwrite: bool = False


class Deleted(Body):
    path: str
    deleted: bool = True


@per_box.get("/read", response_model=FileText)
async def read_file(
    request: Request,
    path: PathQuery,
    start_line: Annotated[int, Query(ge=1)] = 1,
    line_count: Annotated[int | None, Query(ge=1)] = None,
    encoding: Annotated[
        Literal["utf-8", "auto"] | Encoding,
        Query(description="Such as `cp1250`. `auto` follows a BOM, and guesses if the file is not UTF-8."),
    ] = "utf-8",
    user: UserQuery = None,
) -> Response:
    """Read a file's text, or some of its lines. Bytes that do not decode become U+FFFD."""
    wanted = read.Range(start_line, line_count, boxes_of(request).settings.max_body_mb << 20)
    with path_errors(path, "read"):
        scope = await scope_of(request, user)
        lines = await read.read_lines(scope, path, wanted, None if encoding == "auto" else encoding)
    if lines.next_line:
        message = f"That is over {wanted.limit >> 20} MiB as JSON. Ask for fewer lines, or download it."
        raise DeskboxError("too_large", message)
    return await Stream.of(_file_text(path, lines), "application/json", {})


async def _file_text(path: str, lines: read.Lines) -> AsyncGenerator[bytes]:
    """Yields a FileText piece by piece. Encoding a large one in one go would stall every other request."""
    empty = FileText(content="", path=path, encoding=lines.encoding, guessed=lines.is_guess).model_dump_json()
    before, _, after = empty.encode().partition(b'""')
    yield before + b'"'
    for piece in lines.pieces:
        yield json_text(piece.decode())
        await asyncio.sleep(0)
    yield b'"' + after


@per_box.post("/write")
async def write_file(request: Request, body: WriteBody) -> WriteResult:
    """Create or replace a file atomically, creating its parent folders."""
    if body.encoding in ("text", "base64"):
        content = decode_data(body.content, "text" if body.encoding == "text" else "base64")
    else:
        content = encodings.encode(body.content, body.encoding)
    attributes = None if body.attributes is None else filesystem.Attributes(body.attributes)
    scope = await scope_of(request, body.user)
    written = await filesystem.write(scope, body.path, content, parents=True, mode=body.mode, attributes=attributes)
    return WriteResult(path=body.path, bytes=written.bytes, created=written.created)


@per_box.post("/edit")
async def edit_file(request: Request, body: EditBody) -> EditResult:
    """Replace exact text, keeping the file's encoding, line endings, metadata and symlinks."""
    scope = await scope_of(request, body.user)
    listed = [filesystem.Replacement(each.old_text, each.new_text, each.replace_all) for each in body.edits or ()]
    edits = filesystem.replacements(body.old_text, body.new_text, body.replace_all, listed)
    edited = await filesystem.edit(scope, body.path, edits, encoding=body.encoding)
    return EditResult(path=body.path, replacements=edited.replacements, encoding=edited.encoding)


@per_box.get("/list")
async def list_folder(
    request: Request,
    path: PathQuery,
    offset: Annotated[int, Query(ge=0, le=1 << 40)] = 0,
    limit: Annotated[int, Query(ge=1, le=filesystem.MAX_ENTRIES)] = filesystem.MAX_ENTRIES,
    user: UserQuery = None,
) -> filesystem.Listing:
    """List a folder's entries by name. `total` counts them all."""
    with path_errors(path, "list"):
        return await filesystem.list_directory(await scope_of(request, user), path, offset, limit)


@per_box.get("/stat")
async def describe(request: Request, path: PathQuery, user: UserQuery = None) -> filesystem.Entry:
    """Get one file's or folder's metadata."""
    with path_errors(path):
        return await filesystem.describe(await scope_of(request, user), path)


@per_box.get("/search", response_model_exclude_none=True)
async def search(request: Request, query: Annotated[SearchQuery, Query()]) -> filesystem.Matches:
    """Find files by name (`glob`), or lines by content (`pattern`)."""
    with while_connected(request):
        return await filesystem.search(await scope_of(request, query.user), query)


@per_box.get("/watch", response_class=Response, responses={200: {"content": {NDJSON: {}}}})
async def watch(
    request: Request, path: PathQuery, recursive: bool = False, entries: bool = False, user: UserQuery = None
) -> Response:
    """Stream the changes in a folder as they happen, one JSON event a line, until you disconnect.

    Each has a `type`. `start` comes once the watch is in force. `create`, `write`, `remove`, `rename` and `chmod` carry
    `path`, from the folder, and with `entries` an `entry`. `error` carries `code` and `detail`, and `alive` comes
    during a silence.
    """
    batches = follow(await scope_of(request, user), path, recursive=recursive, entries=entries)
    return await json_events(_lines(batches))


async def _lines(batches: AsyncGenerator[list[Change]]) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(batches):
        await anext(batches)
        yield b'{"type": "start"}\n'
        async for changes in batches:
            yield "".join(f"{each.model_dump_json()}\n" for each in changes).encode() or b'{"type": "alive"}\n'


@per_box.post("/mkdir")
async def make_folder(request: Request, body: FolderBody) -> PathBody:
    """Create a folder and its parents."""
    await filesystem.make_directory(await scope_of(request, body.user), body.path)
    return PathBody(path=body.path)


@per_box.post("/move")
async def move(request: Request, body: MoveBody) -> PathBody:
    """Move or rename a file or folder. The response has its new path."""
    with path_errors(body.path):
        await filesystem.move(await scope_of(request, body.user), body.path, body.to, overwrite=body.overwrite)
    return PathBody(path=body.to)


@per_box.delete("/delete")
async def delete(request: Request, path: PathQuery, recursive: bool = False, user: UserQuery = None) -> Deleted:
    """Delete a file, a symlink or an empty folder; with `recursive`, any folder."""
    with path_errors(path):
        await filesystem.delete(await scope_of(request, user), path, recursive=recursive)
    return Deleted(path=path)


class Unpacked(Body):
    path: str
    entries: int


@per_box.put("/upload", openapi_extra=binary_body(OCTET_STREAM))
@per_box.post("/upload", openapi_extra=binary_body(OCTET_STREAM))
async def upload(
    request: Request, path: PathQuery, mode: Annotated[int | None, Query(ge=0, le=0o777)] = None, user: UserQuery = None
) -> WriteResult:
    """Write the request's body to a file. An interrupted upload changes nothing."""
    reject_multipart(request)
    written = await filesystem.write(await scope_of(request, user), path, request.stream(), parents=True, mode=mode)
    return WriteResult(path=path, bytes=written.bytes, created=written.created)


@per_box.get("/download", response_class=Response, responses={200: {"content": {OCTET_STREAM: {}, TAR: {}}}})
async def download(request: Request, path: PathQuery, user: UserQuery = None) -> Response:
    """Download a file, honouring `Range`, or a folder's contents as a tar archive."""
    scope = await scope_of(request, user)
    entry = await filesystem.describe(scope, path)
    if entry.type == "dir":
        name = posixpath.basename(scope.absolute(path)) or "root"
        return await Stream.of(filesystem.pack(scope, path), TAR, download_headers(f"{name}.tar"))
    return await file_response(request, scope, path, entry)


@per_box.put("/archive", openapi_extra=binary_body(TAR))
async def upload_archive(request: Request, path: PathQuery, user: UserQuery = None) -> Unpacked:
    """Unpack a tar archive, compressed or not, into a folder."""
    reject_multipart(request)
    return Unpacked(path=path, entries=await filesystem.unpack(await scope_of(request, user), path, request.stream()))
