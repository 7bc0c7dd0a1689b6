"""A box's configuration for the egress worker: its rules, the package hosts, its secrets and the ssh-agent."""

import asyncio
import contextlib
import dataclasses
import os
from pathlib import Path

from ..base.home import Home
from ..base.state_file import StateFile, StateFileError
from ..base.tasks import BackgroundTasks
from ..runtimes import BoxConfig
from ..state.records import BoxRecord
from ..state.vault import Vault

_FORMAT = 1


class EgressConfig:
    def __init__(self, home: Path, vault: Vault, tasks: BackgroundTasks) -> None:
        self.vault, self._tasks = vault, tasks
        self._cache_file = StateFile(Home(home).run / "packages.json", _FORMAT)
        self._discovery: asyncio.Task[tuple[str, ...]] | None = None

    async def packages(self, *, refresh: bool = False) -> tuple[str, ...]:
        """Returns the rules that `packages` stands for. They are cached, because discovery takes seconds."""
        if self._discovery is None or (refresh and self._discovery.done()):
            self._discovery = self._tasks.spawn(self._discover_packages())
        return await asyncio.shield(self._discovery)

    async def complete(self, config: BoxConfig, record: BoxRecord, *, is_recovery: bool = False) -> BoxConfig:
        """Adds the egress settings. Recovery reuses the previous server's package hosts, to avoid the discovery."""
        packages: tuple[str, ...] = ()
        if config.network.has_packages:
            packages = self._cached_packages() if is_recovery else await self.packages()
        secrets = self.vault.for_worker(record)
        if not (packages or secrets or record.spec.ssh_agent):
            return config
        network = dataclasses.replace(
            config.network,
            packages=packages,
            secrets=secrets,
            authority=self.vault.authority if secrets else "",
            ssh_agent=os.environ.get("SSH_AUTH_SOCK", "") if record.spec.ssh_agent else "",
        )
        return dataclasses.replace(config, network=network)

    async def _discover_packages(self) -> tuple[str, ...]:
        from ..egress import packages

        rules = await packages.rules()
        with contextlib.suppress(OSError):
            self._cache_file.write({"rules": rules}, durable=False)
        return rules

    def _cached_packages(self) -> tuple[str, ...]:
        with contextlib.suppress(OSError, StateFileError):
            return self._cache_file.load(lambda fields: tuple(fields["rules"])) or ()
        return ()
