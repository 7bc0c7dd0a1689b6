"""The SDK's methods for a box's network policy."""

from collections.abc import Sequence

from .. import models
from ..options import NetworkMode
from .resource import AsyncResource


class AsyncNetwork(AsyncResource):
    """A box's firewall: its network mode, its allowlist and its host ports."""

    async def get(self) -> models.NetworkInfo:
        """Returns what the box may reach, and the connections that it was denied."""
        return await self._model(models.NetworkInfo, "GET …/network")

    async def set(
        self,
        mode: NetworkMode | None = None,
        *,
        allow: Sequence[str] | None = None,
        host_ports: Sequence[int] | None = None,
        ssh_agent: bool | None = None,
    ) -> models.NetworkInfo:
        """Changes the given settings, at once. A list replaces the whole list. Only the owner may loosen them."""
        return await self._model(
            models.NetworkInfo, "PUT …/network", mode=mode, allow=allow, host_ports=host_ports, ssh_agent=ssh_agent
        )

    async def allow(self, rule: str) -> models.NetworkInfo:
        """Adds one rule to the allowlist. Owner only."""
        return await self._model(models.NetworkInfo, "POST …/network/allow", rule=rule)

    async def disallow(self, rule: str) -> models.NetworkInfo:
        """Removes one rule from the allowlist."""
        return await self._model(models.NetworkInfo, "DELETE …/network/allow", rule=rule)

    async def add_host_port(self, port: int) -> models.NetworkInfo:
        """Makes a port of the host's loopback available on the box's. Owner only."""
        return await self._model(models.NetworkInfo, "POST …/network/host-ports", ports=[port])

    async def remove_host_port(self, port: int) -> models.NetworkInfo:
        """Removes a host port, which frees that port in the box. Owner only."""
        return await self._model(models.NetworkInfo, "DELETE …/network/host-ports", port=port)
