"""The calls that the server makes to a box's runtime, each with the configuration that it needs."""

import logging

from ..base.errors import DeskboxError
from ..guest.shared.requests import Hello
from ..runtimes import BoxConfig, Capabilities, Instance
from ..state.records import BoxRecord
from . import errors, guest_client
from .config import Defaults
from .disk_watch import DiskWatch, Measurable
from .egress_config import EgressConfig
from .open_runtimes import OpenRuntimes
from .supervisor import Supervisor

log = logging.getLogger("deskbox")


class BoxRunner:
    """Starts, finds and removes the box that a record describes. `Box` decides when to call it."""

    def __init__(self, runtimes: OpenRuntimes, defaults: Defaults, egress: EgressConfig) -> None:
        self.runtimes, self.defaults, self.egress = runtimes, defaults, egress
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

    def watch_disk(self, box: Measurable, record: BoxRecord, capabilities: Capabilities, *, is_empty: bool) -> None:
        disk_mb = self.defaults.effective_limits(record).get("disk_mb", 0)
        self.disk_watch.add(box, disk_mb, on_our_disk=capabilities.shares_disk, is_empty=is_empty)

    async def disk_usage(self, record: BoxRecord) -> int:
        return await (await self.runtimes.get(record.runtime)).disk_usage(self.defaults.base_config(record))

    async def remove(self, record: BoxRecord) -> None:
        """Deletes the files of a stopped box."""
        await (await self.runtimes.get(record.runtime)).remove(self.defaults.base_config(record))
