"""The calls that the server makes to a box's runtime, each with the configuration that it needs."""

import logging
from pathlib import Path
from typing import Protocol

from ..auth import calls
from ..base.errors import DeskboxError
from ..guest.shared.requests import Hello
from ..projects.histories import Histories
from ..runtimes import BoxConfig, Capabilities, Instance
from ..state.records import BoxRecord
from . import errors, guest_client
from .config import Defaults
from .disk_watch import DiskWatch, Measurable
from .egress_config import EgressConfig
from .open_runtimes import OpenRuntimes
from .reserve import Reserve, Tenant
from .supervisor import Supervisor

log = logging.getLogger("deskbox")


class _Watched(Measurable, Tenant, Protocol):
    pass


class BoxRunner:
    """Starts, finds and removes the box that a record describes. `Box` decides when to call it."""

    def __init__(
        self, runtimes: OpenRuntimes, defaults: Defaults, egress: EgressConfig, reserve: Reserve, histories: Histories
    ) -> None:
        self.histories = histories
        self.runtimes, self.defaults, self.egress, self._reserve = runtimes, defaults, egress, reserve
        self.disk_watch = DiskWatch(defaults.settings.home)

    async def require_supported(self, record: BoxRecord) -> None:
        """Raises DeskboxError if the box's runtime cannot enforce what the record asks for."""
        capabilities = (await self.runtimes.get(record.runtime)).capabilities
        self.defaults.config(record, capabilities)
        if record.spec.on_expiry == "pause" and not capabilities.pause:
            raise errors.cannot_pause(record)

    async def start_config(self, record: BoxRecord) -> BoxConfig:
        runtime = await self.runtimes.get(record.runtime)
        return await self.egress.complete(self.defaults.config(record, runtime.capabilities), record)

    async def start(self, record: BoxRecord, config: BoxConfig) -> Instance:
        config.folder.mkdir(exist_ok=True)
        return await (await self.runtimes.get(record.runtime)).start(config)

    async def save(self, record: BoxRecord) -> None:
        """Has the runtime secure a stopped box's files. A failure undoes no stop, and the next one tries again."""
        try:
            await (await self.runtimes.get(record.runtime)).save(self.defaults.base_config(record))
        except DeskboxError as error:
            log.warning("The files of box %r could not be copied to DESKBOX_HOME. %s", record.name, error)

    async def find(self, record: BoxRecord) -> Instance | None:
        """Returns the instance that an earlier server left running, if there is one."""
        runtime, config = await self.runtimes.get(record.runtime), self.defaults.base_config(record)
        config.folder.mkdir(exist_ok=True)
        return await runtime.find(await self.egress.complete(config, record, is_recovery=True))

    def guest_settings(self, record: BoxRecord, instance: Instance, capabilities: Capabilities) -> Hello:
        return guest_client.hello(record, instance, self.defaults, self.egress.vault if capabilities.egress else None)

    async def update_network(self, record: BoxRecord, supervisor: Supervisor) -> None:
        """Applies the record's network rules and secrets to its running instance, if the runtime can."""
        runtime, instance = await self.runtimes.get(record.runtime), supervisor.instance
        if runtime.capabilities.egress:
            await runtime.set_network(await self.egress.complete(self.defaults.base_config(record), record), instance)
            supervisor.guest.settings = self.guest_settings(record, instance, runtime.capabilities)

    async def require_room(self, record: BoxRecord, *, is_new: bool = False) -> None:
        """Raises `disk_full` if the box may not run now. The owner can run any box that exists."""
        is_owner = (caller := calls.caller()) is not None and caller.is_person
        await self._reserve.admit(await self._writes_to(record), is_owner=is_owner and not is_new)

    async def watch_disk(self, box: _Watched, record: BoxRecord, *, is_empty: bool) -> None:
        enforced = box.instance and box.instance.enforced.get("disk_mb")
        # A private copy lies outside the disk that a hard limit gives the box.
        if enforced == "soft" or (enforced and any(mount.review for mount in record.spec.mounts)):
            config, runtime = self.defaults.config_with_limits(record), await self.runtimes.get(record.runtime)
            self.disk_watch.add(
                box,
                config.limits.get("disk_mb", 0),
                on_our_disk=runtime.capabilities.shares_disk,
                is_empty=is_empty,
                is_default="disk_mb" not in config.requested_limits,
            )
        await self._reserve.add(box, await self._writes_to(record))

    def unwatch_disk(self, box: _Watched) -> None:
        self.disk_watch.discard(box)
        self._reserve.discard(box)

    async def _writes_to(self, record: BoxRecord) -> list[Path]:
        """Returns a folder on each of this machine's disks that the box can fill."""
        capabilities = (await self.runtimes.get(record.runtime)).capabilities
        own = [self.defaults.settings.home] if capabilities.shares_disk else capabilities.storage
        mounts = [Path(mount.source) for mount in record.spec.mounts if not (mount.read_only or mount.review)]
        copies = [self.defaults.settings.home] if any(mount.review for mount in record.spec.mounts) else []
        return list(dict.fromkeys([*own, *mounts, *copies])) if own else []

    async def disk_usage(self, record: BoxRecord) -> int:
        return await (await self.runtimes.get(record.runtime)).disk_usage(self.defaults.base_config(record))

    async def remove(self, record: BoxRecord) -> None:
        """Deletes the files of a stopped box."""
        await (await self.runtimes.get(record.runtime)).remove(self.defaults.base_config(record))
