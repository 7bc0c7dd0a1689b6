"""Admission: the limits on what an agent may request for a new box."""

import os
from collections.abc import Mapping, Sequence

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..egress.policy import MODES, narrow_rule
from ..state.spec import ACCOUNTS_BOX, BoxSpec


def admit(principal: Principal, spec: BoxSpec, settings: Settings, default_limits: Mapping[str, float]) -> BoxSpec:
    """Returns the spec to store. An agent can only tighten what the server would give it by default."""
    if principal.role == "owner":
        if spec.ssh_agent:
            require_ssh_agent()
        if spec.shared:
            require_shareable(spec.name)
        return spec
    mode = spec.network or settings.network
    interval, default = spec.auto_snapshot_seconds, settings.auto_snapshot_seconds
    owner_only = {
        "mount host directories": bool(spec.mounts),
        "share a box with every agent token": spec.shared,
        "give a box a volume": bool(spec.volumes),
        f"make the box {ACCOUNTS_BOX!r}": spec.name == ACCOUNTS_BOX,
        "take automatic snapshots less often": bool(default) and interval is not None and not 0 < interval <= default,
        "pick a runtime": spec.runtime not in (None, settings.runtime),
        "set runtime options": bool(spec.runtime_options),
        "give a box the network here": MODES.index(mode) > MODES.index(settings.network),
        "forward the ssh-agent to a box": spec.ssh_agent,
        "let a box run containers": spec.containers,
        "share protected paths with a box": bool(spec.share_paths),
        "open host ports": not set(spec.host_ports or ()) <= set(settings.host_ports),
    }
    for name, value in spec.limits:
        if limit := default_limits.get(name):
            owner_only[f"set {name} above {limit}"] = value is not None and not 0 < value <= limit
    if action := next((action for action, is_requested in owner_only.items() if is_requested), None):
        principal.require_owner(action)
    # What only repeats a default must follow the owner's settings when those are tightened.
    limits = spec.limits.model_copy(update={name: None for name, value in spec.limits if value == 0})
    allow = spec.allow and tightened_rules(principal, spec.allow, mode, settings.network, settings.allow)
    network = None if spec.network == "public" else spec.network
    return spec.model_copy(update={"limits": limits, "network": network, "allow": allow})


def tightened_rules(
    principal: Principal, rules: Sequence[str], mode: str, outer_mode: str, outer_rules: Sequence[str]
) -> list[str]:
    """Returns an agent's allow rules, rewritten so that they open nothing beyond the outer policy."""
    results = [narrow_rule(rule, mode, outer_mode, outer_rules) for rule in rules]
    if None in results:
        principal.require_owner("allow private hosts" if mode == "public" else f"allow {rules[results.index(None)]}")
    return list(dict.fromkeys(filter(None, results)))


def require_shareable(name: str | None) -> None:
    if name == ACCOUNTS_BOX:
        raise DeskboxError("unsupported", "The accounts box holds your sign-ins, so it cannot be shared with agents.")


def require_ssh_agent() -> None:
    if not os.environ.get("SSH_AUTH_SOCK"):
        raise DeskboxError("unsupported", "The server has no ssh-agent. Start it with SSH_AUTH_SOCK set.")
