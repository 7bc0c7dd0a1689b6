"""envd's Filesystem service, and writing an uploaded file."""

import contextlib
import datetime
import posixpath
import stat
from collections.abc import AsyncGenerator, AsyncIterable, Mapping

from .....abilities.files import filesystem, watch
from .....abilities.files.paths import Scope
from .....base.errors import DeskboxError
from . import messages
from .messages import Reply
from .users import from_home

_METADATA = "e2b."
_TYPES = {"file": "FILE_TYPE_FILE", "dir": "FILE_TYPE_DIRECTORY", "unknown": "FILE_TYPE_SYMLINK"}
_LAST_SECOND = 253_402_300_799


def _absolute(scope: Scope, path: str) -> str:
    return scope.absolute(from_home(path))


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
        "metadata": {
            name.removeprefix(_METADATA): value
            for name, value in entry.attributes.items()
            if name.startswith(_METADATA)
        },
    }
    if entry.link:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.link))
        described |= {"isSymlink": True, "symlinkTarget": target}
    return described


async def _entry_response(scope: Scope, path: str) -> Reply:
    return {"entry": _entry(path, await filesystem.describe(scope, path))}


async def describe(scope: Scope, request: messages.PathRequest) -> Reply:
    try:
        return await _entry_response(scope, _absolute(scope, request.path))
    except DeskboxError as error:
        if error.code == "not_directory":  # nothing is below a file, and `exists` must say so
            raise DeskboxError("not_found", error.message) from None
        raise


async def make_folder(scope: Scope, request: messages.PathRequest) -> Reply:
    path = _absolute(scope, request.path)
    try:
        is_new = await filesystem.make_directory(scope, path)
    except DeskboxError as error:
        if error.code == "already_exists":  # the SDK would take that for a folder
            raise DeskboxError("not_directory", f"make folder: {path}: a file has that name") from None
        raise
    if not is_new:
        raise DeskboxError("already_exists", f"The folder {path} exists.")
    return await _entry_response(scope, path)


async def move(scope: Scope, request: messages.Move) -> Reply:
    target = _absolute(scope, request.destination)
    await filesystem.move(scope, from_home(request.source), target, overwrite=True)
    return await _entry_response(scope, target)


async def remove(scope: Scope, request: messages.PathRequest) -> Reply:
    if not request.path:  # a variable that was never set must not cost the home folder
        raise DeskboxError("invalid_request", "path is required")
    try:
        await filesystem.delete(scope, from_home(request.path), recursive=True)
    except DeskboxError as error:
        if error.code != "not_found":
            raise
    return {}


async def list_folder(scope: Scope, request: messages.ListDir) -> Reply:
    found = await filesystem.walk(scope, from_home(request.path), request.depth or 1)
    return {"entries": [_entry(path, entry) for path, entry in found]}


async def write(scope: Scope, path: str, content: AsyncIterable[bytes], metadata: Mapping[str, str]) -> Reply:
    """Writes a file, and replaces its E2B metadata with `metadata`."""
    attributes = filesystem.Attributes({_METADATA + key: value for key, value in metadata.items()}, replacing=_METADATA)
    await filesystem.write(scope, from_home(path), content, parents=True, attributes=attributes)
    full = _absolute(scope, path)
    return {"name": posixpath.basename(full), "type": "file", "path": full, "metadata": dict(metadata)}


def _event(folder: str, change: watch.Change) -> Reply:
    event: Reply = {"name": change.path, "type": f"EVENT_TYPE_{change.type.upper()}"}
    if change.entry:
        event["entry"] = _entry(posixpath.normpath(posixpath.join(folder, change.path)), change.entry)
    return event


async def watch_folder(scope: Scope, request: messages.Watch) -> AsyncGenerator[Reply]:
    folder = _absolute(scope, request.path)
    batches = watch.follow(scope, folder, recursive=request.recursive, entries=request.include_entry)
    async with contextlib.aclosing(batches):
        await anext(batches)
        yield {"start": {}}
        async for changes in batches:
            for change in changes:
                yield {"filesystem": _event(folder, change)}
            if not changes:
                yield {"keepalive": {}}


async def create_watcher(scope: Scope, request: messages.Watch) -> Reply:
    """Starts a polled watch. The watcher's id includes its folder, so the server has nothing to remember."""
    folder = _absolute(scope, request.path)
    watch_id = await watch.start(scope, folder, recursive=request.recursive, entries=request.include_entry)
    return {"watcherId": f"{watch_id}:{folder}"}


async def watcher_events(scope: Scope, request: messages.WatcherRequest) -> Reply:
    watch_id, _, folder = request.watcher_id.partition(":")
    return {"events": [_event(folder, change) for change in await watch.read(scope.box, watch_id)]}


async def remove_watcher(scope: Scope, request: messages.WatcherRequest) -> Reply:
    await watch.stop(scope.box, request.watcher_id.partition(":")[0])
    return {}
