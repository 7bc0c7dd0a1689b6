"""One folder that one box mounts: its checkpoints, its repositories, and the copies that the box gets of it."""

import asyncio
import contextlib
import dataclasses
import glob
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..base.state_file import disk_errors
from ..runtimes import Cover, Mount, mount_protection
from ..runtimes.box_config import PROJECTS_FOLDER
from .authorship import Alibi, Counters, Silence, counts_writes
from .changes import GitChange
from .checkpoints.history import History
from .files.folder import Folder, is_under, parents
from .git import wrapper
from .git.layout import GitLayout
from .git.personal import SystemSettings
from .git.placeholders import OwnRepositories
from .git.repositories import Repositories
from .histories import Histories, SharedHistory, key_of
from .private.checked_out import follow_index
from .private.copy import PrivateCopy
from .private.held_back import HeldBack
from .protection.protections import Protections

_Result = TypeVar("_Result")

# A first checkpoint or copy takes long, and must not hold up the threads that the rest of the server uses.
_THREADS = ThreadPoolExecutor(64, "project")


class Owner(NamedTuple):
    """What a mounted folder needs to know of its box."""

    id: str
    name: str
    folder: Path
    workspace: str | None
    hide_paths: Sequence[str]
    share_paths: Sequence[str]


class Listeners(NamedTuple):
    """They are called from any thread."""

    on_change: Callable[[], None]
    on_protected_change: Callable[[], None]
    write_counters: Counters
    cpu_counters: Counters


def state_name(mount: Mount) -> str:
    mode = "review" if mount.review else "read-only" if mount.read_only else "live"
    return f"{mode}-{key_of(mount.source, mount.target)}"


def state_folder(box_folder: Path, mount: Mount) -> Path:
    return box_folder / PROJECTS_FOLDER / state_name(mount)


async def in_thread(work: Callable[[], _Result]) -> _Result:
    def translated() -> _Result:
        try:
            with disk_errors():
                return work()
        except OSError as error:
            problem = f"Cannot work on a mounted folder: {error.strerror} ({error.filename or 'no path'})."
            raise DeskboxError("file_error", f"{problem} Check its permissions and its disk.") from error

    return await asyncio.get_running_loop().run_in_executor(_THREADS, translated)


class MountedFolder:
    """Its coroutines may overlap. The other methods block, and are for threads."""

    def __init__(
        self,
        mount: Mount,
        box: Owner,
        settings: Settings,
        histories: Histories,
        listeners: Listeners,
        *,
        has_own_git: bool = True,
    ) -> None:
        self.mount, self.identity = mount, mount_protection.identity_of(mount.source)
        self._box, self._settings, self._histories, self._listeners = box, settings, histories, listeners
        self.state = state = state_folder(box.folder, mount)
        for name in ("protections", "copy", "git"):
            (state / name).mkdir(parents=True, exist_ok=True)
        own_secrets = mount_protection.secrets_in(Path(mount.source), settings)
        self.protections = Protections(
            mount.source,
            state / "protections",
            listeners.on_protected_change,
            hide=[*box.hide_paths, *(f"/{glob.escape(path)}" for path in own_secrets)],
            share=box.share_paths,
            is_live=mount.writes_through,
            writable_git=settings.writable_git,
            target=mount.target,
            origins=histories.origins,
        )
        on_change, follows = listeners.on_change, not mount.detached
        self.copy = PrivateCopy(
            mount.source, state / "copy", on_change, self.protections, is_whole=mount.review, follows=follows
        )
        self._held_back = HeldBack(self.copy)
        self._git_settings = SystemSettings(mount, state / "git-settings", carries_over=settings.carry_over)
        self._own_repositories = OwnRepositories(mount.source)
        self.repositories: Repositories | None = None
        if has_own_git and not (settings.writable_git and mount.writes_through):
            self.repositories = Repositories(
                mount,
                state / "git",
                on_change,
                box=box.name,
                work_tree=str(self.copy.root) if mount.review else mount.source,
                follows=follows,
                history_days=settings.history_days,
            )
            self.protections.find_stores_with(self.repositories.stores_at)
        self._on_history_change = lambda: on_change()  # an object of its own, as two mounts may have one source
        self.checkpointed = str(self.copy.root) if mount.branch else mount.source
        """The folder of which checkpoints are taken."""
        is_tracked = (mount.writes_through or mount.branch) and settings.checkpoints_mb
        self._shared = histories.acquire(self.checkpointed, self._on_history_change) if is_tracked else None
        counters = listeners.write_counters if mount.writes_through and counts_writes(mount.source) else lambda: None
        self._protection_silence = Silence(counters)
        self._alibi = Alibi(
            Silence(counters), Silence(listeners.cpu_counters if mount.writes_through else lambda: None)
        )
        self.mounts: list[Mount] = []
        """What the runtime must mount for this folder, as of the last `exchange`."""
        self.covered = wrapper.Covered()
        """As of the last `exchange`."""
        self._git: GitLayout | None = None
        self._dot_gits: Sequence[str] | None = None
        self._above: MountedFolder | None = None
        self._carried: list[GitChange] = []
        self._lock = threading.RLock()
        self._exchanges = self._checkpoints = 0
        """How many of each are under way. Their watches are empty by then, but their work is not done."""

    @property
    def is_gone(self) -> bool:
        return mount_protection.identity_of(self.mount.source) != self.identity

    @property
    def history(self) -> History | None:
        return self._shared.history if self._shared else None

    @property
    def has_real_git(self) -> bool:
        return self.repositories is None and bool(self.protections.dot_gits)

    @property
    def hidden(self) -> list[str]:
        """The paths of which the box must learn nothing, not even the names in them."""
        return [path for path, kind in self.protections.guarded.items() if kind == "hidden"]

    @property
    def held_back_at(self) -> float:
        """When a live box last wrote a change to a protected path."""
        return self._held_back.changed_at

    @property
    def has_checkpoint(self) -> bool:
        return self._shared is None or self._shared.has_checkpoint

    def set_active(self, is_active: bool, label: str = "") -> None:
        """Says whether changes from now on count as the box's work, and under which label."""
        self.protections.set_active(is_active)
        if self._shared and is_active:
            self._shared.active_boxes[self._box.id] = self._alibi
            self._shared.labels[self._box.id] = label
        elif self._shared:
            self._shared.active_boxes.pop(self._box.id, None)
            self._shared.labels.pop(self._box.id, None)

    def note_silence(self) -> None:
        """Takes note of what the active box has done so far, so that a later change can be told from its work."""
        with self._lock:
            self._protection_silence.skip(lambda: self.protections.has_changes)
        if shared := self._shared:
            with shared.lock:
                for silence in self._alibi:
                    silence.skip(lambda: shared.history.has_changes)

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """Calls `work` in a thread, while nothing else uses this folder's objects."""

        def locked() -> _Result:
            with self._shared.lock if self._shared else contextlib.nullcontext(), self._lock:
                return work()

        return await in_thread(locked)

    async def run_with_history(self, work: Callable[[SharedHistory | None], _Result]) -> _Result:
        """Like `run`. A folder under review has its checkpoints open only for this long, and takes none by itself."""

        def locked() -> _Result:
            borrowed = self._histories.borrowed(self.checkpointed)
            with borrowed if self._settings.checkpoints_mb else contextlib.nullcontext() as shared, self._lock:
                return work(shared)

        return await in_thread(locked)

    @property
    def _has_news(self) -> bool:
        return self.mount.writes_through and self.copy.has_news

    @property
    def needs_exchange(self) -> bool:
        if (
            self._exchanges
            or not self.mounts
            or self.protections.has_changes
            or self.copy.has_changes
            or self._has_news
        ):
            return True
        parts = (self.repositories, self._git_settings, self._own_repositories)
        return any(part and part.has_changes for part in parts) or bool(self._above and self._above.needs_exchange)

    async def exchange(self, by_box: Callable[[], bool], *, with_git: bool = True) -> list[str]:
        """Carries git's state both ways, and the person's changes to the box's copies. Returns the notices."""
        if not self.needs_exchange or self.is_gone:
            return []
        self._exchanges += 1
        try:
            return await in_thread(lambda: self._exchange(by_box, with_git))
        finally:
            self._exchanges -= 1

    async def end_run(self, *, by_box: bool) -> list[str]:
        """Leaves the repositories that a stopped box could write harmless, and known as such. Returns the notices."""

        def end() -> list[str]:
            with self._lock:
                return self.protections.end_run(by_box=by_box, is_gone=self.is_gone)

        return await in_thread(end)

    @property
    def needs_checkpoint(self) -> bool:
        if self._shared is None:
            return False
        return bool(self._checkpoints or self._carried or not self.has_checkpoint or self._shared.history.has_changes)

    async def checkpoint(self, label: str = "") -> None:
        if self.needs_checkpoint and not self.is_gone:
            self._checkpoints += 1
            try:
                await in_thread(lambda: self._checkpoint(label))
            finally:
                self._checkpoints -= 1

    def _checkpoint(self, label: str = "", *, verify: bool = False) -> int:
        assert self._shared is not None
        with self._shared.lock:
            number = self._shared.checkpoint(label, verify=verify)
            if count := len(self._carried):
                self._shared.history.record_git(self._box.id, self._carried[:count])
                del self._carried[:count]
                number = self._shared.checkpoint(label)
            return number

    def _exchange(self, by_box: Callable[[], bool], with_git: bool) -> list[str]:
        with self._lock:
            notices, is_first = [], not self.mounts
            if is_first or self.protections.has_changes:
                self._protection_silence.begin()
                notices += self.protections.update(by_box=by_box() and not self._protection_silence.holds())
            is_due, can_wait = self.copy.has_changes, with_git or not (is_first or self.copy.has_new_guards)
            waits_for_git = is_due and can_wait and self._can_sync_git_first()
            if (is_first or is_due) and not waits_for_git:
                self.copy.refresh()
            if self.mount.writes_through and (is_first or self.copy.has_news):
                notices += self._held_back.notices()
            if self.repositories:
                if self._dot_gits != list(self.protections.dot_gits):
                    self._prepare_git(self.repositories)
                notices += self._above._exchange(lambda: False, with_git=False) if self._above else ()
                self.repositories.conceal([*self._concealed(), *(self._above._concealed() if self._above else ())])
                if with_git and waits_for_git and not self.mount.branch:
                    self.repositories.wait_for_checkout()
                if with_git and (is_first or self.repositories.has_changes):
                    result = self.repositories.sync()
                    notices += result.notices
                    self._carried += result.carried if self._shared else ()
                    if self.mount.writes_through:
                        follow_index(
                            self.copy, self.mount.source, self.protections.guarded, result.incoming, by="person"
                        )
                    if result.layout_changed:
                        self._prepare_git(self.repositories)
                    self.copy.withhold(self.repositories.withheld())
                    self.copy.unstash(self.repositories.take_unstashed())
                # What the person has written only since may be part of a checkout, and waits for the next exchange.
                if with_git and (waits_for_git or self.copy.has_stale_withheld):
                    self.copy.refresh()
            if self._above:
                notices += self._above._exchange(lambda: False, with_git=False)
            self._git_settings.ignore_too([os.path.relpath(path, self.mount.source) for path in self._concealed()])
            self._git_settings.update()
            if self.mount.writes_through:
                notices += self._own_repositories.notices(self.protections.secrets, self.protections.dot_gits)
                self.covered = self._covered()
            self.mounts = list(self._layout())
            return notices

    def _can_sync_git_first(self) -> bool:
        """Git says which of the person's changes stay out of a copy under review, but needs its mount points there."""
        needed = (self.copy.root / path for path in ("", *self.protections.dot_gits))
        return self.mount.review and self.repositories is not None and all(map(os.path.lexists, needed))

    def _covered(self) -> wrapper.Covered:
        source, target, kinds, git = self.mount.source, self.mount.target, self.protections.guarded, self._git
        guarded = sorted(kinds, key=lambda path: (kinds[path] != "run_unasked", path))
        is_tracked = self.repositories.tracks if self.repositories else os.path.isfile  # with the real .git, it may be
        git_dirs = [f"{target}/{path}" for path in self.protections.dot_gits]
        git_dirs += [each.target for each in git.mounts if not each.read_only] if git else ()
        git_dirs += [f"{git.above.target}/.git"] if git and git.above else ()
        return wrapper.Covered(
            tuple(f"{target}/{path}" for path in guarded),
            tuple(f"{folder}/info/exclude" for folder in git_dirs),
            any(is_tracked(f"{source}/{path}") for path in guarded),
        )

    def wrap_git(self, covered: wrapper.Covered) -> None:
        wrapper.install(Path(self._git_settings.mount.source), covered)

    def _concealed(self) -> list[str]:
        """Returns the machine's paths for which the box has placeholders, or nothing."""
        return [f"{self.mount.source}/{path}" for path in {*self.protections.secrets, *self.hidden}]

    def _prepare_git(self, repositories: Repositories) -> None:
        dot_gits = list(self.protections.dot_gits)
        look_above = self.mount.target == self._box.workspace
        self._git = repositories.prepare(dot_gits, look_above=look_above, is_persons=self.protections.is_persons)
        self._dot_gits, above = dot_gits, self._git.above
        if self._above and not (above and above.source == self._above.mount.source):
            self._above.close()
            self._above = None
        if above and not self._above:
            arguments = self._box, self._settings, self._histories, self._listeners
            self._above = MountedFolder(dataclasses.replace(above, covers=()), *arguments, has_own_git=False)

    def _layout(self) -> Iterator[Mount]:
        mount, git, guarded = self.mount, self._git, self.protections.guarded
        covers, pinned = [*(git.covers if git else ())], [*(git.pinned if git else ())]
        if not mount.review:
            outermost = (path for path in guarded if not any(parent in guarded for parent in parents(path)))
            covers += [
                Cover(path=path, source=f"{self.copy.root}/{path}", read_only=mount.read_only) for path in outermost
            ]
            covers += self.protections.covers
            pinned += self.protections.pinned
        source = str(self.copy.root) if mount.review else mount.source
        pins = () if mount.read_only else tuple(sorted(set(pinned)))
        yield Mount(source=source, target=mount.target, read_only=mount.read_only, covers=_ordered(covers), pinned=pins)
        yield from (*(git.mounts if git else ()), *self.protections.mounts, self._git_settings.mount)
        if git and git.above and self._above:
            yield self._above._around(mount, git.above)

    def _around(self, subfolder: Mount, top: Mount) -> Mount:
        """Returns the view of the repository around a subfolder, without its secrets and its other repositories."""
        (empty := self.state / "empty").mkdir(exist_ok=True)
        covers = [*top.covers, *self.mounts[0].covers]
        taken = [cover.path for cover in covers]
        clones = (path for path in self.protections.dot_gits if os.path.isdir(f"{top.source}/{path}"))
        covers += [Cover(path=path, source=str(empty), read_only=True) for path in clones if not is_under(path, taken)]
        inner = os.path.relpath(subfolder.source, top.source)
        return dataclasses.replace(top, covers=_ordered([each for each in covers if not is_under(each.path, [inner])]))

    def save(self, snapshot_id: str, target: Path, previous: Path | None, *, verify: bool) -> int:
        """Saves the folder's state for a snapshot, and returns the bytes that this added. Call it through `run`."""
        if self._shared:
            self._shared.history.pin(snapshot_id, self._checkpoint(verify=verify))
        target.mkdir(parents=True)
        size = self.copy.save(target / "files", previous and previous / "files")
        return size + (self.repositories.save(target / "git") if self.repositories and self.mount.review else 0)

    def restore(self, saved: Path | None) -> list[str]:
        """Makes the pending changes those that `save` wrote, and returns those that stay. Call it through `run`."""
        staying = self.copy.restore(saved and saved / "files")
        if self.repositories and self.mount.review:
            if saved and (saved / "git").exists():
                self.repositories.restore(saved / "git")
            else:
                self.repositories.discard(self.repositories.pending())
        return staying

    def rewind_copy(self, snapshot_id: str) -> None:
        """Makes a new private copy look as the folder did at a snapshot of a box that had it live."""
        with self._histories.borrowed(self.mount.source) as shared, Folder(self.copy.root) as copy:
            if (number := shared.history.pinned(snapshot_id)) is not None:
                shared.checkpoint()
                guarded = list(self.protections.guarded)
                shared.history.write_to(
                    number, copy, lambda path: self.protections.is_secret(path) or is_under(path, guarded)
                )

    def close(self) -> None:
        if self._shared:
            self.set_active(False)
            self._histories.release(self.checkpointed, self._on_history_change)
        with self._lock:
            for part in (self._above, self.repositories, self.copy, self.protections):
                if part:
                    part.close()


def _ordered(covers: list[Cover]) -> tuple[Cover, ...]:
    return tuple(sorted(covers, key=lambda cover: cover.path.split("/")))
