"""Named volumes. A volume is created when a box first names it, and stays until it is deleted."""

import asyncio
from collections.abc import Callable, Iterable

from pydantic import BaseModel

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.open_runtimes import OpenRuntimes
from ..state.clock import Clock
from ..state.database import Store
from ..state.records import BoxRecord


class VolumeInfo(BaseModel):
    name: str
    runtime: str
    created_at: float
    boxes: list[str]


class Volumes:
    def __init__(
        self, store: Store, runtimes: OpenRuntimes, clock: Clock, records: Callable[[], Iterable[BoxRecord]]
    ) -> None:
        self._store, self._runtimes, self._clock = store, runtimes, clock
        self._records = records
        self._lock = asyncio.Lock()

    async def list(self, principal: Principal) -> list[VolumeInfo]:
        principal.require_all_boxes("list volumes")
        rows = await self._store.execute("SELECT * FROM volumes ORDER BY name")
        volumes = (
            VolumeInfo(**row, boxes=[record.name for record in filter(principal.may_use, self._users(row["name"]))])
            for row in rows
        )
        return [volume for volume in volumes if principal.is_person or volume.boxes]

    async def register(self, record: BoxRecord) -> None:
        for volume in record.volumes:
            async with self._lock:
                values = [volume.name, record.runtime, self._clock.now()]
                await self._store.execute("INSERT OR IGNORE INTO volumes VALUES (?, ?, ?)", values)
                if (runtime := await self._runtime_of(volume.name)) != record.runtime:
                    message = f"The volume {volume.name} is kept by the {runtime} runtime. Use that, or another name."
                    raise DeskboxError("unsupported", message)

    async def delete(self, principal: Principal, name: str) -> None:
        principal.require_owner("delete a volume")
        async with self._lock:
            runtime = await self._runtime_of(name)
            if user := next(iter(self._users(name)), None):
                raise DeskboxError("in_use", f"Box {user.name!r} has the volume {name}. Delete the box first.")
            await (await self._runtimes.get(runtime)).remove_volume(name)
            await self._store.execute("DELETE FROM volumes WHERE name = ?", [name], urgent=True)

    async def _runtime_of(self, name: str) -> str:
        for row in await self._store.execute("SELECT runtime FROM volumes WHERE name = ?", [name]):
            return str(row["runtime"])
        raise DeskboxError("not_found", f"There is no volume {name[:80]!r}. `deskbox volume ls` lists them.")

    def _users(self, name: str) -> Iterable[BoxRecord]:
        return (record for record in self._records() if any(volume.name == name for volume in record.volumes))
