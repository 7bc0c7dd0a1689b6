"""A server's snapshots: taking, restoring and deleting them, with access checks."""

import contextlib
import functools
import secrets
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path

from ..auth import calls
from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.tasks import BackgroundTasks
from ..box.box import Box
from ..box.config import Defaults
from ..box.open_runtimes import OpenRuntimes
from ..box.projects.written import reclaim
from ..box.reserve import Reserve
from ..projects.histories import Histories
from ..runtimes import Snapshots as SnapshotStore
from ..state.clock import Clock
from ..state.database import Store
from ..state.records import BoxRecord, Reason, Snapshot, left_out_of
from ..state.template import Template
from .folders import FolderSnapshots

_MAX_PERMANENT_PER_BOX = 1000
_MAX_TEMPORARY_PER_BOX = 200


class Snapshots:
    def __init__(
        self,
        defaults: Defaults,
        store: Store,
        runtimes: OpenRuntimes,
        reserve: Reserve,
        histories: Histories,
        tasks: BackgroundTasks,
        clock: Clock,
        templates: Callable[[], dict[str, Template]],
        find_box: Callable[[str], Box | None],
    ) -> None:
        self.all: dict[str, Snapshot] = {}
        """The snapshots by id, oldest first."""
        self._defaults, self._settings, self._templates = defaults, defaults.settings, templates
        self._database, self._runtimes, self._tasks, self._clock = store, runtimes, tasks, clock
        self._find_box = find_box
        self._reserve = reserve
        self.folders = FolderSnapshots(defaults.settings.home, histories)
        self._in_use: Counter[str] = Counter()
        self._last_taken: dict[str, float] = {}

    async def load(self, boxes: Sequence[BoxRecord]) -> None:
        rows = await self._database.execute("SELECT snapshot FROM snapshots ORDER BY rowid")
        self.all |= {(each := Snapshot.model_validate_json(row["snapshot"])).id: each for row in rows}
        # Format 1 did not store who created a snapshot's box. While the box exists, that can still be found.
        creators = {box.id: box.token_id for box in boxes}
        for each in self.all.values():
            if each.box_token_id is None and (creator := creators.get(each.box_id or "")):
                each.box_token_id = creator
                with contextlib.suppress(DeskboxError):  # the next start tries again
                    statement = "UPDATE snapshots SET snapshot = ? WHERE id = ?"
                    await self._database.execute(statement, [each.model_dump_json(), each.id])

    async def sweep(self) -> None:
        """Removes the snapshots that a crash left incomplete, and those that have expired."""
        for runtime in self._runtimes:
            if runtime.snapshots:
                await runtime.snapshots.sweep(set(self.all))
        await self.folders.sweep(set(self.all))
        self._tasks.spawn(self.folders.trim_daily(self.all), is_long=True)
        self._tasks.spawn(self._prune(None))

    def visible(self, principal: Principal, box_id: str | None = None) -> list[Snapshot]:
        of_box = (each for each in self.all.values() if box_id in (None, each.box_id))
        return [each for each in of_box if self._may_use(principal, each)]

    def _may_use(self, principal: Principal, snapshot: Snapshot) -> bool:
        if snapshot.box_id and (box := self._find_box(snapshot.box_id)) and box.record.id == snapshot.box_id:
            return principal.may_use(box.record)
        return principal.reaches(snapshot.box_id, snapshot.box, snapshot.box_token_id)

    def get(self, principal: Principal, reference: str, box_id: str | None = None) -> Snapshot:
        """Finds a snapshot by id or name. A name means the latest snapshot of that name, preferring this box's."""
        if (found := self.all.get(reference)) and self._may_use(principal, found):
            return found
        named = [each for each in self.visible(principal) if each.name == reference]
        named = [each for each in named if each.box_id == box_id] or named
        # The owner's own come first, or an agent could put its files under a name that the owner relies on.
        named = [each for each in named if each.made_by == principal.role == "owner"] or named
        if len({each.box_id for each in named}) > 1:
            ids = ", ".join(f"{each.id} (of {each.box})" for each in named[-10:])
            raise DeskboxError("invalid_request", f"Several boxes have a snapshot {reference!r}. Use an id: {ids}.")
        if not named:
            raise DeskboxError("snapshot_not_found", f"There is no snapshot {reference[:80]!r}. List the snapshots.")
        return named[-1]

    async def take(self, principal: Principal, box: Box, name: str | None = None, reason: Reason = "asked") -> Snapshot:
        box.control.require(principal)
        await self.require_started(box)
        self.require_space(principal, box)
        return await box.exclusively(functools.partial(self.take_locked, box, principal, reason, name))

    async def before_change(self, box: Box) -> None:
        """Takes the automatic snapshot if one is due. If that fails, so does the change, which could not be undone."""
        interval = box.record.spec.auto_snapshot_seconds
        interval = self._settings.auto_snapshot_seconds if interval is None else interval

        def is_due() -> bool:
            return self._clock.now() >= self._last_taken.get(box.record.id, 0) + interval

        async def take() -> None:
            if is_due():
                await self.take_locked(box, None, "automatic")

        if interval and is_due():
            await box.running()
            try:
                await box.exclusively(take)
            except DeskboxError as error:  # the owner's change may be the one that makes room
                if not (error.code == "disk_full" and (caller := calls.caller()) and caller.is_person):
                    raise

    async def take_locked(self, box: Box, by: Principal | None, reason: Reason, name: str | None = None) -> Snapshot:
        """Takes a snapshot. The caller must hold the box's lock, through `Box.exclusively`."""
        record, snapshot_id, store = box.record, secrets.token_hex(6), await self.store_of(box.record.runtime)
        assert record.image_id is not None
        previous = next((each for each in reversed(self.all.values()) if each.box_id == record.id), None)
        live = [folder.checkpointed for folder in await box.folders.open() if folder.history]
        async with self._undone_on_failure(store, snapshot_id, live):
            async with box.clocks_stopped(), self._reserve.guarding(await box.runtime()):
                taken = await store.take(self._defaults.base_config(record), snapshot_id, box.frozen)
                saved = await self.folders.take(box, snapshot_id, previous, verify=reason == "asked")
            snapshot = Snapshot(
                id=snapshot_id,
                name=name,
                reason=reason,
                box_id=record.id,
                box=record.name,
                box_labels=record.spec.labels,
                box_token_id=record.token_id,
                token_id=by.token_id if by else None,
                runtime=record.runtime,
                image=record.image,
                image_id=record.image_id,
                template=Template(user=record.user, env=record.template.env, start=record.template.start),
                made_by=by.role if by else "server",
                created_at=self._clock.now(),
                size_bytes=taken.size_bytes + saved.size_bytes,
                left_out=[*left_out_of(record, live), *taken.left_out, *saved.left_out],
                folders=live,
            )
            await self._add(snapshot)
        if reason == "automatic":  # an agent could delete one that it asked for
            self._last_taken[record.id] = snapshot.created_at
        if reason != "fork":
            box.timeline.record(record, by, "snapshot", snapshot=snapshot_id, name=name, reason=reason)
            self._tasks.spawn(self._prune(record.id))
        return snapshot

    async def roll_back(
        self, principal: Principal, box: Box, reference: str, *, keep: bool = True
    ) -> tuple[Snapshot, Snapshot | None]:
        """Restores a snapshot. Returns it, and the snapshot of the box's previous files if `keep`.

        The first has in `left_out` whatever of the mounted folders stays as it is, such as the person's own edits.
        """
        box.control.require(principal)
        if not keep:
            principal.require_owner("roll back without keeping what is discarded")
        snapshot = self.get(principal, reference, box.record.id)
        await self.require_started(box)
        self.require_same_image(box, snapshot)
        if snapshot.box_id != box.record.id:
            principal.require_all_boxes("use another box's snapshot")
        self.require_space(principal, box)
        store = await self.store_of(snapshot.runtime)
        await self._reserve.admit([self._settings.home], is_owner=not keep)  # before the box is stopped in vain

        async def roll_back() -> tuple[Snapshot, Snapshot | None]:
            # Stopped first, so that no write falls between the snapshot and the rollback.
            async with box.stopped():
                # Opened now, as later that would take over an old snapshot's review too early.
                await reclaim(await box.runtime(), await box.folders.open())
                previous = await self.take_locked(box, principal, "rollback") if keep else None
                await store.restore(self._defaults.config_with_limits(box.record), snapshot.id, is_new=False)
                kept = await self.folders.roll_back(box, snapshot)
                box.timeline.record(box.record, principal, "rollback", snapshot=snapshot.id, name=snapshot.name)
            return snapshot.model_copy(update={"left_out": [*snapshot.left_out, *kept]}), previous

        with self.pinned(snapshot):
            return await box.exclusively(roll_back, by=principal)

    async def populate(self, record: BoxRecord) -> str:
        """Gives a new box the files of its snapshot, and returns the id of its image."""
        if (snapshot := self.all.get(record.snapshot or "")) is None:
            raise DeskboxError("snapshot_not_found", f"The snapshot {record.snapshot} has been deleted. Use another.")
        with self.pinned(snapshot):
            store = await self.store_of(snapshot.runtime)
            await store.restore(self._defaults.config_with_limits(record), snapshot.id, is_new=True)
            if box := self._find_box(record.id):
                await self.folders.populate(box, snapshot)
        return snapshot.image_id

    async def delete(self, principal: Principal, reference: str) -> None:
        snapshot = self.get(principal, reference)
        if box := self._find_box(snapshot.box_id or ""):
            box.control.require(principal)
        is_own = snapshot.token_id is None or principal.is_or_created(snapshot.token_id)
        if snapshot.reason != "asked" or snapshot.made_by not in (principal.role, "box") or not is_own:
            principal.require_owner("delete a snapshot that somebody else may need to roll back to")
        for name, template in self._templates().items():
            if template.snapshot == snapshot.id:
                raise DeskboxError("in_use", f"The template {name!r} is made from it. Remove the template first.")
        if self._in_use[snapshot.id]:
            raise DeskboxError("in_use", f"Snapshot {snapshot.id} is being used just now. Try again.")
        await self.remove(snapshot)

    async def remove(self, snapshot: Snapshot) -> None:
        if self.all.pop(snapshot.id, None):
            # Deleting is how a full disk is freed, so the files go whether or not the record can.
            self._database.execute_soon(f"snapshot {snapshot.id}", "DELETE FROM snapshots WHERE id = ?", [snapshot.id])
            await self._database.writer.flush()
            await (await self.store_of(snapshot.runtime)).remove(snapshot.id)
            await self.folders.remove(snapshot.id, snapshot.folders)

    async def export(self, principal: Principal, reference: str, archive: Path) -> Snapshot:
        principal.require_owner("export a snapshot")
        with self.pinned(snapshot := self.get(principal, reference)):
            await (await self.store_of(snapshot.runtime)).export(snapshot.id, snapshot.image_id, archive)
        return snapshot

    async def import_archive(self, archive: Path, name: str | None, runtime: str) -> Snapshot:
        snapshot_id, store = secrets.token_hex(6), await self.store_of(runtime)
        async with self._undone_on_failure(store, snapshot_id):
            async with self._reserve.guarding(await self._runtimes.get(runtime)):
                image_id = await store.load(archive, snapshot_id)
            snapshot = Snapshot(
                id=snapshot_id,
                name=name,
                reason="imported",
                box_id=None,
                box=None,
                runtime=runtime,
                image=f"snapshot {name or snapshot_id}",
                made_by="owner",
                image_id=image_id,
                template=Template(),
                created_at=self._clock.now(),
                size_bytes=archive.stat().st_size,
                left_out=["memory and running processes", "mounted folders, volumes, and the box's own settings"],
            )
            await self._add(snapshot)
        return snapshot

    @contextlib.contextmanager
    def pinned(self, snapshot: Snapshot) -> Iterator[None]:
        self._in_use[snapshot.id] += 1
        try:
            yield
        finally:
            self._in_use -= Counter([snapshot.id])

    async def store_of(self, runtime: str) -> SnapshotStore:
        if store := (await self._runtimes.get(runtime)).snapshots:
            return store
        raise DeskboxError("unsupported", f"The {runtime} runtime has no snapshots. Use namespaces or docker.")

    async def require_started(self, box: Box) -> None:
        """Starts a box that has never run, because until then it has no files."""
        await self.store_of(box.record.runtime)
        if box.record.image_id is None:
            await box.running()

    def require_same_image(self, box: Box, snapshot: Snapshot) -> None:
        if (snapshot.runtime, snapshot.image_id) != (box.record.runtime, box.record.image_id):
            message = f"Snapshot {snapshot.id} is of another image than box {box.name!r}. Make a new box from it."
            raise DeskboxError("invalid_request", message)

    def require_space(self, principal: Principal, box: Box) -> None:
        if principal.role == "owner":
            return
        limit = self._settings.snapshots_mb
        stores = (runtime.snapshots for runtime in self._runtimes)
        stored = sum(store.disk_usage() for store in stores if store)
        if max(stored, sum(each.size_bytes for each in self.all.values())) >= limit << 20:
            raise DeskboxError("disk_full", f"Snapshots take {limit} MB. Delete some, or raise DESKBOX_SNAPSHOTS_MB.")
        if sum(each.is_permanent for each in self.visible(principal, box.record.id)) >= _MAX_PERMANENT_PER_BOX:
            raise DeskboxError("too_large", f"Box {box.name!r} has {_MAX_PERMANENT_PER_BOX} snapshots. Delete some.")

    async def _add(self, snapshot: Snapshot) -> None:
        await self._database.execute("INSERT INTO snapshots VALUES (?, ?)", [snapshot.id, snapshot.model_dump_json()])
        self.all[snapshot.id] = snapshot

    @contextlib.asynccontextmanager
    async def _undone_on_failure(
        self, store: SnapshotStore, snapshot_id: str, folders: Sequence[str] = ()
    ) -> AsyncIterator[None]:
        try:
            yield
        except Exception:
            with contextlib.suppress(DeskboxError):
                await store.remove(snapshot_id)
            await self.folders.remove(snapshot_id, folders)
            raise

    async def _prune(self, box_id: str | None) -> None:
        """Removes expired and excess snapshots. Without a box the server is starting, so forks' leftovers go too."""
        oldest = self._clock.now() - self._settings.history_days * 86400
        wanted = {template.snapshot for template in self._templates().values()}
        temporary = [each for each in self.all.values() if not each.is_permanent and each.id not in wanted]
        # Counted by creator, so that an agent's rollbacks cannot evict the owner's or the automatic ones.
        by_creator = defaultdict(list)
        for each in (each for each in temporary if each.box_id == box_id):
            by_creator[each.made_by].append(each)
        expired = [each for each in temporary if each.created_at < oldest or (each.reason == "fork" and not box_id)]
        excess = [each for own in by_creator.values() for each in own[:-_MAX_TEMPORARY_PER_BOX]]
        for snapshot in expired + excess:
            if not self._in_use[snapshot.id]:
                await self.remove(snapshot)
