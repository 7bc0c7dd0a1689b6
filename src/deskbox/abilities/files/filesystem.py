"""Files and folders in a box, as bytes. The server never opens a box's path itself: the guest does."""

import contextlib
import dataclasses
import posixpath
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from ...base.errors import DeskboxError
from ...box.audit import Event
from ...box.requests import TIMEOUT, Data, Reply, call, checked, checked_stream, open_request
from ...guest.shared import requests
from ...guest.shared.protocol import MAX_ATTRIBUTE_BYTES, GuestError
from ...guest.shared.requests import Request
from ...state.spec import Documented, SystemText, Text
from ...transport import Channel
from .encodings import Encoding
from .paths import Scope

_Model = TypeVar("_Model", bound=Reply)

# Flushing, deleting or moving a large tree shows no progress meanwhile.
_SLOW_DISK_TIMEOUT = 900
MAX_ENTRIES = 100_000
MAX_EDITS = 100
_MAX_CONTEXT = 20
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
_Count = Annotated[int, Field(ge=1, lt=1 << 62)]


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


class WrittenFile(Reply):
    bytes: int
    created: bool


@dataclasses.dataclass(frozen=True)
class Replacement:
    old: str
    new: str
    replace_all: bool = False


class Edit(Reply):
    lines: Annotated[list[_Count], Field(max_length=100)]
    """The lines on which the first few replacements begin."""
    replacements: _Count
    encoding: str | None = None
    """None if it is unknown, and only ASCII was changed."""


class Search(Documented):
    path: SystemText | None = None
    """Default: the workspace."""
    glob: SystemText | None = None
    """Such as *.py or src/**/*.{ts,tsx}."""
    pattern: Text | None = None
    """A Python regular expression."""
    literal: bool = False
    ignore_case: bool = False
    context: int = Field(0, ge=0, le=_MAX_CONTEXT)
    """Lines around each match."""
    depth: int | None = Field(None, ge=1, le=1000)
    include_generated: bool = False
    """Also look inside .git, node_modules, .venv and caches."""
    limit: int = Field(200, ge=1, le=2000)
    encoding: Encoding | None = None


class Match(Reply):
    path: str
    type: Literal["file", "dir"]
    line: int | None = None
    text: str | None = None
    column: int | None = None
    """Set if the line is long, and `text` is only the part of it from this character on."""
    before: Annotated[list[str], Field(max_length=_MAX_CONTEXT)] | None = None
    after: Annotated[list[str], Field(max_length=_MAX_CONTEXT)] | None = None
    """With `context`, the lines before and after it."""


class Skipped(Reply):
    """What a search passed over for one reason, though it might have had matches."""

    reason: Literal["generated", "binary", "symlink", "unreadable", "kernel"]
    count: _Count
    paths: Annotated[list[str], Field(max_length=20)]
    """The first few."""


class Matches(Reply):
    matches: list[Match]
    truncated: bool
    undecoded: Annotated[int, Field(ge=0)] = 0
    """How many files had bytes that do not decode, if the pattern is not ASCII. Set `encoding` to search them."""
    skipped: Annotated[list[Skipped], Field(max_length=20)] = []


class Listing(Reply):
    entries: list[Entry]
    total: int


class _Total(Reply):
    total: int


class _Created(Reply):
    created: bool


class _Counted(Reply):
    entries: int


class Target:
    """The path that a request acts on. `verb` begins its error messages, and `args` go into the request."""

    def __init__(self, scope: Scope, path: str, verb: str) -> None:
        self._scope, self._given, self._verb, self._path = scope, path, verb, scope.absolute(path)
        self.args = requests.OnPath(path=self._path, root=scope.root, user=scope.user)

    def open(self, request: Request) -> contextlib.AbstractAsyncContextManager[Channel]:
        return open_request(self._scope.box, request, explain=self._explain)

    async def call(self, request: Request, model: type[_Model]) -> _Model:
        return await call(self._scope.box, request, model, explain=self._explain)

    async def change(
        self,
        action: str,
        request: Request,
        model: type[_Model],
        data: Data | None = None,
        *,
        timeout: float = _SLOW_DISK_TIMEOUT,
        **facts: str,
    ) -> _Model:
        """Sends a request that changes the path, which the timeline records as `action`."""
        audit = Event("file", action, path=self._path, **facts)
        return await call(self._scope.box, request, model, data, audit=audit, timeout=timeout, explain=self._explain)

    def _explain(self, error: GuestError) -> DeskboxError | None:
        if error.code == "outside_workspace":
            return self._scope.escapes(self._given)
        if error.code == "no_parents":
            return DeskboxError("file_error", f"create parent dirs: {self._path}: {str(error).lower()}")
        if error.code == "edit_failed":
            return DeskboxError("edit_failed", f"{self._verb}: {error}")
        if error.code == "contended":
            advice = "Nothing was changed. Try again when that program has finished"
            return DeskboxError("file_changed", f"{self._verb}: {self._path}: {error}. {advice}")
        if error.code == "too_many_watches":
            return DeskboxError("too_many_commands", f"The box has {error} watches already. Stop one.")
        if error.code not in _CODES:
            return None
        code, reason = _CODES[error.code]
        return DeskboxError(code, f"{self._verb}: {self._path}: {reason or str(error)[:1].lower() + str(error)[1:]}")


async def describe(scope: Scope, path: str) -> Entry:
    target = Target(scope, path, "read file")
    return await target.call(requests.FILE_DESCRIBE(**target.args), Entry)


async def read(scope: Scope, path: str, offset: int = 0, length: int | None = None) -> AsyncGenerator[bytes]:
    target = Target(scope, path, "read file")
    async with target.open(requests.FILE_READ(**target.args, offset=offset, length=length)) as channel:
        while data := await channel.receive():
            yield data


async def write(
    scope: Scope, path: str, data: Data, *, parents: bool, mode: int | None = None, attributes: Attributes | None = None
) -> WrittenFile:
    """Writes a file atomically: until the last byte has arrived, the old file stays as it was."""
    if _names_a_folder(path):
        raise _is_directory_error("write file", path)
    values = attributes.values if attributes else {}
    if sum(len(f"{name}{value}".encode()) for name, value in values.items()) > MAX_ATTRIBUTE_BYTES:
        raise DeskboxError("invalid_request", f"write file: its attributes are over {MAX_ATTRIBUTE_BYTES} bytes")
    target = Target(scope, path, "write file")
    to_set = requests.Attributes(values=values, replacing=attributes.replacing) if attributes else None
    request = requests.FILE_WRITE(**target.args, parents=parents, mode=mode, attributes=to_set)
    return await target.change("write", request, WrittenFile, data)


async def edit(scope: Scope, path: str, edits: Sequence[Replacement], *, encoding: str | None) -> Edit:
    """Makes all the edits in order, or none. The guest does the work, so that its cost counts against the box."""
    for number, each in enumerate(edits, 1):
        verb = "edit file" + (f": edit {number} of {len(edits)}" if len(edits) > 1 else "")
        if not each.old:
            message = f"{verb}: the old text is empty. Give the text to replace, or write the whole file."
            raise DeskboxError("edit_failed", message)
        if each.old == each.new:
            message = f"{verb}: the old and the new text are the same, so there is nothing to change."
            raise DeskboxError("edit_failed", message)
    target, limit = Target(scope, path, "edit file"), scope.box.settings.max_body_mb << 20
    first, *others = edits
    operation = requests.FILE_EDIT_MANY if others else requests.FILE_EDIT_AS if encoding else requests.FILE_EDIT
    request = operation(
        **target.args,
        old_length=len(first.old),
        replace_all=first.replace_all,
        more=[(len(each.old), len(each.new), each.replace_all) for each in others],
        limit=limit,
        encoding=encoding,
    )
    texts = "".join(each.old + each.new for each in edits).encode()  # they may not fit in a request
    # One at a time, since each holds a whole file in the box's memory. The guest keeps it safe from other writers.
    async with scope.box.edit_lock:
        return await target.change("edit", request, Edit, texts)


def replacements(
    old: str | None, new: str | None, replace_all: bool, edits: Sequence[Replacement] | None
) -> Sequence[Replacement]:
    """Returns the edits of a request, which has either one old and new text or a list."""
    if edits and not (old or new or replace_all):  # clients that must send every argument send empty ones
        return edits
    if edits or old is None or new is None:
        raise DeskboxError("invalid_request", "edit file: give either the old and the new text, or a list of edits.")
    return [Replacement(old, new, replace_all)]


async def list_directory(scope: Scope, path: str, offset: int, limit: int) -> Listing:
    """Returns one page of a folder's entries, sorted by name."""
    target = Target(scope, path, "list directory")
    async with target.open(requests.FILE_LIST(**target.args, offset=offset, limit=limit)) as channel:
        entries = await checked_stream(Entry, channel, limit)
        return Listing(entries=entries, total=checked(_Total, (await channel.result())[0]).total)


async def walk(scope: Scope, path: str, depth: int) -> list[tuple[str, Entry]]:
    """Returns absolute paths and their entries, each folder first. Symlinks below `path` are not followed."""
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
    target = Target(scope, path, "make directory")
    return (await target.change("mkdir", requests.FILE_MKDIR(**target.args), _Created, timeout=TIMEOUT)).created


async def delete(scope: Scope, path: str, *, recursive: bool) -> None:
    target = Target(scope, path, "delete")
    await target.change("delete", requests.FILE_DELETE(**target.args, recursive=recursive), Reply)


async def move(scope: Scope, path: str, to: str, *, overwrite: bool) -> None:
    if _names_a_folder(to) and (await describe(scope, path)).type != "dir":
        raise _is_directory_error("move", to)
    to, target = scope.absolute(to), Target(scope, path, "move")
    await target.change("move", requests.FILE_MOVE(**target.args, to=to, overwrite=overwrite), Reply, to=to)


async def search(scope: Scope, query: Search) -> Matches:
    target = Target(scope, query.path or ".", "search")
    args = {name: getattr(query, name) for name in Search.model_fields if name != "path"}
    return await target.call(requests.FILE_SEARCH(**target.args, **args), Matches)


async def pack(scope: Scope, path: str) -> AsyncGenerator[bytes]:
    """Yields a folder's contents as a tar stream."""
    target = Target(scope, path, "read directory")
    async with target.open(requests.FILE_PACK(**target.args)) as channel:
        while data := await channel.receive():
            yield data


async def unpack(scope: Scope, path: str, archive: AsyncIterable[bytes]) -> int:
    """Unpacks a tar stream into a folder, and returns the number of entries."""
    target = Target(scope, path, "unpack into")
    return (await target.change("unpack", requests.FILE_UNPACK(**target.args), _Counted, archive)).entries


def _names_a_folder(path: str) -> bool:
    """Returns whether the path's ending marks it as a folder, which making it absolute would lose."""
    return path.endswith(("/", "/.", "/.."))


def _is_directory_error(action: str, path: str) -> DeskboxError:
    return DeskboxError("is_directory", f"{action}: {path}: is a directory. Add the file's name to the path")
