"""Files and folders in a box, as bytes. The server never opens a box's path itself: the guest does."""

import contextlib
import dataclasses
import posixpath
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from ...base.errors import DeskboxError
from ...box.requests import TIMEOUT, Reply, checked, checked_stream, request
from ...guest.shared.protocol import MAX_ATTRIBUTE_BYTES, GuestError
from ...state.spec import SystemText, Text
from ...transport import Channel
from .paths import Scope

_Model = TypeVar("_Model", bound=Reply)

# Flushing, deleting or moving a large tree shows no progress meanwhile.
SLOW_DISK_TIMEOUT = 900
MAX_ENTRIES = 100_000
_CODES = {
    "not_found": ("not_found", "no such file or directory"),
    "no_folder": ("not_found", "no such file or directory. Set createDirs to create its parent directories"),
    "is_directory": ("is_directory", "is a directory"),
    "not_directory": ("not_directory", "not a directory"),
    "not_empty": ("not_empty", "directory not empty. Set recursive to delete what is in it"),
    "exists": ("already_exists", "the target exists. Set overwrite to replace it"),
    "changed": ("file_changed", "it changed meanwhile. Read it and try again"),
    "permission_denied": ("permission_denied", None),
    "invalid": ("invalid_request", None),
    "failed": ("file_error", None),
}


class Entry(Reply):
    name: str
    type: Literal["file", "dir", "unknown"]
    """For a symlink, the type of its target; `unknown` if the symlink is broken."""
    size: Annotated[int, Field(ge=0)]
    modified: float
    mode: Annotated[int, Field(ge=0, le=0o7777)]
    link: str | None
    owner: str
    group: str
    """The owner and group are names, or numeric ids where the box has no name for them."""
    attributes: dict[str, str]
    """The file's `user.*` extended attributes that are text, without that prefix; up to 4 KiB."""


@dataclasses.dataclass(frozen=True)
class Attributes:
    values: dict[str, str]
    replacing: str = ""
    """Existing attributes whose names start with this prefix are removed."""


class Written(Reply):
    bytes: int
    created: bool


class Search(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    path: SystemText | None = None
    """Default: the workspace."""
    glob: SystemText | None = None
    """Such as *.py or src/**/*.{ts,tsx}."""
    pattern: Text | None = None
    """A Python regular expression."""
    literal: bool = False
    ignore_case: bool = False
    depth: int | None = Field(None, ge=1, le=1000)
    include_generated: bool = False
    """Also look inside .git, node_modules, .venv and caches."""
    limit: int = Field(200, ge=1, le=2000)


class Match(Reply):
    path: str
    type: Literal["file", "dir"]
    line: int | None = None
    text: str | None = None


class Matches(Reply):
    matches: list[Match]
    truncated: bool


class Listing(Reply):
    entries: list[Entry]
    total: int


class _Total(Reply):
    total: int


class _Created(Reply):
    created: bool


class _Counted(Reply):
    entries: int


def request_on(
    scope: Scope, op: str, action: str, path: str, args: dict[str, Any], timeout: float = TIMEOUT
) -> contextlib.AbstractAsyncContextManager[Channel]:
    full = scope.absolute(path)

    def explain(error: GuestError) -> DeskboxError | None:
        if error.code == "outside_workspace":
            return scope.escapes(path)
        if error.code == "no_parents":
            return DeskboxError("file_error", f"create parent dirs: {full}: {str(error).lower()}")
        if error.code == "edit_failed":
            return DeskboxError("edit_failed", f"{action}: {error}")
        if error.code == "too_many_watches":
            return DeskboxError("too_many_commands", f"The box has {error} watches already. Stop one.")
        if error.code not in _CODES:
            return None
        code, reason = _CODES[error.code]
        return DeskboxError(code, f"{action}: {full}: {reason or str(error)[:1].lower() + str(error)[1:]}")

    args = {"path": full, "root": scope.root, "user": scope.user, **args}
    return request(scope.box, op, args, timeout=timeout, explain=explain)


async def _call(
    scope: Scope, op: str, action: str, path: str, args: dict[str, Any], model: type[_Model], timeout: float = TIMEOUT
) -> _Model:
    async with request_on(scope, op, action, path, args, timeout) as channel:
        return checked(model, (await channel.result())[0])


async def describe(scope: Scope, path: str) -> Entry:
    return await _call(scope, "file.describe", "read file", path, {}, Entry)


async def read(scope: Scope, path: str, offset: int = 0, length: int | None = None) -> AsyncGenerator[bytes]:
    async with request_on(scope, "file.read", "read file", path, {"offset": offset, "length": length}) as channel:
        while data := await channel.receive():
            yield data


async def write(
    scope: Scope,
    path: str,
    content: bytes | AsyncIterable[bytes],
    *,
    parents: bool,
    mode: int | None = None,
    attributes: Attributes | None = None,
) -> Written:
    """Writes a file atomically: until the last byte has arrived, the old file stays as it was."""
    if _names_a_folder(path):
        raise _is_directory_error("write file", path)
    if (
        attributes
        and sum(len(f"{name}{value}".encode()) for name, value in attributes.values.items()) > MAX_ATTRIBUTE_BYTES
    ):
        raise DeskboxError("invalid_request", f"write file: its attributes are over {MAX_ATTRIBUTE_BYTES} bytes")
    args = {"parents": parents, "mode": mode, "attributes": attributes and dataclasses.asdict(attributes)}
    async with request_on(scope, "file.write", "write file", path, args, SLOW_DISK_TIMEOUT) as channel:
        await _send(channel, content)
        return checked(Written, (await channel.result())[0])


async def list_directory(scope: Scope, path: str, offset: int, limit: int) -> Listing:
    """Returns one page of a folder's entries, sorted by name."""
    async with request_on(scope, "file.list", "list directory", path, {"offset": offset, "limit": limit}) as channel:
        entries = await checked_stream(Entry, channel, limit)
        return Listing(entries=entries, total=checked(_Total, (await channel.result())[0]).total)


async def walk(scope: Scope, path: str, depth: int) -> list[tuple[str, Entry]]:
    """Returns absolute paths and their entries, each folder before its contents.

    Symlinks below `path` are not followed.
    """
    found: list[tuple[str, Entry]] = []
    queue = [(scope.absolute(path), depth)]
    for folder, levels in queue:
        try:
            entries = (await list_directory(scope, folder, 0, MAX_ENTRIES + 1 - len(found))).entries
        except DeskboxError as error:
            if levels == depth or error.code not in ("not_found", "not_directory", "permission_denied"):
                raise
            continue
        for entry in entries:
            found.append((posixpath.join(folder, entry.name), entry))
            if levels > 1 and entry.type == "dir" and not entry.link:
                queue.append((found[-1][0], levels - 1))
        if len(found) > MAX_ENTRIES:
            raise DeskboxError("too_large", f"list directory: {path}: over {MAX_ENTRIES} entries. Ask for less depth")
    return sorted(found, key=lambda item: item[0].split("/"))


async def make_directory(scope: Scope, path: str) -> bool:
    """Creates a folder, and returns whether it is new."""
    return (await _call(scope, "file.mkdir", "make directory", path, {}, _Created)).created


async def delete(scope: Scope, path: str, *, recursive: bool) -> None:
    await _call(scope, "file.delete", "delete", path, {"recursive": recursive}, Reply, SLOW_DISK_TIMEOUT)


async def move(scope: Scope, path: str, to: str, *, overwrite: bool) -> None:
    if _names_a_folder(to) and (await describe(scope, path)).type != "dir":
        raise _is_directory_error("move", to)
    await _call(
        scope, "file.move", "move", path, {"to": scope.absolute(to), "overwrite": overwrite}, Reply, SLOW_DISK_TIMEOUT
    )


async def search(scope: Scope, query: Search) -> Matches:
    args = {name: getattr(query, name) for name in Search.model_fields if name != "path"}
    return await _call(scope, "file.search", "search", query.path or ".", args, Matches)


async def pack(scope: Scope, path: str) -> AsyncGenerator[bytes]:
    """Yields a folder's contents as a tar stream."""
    async with request_on(scope, "file.pack", "read directory", path, {}) as channel:
        while data := await channel.receive():
            yield data


async def unpack(scope: Scope, path: str, archive: AsyncIterable[bytes]) -> int:
    """Unpacks a tar stream into a folder, and returns the number of entries."""
    async with request_on(scope, "file.unpack", "unpack into", path, {}, SLOW_DISK_TIMEOUT) as channel:
        await _send(channel, archive)
        return checked(_Counted, (await channel.result())[0]).entries


def _names_a_folder(path: str) -> bool:
    """Returns whether the path's ending marks it as a folder, which making it absolute would lose."""
    return path.endswith(("/", "/.", "/.."))


def _is_directory_error(action: str, path: str) -> DeskboxError:
    return DeskboxError("is_directory", f"{action}: {path}: is a directory. Add the file's name to the path")


async def _send(channel: Channel, content: bytes | AsyncIterable[bytes]) -> None:
    if isinstance(content, bytes):
        await channel.send(content)
    else:
        async for chunk in content:
            await channel.send(chunk)
    channel.end()
