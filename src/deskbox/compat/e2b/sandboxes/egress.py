"""Translating between E2B's allow and deny lists and a box's network mode and rules."""

from typing import Any

from ....auth.principal import Principal
from ....box.box import Box
from ....egress.policy import Mode
from ....manager import network
from .. import errors
from .models import Egress

_EVERYTHING = "0.0.0.0/0"


def policy(requested: Egress, default_mode: str) -> tuple[Mode | None, list[str] | None]:
    """Returns the network mode and allow rules for E2B's settings. None means the server's default."""
    if _EVERYTHING in requested.allow_out:  # what is allowed wins over what is denied
        return None, None
    if _EVERYTHING in requested.deny_out or requested.allow_internet_access is False:
        return "allowlist" if requested.allow_out else "none", requested.allow_out
    if requested.deny_out:
        raise errors.unsupported("denying single addresses", f"Deny {_EVERYTHING}, and list what to allow.")
    # Where nothing is denied, E2B's rules add nothing. Ours would open private addresses.
    return None, requested.allow_out if requested.allow_out and default_mode != "public" else None


async def update(box: Box, principal: Principal, requested: Egress) -> None:
    defaults = box.defaults.settings_for(box.record.template)
    mode, rules = policy(requested, defaults.network)
    change = {"mode": mode or defaults.network, "allow": defaults.allow if rules is None else rules}
    await network.change(box, principal, network.NetworkChange.model_validate(change))


def describe(box: Box) -> dict[str, Any]:
    """Returns the policy in force, in E2B's form. The server's settings may make it stricter than was requested."""
    current = box.defaults.network(box.record)
    rules = [rule.removeprefix("public:") for rule in current.allow]
    return {} if current.mode == "public" else {"allowOut": rules, "denyOut": [_EVERYTHING]}
