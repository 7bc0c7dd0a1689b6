# Generated from ../aio/box.py by scripts/generate_sdk.py. Do not edit.
"""A box."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, Unpack

from ...base.errors import DeskboxError
from .. import leases, models
from ..endpoint import Endpoint
from ..exceptions import BoxNotFoundError, InvalidRequestError
from ..options import BoxOptions, CommandOptions
from ..primitives import Content, Opening, notify, shielded
from ..results import MAX_OUTPUT, CommandResult
from .browser import Browser
from .code import Code
from .commands import COMMAND_SECONDS, Command, OutputStream, Process, Processes
from .connection import TIMEOUT, Connection
from .desktop import Desktop
from .files import Files
from .oversight import Control, Network, Ports, Review, Timeline
from .resource import SLOW, Part
from .terminals import Terminals

if TYPE_CHECKING:
    from .client import Client

LEASE_SECONDS = 60
QUEUE_SECONDS = 600


class Box(Opening):
    """A computer of its own. It is deleted when its `with` block or this process ends, unless it is kept.

    with deskbox.Box() as box:
        result = box.run("pytest")
    """

    def __init__(
        self,
        image: str | None = None,
        *,
        client: "Client | None" = None,
        wait: float = QUEUE_SECONDS,
        keep: bool = False,
        lease_seconds: float = LEASE_SECONDS,
        **options: Unpack[BoxOptions],
    ) -> None:
        """Makes a box, after waiting up to `wait` seconds in turn for room.

        Without `keep`, the server deletes it `lease_seconds` after this process has died.
        """
        self._use(client)
        self._wanted = {"image": image, "lease_seconds": None if keep else lease_seconds, **options}
        self._queue_seconds = wait
        self._constructed()

    @classmethod
    def connect(cls, box: str, *, client: "Client | None" = None) -> Self:
        """A box that is there, by id or name. It is not deleted for you."""
        found = cls.__new__(cls)
        found._use(client)
        found._fetch("GET …", box=box)
        return found

    def _use(self, client: "Client | None") -> None:
        self._client = client
        self._connection = (
            client._connection if client else Connection(Endpoint(None, None, None, start_server=True), TIMEOUT)
        )
        self._info: models.BoxInfo | None = None
        self._is_ours = False

    def _open(self) -> Self:
        if self._info is None:
            wait = self._queue_seconds
            self._fetch("POST /v1/boxes", _query={"wait": wait}, _wait=wait + SLOW, **self._wanted)
            self._hold()
        return self

    def _fetch(self, route: str, /, **given: Any) -> None:
        try:
            self._info = Part(self._connection)._one(models.BoxInfo, route, **given)
        except BaseException:
            self._hang_up()
            raise

    def _hold(self) -> None:
        self._is_ours = True
        if self.info.lease_seconds:
            leases.hold(self._connection.endpoint, self.id, self.info.lease_seconds)

    def _hang_up(self) -> None:
        if self._client is None:
            self._connection.close()

    def __enter__(self) -> Self:
        return self._open()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not (self._is_ours and leases.holds(self._connection.endpoint, self.id)):
            self._hang_up()
            return
        # Should deleting fail, the lease runs out. Nor may that hide what ended the block.
        leases.drop(self._connection.endpoint, self.id)
        with shielded(), contextlib.suppress(DeskboxError) if kind else contextlib.nullcontext():
            self.delete()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._info.name if self._info else 'not yet made'}>"

    @property
    def info(self) -> models.BoxInfo:
        """As it was last seen. `inspect` asks again."""
        if self._info is None:
            raise InvalidRequestError("invalid_request", "The box is not made yet. Await it, or enter its block.")
        return self._info

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def name(self) -> str:
        return self.info.name

    def run(
        self,
        command: Command,
        *,
        stdin: Content | None = None,
        timeout: float | None = COMMAND_SECONDS,
        check: bool = False,
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        max_output: int = MAX_OUTPUT,
        **options: Unpack[CommandOptions],
    ) -> CommandResult:
        """Runs a script in the shell, or a list of arguments with no shell, to its end.

        One that fails or times out is a result; with `check` it raises CommandError. Interrupting the call ends it.
        """
        with self.stream(command, stdin=stdin, timeout=timeout, max_output=max_output, **options) as stream:
            for output in stream:
                if output.text:
                    notify(on_stdout if output.stream == "stdout" else on_stderr, output.text)
            result = stream.wait()
        return result.check() if check else result

    def stream(
        self,
        command: Command,
        *,
        stdin: Content | None = None,
        keep_stdin_open: bool = False,
        timeout: float | None = COMMAND_SECONDS,
        max_output: int = MAX_OUTPUT,
        **options: Unpack[CommandOptions],
    ) -> contextlib.AbstractContextManager[OutputStream]:
        """Runs a command within a `with` block, and gives its output as it comes. Leaving the block ends it."""
        return self.processes._stream(command, stdin, keep_stdin_open, timeout, max_output, **options)

    def spawn(
        self,
        command: Command,
        *,
        stdin: Content | None = None,
        keep_stdin_open: bool = False,
        timeout: float | None = None,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command in the background."""
        return self.processes._spawn(command, stdin, keep_stdin_open, timeout, **options)

    @functools.cached_property
    def processes(self) -> Processes:
        return Processes(self._connection, box=self.id)

    @functools.cached_property
    def files(self) -> Files:
        return Files(self._connection, box=self.id)

    @functools.cached_property
    def code(self) -> Code:
        return Code(self._connection, box=self.id)

    @functools.cached_property
    def terminals(self) -> Terminals:
        return Terminals(self._connection, box=self.id)

    @functools.cached_property
    def browser(self) -> Browser:
        return Browser(self._connection, box=self.id)

    @functools.cached_property
    def desktop(self) -> Desktop:
        return Desktop(self._connection, box=self.id)

    @functools.cached_property
    def ports(self) -> Ports:
        return Ports(self._connection, box=self.id)

    @functools.cached_property
    def control(self) -> Control:
        return Control(self._connection, box=self.id)

    @functools.cached_property
    def network(self) -> Network:
        return Network(self._connection, box=self.id)

    @functools.cached_property
    def review(self) -> Review:
        return Review(self._connection, box=self.id)

    @functools.cached_property
    def timeline(self) -> Timeline:
        return Timeline(self._connection, box=self.id)

    @functools.cached_property
    def _routes(self) -> Part:
        return Part(self._connection, box=self.id)

    def vscode(self) -> str:
        """Starts VS Code on the workspace, and returns a private link to it."""
        return (self._routes._one(models.Address, "POST …/vscode", _wait=SLOW)).url

    def inspect(self) -> models.BoxInfo:
        """The box as it is now, with its live usage."""
        return self._update("GET …")

    def status(self) -> models.Status:
        """Which services it can have, and which run."""
        return self._routes._one(models.Status, "GET …/status")

    def start(self) -> None:
        """Starts a stopped box, with the files that it had."""
        self._update("POST …/start", _wait=SLOW)

    def stop(self) -> None:
        """Ends its processes, with SIGTERM first, and keeps its files."""
        self._update("POST …/stop")

    def pause(self) -> None:
        """Freezes its processes."""
        self._update("POST …/pause")

    def resume(self) -> None:
        self._update("POST …/resume")

    def renew(self, lifetime_seconds: float) -> None:
        """Has the box expire this long from now."""
        self._update("POST …/renew", lifetime_seconds=lifetime_seconds)

    def keep(self) -> None:
        """Lets the box outlive its `with` block and this process. A lifetime that it has still holds."""
        self._update("DELETE …/lease")
        leases.drop(self._connection.endpoint, self.id)

    def delete(self) -> None:
        """Ends the box and deletes its files. It may be gone already."""
        try:
            with contextlib.suppress(BoxNotFoundError):
                self._routes._json("DELETE …", _wait=SLOW)
        finally:
            self._hang_up()
        leases.drop(self._connection.endpoint, self.id)
        self._info = self.info.model_copy(update={"state": "gone"})

    def _update(self, route: str, /, **given: Any) -> models.BoxInfo:
        self._info = self._routes._one(models.BoxInfo, route, **given)
        return self._info

    def snapshot(self, name: str | None = None) -> models.SnapshotInfo:
        """Keeps the box's files as they are. The snapshot outlives the box."""
        return self._routes._one(models.SnapshotInfo, "POST …/snapshots", name=name, _wait=SLOW)

    def snapshots(self) -> list[models.SnapshotInfo]:
        """Oldest first."""
        return self._routes._many(models.SnapshotInfo, "snapshots", "GET …/snapshots")

    def rollback(self, snapshot: str | models.SnapshotInfo, *, keep_previous: bool = True) -> models.RolledBack:
        """Gives the box a snapshot's files, and restarts it. What it had becomes a snapshot too."""
        return self._routes._one(
            models.RolledBack, "POST …/rollback", snapshot=_id(snapshot), keep=keep_previous, _wait=SLOW
        )

    def diff(
        self,
        snapshot: str | models.SnapshotInfo | None = None,
        *paths: str,
        patch: bool = False,
        limit: int | None = None,
    ) -> models.Diff:
        """What has changed since a snapshot, or since the box was made: everywhere, or under `paths`."""
        return self._routes._one(
            models.Diff, "GET …/diff", snapshot=_id(snapshot), path=paths, patch=patch, limit=limit, _wait=SLOW
        )

    def fork(
        self,
        snapshot: str | models.SnapshotInfo | None = None,
        *,
        keep: bool = False,
        lifetime_seconds: float | None = None,
    ) -> Self:
        """A new box with this one's settings, and its files as they are now or at a snapshot."""
        return (self.fork_many(1, snapshot, keep=keep, lifetime_seconds=lifetime_seconds))[0]

    def fork_many(
        self,
        count: int,
        snapshot: str | models.SnapshotInfo | None = None,
        *,
        keep: bool = False,
        lifetime_seconds: float | None = None,
    ) -> list[Self]:
        """All of them, or none."""
        made = self._routes._many(
            models.BoxInfo,
            "boxes",
            "POST …/fork",
            count=count,
            snapshot=_id(snapshot),
            lifetime_seconds=lifetime_seconds,
            lease_seconds=None if keep else self.info.lease_seconds or LEASE_SECONDS,
            _wait=SLOW,
        )
        return [self._sibling(info) for info in made]

    def _sibling(self, info: models.BoxInfo) -> Self:
        box = type(self).__new__(type(self))
        box._client, box._info = self._client, info
        box._connection = self._connection if self._client else Connection(self._connection.endpoint, TIMEOUT)
        box._hold()
        return box


def _id(snapshot: str | models.SnapshotInfo | None) -> str | None:
    return snapshot.id if isinstance(snapshot, models.SnapshotInfo) else snapshot
