"""E2B's lists of what to allow and deny, as a box's network mode and rules, and back."""

from typing import Any

from ....auth.principal import Principal
from ....box.box import Box
from ....egress.policy import Mode
from ....manager import network
from .. import errors
from .models import Egress

_EVERYTHING = "0.0.0.0/0"


def policy(wanted: Egress, usual_mode: str) -> tuple[Mode | None, list[str] | None]:
    """None is what the server gives every box."""
    if _EVERYTHING in wanted.allow_out:  # what is allowed wins over what is denied
        return None, None
    if _EVERYTHING in wanted.deny_out or wanted.allow_internet_access is False:
        return "allowlist" if wanted.allow_out else "none", wanted.allow_out
    if wanted.deny_out:
        raise errors.lacking("denying single addresses", f"Deny {_EVERYTHING}, and list what to allow.")
    # Where nothing is denied, E2B's rules add nothing. Ours would open private addresses.
    return None, wanted.allow_out if wanted.allow_out and usual_mode != "public" else None


async def update(box: Box, principal: Principal, wanted: Egress) -> None:
    usual = box.defaults.settings_under(box.record.template)
    mode, rules = policy(wanted, usual.network)
    change = {"mode": mode or usual.network, "allow": usual.allow if rules is None else rules}
    await network.change(box, principal, network.NetworkChange.model_validate(change))


def describe(box: Box) -> dict[str, Any]:
    """What is in force, which the server's settings may make less than was asked for."""
    now = box.defaults.network(box.record)
    rules = [rule.removeprefix("public:") for rule in now.allow]
    return {} if now.mode == "public" else {"allowOut": rules, "denyOut": [_EVERYTHING]}
