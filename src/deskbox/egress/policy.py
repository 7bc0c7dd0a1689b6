"""A box's firewall rules. Decisions are made on the resolved address, never on the name alone."""

import dataclasses
import functools
import ipaddress
import re
from collections.abc import Callable, Collection
from typing import Any, Literal, get_args

from ..base.errors import DeskboxError
from .mirrors import Mirror
from .secrets import Secret, matches

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def _networks(*ranges: str) -> list[Network]:
    return [ipaddress.ip_network(text) for text in ranges]


_RESERVED = _networks("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/96", "ff00::/8")
# Cloud metadata services hand out credentials here, so only a rule within one of these ranges allows them.
_LINK_LOCAL = _networks(
    "169.254.0.0/16", "168.63.129.16/32", "100.100.100.200/32", "192.0.0.0/24", "fe80::/10", "fd00:ec2::/32"
)
_PRIVATE = _networks(
    *("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15", "fc00::/7", "fec0::/10"),
    "34.118.224.0/20",  # the Services of a GKE cluster
)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_RULE = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:]+)):(?P<port>[0-9]{1,5})")
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?!0x)(?=[0-9_-]*[a-z])[a-z0-9_-]{1,63}")
_PUBLIC_ONLY = re.compile(r"public:(?![0-9]+$)")

Mode = Literal["none", "allowlist", "public"]
MODES: tuple[str, ...] = get_args(Mode)
"""The network modes, from the strictest."""
PACKAGES = "packages"

NO_NETWORK = "the box has no network"
NOT_LISTED = "not on the box's allowlist"
PRIVATE = "a private address"
OWN_NETWORK = "this machine or its own network"


def is_name(text: str) -> bool:
    return len(text) < 254 and bool(_NAME.fullmatch(text))


def host_and_port(host: str, port: int | None) -> str:
    """Returns the authority part of a URL, with an IPv6 address in brackets."""
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


@dataclasses.dataclass(frozen=True)
class Rule:
    """One entry of an `allow` list: a name, `*.name`, an address or a range, with or without `:port`; or `packages`."""

    target: str | Network
    port: int | None
    public_only: bool = False
    """Written `public:`. Such a rule never allows a private address, whatever its name resolves to."""

    @staticmethod
    @functools.lru_cache(4096)
    def parse(text: str) -> "Rule":
        public_only = bool(_PUBLIC_ONLY.match(text))
        host, port = text.removeprefix("public:") if public_only else text, None
        if match := _RULE.fullmatch(host):
            host, port = match["bracketed"] or match["plain"], int(match["port"])
        target: str | Network
        try:
            target = ipaddress.ip_network(host.replace("%", " "), strict=False)
        except ValueError:
            target = host.lower().rstrip(".")
        is_valid = not isinstance(target, str) or is_name(target.removeprefix("*."))
        if not (is_valid and (port is None or 0 < port < 65536)):
            advice = "Write a name, *.name, an address or a range, and :port if wanted."
            raise DeskboxError("invalid_request", f"{text[:300]!r} is not an allow rule. {advice}")
        if target == "localhost" or (not isinstance(target, str) and _is_subnet(target, _RESERVED)):
            message = f"{text!r} cannot be allowed. For a port of this machine's loopback use host_ports (--host-port)."
            raise DeskboxError("invalid_request", message)
        return Rule(target, port, public_only)

    def __str__(self) -> str:
        target = self.target
        host = str(target if isinstance(target, str) or target.num_addresses > 1 else target[0])
        return ("public:" if self.public_only else "") + (host_and_port(host, self.port) if self.port else host)

    @property
    def is_preset(self) -> bool:
        return self.target == PACKAGES and self.port is None

    @property
    def is_link_local(self) -> bool:
        return not isinstance(self.target, str) and _is_subnet(self.target, _LINK_LOCAL)

    def matches_name(self, name: str, port: int | None) -> bool:
        return self._has_port(port) and isinstance(self.target, str) and matches(self.target, name) and is_name(name)

    def allows_address(self, address: Address, port: int | None, names: Collection[str]) -> bool:
        if _in_any(address, _LINK_LOCAL) and not self.is_link_local:
            return False
        if isinstance(self.target, str):
            return any(self.matches_name(name, port) for name in names)
        return self._has_port(port) and address in self.target

    def covers(self, other: "Rule") -> bool:
        """Returns whether this rule allows everything that `other` does."""
        if self.port not in (None, other.port) or self.public_only > other.public_only:
            return False
        if isinstance(self.target, str) or isinstance(other.target, str):
            same_kind = type(self.target) is type(other.target) and self.is_preset == other.is_preset
            return same_kind and matches(str(self.target), str(other.target))
        return _is_subnet(other.target, [self.target]) and self.is_link_local >= other.is_link_local

    def _has_port(self, port: int | None) -> bool:
        return None in (self.port, port) or self.port == port


def covers(rules: Collection[str], rule: Rule) -> bool:
    return any(Rule.parse(text).covers(rule) for text in rules)


def narrow_rule(text: str, mode: str, outer_mode: str, outer_rules: Collection[str]) -> str | None:
    """Returns the part of a rule, for a box in `mode`, that the outer policy allows, or None if there is none."""
    if text in outer_rules or covers(outer_rules, Rule.parse(text)):
        return text
    public = dataclasses.replace(Rule.parse(text), public_only=True)
    return str(public) if mode == "allowlist" and (outer_mode == "public" or covers(outer_rules, public)) else None


@dataclasses.dataclass(frozen=True)
class NetworkPolicy:
    mode: str = "public"
    allow: tuple[str, ...] = ()
    host_ports: tuple[int, ...] = ()
    private_ranges: tuple[str, ...] = ()
    """More address ranges that the owner counts as private."""
    packages: tuple[str, ...] = ()
    """The rules that `packages` stands for."""
    secrets: tuple[Secret, ...] = ()
    authority: str = dataclasses.field(default="", repr=False)
    """The CA certificate and key that sign certificates for the secrets' hosts."""
    ssh_agent: str = ""
    """The path of the ssh-agent's socket, if the box may use it."""
    mirrors: tuple[Mirror, ...] = ()
    """The package mirrors that the box knows by an alias. The other rules decide whether it may reach them."""

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "NetworkPolicy":
        parsed: dict[str, Any] = {
            "secrets": tuple(Secret.from_fields(secret) for secret in fields["secrets"]),
            "mirrors": tuple(Mirror(**mirror) for mirror in fields["mirrors"]),
        }
        return cls(**fields | parsed)

    @property
    def has_packages(self) -> bool:
        return any(Rule.parse(text).is_preset for text in self.allow)

    @functools.cached_property
    def _rules(self) -> list[Rule]:
        given = [Rule.parse(text) for text in self.allow]
        return [rule for rule in given if not rule.is_preset] + [
            dataclasses.replace(Rule.parse(text), public_only=preset.public_only)
            for preset in given
            if preset.is_preset
            for text in self.packages
        ]

    @functools.cached_property
    def _private(self) -> list[Network]:
        return _PRIVATE + _networks(*self.private_ranges)

    def secrets_for(self, name: str | None, port: int) -> list[Secret]:
        return [secret for secret in self.secrets if secret.applies_to(name, port) and (name is None or is_name(name))]

    def allows_name(self, name: str, port: int | None) -> bool:
        """Returns whether the box may look up or request this name at all."""
        if self.mode == "allowlist":
            return any(rule.matches_name(name, port) for rule in self._rules)
        return self.mode == "public"

    def denial_reason(
        self, address: Address, port: int | None, names: Collection[str] = (), machine: Collection[Network] = ()
    ) -> str | None:
        """Returns why the box may not connect, or None if it may.

        `names` are those that we resolved to `address` for this box, and `machine` is the machine's own addresses.
        With no `port`, the question is whether any port is open.
        """
        address = _embedded_ipv4(address)
        if self.mode not in ("public", "allowlist"):
            return NO_NETWORK
        if _in_any(address, _RESERVED):
            return "a loopback or reserved address"
        matching = [rule for rule in self._rules if rule.allows_address(address, port, names)]
        if any(not rule.public_only for rule in matching):
            return None
        if _in_any(address, _LINK_LOCAL):
            return "a link-local or metadata address"
        if _in_any(address, machine):
            return OWN_NETWORK
        if _in_any(address, self._private):
            return PRIVATE
        return None if matching or self.mode == "public" else NOT_LISTED


@dataclasses.dataclass(frozen=True)
class Attempt:
    host: str
    port: int | None
    """None for a DNS query."""
    allowed: bool
    reason: str | None = None
    rule: str | None = None
    """The allow rule that would permit the attempt, if there is one."""


AttemptCallback = Callable[[str, Attempt, int], None]
"""A callback that receives a box's id, an attempt, and how many times it was made."""


def rule_for(host: str, port: int | None, reason: str) -> str | None:
    """Returns the narrowest rule that lifts a denial. The box chose `host`, so it may later resolve privately."""
    if reason not in (NOT_LISTED, PRIVATE, OWN_NETWORK) or "*" in host or "/" in host:
        return None
    try:
        target = Rule.parse(host).target
    except DeskboxError:
        return None
    rule = Rule(target, port, public_only=reason == NOT_LISTED and isinstance(target, str))
    return None if rule.is_preset else str(rule)


def _embedded_ipv4(address: Address) -> Address:
    """Returns the IPv4 address inside a NAT64, mapped or 6to4 address, or else `address` itself."""
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return ipaddress.IPv4Address(address.packed[-4:])
        return address.ipv4_mapped or address.sixtofour or address
    return address


def _in_any(address: Address, networks: Collection[Network]) -> bool:
    return any(address in network for network in networks)


def _is_subnet(inner: Network, networks: Collection[Network]) -> bool:
    return any(inner[0] in network and inner[-1] in network for network in networks)
