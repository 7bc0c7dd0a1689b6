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
from ..primitives import AsyncContent, AsyncOpening, async_notify, async_shielded
from ..results import MAX_OUTPUT, CommandResult
from .browser import AsyncBrowser
from .code import AsyncCode
from .commands import COMMAND_SECONDS, AsyncOutputStream, AsyncProcess, AsyncProcesses, Command
from .connection import TIMEOUT, AsyncConnection
from .desktop import AsyncDesktop
from .files import AsyncFiles
from .oversight import AsyncControl, AsyncNetwork, AsyncPorts, AsyncReview, AsyncTimeline
from .resource import SLOW, AsyncPart
from .terminals import AsyncTerminals

if TYPE_CHECKING:
    from .client import AsyncClient

LEASE_SECONDS = 60
QUEUE_SECONDS = 600


class AsyncBox(AsyncOpening):
    """A computer of its own. It is deleted when its `with` block or this process ends, unless it is kept.

    async with deskbox.AsyncBox() as box:
        result = await box.run("pytest")
    """

    def __init__(
        self,
        image: str | None = None,
        *,
        client: "AsyncClient | None" = None,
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
    async def connect(cls, box: str, *, client: "AsyncClient | None" = None) -> Self:
        """A box that is there, by id or name. It is not deleted for you."""
        found = cls.__new__(cls)
        found._use(client)
        await found._fetch("GET …", box=box)
        return found

    def _use(self, client: "AsyncClient | None") -> None:
        self._client = client
        self._connection = (
            client._connection if client else AsyncConnection(Endpoint(None, None, None, start_server=True), TIMEOUT)
        )
        self._info: models.BoxInfo | None = None
        self._is_ours = False

    async def _open(self) -> Self:
        if self._info is None:
            wait = self._queue_seconds
            await self._fetch("POST /v1/boxes", _query={"wait": wait}, _wait=wait + SLOW, **self._wanted)
            self._hold()
        return self

    async def _fetch(self, route: str, /, **given: Any) -> None:
        try:
            self._info = await AsyncPart(self._connection)._one(models.BoxInfo, route, **given)
        except BaseException:
            await self._hang_up()
            raise

    def _hold(self) -> None:
        self._is_ours = True
        if self.info.lease_seconds:
            leases.hold(self._connection.endpoint, self.id, self.info.lease_seconds)

    async def _hang_up(self) -> None:
        if self._client is None:
            await self._connection.aclose()

    async def __aenter__(self) -> Self:
        return await self._open()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not (self._is_ours and leases.holds(self._connection.endpoint, self.id)):
            await self._hang_up()
            return
        # Should deleting fail, the lease runs out. Nor may that hide what ended the block.
        leases.drop(self._connection.endpoint, self.id)
        with async_shielded(), contextlib.suppress(DeskboxError) if kind else contextlib.nullcontext():
            await self.delete()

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

    async def run(
        self,
        command: Command,
        *,
        stdin: AsyncContent | None = None,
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
        timeout: float | None = COMMAND_SECONDS,
        max_output: int = MAX_OUTPUT,
        **options: Unpack[CommandOptions],
    ) -> contextlib.AbstractAsyncContextManager[AsyncOutputStream]:
        """Runs a command within a `with` block, and gives its output as it comes. Leaving the block ends it."""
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
        """Starts a command in the background."""
        return await self.processes._spawn(command, stdin, keep_stdin_open, timeout, **options)

    @functools.cached_property
    def processes(self) -> AsyncProcesses:
        return AsyncProcesses(self._connection, box=self.id)

    @functools.cached_property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._connection, box=self.id)

    @functools.cached_property
    def code(self) -> AsyncCode:
        return AsyncCode(self._connection, box=self.id)

    @functools.cached_property
    def terminals(self) -> AsyncTerminals:
        return AsyncTerminals(self._connection, box=self.id)

    @functools.cached_property
    def browser(self) -> AsyncBrowser:
        return AsyncBrowser(self._connection, box=self.id)

    @functools.cached_property
    def desktop(self) -> AsyncDesktop:
        return AsyncDesktop(self._connection, box=self.id)

    @functools.cached_property
    def ports(self) -> AsyncPorts:
        return AsyncPorts(self._connection, box=self.id)

    @functools.cached_property
    def control(self) -> AsyncControl:
        return AsyncControl(self._connection, box=self.id)

    @functools.cached_property
    def network(self) -> AsyncNetwork:
        return AsyncNetwork(self._connection, box=self.id)

    @functools.cached_property
    def review(self) -> AsyncReview:
        return AsyncReview(self._connection, box=self.id)

    @functools.cached_property
    def timeline(self) -> AsyncTimeline:
        return AsyncTimeline(self._connection, box=self.id)

    @functools.cached_property
    def _routes(self) -> AsyncPart:
        return AsyncPart(self._connection, box=self.id)

    async def vscode(self) -> str:
        """Starts VS Code on the workspace, and returns a private link to it."""
        return (await self._routes._one(models.Address, "POST …/vscode", _wait=SLOW)).url

    async def inspect(self) -> models.BoxInfo:
        """The box as it is now, with its live usage."""
        return await self._update("GET …")

    async def status(self) -> models.Status:
        """Which services it can have, and which run."""
        return await self._routes._one(models.Status, "GET …/status")

    async def start(self) -> None:
        """Starts a stopped box, with the files that it had."""
        await self._update("POST …/start", _wait=SLOW)

    async def stop(self) -> None:
        """Ends its processes, with SIGTERM first, and keeps its files."""
        await self._update("POST …/stop")

    async def pause(self) -> None:
        """Freezes its processes."""
        await self._update("POST …/pause")

    async def resume(self) -> None:
        await self._update("POST …/resume")

    async def renew(self, lifetime_seconds: float) -> None:
        """Has the box expire this long from now."""
        await self._update("POST …/renew", lifetime_seconds=lifetime_seconds)

    async def keep(self) -> None:
        """Lets the box outlive its `with` block and this process. A lifetime that it has still holds."""
        await self._update("DELETE …/lease")
        leases.drop(self._connection.endpoint, self.id)

    async def delete(self) -> None:
        """Ends the box and deletes its files. It may be gone already."""
        try:
            with contextlib.suppress(BoxNotFoundError):
                await self._routes._json("DELETE …", _wait=SLOW)
        finally:
            await self._hang_up()
        leases.drop(self._connection.endpoint, self.id)
        self._info = self.info.model_copy(update={"state": "gone"})

    async def _update(self, route: str, /, **given: Any) -> models.BoxInfo:
        self._info = await self._routes._one(models.BoxInfo, route, **given)
        return self._info

    async def snapshot(self, name: str | None = None) -> models.SnapshotInfo:
        """Keeps the box's files as they are. The snapshot outlives the box."""
        return await self._routes._one(models.SnapshotInfo, "POST …/snapshots", name=name, _wait=SLOW)

    async def snapshots(self) -> list[models.SnapshotInfo]:
        """Oldest first."""
        return await self._routes._many(models.SnapshotInfo, "snapshots", "GET …/snapshots")

    async def rollback(self, snapshot: str | models.SnapshotInfo, *, keep_previous: bool = True) -> models.RolledBack:
        """Gives the box a snapshot's files, and restarts it. What it had becomes a snapshot too."""
        return await self._routes._one(
            models.RolledBack, "POST …/rollback", snapshot=_id(snapshot), keep=keep_previous, _wait=SLOW
        )

    async def diff(
        self,
        snapshot: str | models.SnapshotInfo | None = None,
        *paths: str,
        patch: bool = False,
        limit: int | None = None,
    ) -> models.Diff:
        """What has changed since a snapshot, or since the box was made: everywhere, or under `paths`."""
        return await self._routes._one(
            models.Diff, "GET …/diff", snapshot=_id(snapshot), path=paths, patch=patch, limit=limit, _wait=SLOW
        )

    async def fork(
        self,
        snapshot: str | models.SnapshotInfo | None = None,
        *,
        keep: bool = False,
        lifetime_seconds: float | None = None,
    ) -> Self:
        """A new box with this one's settings, and its files as they are now or at a snapshot."""
        return (await self.fork_many(1, snapshot, keep=keep, lifetime_seconds=lifetime_seconds))[0]

    async def fork_many(
        self,
        count: int,
        snapshot: str | models.SnapshotInfo | None = None,
        *,
        keep: bool = False,
        lifetime_seconds: float | None = None,
    ) -> list[Self]:
        """All of them, or none."""
        made = await self._routes._many(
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
        box._connection = self._connection if self._client else AsyncConnection(self._connection.endpoint, TIMEOUT)
        box._hold()
        return box


def _id(snapshot: str | models.SnapshotInfo | None) -> str | None:
    return snapshot.id if isinstance(snapshot, models.SnapshotInfo) else snapshot
