"""Keeping a box and the folders that it mounts in step, and telling the box's changes there from the person's."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, Protocol

from ...auth import calls
from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.tasks import BackgroundTasks
from ...guest.shared.requests import WRITERS
from ...projects.checkpoints.plan import IN_BACKGROUND
from ...projects.git import repositories
from ...projects.git.wrapper import Covered
from ...projects.histories import Histories
from ...projects.mounted import Listeners, MountedFolder, Owner, in_thread, state_folder
from ...runtimes import BoxConfig, Instance, Mount, Runtime
from ...runtimes.box_config import PROJECTS_FOLDER
from ...runtimes.mount_protection import identity_of
from ...state.records import BoxRecord
from ...state.spec import BoxSpec, MountSpec
from ...timeline.recorder import Timeline
from ..config import Defaults, runtime_mount
from ..guest_client import FAILURES, PROBE_TIMEOUT, Guest
from . import old_reviews
from .runs import Runs

# What a key or a click sets off starts a moment later, and until then the guest sees nothing running.
_INPUT_GRACE, _INPUT_LABEL = 1, "input"
_IDLE_CHECK_INTERVAL = 0.5
# Work in the background waits for more changes, the longer the more it last cost, so that a build keeps the cores.
_MIN_DELAY, _MAX_DELAY, _DELAY_PER_COST = 0.1, 3, 20
_CLOSE_WHEN_STOPPED_FOR = 60
_MAX_NOTICES_TOLD, _MAX_NOTICES = 10, 100


class FolderOwner(Protocol):
    record: BoxRecord
    defaults: Defaults
    timeline: Timeline
    tasks: BackgroundTasks

    @property
    def state(self) -> str: ...

    @property
    def instance(self) -> Instance | None: ...

    @property
    def guest(self) -> Guest | None: ...

    async def runtime(self) -> Runtime: ...


class BoxFolders:
    """A box is active from before a request that may change files, until nothing that it started is left running.

    What changes in that time is the box's work, and anything else is the person's. No method takes the box's lock.
    """

    def __init__(self, box: FolderOwner, histories: Histories, on_protected_change: Callable[[], None]) -> None:
        self.mounted: list[MountedFolder] = []
        """The box's project folders, as of the last `open` or `sync`."""
        self.histories = histories
        self._box, self._on_protected_change = box, on_protected_change
        self._opened_for: tuple[object, list[object]] | None = None
        self._open_lock, self._adopt_lock, self._wrap_lock = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self._is_active, self._grace_until, self._label = False, 0.0, ""
        self._may_follow_undo = True
        self._open_changes = self._begun_changes = 0
        self._follows_input = False
        """Whether the next checkpoint may hold what a key or a click did."""
        self._requests_under_way = self._ended_requests = self._waiting_callers = 0
        self._notices: dict[str, None] = {}
        self._wrapped_for: list[Covered] = []
        self._followers: dict[asyncio.Event, asyncio.Task[None]] = {}
        self._close_timer: asyncio.TimerHandle | None = None

    @functools.cached_property
    def runs(self) -> Runs:
        return Runs(self._box.record.id, self.state_folder / "runs.json", lambda: self.mounted)

    @property
    def is_active(self) -> bool:
        return self._is_active

    @property
    def state_folder(self) -> Path:
        return Home(self._box.defaults.settings.home).boxes / self._box.record.id / PROJECTS_FOLDER

    @property
    def _config(self) -> BoxConfig:
        return self._box.defaults.base_config(self._box.record)

    async def open(self) -> list[MountedFolder]:
        """Returns the project folders, each with what the runtime must mount for it."""
        if not (self._box.record.spec.mounts or self.mounted):
            return []
        if self._is_outdated():
            async with self._open_lock:
                if self._is_outdated():
                    opened_for = self._settings(), self._sources()
                    await self._box.tasks.run_shielded(self._reopen())
                    self._opened_for = opened_for
        self._close_if_left_stopped()
        return self.mounted

    def _settings(self) -> object:
        """Returns what the folders are opened with. Any other change, such as to a label, leaves them open."""
        record, spec = self._box.record, self._box.record.spec
        return record.name, record.template, spec.mounts, spec.workspace, spec.hide_paths, spec.share_paths

    def _sources(self) -> list[object]:
        """Returns for each mount the identity of its project folder, False if it is none, or None if it is gone."""
        spec = self._box.record.spec
        return [(found := identity_of(mount.source)) and _is_project(mount, spec) and found for mount in spec.mounts]

    def _is_outdated(self) -> bool:
        if self._opened_for is None or self._opened_for[0] != self._settings():
            return True
        return any(now not in (then, None) for then, now in zip(self._opened_for[1], self._sources(), strict=True))

    async def _reopen(self) -> None:
        box, config, loop = self._box, self._config, asyncio.get_running_loop()
        settings, spec = box.defaults.settings, box.record.spec
        hide, share = (*settings.hide_paths, *spec.hide_paths), (*settings.share_paths, *spec.share_paths)
        owner = Owner(config.id, config.name, config.folder, config.workspace, hide, share)
        takes_covers = (await box.runtime()).capabilities.review
        mounts = [runtime_mount(mount) for mount in spec.mounts if takes_covers and _is_project(mount, spec)]

        def on_change() -> None:
            loop.call_soon_threadsafe(self._wake_followers)

        def on_protected_change() -> None:
            loop.call_soon_threadsafe(self._on_protected_change)

        listeners = Listeners(on_change, on_protected_change, self._write_counters, self._cpu_counters)
        await self._close_folders()
        self.mounted = await in_thread(
            lambda: [MountedFolder(mount, owner, settings, self.histories, listeners) for mount in mounts]
        )
        self.set_running(box.state != "stopped")
        self._set_active(self._is_active or self._marker.exists())
        await self.adopt_old_reviews()

    async def adopt_old_reviews(self) -> None:
        """Takes over what an earlier release kept for review. Call it when the box has stopped or been restored."""
        if any(folder.mount.review for folder in self.mounted):
            async with self._adopt_lock:
                self.add_notices(await old_reviews.adopt(await self._box.runtime(), self._config, self.mounted))

    def set_running(self, is_running: bool) -> None:
        for folder in self.mounted:
            folder.protections.set_running(is_running)

    async def sync(self) -> None:
        """Brings git, the box's private copies and the checkpoints up to date."""
        await self.exchange()
        await self._checkpoint()

    async def exchange(self, *, with_git: bool = True) -> None:
        for folder in await self.open():
            self.add_notices(await folder.exchange(lambda: self._is_active, with_git=with_git))
        if self._wrapped_for != [folder.covered for folder in self.mounted]:
            await self._wrap_git()

    async def _wrap_git(self) -> None:
        async with self._wrap_lock:
            folders, wanted = self.mounted, [folder.covered for folder in self.mounted]
            for folder in folders:  # the box has the git settings of only one of them
                with contextlib.suppress(DeskboxError):  # on a full disk, git fails at protected files with a note
                    await in_thread(functools.partial(folder.wrap_git, functools.reduce(Covered.joined, wanted)))
            self._wrapped_for = wanted

    async def _checkpoint(self) -> None:
        """Opening the folders anew cancels a checkpoint that is under way, so it is then taken of the new ones."""
        follows_input, self._follows_input = self._follows_input, time.monotonic() < self._grace_until
        while True:
            async with self._open_lock:
                folders = self.mounted
            for folder in folders:
                label = self._label.removeprefix(IN_BACKGROUND) if self._waiting_callers else self._label
                if follows_input and label.startswith(IN_BACKGROUND):
                    label = _INPUT_LABEL
                try:
                    await folder.checkpoint(label if self._is_active else "")
                except DeskboxError:
                    if folders is self.mounted:
                        raise
            if folders is self.mounted:
                return

    async def forget(self, mount: Mount) -> None:
        """Deletes what the box kept for a mount that it no longer has."""
        await self.open()
        state = state_folder(self._config.folder, mount)
        await in_thread(lambda: repositories.release(state / "git"))
        await (await self._box.runtime()).remove_folder(state)

    async def forget_all(self) -> None:
        """Removes what a box that is being deleted has left in the person's repositories."""
        await self.end_run()
        await self.close()
        for state in self.state_folder.glob("*/git"):
            with contextlib.suppress(DeskboxError):  # deleting must work whatever became of the repository
                await in_thread(functools.partial(repositories.release, state))

    # Whose work a change is

    @contextlib.asynccontextmanager
    async def changing(
        self,
        label: str,
        only_reads: Callable[[], bool] = lambda: False,
        *,
        kind: Literal["work", "input", "undo"] = "work",
    ) -> AsyncIterator[None]:
        """Takes a checkpoint, runs a block that may change files, and then carries its results to the machine."""
        if not await self.open() or (not all(folder.has_checkpoint for folder in self.mounted) and only_reads()):
            yield
            return
        self._open_changes += 1
        self._begun_changes += 1
        try:
            await self._activate(label)
            if kind == "undo":
                self._may_follow_undo = True
            elif kind == "work" and self._may_follow_undo and not only_reads():
                await self._follow_undo()
            self._requests_under_way += 1
            try:
                yield
            finally:
                self._ended_requests += 1
                self._requests_under_way -= 1
        finally:
            self._open_changes -= 1
            await self._box.tasks.run_shielded(self.settle())

    async def _follow_undo(self) -> None:
        self._may_follow_undo = False
        for folder in self.mounted:
            if (history := folder.history) and not folder.is_gone:
                with contextlib.suppress(DeskboxError):  # on a full disk, the command may be the one that makes room
                    await folder.run(functools.partial(history.follow_undo, self._box.record.id))

    @contextlib.contextmanager
    def in_foreground(self) -> Iterator[None]:
        """Says that a caller follows a command to its end, so that its work is not labelled as a background one's."""
        self._waiting_callers += 1
        try:
            yield
        finally:
            self._waiting_callers -= 1

    async def before_input(self) -> None:
        """Like `changing`, for a key or a click, whose effect has no known end. An active box does not wait."""
        if await self.open():
            self._begun_changes += 1
            self._follows_input = True
            self._grace_until = time.monotonic() + _INPUT_GRACE
            await self.runs.before_request()
            if not self._is_active:
                await self._activate(_INPUT_LABEL)
                self._grace_until = time.monotonic() + _INPUT_GRACE

    async def _activate(self, label: str) -> None:
        try:
            await self.sync()
        except DeskboxError as error:
            if not (error.code == "disk_full" and (caller := calls.caller()) and caller.is_person):
                raise  # the change could not be undone. The owner's may be the one that makes room.
        await self.runs.before_request()
        self._label = label
        self._set_active(True)
        self._wake_followers()

    async def settle(self, *, has_input_ended: bool = False) -> None:
        """Call this when something has ended in the box. It carries that work's results to the machine."""
        if has_input_ended:
            self._grace_until = 0
        if self._is_active and self.mounted:
            # The guest is asked first, so that what it has done by then is in the checkpoint.
            begun = self._begun_changes
            is_idle = await self._is_idle()
            if await self._reporting(self.sync) and is_idle and begun == self._begun_changes:
                self._set_active(False)
            elif not self._requests_under_way:
                if begun == self._begun_changes and not self._open_changes and self._label != _INPUT_LABEL:
                    self._label = IN_BACKGROUND + self._label.removeprefix(IN_BACKGROUND)
                for folder in self.mounted:
                    await in_thread(folder.note_silence)

    def _write_counters(self) -> object:
        return self._counters(lambda instance: instance.write_counters())

    def _cpu_counters(self) -> object:
        return self._counters(lambda instance: instance.cpu_counters())

    def _counters(self, read: Callable[[Instance], object]) -> object:
        """Called in threads. The runtime does not count what the guest or the server writes for a request."""
        instance = self._box.instance
        counters = read(instance) if instance and self._is_active and not self._requests_under_way else None
        return None if counters is None or self._requests_under_way else (counters, self._ended_requests)

    async def _is_idle(self) -> bool:
        if self._open_changes or time.monotonic() < self._grace_until:
            return False
        if (guest := self._box.guest) is None or self._box.state == "paused":
            return True
        try:
            return (await (await guest.link()).ask(WRITERS(), PROBE_TIMEOUT)).get("running") is False
        except FAILURES:
            return False

    def _set_active(self, is_active: bool) -> None:
        for folder in self.mounted:
            folder.set_active(is_active, self._label)
        self.runs.set_active(is_active)
        if is_active != self._is_active:
            self._is_active = is_active
            with contextlib.suppress(OSError):  # the next server then takes the box's last changes for the person's
                self._marker.touch() if is_active else self._marker.unlink()

    @property
    def _marker(self) -> Path:
        """The file that tells the next server that the box was active."""
        return self.state_folder / "active"

    # While the box runs

    def follow(self) -> None:
        """Starts to carry changes and take checkpoints in the background, the first one at once."""
        if self.mounted and not self._followers:
            # Each has a task of its own, as a checkpoint can take long, and git's state must cross meanwhile.
            for work in (self._exchange_and_protect, self._checkpoint_or_settle):
                changed = asyncio.Event()
                self._followers[changed] = self._box.tasks.spawn(self._follow(changed, work), is_long=True)

    async def _follow(self, changed: asyncio.Event, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            changed.clear()
            began = time.monotonic()
            await self._reporting(work)
            delay = min(max(_MIN_DELAY, _DELAY_PER_COST * (time.monotonic() - began)), _MAX_DELAY)
            if not self._is_active:
                await changed.wait()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _IDLE_CHECK_INTERVAL)
            await asyncio.sleep(delay)

    async def _exchange_and_protect(self) -> None:
        """Git's state can call for new covers, and where there is no inotify nothing else asks for them."""
        await self.exchange()
        self._on_protected_change()

    async def _checkpoint_or_settle(self) -> None:
        await (self.settle() if self._is_active else self._checkpoint())

    def _wake_followers(self) -> None:
        for changed in self._followers:
            changed.set()

    def _stop_following(self) -> None:
        while self._followers:
            self._followers.popitem()[1].cancel()

    async def _reporting(self, work: Callable[[], Awaitable[None]]) -> bool:
        """Runs work whose failure must not fail a request that has been done. Returns whether it succeeded."""
        try:
            await work()
        except DeskboxError as error:
            self.add_notices([f"The mounted folder could not be brought up to date. {error}"])
            return False
        return True

    async def stopped(self) -> None:
        """Carries the last of a stopped box's work to the machine."""
        self._stop_following()
        await self.end_run()
        await self.settle(has_input_ended=True)
        self.set_running(False)
        await self._reporting(self.adopt_old_reviews)
        self._close_if_left_stopped()

    async def end_run(self) -> None:
        """Records what a box that is not running did to repositories, if a crash or its stop has left that to do."""

        async def end() -> None:
            for folder in await self.open():
                self.add_notices(await folder.end_run(by_box=self._is_active))

        if self.histories.origins.has_running(self.state_folder):
            await self._reporting(end)

    def _close_if_left_stopped(self) -> None:
        if self._close_timer:
            self._close_timer.cancel()
            self._close_timer = None
        if self._box.state == "stopped" and self.mounted:

            def close() -> None:
                if self._box.state == "stopped":
                    self._box.tasks.spawn(self.close())

            self._close_timer = asyncio.get_running_loop().call_later(_CLOSE_WHEN_STOPPED_FOR, close)

    async def close(self) -> None:
        self._stop_following()
        async with self._open_lock:
            self._opened_for = None
            await self._close_folders()
        self._close_if_left_stopped()

    async def _close_folders(self) -> None:
        closing, self.mounted, self._wrapped_for = self.mounted, [], []
        for folder in closing:
            await in_thread(folder.close)

    # What the agent and the person are told

    def add_notices(self, notices: Sequence[str]) -> None:
        for notice in notices:
            if notice not in self._notices and len(self._notices) < _MAX_NOTICES:
                self._notices[notice] = None
                self._box.timeline.record(self._box.record, None, "project", notice=notice)

    def take_notices(self, output: bytes = b"") -> list[str]:
        """Returns what has happened to the folders since the last call, and what explains a command's output."""
        notices, self._notices = list(self._notices), {}
        if (more := len(notices) - _MAX_NOTICES_TOLD) > 0:
            notices[_MAX_NOTICES_TOLD:] = [f"The box's timeline has {more} more of these notes."]
        repositories = (each.repositories for each in self.mounted if each.repositories)
        return [
            *notices,
            *(text for each in repositories for text in each.take_current_notices()),
            *self.explain(output),
        ]

    async def note_after_input(self, output: str) -> str:
        """Like `take_notices`, for work that `changing` did not wrap."""
        await self._reporting(self.exchange)
        return " ".join(self.take_notices(output.encode(errors="replace")))

    def explain(self, output: bytes) -> list[str]:
        return list(dict.fromkeys(text for each in self.mounted for text in each.protections.explain(output)))


def _is_project(mount: MountSpec, spec: BoxSpec) -> bool:
    """Any other read-only mount, such as of a key, is there to be read as it is."""
    if not os.path.isdir(mount.source) or os.path.islink(mount.source):
        return False
    return not mount.read_only or mount.target == spec.workspace or os.path.lexists(f"{mount.source}/.git")
