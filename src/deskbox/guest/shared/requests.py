"""Every request that the server can send to a guest: its name, its arguments, and whether it changes the box.

The server builds a request by calling its operation, as in `FILE_DELETE(path=path, recursive=True)`. A handler in the
guest annotates its arguments with the same type. The guest imports this module only under `TYPE_CHECKING`.

Running boxes outlive a server, so no name or key here may change, and an older guest ignores a new key.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, NotRequired, ParamSpec, TypedDict

_Args = ParamSpec("_Args")


class Operation(Generic[_Args]):
    """One kind of request. `changes_box` is whether it can change the box's files or programs.

    An ability cannot send such a request without saying how it is audited, so `changes_box` has no default.
    """

    def __init__(self, name: str, args_type: Callable[_Args, Mapping[str, Any]], *, changes_box: bool) -> None:
        self.name, self.args_type, self.changes_box = name, args_type, changes_box

    def __call__(self, *positional: _Args.args, **keywords: _Args.kwargs) -> "Request":
        return Request(self, self.args_type(*positional, **keywords))


class Request(NamedTuple):
    operation: Operation[...]
    args: Mapping[str, Any]


class NoArgs(TypedDict):
    pass


class ById(TypedDict):
    id: str


class AsUser(TypedDict):
    user: NotRequired[str | None]  # runs the request as this user, not the box's own


class Account(TypedDict):
    user: str
    add_user: str | None
    user_was_asked_for: bool
    workspace: str
    workspace_is_mounted: bool
    folders: Sequence[str]
    carried_roles: Sequence[str]  # the egress listeners whose traffic the guest relays
    containers: NotRequired[bool]


class Credentials(TypedDict, total=False):
    env: dict[str, str]
    defaults: dict[str, str]  # set only where the box has no such environment variable
    git: Sequence[Sequence[str]]  # pairs of a git setting and its value
    certificates: str
    ssh_agent: bool


class Hello(TypedDict):
    protocol: int
    shell: str
    env: dict[str, str]
    lent: NotRequired[Credentials]
    scratch: str
    account: NotRequired[Account | None]  # None where the box is not isolated from the host
    max_commands: int
    spool_bytes: NotRequired[int]


class Shutdown(TypedDict):
    grace: float


class Spawn(ById):
    cwd: str
    root: NotRequired[str | None]  # `cwd` must resolve to a path inside this
    env: dict[str, str]


class ProcessStart(Spawn, AsUser):
    command: NotRequired[str]  # exactly one of `command` and `argv` is given
    argv: NotRequired[Sequence[str]]
    stdin: Literal["none", "open", "given"]  # given input is the request's stream
    timeout: float | None
    pty: NotRequired[Sequence[int] | None]  # columns and rows
    paced: NotRequired[bool]  # this connection's reads apply backpressure
    service: NotRequired[bool]
    stop_signal: NotRequired[str | None]
    title: NotRequired[str | None]
    tag: NotRequired[str | None]
    memo: NotRequired[str]


class ProcessRun(ProcessStart):
    inline: int  # how many bytes of each stream the reply carries
    wait: NotRequired[float | None]  # after this long the reply comes, and the command goes on


class ReadOptions(TypedDict, total=False):
    seen: Sequence[int] | None
    pacing: bool


class ProcessRead(ById, ReadOptions):
    offsets: Sequence[int]  # of stdout and stderr
    limit: int
    wait: float | None
    eager: bool  # any output beyond `seen`, or else `offsets`, ends the wait, as the exit does


class ProcessWrite(ById):
    close: bool
    patience: float  # the timeout while the program reads nothing


class ProcessSignal(ById):
    signal: str


class ProcessResize(ById):
    size: Sequence[int]


class ProcessCancel(ById):
    reader_left: NotRequired[bool]


class ProcessFind(TypedDict):
    pid: int | None
    tag: str | None


class FindPrograms(TypedDict):
    programs: Sequence[str]


class OnPath(AsUser):
    path: str  # as `names.spell` gives it
    root: str | None  # paths must resolve to somewhere inside this


class FileRead(OnPath):
    offset: int
    length: int | None


class Attributes(TypedDict):
    values: dict[str, str]
    replacing: str  # existing attributes with this prefix are removed


class FileWrite(OnPath):
    parents: bool
    mode: NotRequired[int | None]
    attributes: NotRequired[Attributes | None]


class FileEdit(OnPath):
    old_length: int  # the stream has this many characters of old text, and then the new text
    replace_all: bool
    more: NotRequired[Sequence[tuple[int, int, bool]]]  # further edits: their texts' lengths, and `replace_all`
    encoding: NotRequired[str | None]
    limit: int


class FileList(OnPath):
    offset: int
    limit: int


class FileDelete(OnPath):
    recursive: bool


class FileMove(OnPath):
    to: str
    overwrite: bool


class FileSearch(OnPath):
    glob: str | None
    pattern: str | None
    literal: bool
    ignore_case: bool
    depth: int | None
    include_generated: bool
    context: NotRequired[int]
    encoding: NotRequired[str | None]
    limit: int


class PosixOpen(ById, AsUser):
    path: str
    flags: Sequence[str]  # names such as O_CREAT, as their numbers differ between systems
    mode: int


class PosixWrite(ById):
    offset: int


class PosixRead(PosixWrite):
    length: int


class FileRef(AsUser):
    path: str
    id: str | None  # an open file, which is used in place of `path`
    follow: bool  # whether a symlink at `path` is followed


class PosixAttributes(FileRef):
    size: int | None  # what is None stays as it is
    owner: Sequence[int] | None  # the user's and the group's id
    mode: int | None
    times: Sequence[int] | None  # of the last access and the last modification


NameChange = Literal["mkdir", "rmdir", "unlink", "rename", "replace", "symlink", "link"]


class PosixChange(AsUser):
    change: NameChange  # unlike `replace`, `rename` refuses a target that exists
    path: str
    to: str | None  # the new name, or what a link at `path` leads to
    mode: int  # of a new folder


class WatchStart(OnPath, ById):
    recursive: bool
    entries: bool  # each change comes with a description of the file


class WatchRead(ById):
    wait: float
    has_some: bool  # the caller already holds changes, so a failure is left for its next read


class TerminalOpen(Spawn):
    name: str
    command: str | None
    cols: int
    rows: int
    defaults: dict[str, str]
    private: bool  # only kept, so that the next server knows it too
    argv: NotRequired[Sequence[str]]  # run in place of `command`, which says the same for the shell
    term: NotRequired[str | None]  # TERM, if the box has its terminfo entry
    passthrough: NotRequired[bool]  # the program waits for that reader from its first byte


class TerminalRead(ById):
    offset: int
    size: Sequence[int] | None
    passthrough: NotRequired[bool]  # the reader is a person's terminal, for which the program waits until a release


class TerminalWrite(ById):
    patience: float  # the timeout while the program reads nothing
    until_read: bool


class TerminalAnswer(ById):
    text: str
    asked_at: int  # the offset of the program's query in its output


class TerminalState(ById):
    thorough: bool


class TerminalResize(ById):
    cols: int
    rows: int


class TerminalClose(ById):
    spare_leftovers: NotRequired[bool]  # what an ended terminal's program left in the background goes on


class TerminalClear(ById):
    offset: int


class PortsList(TypedDict):
    own_network: bool


class Tunnel(TypedDict, total=False):
    port: int  # exactly one of the two is given
    path: str


class McpListen(TypedDict):
    enabled: bool


class EgressWatch(TypedDict):
    roles: Sequence[str]


class EgressCarry(TypedDict):
    number: int


class OnTree(TypedDict):
    box: str
    folders: list[str]
    patience: float  # the timeout while the server reads nothing


class TreeCapture(OnTree):
    under: list[str]
    with_content: bool


class TreeTexts(OnTree):
    room: int  # the budget in bytes for all the texts


class DiskUsage(TypedDict):
    folders: list[str]


HELLO = Operation("hello", Hello, changes_box=True)
SHUTDOWN = Operation("shutdown", Shutdown, changes_box=True)
ACTIVITY = Operation("activity", NoArgs, changes_box=False)
WRITERS = Operation("writers", NoArgs, changes_box=False)
CLOCK_STOP = Operation("clock.stop", NoArgs, changes_box=False)
USER_HOME = Operation("user.home", AsUser, changes_box=False)

PROCESS_PREPARE = Operation("process.prepare", NoArgs, changes_box=False)
PROCESS_START = Operation("process.start", ProcessStart, changes_box=True)
PROCESS_RUN = Operation("process.run", ProcessRun, changes_box=True)
PROCESS_READ = Operation("process.read", ProcessRead, changes_box=False)
PROCESS_LIST = Operation("process.list", NoArgs, changes_box=False)
PROCESS_FIND = Operation("process.find", ProcessFind, changes_box=False)
PROCESS_RELEASE = Operation("process.release", ById, changes_box=False)
PROCESS_WRITE = Operation("process.write", ProcessWrite, changes_box=True)
PROCESS_SIGNAL = Operation("process.signal", ProcessSignal, changes_box=True)
PROCESS_RESIZE = Operation("process.resize", ProcessResize, changes_box=True)
PROCESS_CANCEL = Operation("process.cancel", ProcessCancel, changes_box=True)
PROCESS_HANG_UP = Operation("process.hang_up", ById, changes_box=True)
SERVICE_FIND_PROGRAMS = Operation("service.survey", FindPrograms, changes_box=False)
SERVICE_STOP = Operation("service.stop", ById, changes_box=True)

FILE_DESCRIBE = Operation("file.describe", OnPath, changes_box=False)
FILE_READ = Operation("file.read", FileRead, changes_box=False)
FILE_LIST = Operation("file.list", FileList, changes_box=False)
FILE_SEARCH = Operation("file.search", FileSearch, changes_box=False)
FILE_PACK = Operation("file.pack", OnPath, changes_box=False)
FILE_WRITE = Operation("file.write", FileWrite, changes_box=True)
FILE_EDIT = Operation("file.edit", FileEdit, changes_box=True)
# An edit that names an encoding. An older guest must refuse it, not ignore the key and guess.
FILE_EDIT_AS = Operation("file.edit_as", FileEdit, changes_box=True)
# Likewise, an edit with `more`.
FILE_EDIT_MANY = Operation("file.edit_many", FileEdit, changes_box=True)
FILE_MKDIR = Operation("file.mkdir", OnPath, changes_box=True)
FILE_DELETE = Operation("file.delete", FileDelete, changes_box=True)
FILE_MOVE = Operation("file.move", FileMove, changes_box=True)
FILE_UNPACK = Operation("file.unpack", OnPath, changes_box=True)
WATCH_START = Operation("watch.start", WatchStart, changes_box=False)
WATCH_READ = Operation("watch.read", WatchRead, changes_box=False)
WATCH_STOP = Operation("watch.stop", ById, changes_box=False)

POSIX_READ = Operation("posix.read", PosixRead, changes_box=False)
POSIX_SYNC = Operation("posix.sync", ById, changes_box=False)
POSIX_STAT = Operation("posix.stat", FileRef, changes_box=False)
POSIX_STATVFS = Operation("posix.statvfs", FileRef, changes_box=False)
POSIX_REALPATH = Operation("posix.realpath", FileRef, changes_box=False)
POSIX_READLINK = Operation("posix.readlink", FileRef, changes_box=False)
POSIX_LIST = Operation("posix.list_folder", FileRef, changes_box=False)
POSIX_OPEN = Operation("posix.hold_open", PosixOpen, changes_box=True)
POSIX_WRITE = Operation("posix.write", PosixWrite, changes_box=True)
POSIX_SET_ATTRIBUTES = Operation("posix.set_attributes", PosixAttributes, changes_box=True)
POSIX_CHANGE = Operation("posix.change", PosixChange, changes_box=True)

TERMINAL_LIST = Operation("terminal.list", NoArgs, changes_box=False)
TERMINAL_READ = Operation("terminal.read", TerminalRead, changes_box=False)
TERMINAL_STATE = Operation("terminal.state", TerminalState, changes_box=False)
TERMINAL_CLEAR = Operation("terminal.clear", TerminalClear, changes_box=False)
TERMINAL_RELEASE = Operation("terminal.release", ById, changes_box=False)
TERMINAL_OPEN = Operation("terminal.open", TerminalOpen, changes_box=True)
TERMINAL_WRITE = Operation("terminal.write", TerminalWrite, changes_box=True)
TERMINAL_ANSWER = Operation("terminal.answer", TerminalAnswer, changes_box=True)
TERMINAL_DISCARD = Operation("terminal.discard", ById, changes_box=True)
TERMINAL_RESIZE = Operation("terminal.resize", TerminalResize, changes_box=True)
TERMINAL_CLOSE = Operation("terminal.close", TerminalClose, changes_box=True)

PORTS_LIST = Operation("ports.list", PortsList, changes_box=False)
TUNNEL = Operation("tunnel", Tunnel, changes_box=True)
MCP_LISTEN = Operation("mcp.listen", McpListen, changes_box=False)
MCP_ACCEPT = Operation("mcp.accept", NoArgs, changes_box=False)
EGRESS_WATCH = Operation("egress.watch", EgressWatch, changes_box=False)
EGRESS_CARRY = Operation("egress.carry", EgressCarry, changes_box=False)

TREE_CAPTURE = Operation("tree.capture", TreeCapture, changes_box=False)
TREE_TEXTS = Operation("tree.texts", TreeTexts, changes_box=False)
TREE_CLEAR = Operation("tree.clear", OnTree, changes_box=True)
TREE_FILL = Operation("tree.fill", OnTree, changes_box=True)

# Only a pod's guest has these, under `locations.POD_SERVER_NAME`.
POD_USAGE = Operation("usage", NoArgs, changes_box=False)
POD_DISK = Operation("disk", DiskUsage, changes_box=False)
POD_PAUSE = Operation("pause", NoArgs, changes_box=True)
POD_RESUME = Operation("resume", NoArgs, changes_box=True)
POD_END = Operation("end", Shutdown, changes_box=True)
