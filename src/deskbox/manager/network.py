"""Seeing and changing a box's network. Anybody who may use the box can tighten it; only the owner loosens."""

from collections.abc import Callable, Collection
from typing import Any

from pydantic import BaseModel, ConfigDict

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..box.traffic import Denial
from ..egress.policy import MODES, PACKAGES, Mode, Rule, covers
from ..state.spec import DEFAULT_BOX, MOST_RULES, AllowRules, Strict
from .admission import require_ssh_agent, tightened_rules


class NetworkChange(Strict):
    """What is left out stays as it was."""

    mode: Mode | None = None
    allow: AllowRules | None = None
    """The whole list."""
    ssh_agent: bool | None = None


class NetworkInfo(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    mode: str
    allow: list[str]
    host_ports: list[int]
    packages: list[str]
    """What the rule `packages` stands for, if the box has it."""
    ssh_agent: bool
    secrets: list[str]
    """Their names."""
    denials: list[Denial]
    """The newest first, since the server started."""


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
        if len(rules) >= MOST_RULES:
            raise DeskboxError("too_large", f"A box can have {MOST_RULES} rules. Remove some, or use a wildcard.")
        return NetworkChange(allow=[*rules, rule])

    return await _change(box, principal, with_rule)


async def disallow(box: Box, principal: Principal, unwanted: Collection[str]) -> NetworkInfo:
    """All or none of them. A rule may be named without its `public:`."""

    def without(rules: list[str]) -> NetworkChange:
        for rule in unwanted:
            if rule not in rules and f"public:{rule}" not in rules:
                message = f"The box has no rule {rule!r}. `deskbox network show` lists its rules."
                raise DeskboxError("not_found", message)
        return NetworkChange(allow=[rule for rule in rules if not {rule, rule.removeprefix("public:")} & set(unwanted)])

    return await _change(box, principal, without)


async def _change(box: Box, principal: Principal, decide: Callable[[list[str]], NetworkChange]) -> NetworkInfo:
    box.control.require(principal)
    defaults, before = box.defaults, box.record
    if not (await box.runtime()).capabilities.egress:
        raise DeskboxError("unsupported", f"The {before.runtime} runtime cannot change a box's network. Use another.")
    try:
        await box.reconfigure(lambda: _revised(box, principal, decide), by=principal)
    finally:  # it may be stored, and only the worker be late
        policy = defaults.network(box.record)
        if box.record.spec != before.spec:
            defaults.keep_network_of(box.record)
            facts = {"mode": policy.mode, "allow": list(policy.allow), "ssh_agent": box.record.spec.ssh_agent}
            box.timeline.note(box.record, principal, "network", **facts)
    box.traffic.forget(lambda denial: bool(denial.rule and covers(policy.allow, Rule.parse(denial.rule))))
    return await describe(box)


def _revised(box: Box, principal: Principal, decide: Callable[[list[str]], NetworkChange]) -> dict[str, Any]:
    """The changes to its record."""
    record, defaults = box.record, box.defaults
    now = defaults.network(record)
    # A box with no network keeps its rules for when it has one again.
    kept = list(defaults.rules(record, "allowlist") if now.mode == "none" else now.allow)
    wanted = decide(kept)
    mode, rules = wanted.mode or now.mode, list(dict.fromkeys(kept if wanted.allow is None else wanted.allow))
    if MODES.index(mode) > MODES.index(now.mode):
        principal.require_owner("loosen a box's network")
    if principal.role != "owner" and wanted.allow is not None:
        rules = tightened_rules(principal, rules, mode, now.mode, now.allow)
    if wanted.ssh_agent and not record.spec.ssh_agent:
        principal.require_owner("lend a box the ssh-agent")
        require_ssh_agent()
    follows_settings = mode == defaults.settings_under(record.template).network and record.spec.network is None
    fields = {
        "network": None if follows_settings and wanted.mode in (None, "public") else mode,
        "allow": None if record.spec.allow is None and rules == kept else rules,
        "ssh_agent": record.spec.ssh_agent if wanted.ssh_agent is None else wanted.ssh_agent,
    }
    is_owners_own = principal.role == record.made_by == "owner" and record.name != DEFAULT_BOX
    granted_under = None if is_owners_own else defaults.network_settings(record)
    return {"spec": record.spec.model_copy(update=fields), "granted_under": granted_under}
