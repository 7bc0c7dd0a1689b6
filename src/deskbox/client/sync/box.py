# Generated from ../aio/box.py by scripts/generate_sdk.py. Do not edit.
"""A box: its life cycle, commands and snapshots, and the way to its other features."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, Self, TypeVar, Unpack

from ...base.errors import DeskboxError
from .. import leases, models
from ..encoding import Command, command_fields, id_of
from ..endpoint import Endpoint
from ..exceptions import BoxNotFoundError, InvalidRequestError
from ..options import AnyPath, BoxOptions, CommandOptions, Mount
from ..primitives import Content, Creatable, notify, shielded
from ..results import MAX_OUTPUT_BYTES, CommandResult
from .browser import Browser
from .code import Code
from .connection import Connection
from .control import Control
from .desktop import Desktop
from .files import Files
from .network import Network
from .ports import Ports
from .resource import SLOW_CALL_TIMEOUT, BaseClient, Resource
from .review import Review
from .runs import Branches, Runs
from .shell import COMMAND_TIMEOUT, OutputStream, Process, Processes
from .terminal import Terminals
from .timeline import Timeline

LEASE_SECONDS = 60
CAPACITY_TIMEOUT = 600

_Snapshot = str | models.SnapshotInfo
_Resource = TypeVar("_Resource", bound=Resource)


def _feature(resource: type[_Resource]) -> functools.cached_property[_Resource]:
    """Returns a box's property for one group of methods. It is lazy, as a box has no id until it is created."""

    def get(box: "Box") -> _Resource:
        return resource(box._connection, box=box.id)

    get.__annotations__["return"], get.__doc__ = resource, resource.__doc__  # for help() and introspection
    return functools.cached_property(get)


class Box(Creatable):
    """An isolated computer. It is deleted when its `with` block or this process ends, unless it is kept.

    with deskbox.Box() as box:
        result = box.run("pytest")
    """

    processes = _feature(Processes)
    files = _feature(Files)
    code = _feature(Code)
    terminals = _feature(Terminals)
    browser = _feature(Browser)
    desktop = _feature(Desktop)
    ports = _feature(Ports)
    control = _feature(Control)
    network = _feature(Network)
    review = _feature(Review)
    runs = _feature(Runs)
    branches = _feature(Branches)
    timeline = _feature(Timeline)
    _routes = _feature(Resource)

    def __init__(
        self,
        image: str | None = None,
        *,
        client: BaseClient | None = None,
        wait: float = CAPACITY_TIMEOUT,
        keep: bool = False,
        lease_seconds: float = LEASE_SECONDS,
        **options: Unpack[BoxOptions],
    ) -> None:
        """Creates a box. If the server is full, it waits in a queue for up to `wait` seconds.

        Unless `keep` is set, the server suspends the box once this process has been silent for `lease_seconds`, and
        deletes it if the process does not come back. Without `client`, the box connects as a client with no
        arguments would.
        """
        self._init_connection(client)
        self._spec = {"image": image, "lease_seconds": None if keep else lease_seconds, **options}
        self._capacity_timeout = wait
        self._after_init()

    @classmethod
    def connect(cls, box: str, *, client: BaseClient | None = None) -> Self:
        """Returns the existing box with this id or name. It is not deleted automatically."""
        existing = cls.__new__(cls)
        existing._init_connection(client)
        existing._fetch("GET …", box=box)
        return existing

    def _init_connection(self, client: BaseClient | None, endpoint: Endpoint | None = None) -> None:
        self._client = client
        self._connection = client._connection if client else Connection(endpoint or Endpoint())
        self._info: models.BoxInfo | None = None
        self._is_owned = False

    def _create(self) -> Self:
        if self._info is None:
            wait = self._capacity_timeout
            self._fetch("POST /v1/boxes", _query={"wait": wait}, _wait=wait + SLOW_CALL_TIMEOUT, **self._spec)
            self._take_ownership()
        return self

    def _fetch(self, route: str, /, **params: Any) -> None:
        try:
            self._info = Resource(self._connection)._model(models.BoxInfo, route, **params)
        except BaseException:
            self._disconnect()
            raise

    def _take_ownership(self) -> None:
        self._is_owned = True
        if self.info.lease_seconds:
            leases.hold(self._connection.endpoint, self.id, self.info.lease_seconds)

    def _disconnect(self) -> None:
        """Closes the box's connections, unless they belong to a client."""
        if self._client is None:
            self._connection.close()

    def __enter__(self) -> Self:
        return self._create()

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if not (self._is_owned and leases.holds(self._connection.endpoint, self.id)):
            self._disconnect()
            return
        # If deleting fails, the lease runs out instead. That failure must not hide the exception that ended the block.
        leases.drop(self._connection.endpoint, self.id)
        with shielded(), contextlib.suppress(DeskboxError) if exception_type else contextlib.nullcontext():
            self.delete()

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

    def run(
        self,
        command: Command,
        *,
        stdin: Content | None = None,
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
        timeout: float | None = COMMAND_TIMEOUT,
        max_output: int = MAX_OUTPUT_BYTES,
        **options: Unpack[CommandOptions],
    ) -> contextlib.AbstractContextManager[OutputStream]:
        """Runs a command within a `with` block, and yields its output as it comes. Leaving the block terminates it."""
        fields = command_fields(command, stdin, keep_stdin_open, timeout, options)
        return self.processes._stream(fields, stdin, keep_stdin_open, max_output)

    def spawn(
        self,
        command: Command,
        *,
        stdin: Content | None = None,
        keep_stdin_open: bool = False,
        timeout: float | None = None,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command in the background, and returns its process."""
        fields = command_fields(command, stdin, keep_stdin_open, timeout, options)
        return self.processes._spawn(fields, stdin, keep_stdin_open)

    def vscode(self) -> str:
        """Starts VS Code on the workspace, and returns a private link to it."""
        return self._routes._field(str, "url", "POST …/vscode", _wait=SLOW_CALL_TIMEOUT)

    def inspect(self) -> models.BoxInfo:
        """Fetches the box's current details, with its live usage."""
        return self._update("GET …")

    def status(self) -> models.Status:
        """Returns which services the box can have, and which are running."""
        return self._routes._model(models.Status, "GET …/status")

    def start(self) -> None:
        """Starts a stopped box, with the files that it had."""
        self._update("POST …/start", _wait=SLOW_CALL_TIMEOUT)

    def stop(self) -> None:
        """Terminates the box's processes, with SIGTERM first, and keeps its files."""
        self._update("POST …/stop")

    def pause(self) -> None:
        """Freezes the box's processes."""
        self._update("POST …/pause")

    def resume(self) -> None:
        self._update("POST …/resume")

    def renew(self, lifetime_seconds: float) -> None:
        """Makes the box expire `lifetime_seconds` from now."""
        self._update("POST …/renew", lifetime_seconds=lifetime_seconds)

    def share(self, shared: bool = True) -> None:
        """Lets every agent token use the box, or with False closes it to them again. Owner only."""
        self._update("PATCH …", shared=shared)

    def mount(
        self,
        source: AnyPath,
        target: str | None = None,
        *,
        read_only: bool = False,
        review: bool = False,
        workspace: bool = False,
    ) -> models.MountsChanged:
        """Mounts a folder or file of the server's host, and with `workspace` works there. Owner only.

        The box keeps its files, and restarts if it is running.
        """
        at = target or os.fspath(source)
        mount = Mount(source=source, target=at, read_only=read_only, review=review)
        return self._change_mounts(add=[mount], workspace=at if workspace else None)

    def unmount(self, target: AnyPath, *, discard: bool = False) -> models.MountsChanged:
        """Removes a mount, as `mount` adds one. If changes wait for review in it, that needs `discard`."""
        return self._change_mounts(remove=[target], discard=discard)

    def _change_mounts(self, **fields: Any) -> models.MountsChanged:
        result = self._routes._model(models.MountsChanged, "PATCH …/mounts", _wait=SLOW_CALL_TIMEOUT, **fields)
        self._info = result.box
        return result

    def protected_paths(self) -> models.ProtectedPaths:
        """Lists the paths of the mounted folders that the box does not get as they are. Owner only."""
        return self._routes._model(models.ProtectedPaths, "GET …/paths", _wait=SLOW_CALL_TIMEOUT)

    def hide(self, *patterns: str) -> models.PathsChanged:
        """Shows the box these paths empty. They are written as in .gitignore. A running box restarts. Owner only."""
        return self._change_paths(hide=list(patterns))

    def unhide(self, *patterns: str) -> models.PathsChanged:
        """Takes back `hide`, or else gives the box these protected paths as they are. A running box restarts."""
        return self._change_paths(unhide=list(patterns))

    def _change_paths(self, **fields: Any) -> models.PathsChanged:
        return self._routes._model(models.PathsChanged, "PATCH …/paths", _wait=SLOW_CALL_TIMEOUT, **fields)

    def set_containers(self, enabled: bool = True) -> None:
        """Lets the box run Docker and other sandboxes, or stops that. It restarts if it is running. Owner only."""
        self._info = self._routes._model(models.BoxInfo, "PUT …/containers", _wait=SLOW_CALL_TIMEOUT, enabled=enabled)

    def enable_inside_mcp(self) -> str:
        """Gives an agent in the box its browser and desktop, and returns the MCP server's path there. Owner only."""
        return self._routes._field(str, "command", "PUT …/inside-mcp", _wait=SLOW_CALL_TIMEOUT)

    def disable_inside_mcp(self) -> None:
        """Takes those tools away again, and ends the preview links that they made. Owner only."""
        self._routes._json("DELETE …/inside-mcp")

    def keep(self) -> None:
        """Lets the box outlive its `with` block and this process. Its lifetime, if it has one, still applies."""
        self._update("DELETE …/lease")
        leases.drop(self._connection.endpoint, self.id)

    def delete(self, *, discard: bool = False) -> None:
        """Deletes the box and its files. It is no error if the box is gone already.

        Changes that were not applied raise ConflictError, unless you `discard` them. A leased box's go to a snapshot.
        """
        try:
            with contextlib.suppress(BoxNotFoundError):
                self._routes._json("DELETE …", discard=discard or None, _wait=SLOW_CALL_TIMEOUT)
        finally:
            self._disconnect()
        leases.drop(self._connection.endpoint, self.id)
        self._info = self.info.model_copy(update={"state": "gone"})

    def _update(self, route: str, /, **params: Any) -> models.BoxInfo:
        self._info = self._routes._model(models.BoxInfo, route, **params)
        return self._info

    def snapshot(self, name: str | None = None) -> models.SnapshotInfo:
        """Saves the box's files as they are now. The snapshot outlives the box."""
        return self._routes._model(models.SnapshotInfo, "POST …/snapshots", name=name, _wait=SLOW_CALL_TIMEOUT)

    def snapshots(self) -> list[models.SnapshotInfo]:
        """Lists the box's snapshots, oldest first."""
        return self._routes._models(models.SnapshotInfo, "snapshots", "GET …/snapshots")

    def rollback(self, snapshot: _Snapshot, *, keep_previous: bool = True) -> models.RolledBack:
        """Restores a snapshot's files, and restarts the box. `keep_previous` first snapshots the current files."""
        route = "POST …/rollback"
        return self._routes._model(
            models.RolledBack, route, snapshot=id_of(snapshot), keep=keep_previous, _wait=SLOW_CALL_TIMEOUT
        )

    def checkpoints(
        self, folder: str | None = None, *, limit: int | None = None, before: int | None = None
    ) -> models.Checkpoints:
        """Lists the latest checkpoints of a mounted folder, by default the workspace, oldest first."""
        route = "GET …/checkpoints"
        return self._routes._model(
            models.Checkpoints, route, folder=folder, limit=limit, before=before, _wait=SLOW_CALL_TIMEOUT
        )

    def undo(
        self,
        *paths: str,
        to: int | None = None,
        folder: str | None = None,
        everything: bool = False,
        dry_run: bool = False,
        seen: int | None = None,
        limit: int | None = None,
    ) -> models.Undo:
        """Takes back the box's last run in a mounted folder, or its changes since the checkpoint `to`.

        Other people's changes stay, unless the owner asks for `everything`. To do no more than a `dry_run` showed,
        pass its `checkpoint` as `seen`.
        """
        return self._routes._model(
            models.Undo,
            "POST …/undo",
            paths=paths,
            to=to,
            folder=folder,
            everything=everything,
            dry_run=dry_run,
            seen=seen,
            limit=limit,
            _wait=SLOW_CALL_TIMEOUT,
        )

    def diff(
        self,
        snapshot: _Snapshot | None = None,
        *paths: str,
        patch: bool = False,
        limit: int | None = None,
        cursor: str | None = None,
        since: int | str | None = None,
        relative_to: str | None = None,
    ) -> models.Diff:
        """Returns the changes since a snapshot, or since the box was created: everywhere, or under `paths`.

        If there are more, the result has a `cursor` for the next page. `since` is a checkpoint or `"last_run"`, and
        compares only the mounted folders. Patches name their files from the host's folder `relative_to`.
        """
        return self._routes._model(
            models.Diff,
            "GET …/diff",
            snapshot=id_of(snapshot),
            path=paths,
            patch=patch,
            limit=limit,
            cursor=cursor,
            since=None if since is None else str(since),
            relative_to=relative_to,
            _wait=SLOW_CALL_TIMEOUT,
        )

    def fork(
        self, snapshot: _Snapshot | None = None, *, keep: bool = False, lifetime_seconds: float | None = None
    ) -> Self:
        """Creates a box with this one's settings, and with its files as they are now or at a snapshot."""
        return (self.fork_many(1, snapshot, keep=keep, lifetime_seconds=lifetime_seconds))[0]

    def fork_many(
        self,
        count: int,
        snapshot: _Snapshot | None = None,
        *,
        keep: bool = False,
        lifetime_seconds: float | None = None,
    ) -> list[Self]:
        """Creates `count` forks, as `fork` does. If one fails, none is left."""
        forks = self._routes._models(
            models.BoxInfo,
            "boxes",
            "POST …/fork",
            count=count,
            snapshot=id_of(snapshot),
            lifetime_seconds=lifetime_seconds,
            lease_seconds=None if keep else self.info.lease_seconds or LEASE_SECONDS,
            _wait=SLOW_CALL_TIMEOUT,
        )
        return [self._wrap_fork(info) for info in forks]

    def _wrap_fork(self, info: models.BoxInfo) -> Self:
        box = type(self).__new__(type(self))
        box._init_connection(self._client, self._connection.endpoint)
        box._info = info
        box._take_ownership()
        return box
