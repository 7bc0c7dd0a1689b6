"""A box: its life cycle, commands and snapshots, and the way to its other features."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Self, Unpack

from ...base.errors import DeskboxError
from .. import leases, models
from ..endpoint import Endpoint
from ..exceptions import BoxNotFoundError, InvalidRequestError
from ..options import BoxOptions, CommandOptions
from ..primitives import AsyncContent, AsyncCreatable, async_notify, async_shielded
from ..results import MAX_OUTPUT_BYTES, CommandResult
from .browser import AsyncBrowser
from .code import AsyncCode
from .connection import DEFAULT_TIMEOUT, AsyncConnection
from .control import AsyncControl
from .desktop import AsyncDesktop
from .files import AsyncFiles
from .network import AsyncNetwork
from .ports import AsyncPorts
from .resource import SLOW_CALL_TIMEOUT, AsyncBaseClient, AsyncResource
from .shell import COMMAND_TIMEOUT, AsyncOutputStream, AsyncProcess, AsyncProcesses, Command
from .snapshots import AsyncReview
from .terminal import AsyncTerminals
from .timeline import AsyncTimeline

LEASE_SECONDS = 60
CAPACITY_TIMEOUT = 600


class AsyncBox(AsyncCreatable):
    """An isolated computer. It is deleted when its `with` block or this process ends, unless it is kept.

    async with deskbox.AsyncBox() as box:
        result = await box.run("pytest")
    """

    def __init__(
        self,
        image: str | None = None,
        *,
        client: AsyncBaseClient | None = None,
        wait: float = CAPACITY_TIMEOUT,
        keep: bool = False,
        lease_seconds: float = LEASE_SECONDS,
        **options: Unpack[BoxOptions],
    ) -> None:
        """Creates a box. If the server is full, it waits in a queue for up to `wait` seconds.

        Unless `keep` is set, the server deletes the box `lease_seconds` after this process has died. Without `client`,
        the box connects as a client with no arguments would.
        """
        self._init_connection(client)
        self._spec = {"image": image, "lease_seconds": None if keep else lease_seconds, **options}
        self._capacity_timeout = wait
        self._after_init()

    @classmethod
    async def connect(cls, box: str, *, client: AsyncBaseClient | None = None) -> Self:
        """Returns the existing box with this id or name. It is not deleted automatically."""
        existing = cls.__new__(cls)
        existing._init_connection(client)
        await existing._fetch("GET …", box=box)
        return existing

    def _init_connection(self, client: AsyncBaseClient | None) -> None:
        self._client = client
        self._connection = (
            client._connection
            if client
            else AsyncConnection(Endpoint(None, None, None, start_server=True), DEFAULT_TIMEOUT)
        )
        self._info: models.BoxInfo | None = None
        self._is_owned = False

    async def _create(self) -> Self:
        if self._info is None:
            wait = self._capacity_timeout
            await self._fetch("POST /v1/boxes", _query={"wait": wait}, _wait=wait + SLOW_CALL_TIMEOUT, **self._spec)
            self._take_ownership()
        return self

    async def _fetch(self, route: str, /, **params: Any) -> None:
        try:
            self._info = await AsyncResource(self._connection)._model(models.BoxInfo, route, **params)
        except BaseException:
            await self._disconnect()
            raise

    def _take_ownership(self) -> None:
        self._is_owned = True
        if self.info.lease_seconds:
            leases.hold(self._connection.endpoint, self.id, self.info.lease_seconds)

    async def _disconnect(self) -> None:
        """Closes the box's connections, unless they belong to a client."""
        if self._client is None:
            await self._connection.aclose()

    async def __aenter__(self) -> Self:
        return await self._create()

    async def __aexit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if not (self._is_owned and leases.holds(self._connection.endpoint, self.id)):
            await self._disconnect()
            return
        # If deleting fails, the lease runs out instead. That failure must not hide the exception that ended the block.
        leases.drop(self._connection.endpoint, self.id)
        with async_shielded(), contextlib.suppress(DeskboxError) if exception_type else contextlib.nullcontext():
            await self.delete()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._info.name if self._info else 'not yet made'}>"

    @property
    def info(self) -> models.BoxInfo:
        """The box's details as they were last seen. `inspect` fetches them again."""
        if self._info is None:
            raise InvalidRequestError("invalid_request", "The box is not made yet. Await it, or enter its block.")
        return self._info

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def name(self) -> str:
        return self.info.name

    async def run(
        self,
        command: Command,
        *,
        stdin: AsyncContent | None = None,
        timeout: float | None = COMMAND_TIMEOUT,
        check: bool = False,
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
        **options: Unpack[CommandOptions],
    ) -> CommandResult:
        """Runs a command to its end: a string as a shell script, or a list of arguments without a shell.

        A command that fails or times out is returned as a result, unless `check` is set: then it raises CommandError.
        `on_stdout` and `on_stderr` receive text as it comes. Each stream keeps `max_output` bytes, from its head and
        its tail. Interrupting the call terminates the command.
        """
        async with self.stream(command, stdin=stdin, timeout=timeout, max_output=max_output, **options) as stream:
            async for output in stream:
                if output.text:
                    await async_notify(on_stdout if output.stream == "stdout" else on_stderr, output.text)
            result = await stream.wait()
        return result.check() if check else result

    def stream(
        self,
        command: Command,
        *,
        stdin: AsyncContent | None = None,
        keep_stdin_open: bool = False,
        timeout: float | None = COMMAND_TIMEOUT,
        max_output: int = MAX_OUTPUT_BYTES,
        **options: Unpack[CommandOptions],
    ) -> contextlib.AbstractAsyncContextManager[AsyncOutputStream]:
        """Runs a command within a `with` block, and yields its output as it comes. Leaving the block terminates it."""
        return self.processes._stream(command, stdin, keep_stdin_open, timeout, max_output, **options)

    async def spawn(
        self,
        command: Command,
        *,
        stdin: AsyncContent | None = None,
        keep_stdin_open: bool = False,
        timeout: float | None = None,
        **options: Unpack[CommandOptions],
    ) -> AsyncProcess:
        """Starts a command in the background, and returns its process."""
        return await self.processes._spawn(command, stdin, keep_stdin_open, timeout, **options)

    @functools.cached_property
    def processes(self) -> AsyncProcesses:
        """The box's running and recent commands."""
        return AsyncProcesses(self._connection, box=self.id)

    @functools.cached_property
    def files(self) -> AsyncFiles:
        """The box's files."""
        return AsyncFiles(self._connection, box=self.id)

    @functools.cached_property
    def code(self) -> AsyncCode:
        """The box's code interpreter."""
        return AsyncCode(self._connection, box=self.id)

    @functools.cached_property
    def terminals(self) -> AsyncTerminals:
        """The box's interactive terminals."""
        return AsyncTerminals(self._connection, box=self.id)

    @functools.cached_property
    def browser(self) -> AsyncBrowser:
        """The box's web browser."""
        return AsyncBrowser(self._connection, box=self.id)

    @functools.cached_property
    def desktop(self) -> AsyncDesktop:
        """The box's graphical desktop."""
        return AsyncDesktop(self._connection, box=self.id)

    @functools.cached_property
    def ports(self) -> AsyncPorts:
        """The box's ports and preview links."""
        return AsyncPorts(self._connection, box=self.id)

    @functools.cached_property
    def control(self) -> AsyncControl:
        """The hand-over of the box between an agent and a person."""
        return AsyncControl(self._connection, box=self.id)

    @functools.cached_property
    def network(self) -> AsyncNetwork:
        """The box's network policy."""
        return AsyncNetwork(self._connection, box=self.id)

    @functools.cached_property
    def review(self) -> AsyncReview:
        """The box's pending changes to folders that were mounted with `review`."""
        return AsyncReview(self._connection, box=self.id)

    @functools.cached_property
    def timeline(self) -> AsyncTimeline:
        """The box's audit log."""
        return AsyncTimeline(self._connection, box=self.id)

    @functools.cached_property
    def _routes(self) -> AsyncResource:
        return AsyncResource(self._connection, box=self.id)

    async def vscode(self) -> str:
        """Starts VS Code on the workspace, and returns a private link to it."""
        return (await self._routes._model(models.Address, "POST …/vscode", _wait=SLOW_CALL_TIMEOUT)).url

    async def inspect(self) -> models.BoxInfo:
        """Fetches the box's current details, with its live usage."""
        return await self._update("GET …")

    async def status(self) -> models.Status:
        """Returns which services the box can have, and which are running."""
        return await self._routes._model(models.Status, "GET …/status")

    async def start(self) -> None:
        """Starts a stopped box, with the files that it had."""
        await self._update("POST …/start", _wait=SLOW_CALL_TIMEOUT)

    async def stop(self) -> None:
        """Terminates the box's processes, with SIGTERM first, and keeps its files."""
        await self._update("POST …/stop")

    async def pause(self) -> None:
        """Freezes the box's processes."""
        await self._update("POST …/pause")

    async def resume(self) -> None:
        """Resumes a paused box."""
        await self._update("POST …/resume")

    async def renew(self, lifetime_seconds: float) -> None:
        """Makes the box expire `lifetime_seconds` from now."""
        await self._update("POST …/renew", lifetime_seconds=lifetime_seconds)

    async def keep(self) -> None:
        """Lets the box outlive its `with` block and this process. Its lifetime, if it has one, still applies."""
        await self._update("DELETE …/lease")
        leases.drop(self._connection.endpoint, self.id)

    async def delete(self) -> None:
        """Deletes the box and its files. It is no error if the box is gone already."""
        try:
            with contextlib.suppress(BoxNotFoundError):
                await self._routes._json("DELETE …", _wait=SLOW_CALL_TIMEOUT)
        finally:
            await self._disconnect()
        leases.drop(self._connection.endpoint, self.id)
        self._info = self.info.model_copy(update={"state": "gone"})

    async def _update(self, route: str, /, **params: Any) -> models.BoxInfo:
        self._info = await self._routes._model(models.BoxInfo, route, **params)
        return self._info

    async def snapshot(self, name: str | None = None) -> models.SnapshotInfo:
        """Saves the box's files as they are now. The snapshot outlives the box."""
        return await self._routes._model(models.SnapshotInfo, "POST …/snapshots", name=name, _wait=SLOW_CALL_TIMEOUT)

    async def snapshots(self) -> list[models.SnapshotInfo]:
        """Lists the box's snapshots, oldest first."""
        return await self._routes._models(models.SnapshotInfo, "snapshots", "GET …/snapshots")

    async def rollback(self, snapshot: str | models.SnapshotInfo, *, keep_previous: bool = True) -> models.RolledBack:
        """Restores the box's files from a snapshot, and restarts the box.

        With `keep_previous`, the files that it had are saved as a snapshot first.
        """
        return await self._routes._model(
            models.RolledBack,
            "POST …/rollback",
            snapshot=_snapshot_id(snapshot),
            keep=keep_previous,
            _wait=SLOW_CALL_TIMEOUT,
        )

    async def diff(
        self,
        snapshot: str | models.SnapshotInfo | None = None,
        *paths: str,
        patch: bool = False,
        limit: int | None = None,
    ) -> models.Diff:
        """Returns the changes since a snapshot, or since the box was created: everywhere, or under `paths`."""
        return await self._routes._model(
            models.Diff,
            "GET …/diff",
            snapshot=_snapshot_id(snapshot),
            path=paths,
            patch=patch,
            limit=limit,
            _wait=SLOW_CALL_TIMEOUT,
        )

    async def fork(
        self,
        snapshot: str | models.SnapshotInfo | None = None,
        *,
        keep: bool = False,
        lifetime_seconds: float | None = None,
    ) -> Self:
        """Creates a box with this one's settings, and with its files as they are now or at a snapshot."""
        return (await self.fork_many(1, snapshot, keep=keep, lifetime_seconds=lifetime_seconds))[0]

    async def fork_many(
        self,
        count: int,
        snapshot: str | models.SnapshotInfo | None = None,
        *,
        keep: bool = False,
        lifetime_seconds: float | None = None,
    ) -> list[Self]:
        """Creates `count` forks, as `fork` does. If one fails, none is left."""
        forks = await self._routes._models(
            models.BoxInfo,
            "boxes",
            "POST …/fork",
            count=count,
            snapshot=_snapshot_id(snapshot),
            lifetime_seconds=lifetime_seconds,
            lease_seconds=None if keep else self.info.lease_seconds or LEASE_SECONDS,
            _wait=SLOW_CALL_TIMEOUT,
        )
        return [self._wrap_fork(info) for info in forks]

    def _wrap_fork(self, info: models.BoxInfo) -> Self:
        box = type(self).__new__(type(self))
        box._client = self._client
        box._info = info
        box._connection = (
            self._connection if self._client else AsyncConnection(self._connection.endpoint, DEFAULT_TIMEOUT)
        )
        box._take_ownership()
        return box


def _snapshot_id(snapshot: str | models.SnapshotInfo | None) -> str | None:
    return snapshot.id if isinstance(snapshot, models.SnapshotInfo) else snapshot
