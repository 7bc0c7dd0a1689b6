"""envd's Filesystem service, and `/files`: downloads and uploads of any size."""

import contextlib
import datetime
import posixpath
import stat
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .....abilities.files import filesystem, watch
from .....abilities.files.paths import Scope
from .....api.routing.streaming import OCTET_STREAM, file_response
from .....base.errors import DeskboxError
from ... import errors
from ..gateway import sandbox_of
from . import messages
from .bodies import MultipartForm, gunzip
from .messages import Reply, from_home, scope_of

_METADATA, _METADATA_HEADER = "e2b.", "x-metadata-"
_MAX_FILES = 100_000
_TYPES = {"file": "FILE_TYPE_FILE", "dir": "FILE_TYPE_DIRECTORY", "unknown": "FILE_TYPE_SYMLINK"}
_LAST_SECOND = 253_402_300_799


def _absolute(scope: Scope, path: str) -> str:
    return scope.absolute(from_home(path))


def _with_prefix(prefix: str, items: Mapping[str, str]) -> dict[str, str]:
    return {name.removeprefix(prefix): value for name, value in items.items() if name.startswith(prefix)}


def _entry(path: str, entry: filesystem.Entry) -> Reply:
    modified = datetime.datetime.fromtimestamp(min(max(entry.modified, 0), _LAST_SECOND), datetime.UTC)
    kind = stat.S_IFLNK if entry.link else stat.S_IFDIR if entry.type == "dir" else stat.S_IFREG
    described = {
        "name": entry.name or "/",
        "type": _TYPES[entry.type],
        "path": path,
        "size": str(entry.size),
        "mode": entry.mode & 0o777,
        "permissions": stat.filemode(kind | entry.mode),
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": modified.isoformat().replace("+00:00", "Z"),
        "metadata": _with_prefix(_METADATA, entry.attributes),
    }
    if entry.link:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.link))
        described |= {"isSymlink": True, "symlinkTarget": target}
    return described


async def _entry_response(scope: Scope, path: str) -> Reply:
    return {"entry": _entry(path, await filesystem.describe(scope, path))}


async def describe(scope: Scope, request: messages.PathRequest) -> Reply:
    with errors.recoded("not_directory", "not_found"):  # nothing is below a file, and `exists` must say so
        return await _entry_response(scope, _absolute(scope, request.path))


async def make_directory(scope: Scope, request: messages.PathRequest) -> Reply:
    path = _absolute(scope, request.path)
    # The SDK would take `already_exists` for a directory.
    with errors.recoded("already_exists", "not_directory", f"make directory: {path}: a file has that name"):
        is_new = await filesystem.make_directory(scope, path)
    if not is_new:
        raise DeskboxError("already_exists", f"The directory {path} exists.")
    return await _entry_response(scope, path)


async def move(scope: Scope, request: messages.Move) -> Reply:
    target = _absolute(scope, request.destination)
    await filesystem.move(scope, from_home(request.source), target, overwrite=True)
    return await _entry_response(scope, target)


async def remove(scope: Scope, request: messages.PathRequest) -> Reply:
    if not request.path:  # a variable that was never set must not cost the home directory
        raise DeskboxError("invalid_request", "path is required")
    try:
        await filesystem.delete(scope, from_home(request.path), recursive=True)
    except DeskboxError as error:
        if error.code != "not_found":
            raise
    return {}


async def list_directory(scope: Scope, request: messages.ListDir) -> Reply:
    found = await filesystem.walk(scope, from_home(request.path), request.depth or 1)
    return {"entries": [_entry(path, entry) for path, entry in found]}


def _event(directory: str, change: watch.Change) -> Reply:
    event: Reply = {"name": change.path, "type": f"EVENT_TYPE_{change.type.upper()}"}
    if change.entry:
        event["entry"] = _entry(posixpath.normpath(posixpath.join(directory, change.path)), change.entry)
    return event


async def watch_directory(scope: Scope, request: messages.Watch) -> AsyncGenerator[Reply]:
    directory = _absolute(scope, request.path)
    batches = watch.follow(scope, directory, recursive=request.recursive, entries=request.include_entry)
    async with contextlib.aclosing(batches):
        await anext(batches)
        yield {"start": {}}
        async for changes in batches:
            for change in changes:
                yield {"filesystem": _event(directory, change)}
            if not changes:
                yield {"keepalive": {}}


async def create_watcher(scope: Scope, request: messages.Watch) -> Reply:
    """Starts a polled watch. The watcher's id includes its directory, so the server has nothing to remember."""
    directory = _absolute(scope, request.path)
    watch_id = await watch.start(scope, directory, recursive=request.recursive, entries=request.include_entry)
    return {"watcherId": f"{watch_id}:{directory}"}


async def watcher_events(scope: Scope, request: messages.WatcherRequest) -> Reply:
    watch_id, _, directory = request.watcher_id.partition(":")
    return {"events": [_event(directory, change) for change in await watch.read(scope.box, watch_id)]}


async def remove_watcher(scope: Scope, request: messages.WatcherRequest) -> Reply:
    await watch.stop(scope.box, request.watcher_id.partition(":")[0])
    return {}


@contextlib.asynccontextmanager
async def _transfer_scope(request: Request) -> AsyncIterator[Scope]:
    if any(len(request.query_params.getlist(name)) > 1 for name in ("path", "username")):
        raise DeskboxError("invalid_request", "Give path and username once each.")
    with errors.recoded("user_not_found", "unauthorized"):  # to the SDK, a 404 is a missing file
        yield await scope_of(sandbox_of(request), request.query_params.get("username"))


async def download(request: Request) -> Response:
    path = from_home(request.query_params.get("path", ""))
    async with _transfer_scope(request) as scope:
        entry = await filesystem.describe(scope, path)
        if entry.type == "dir":
            raise DeskboxError("is_directory", f"read file: {scope.absolute(path)}: is a directory")
        return await file_response(request, scope, path, entry)


async def upload(request: Request) -> Response:
    headers, path = request.headers, request.query_params.get("path", "")
    metadata = _with_prefix(_METADATA_HEADER, headers)
    content_type = headers.get("content-type", OCTET_STREAM)
    async with _transfer_scope(request) as scope:
        body = _decoded(request, scope)
        if content_type.lower().startswith("multipart/"):
            return JSONResponse(await _write_form(scope, MultipartForm(body, content_type), path, metadata))
        if not path:
            raise DeskboxError("invalid_request", "path is required")
        return JSONResponse([await _write(scope, path, body, metadata)])


def _decoded(request: Request, scope: Scope) -> AsyncIterable[bytes]:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "gzip":
        return gunzip(request.stream(), scope.box.settings.max_upload_mb)
    if encoding != "identity":
        raise DeskboxError("invalid_request", f"Content-Encoding {encoding[:40]!r} is not understood. Use gzip.")
    return request.stream()


async def _write_form(scope: Scope, form: MultipartForm, path: str, metadata: dict[str, str]) -> list[Reply]:
    """Writes each file of a form. `path` overrides a file's own name, since it may be all that a signed URL allows."""
    written: list[Reply] = []
    while (name := await form.next_name()) is not None:
        if len(written) >= (1 if path else _MAX_FILES):
            raise DeskboxError("invalid_request", f"The form has too many files. The first {len(written)} got written.")
        if not (path or name):
            raise DeskboxError("invalid_request", "path is required, in the query or as the part's filename")
        written.append(await _write(scope, path or name, form.content(), metadata))
    if not written:
        raise DeskboxError("invalid_request", "The form has no part named `file`.")
    return written


async def _write(scope: Scope, path: str, content: AsyncIterable[bytes], metadata: Mapping[str, str]) -> Reply:
    """Writes a file, and replaces its E2B metadata with `metadata`."""
    attributes = filesystem.Attributes({_METADATA + key: value for key, value in metadata.items()}, replacing=_METADATA)
    await filesystem.write(scope, from_home(path), content, parents=True, attributes=attributes)
    full = _absolute(scope, path)
    return {"name": posixpath.basename(full), "type": "file", "path": full, "metadata": dict(metadata)}
