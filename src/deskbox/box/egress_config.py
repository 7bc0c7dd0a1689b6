"""All that the egress worker must know of a box: its rules, with the preset worked out, and what the owner lends it."""

import asyncio
import contextlib
import dataclasses
import json
import os
from typing import TYPE_CHECKING

from ..base.home import Home, write_private
from ..runtimes import BoxConfig
from ..state.database import BoxRecord

if TYPE_CHECKING:
    from .services import Services

_FORMAT = 1


class Wiring:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self._last_found = Home(services.settings.home).run / "packages.json"
        self._finding: asyncio.Task[tuple[str, ...]] | None = None

    async def packages(self, *, afresh: bool = False) -> tuple[str, ...]:
        """Worked out once, as it takes seconds."""
        if self._finding is None or (afresh and self._finding.done()):
            self._finding = self._services.spawn(self._find_packages())
        return await asyncio.shield(self._finding)

    async def complete(self, config: BoxConfig, record: BoxRecord, *, is_recovery: bool = False) -> BoxConfig:
        """A box that the last server left running keeps that server's preset, so that this one starts at once."""
        packages: tuple[str, ...] = ()
        if config.network.has_packages:
            packages = self._last_packages() if is_recovery else await self.packages()
        secrets = self._services.vault.for_worker(record)
        if not (packages or secrets or record.spec.ssh_agent):
            return config
        network = dataclasses.replace(
            config.network,
            packages=packages,
            secrets=secrets,
            authority=self._services.vault.authority if secrets else "",
            ssh_agent=os.environ.get("SSH_AUTH_SOCK", "") if record.spec.ssh_agent else "",
        )
        return dataclasses.replace(config, network=network)

    async def _find_packages(self) -> tuple[str, ...]:
        from ..egress import packages

        rules = await packages.rules()
        with contextlib.suppress(OSError):
            write_private(self._last_found, json.dumps({"format": _FORMAT, "rules": rules}), durable=False)
        return rules

    def _last_packages(self) -> tuple[str, ...]:
        with contextlib.suppress(OSError, ValueError):
            if (found := json.loads(self._last_found.read_text()))["format"] == _FORMAT:
                return tuple(found["rules"])
        return ()
