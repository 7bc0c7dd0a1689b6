# Generated from ../aio/network.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for a box's network policy."""

from collections.abc import Sequence

from .. import models
from ..options import NetworkMode
from .resource import Resource


class Network(Resource):
    """A box's firewall: its network mode, its allowlist and its host ports."""

    def get(self) -> models.NetworkInfo:
        """Returns what the box may reach, and the connections that it was denied."""
        return self._model(models.NetworkInfo, "GET …/network")

    def set(
        self,
        mode: NetworkMode | None = None,
        *,
        allow: Sequence[str] | None = None,
        host_ports: Sequence[int] | None = None,
        ssh_agent: bool | None = None,
    ) -> models.NetworkInfo:
        """Changes the given settings, at once. A list replaces the whole list. Only the owner may loosen them."""
        return self._model(
            models.NetworkInfo, "PUT …/network", mode=mode, allow=allow, host_ports=host_ports, ssh_agent=ssh_agent
        )

    def allow(self, rule: str) -> models.NetworkInfo:
        """Adds one rule to the allowlist. Owner only."""
        return self._model(models.NetworkInfo, "POST …/network/allow", rule=rule)

    def disallow(self, rule: str) -> models.NetworkInfo:
        """Removes one rule from the allowlist."""
        return self._model(models.NetworkInfo, "DELETE …/network/allow", rule=rule)

    def add_host_port(self, port: int) -> models.NetworkInfo:
        """Makes a port of the host's loopback available on the box's. Owner only."""
        return self._model(models.NetworkInfo, "POST …/network/host-ports", ports=[port])

    def remove_host_port(self, port: int) -> models.NetworkInfo:
        """Removes a host port, which frees that port in the box. Owner only."""
        return self._model(models.NetworkInfo, "DELETE …/network/host-ports", port=port)
