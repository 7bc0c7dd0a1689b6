"""Routes for a box's network policy."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...manager import network
from ...manager.network import NetworkChange, NetworkInfo
from ...state.spec import AllowRule, AllowRules, HostPorts, StrictModel
from ..routing.context import box_of, principal_of

per_box = APIRouter(prefix="/network", tags=["network"])


class AllowBody(StrictModel):
    rule: AllowRule


class HostPortsBody(StrictModel):
    ports: HostPorts


@per_box.get("")
async def get_network(request: Request) -> NetworkInfo:
    """Get what the box may reach, and which connections were denied."""
    return await network.describe(box_of(request))


@per_box.put("")
async def change_network(request: Request, body: NetworkChange) -> NetworkInfo:
    """Change the network policy at once, closing connections that it no longer allows. Only the owner can loosen it."""
    return await network.change(box_of(request), principal_of(request), body)


@per_box.post("/allow")
async def allow_rule(request: Request, body: AllowBody) -> NetworkInfo:
    """Add one allow rule, such as the one that a denial suggests. Owner only."""
    return await network.allow(box_of(request), principal_of(request), body.rule)


@per_box.delete("/allow")
async def disallow_rules(request: Request, rule: Annotated[AllowRules, Query()]) -> NetworkInfo:
    """Remove these allow rules, and leave the others as they are."""
    return await network.disallow(box_of(request), principal_of(request), rule)


@per_box.post("/host-ports")
async def add_host_ports(request: Request, body: HostPortsBody) -> NetworkInfo:
    """Make these ports of the host's loopback available on the box's, at once. Owner only."""
    return await network.add_host_ports(box_of(request), principal_of(request), body.ports)


@per_box.delete("/host-ports")
async def remove_host_ports(request: Request, port: Annotated[HostPorts, Query()]) -> NetworkInfo:
    """Remove these host ports and close their connections, which frees the ports in the box. Owner only."""
    return await network.remove_host_ports(box_of(request), principal_of(request), port)
