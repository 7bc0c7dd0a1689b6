"""Reading and changing a box's network policy. Any user of the box can tighten it; only the owner can loosen it."""

from collections.abc import Callable, Collection
from typing import Any

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..box.traffic import Denial
from ..egress.listeners import check_host_ports
from ..egress.policy import MODES, PACKAGES, Mode, Rule, covers
from ..state.spec import DEFAULT_BOX, MAX_HOST_PORTS, MAX_RULES, AllowRules, Documented, HostPorts, StrictModel
from .admission import require_ssh_agent, tightened_rules


class NetworkChange(StrictModel):
    """A field that is left out keeps its value."""

    mode: Mode | None = None
    allow: AllowRules | None = None
    """Replaces all of the allow rules."""
    host_ports: HostPorts | None = None
    """Replaces all of the host ports. Owner only."""
    ssh_agent: bool | None = None


class NetworkInfo(Documented):
    mode: str
    allow: list[str]
    host_ports: list[int]
    packages: list[str]
    """The hosts that the rule `packages` stands for, if the box has that rule."""
    ssh_agent: bool
    secrets: list[str]
    """The names of the secrets that are bound to the box."""
    denials: list[Denial]
    """The connections that were denied since the server started, newest first."""


async def describe(box: Box) -> NetworkInfo:
    policy = box.defaults.network(box.record)
    return NetworkInfo(
        mode=policy.mode,
        allow=list(policy.allow),
        host_ports=list(policy.host_ports),
        packages=list(await box.egress.packages()) if policy.has_packages else [],
        ssh_agent=box.record.spec.ssh_agent,
        secrets=sorted(box.vault.bound_to(box.record)),
        denials=box.traffic.denials,
    )


async def change(box: Box, principal: Principal, wanted: NetworkChange) -> NetworkInfo:
    return await _change(box, principal, lambda _: wanted)


async def allow(box: Box, principal: Principal, rule: str) -> NetworkInfo:
    principal.require_owner("allow a host")
    if box.defaults.network(box.record).mode == "none":
        raise DeskboxError("invalid_request", f"Box {box.name!r} has no network. Set its mode to allowlist first.")
    if rule == PACKAGES:
        await box.egress.packages(refresh=True)

    def with_rule(rules: list[str]) -> NetworkChange:
        if len(rules) >= MAX_RULES:
            raise DeskboxError("too_large", f"A box can have {MAX_RULES} rules. Remove some, or use a wildcard.")
        return NetworkChange(allow=[*rules, rule])

    return await _change(box, principal, with_rule)


async def disallow(box: Box, principal: Principal, unwanted: Collection[str]) -> NetworkInfo:
    """Removes all of these rules, or none if one is unknown. A rule may be named without its `public:` prefix."""

    def without(rules: list[str]) -> NetworkChange:
        for rule in unwanted:
            if rule not in rules and f"public:{rule}" not in rules:
                message = f"The box has no rule {rule!r}. `deskbox network show` lists its rules."
                raise DeskboxError("not_found", message)
        return NetworkChange(allow=[rule for rule in rules if not {rule, rule.removeprefix("public:")} & set(unwanted)])

    return await _change(box, principal, without)


async def add_host_ports(box: Box, principal: Principal, ports: Collection[int]) -> NetworkInfo:
    principal.require_owner("change a box's host ports")
    if box.defaults.network(box.record).mode == "none":
        raise DeskboxError("invalid_request", f"Box {box.name!r} has no network. Set its mode to allowlist first.")

    def with_ports(_: list[str]) -> NetworkChange:
        wanted = list(dict.fromkeys([*box.defaults.host_ports(box.record), *ports]))
        if len(wanted) > MAX_HOST_PORTS:
            raise DeskboxError("too_large", f"A box can have {MAX_HOST_PORTS} host ports. Remove some.")
        return NetworkChange(host_ports=wanted)

    return await _change(box, principal, with_ports)


async def remove_host_ports(box: Box, principal: Principal, unwanted: Collection[int]) -> NetworkInfo:
    """Removes all of these host ports, or none if one is unknown."""
    principal.require_owner("change a box's host ports")

    def without(_: list[str]) -> NetworkChange:
        ports = box.defaults.host_ports(box.record)
        if unknown := set(unwanted) - set(ports):
            message = f"The box has no host port {min(unknown)}. `deskbox network show` lists its host ports."
            raise DeskboxError("not_found", message)
        return NetworkChange(host_ports=[port for port in ports if port not in unwanted])

    return await _change(box, principal, without)


async def _change(box: Box, principal: Principal, decide: Callable[[list[str]], NetworkChange]) -> NetworkInfo:
    box.control.require(principal)
    defaults, before = box.defaults, box.record
    if not (await box.runtime()).capabilities.egress:
        raise DeskboxError("unsupported", f"The {before.runtime} runtime cannot change a box's network. Use another.")
    try:
        await _apply(box, principal, decide)
    finally:  # the change may be saved even though the egress worker did not confirm it
        policy = defaults.network(box.record)
        if box.record.spec != before.spec:
            defaults.remember_default_network(box.record)
            facts = {"mode": policy.mode, "allow": list(policy.allow), "ssh_agent": box.record.spec.ssh_agent}
            box.timeline.record(box.record, principal, "network", **facts, host_ports=list(policy.host_ports))
    box.traffic.forget(lambda denial: bool(denial.rule and covers(policy.allow, Rule.parse(denial.rule))))
    await box.confirm_saved()
    return await describe(box)


async def _apply(box: Box, principal: Principal, decide: Callable[[list[str]], NetworkChange]) -> None:
    """Makes a change. If a host port that it adds is taken in the box, the host ports stay as they were."""
    before = box.record

    def changes() -> dict[str, Any]:
        nonlocal before
        before = box.record
        return _record_changes(box, principal, decide)

    def earlier_ports() -> dict[str, Any]:
        spec = box.record.spec.model_copy(update={"host_ports": before.spec.host_ports})
        return {"spec": spec, "granted_ports": before.granted_ports}

    try:
        await box.reconfigure(changes, by=principal)
    except DeskboxError as error:
        if error.code == "in_use":
            await box.reconfigure(earlier_ports, by=principal)
        raise


def _record_changes(box: Box, principal: Principal, decide: Callable[[list[str]], NetworkChange]) -> dict[str, Any]:
    """Returns the changes to the box's record, after checking that the principal may make them."""
    record, defaults = box.record, box.defaults
    current = defaults.network(record)
    # A box with no network keeps its rules for when it has one again.
    current_rules = list(defaults.rules(record, "allowlist") if current.mode == "none" else current.allow)
    wanted = decide(current_rules)
    mode = wanted.mode or current.mode
    rules = list(dict.fromkeys(current_rules if wanted.allow is None else wanted.allow))
    if MODES.index(mode) > MODES.index(current.mode):
        principal.require_owner("loosen a box's network")
    if principal.role != "owner" and wanted.allow is not None:
        rules = tightened_rules(principal, rules, mode, current.mode, current.allow)
    if wanted.ssh_agent and not record.spec.ssh_agent:
        principal.require_owner("forward the ssh-agent to a box")
        require_ssh_agent()
    ports, granted_ports = record.spec.host_ports, record.granted_ports
    if wanted.host_ports is not None:
        principal.require_owner("change a box's host ports")
        check_host_ports(wanted.host_ports)
        ports = list(dict.fromkeys(wanted.host_ports))
        # A port that came from the server's settings stays subject to them.
        inherited = set(defaults.host_ports(record)) - set(granted_ports)
        granted_ports = [port for port in ports if port not in inherited]
    follows_settings = mode == defaults.settings_for(record.template).network and record.spec.network is None
    fields = {
        "network": None if follows_settings and wanted.mode in (None, "public") else mode,
        "allow": None if record.spec.allow is None and rules == current_rules else rules,
        "host_ports": ports,
        "ssh_agent": record.spec.ssh_agent if wanted.ssh_agent is None else wanted.ssh_agent,
    }
    is_owners_own = principal.role == record.made_by == "owner" and record.name != DEFAULT_BOX
    granted_under = None if is_owners_own else defaults.network_settings(record)
    spec = record.spec.model_copy(update=fields)
    return {"spec": spec, "granted_under": granted_under, "granted_ports": granted_ports}
