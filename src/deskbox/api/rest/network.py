"""A box's network."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...manager import network
from ...manager.network import NetworkChange, NetworkInfo
from ...state.spec import AllowRule, AllowRules, Strict
from ..routing.context import box_of, principal_of

per_box = APIRouter(prefix="/network", tags=["network"])


class AllowBody(Strict):
    rule: AllowRule


@per_box.get("")
async def get_network(request: Request) -> NetworkInfo:
    """What the box may reach, and what it was denied."""
    return await network.describe(box_of(request))


@per_box.put("")
async def change_network(request: Request, body: NetworkChange) -> NetworkInfo:
    """Change it at once, cutting the connections that it no longer allows. Only the owner loosens."""
    return await network.change(box_of(request), principal_of(request), body)


@per_box.post("/allow")
async def allow_rule(request: Request, body: AllowBody) -> NetworkInfo:
    """Add one rule, such as a denial's. Owner only."""
    return await network.allow(box_of(request), principal_of(request), body.rule)


@per_box.delete("/allow")
async def disallow_rules(request: Request, rule: Annotated[AllowRules, Query()]) -> NetworkInfo:
    """Remove these rules, whatever else has changed meanwhile."""
    return await network.disallow(box_of(request), principal_of(request), rule)
