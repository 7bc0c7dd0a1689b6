"""The firewall's decisions. Nothing here opens a connection."""

import dataclasses
import ipaddress
import json

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.egress.policy import (
    NO_NETWORK,
    NOT_LISTED,
    OWN_NETWORK,
    PRIVATE,
    NetworkPolicy,
    Rule,
    narrow_rule,
    rule_for,
)
from deskbox.egress.secrets import Secret

PUBLIC, LAN = "203.0.113.7", "10.1.2.3"


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("Example.TEST.", "example.test"),
        ("*.example.test:443", "*.example.test:443"),
        ("10.1.2.3/8", "10.0.0.0/8"),
        ("[2001:db8::1]:80", "[2001:db8::1]:80"),
        ("2001:db8::1", "2001:db8::1"),
        ("public:example.test:80", "public:example.test:80"),
    ],
)
def test_a_rule_has_one_canonical_spelling(text, canonical):
    assert str(Rule.parse(text)) == canonical


@pytest.mark.parametrize(
    "text", ["", "*", "a b", "a.test:0", "a.test:65536", "https://a.test", "localhost", "127.0.0.1"]
)
def test_a_malformed_or_loopback_rule_is_rejected(text):
    with pytest.raises(DeskboxError) as raised:
        Rule.parse(text)
    assert raised.value.code == "invalid_request"


@pytest.mark.parametrize(
    ("mode", "allow", "address", "reason"),
    [
        ("none", (PUBLIC,), PUBLIC, NO_NETWORK),
        ("public", (), PUBLIC, None),
        ("public", (), LAN, PRIVATE),
        ("public", (), f"::ffff:{LAN}", PRIVATE),
        ("public", ("10.0.0.0/8",), LAN, None),
        ("public", (), "198.51.100.1", OWN_NETWORK),
        ("allowlist", (), PUBLIC, NOT_LISTED),
        ("allowlist", ("*.example.test",), PUBLIC, None),
        ("allowlist", ("example.test",), PUBLIC, NOT_LISTED),
        ("allowlist", ("api.example.test:80",), PUBLIC, NOT_LISTED),
        ("allowlist", ("api.example.test",), LAN, None),
        ("allowlist", ("public:api.example.test",), LAN, PRIVATE),
    ],
)
def test_a_connection_is_judged_by_its_resolved_address(mode, allow, address, reason):
    machine = [ipaddress.ip_network("198.51.100.1/32")]
    policy = NetworkPolicy(mode, allow)
    assert policy.denial_reason(ipaddress.ip_address(address), 443, ["api.example.test"], machine) == reason


def test_the_packages_preset_stands_for_the_machines_indexes():
    policy = NetworkPolicy("allowlist", ("packages",), packages=("index.test:443",))
    assert policy.allows_name("index.test", 443)
    assert not policy.allows_name("index.test", 22)
    assert not policy.allows_name("packages", None)


@pytest.mark.parametrize(
    ("rule", "outer_mode", "outer_rules", "expected"),
    [
        ("a.example.test:443", "allowlist", ["*.example.test"], "a.example.test:443"),
        ("a.example.test", "allowlist", ["a.example.test:443"], None),
        ("a.example.test", "public", [], "public:a.example.test"),
        ("10.0.0.0/8", "allowlist", ["10.1.0.0/16"], None),
    ],
)
def test_a_rule_is_narrowed_to_the_outer_policy(rule, outer_mode, outer_rules, expected):
    assert narrow_rule(rule, "allowlist", outer_mode, outer_rules) == expected


def test_the_suggested_rule_is_the_narrowest():
    assert rule_for("a.test", 443, NOT_LISTED) == "public:a.test:443"
    assert rule_for(LAN, 22, PRIVATE) == f"{LAN}:22"
    assert rule_for("*.test", 443, NOT_LISTED) is None
    assert rule_for("a.test", 443, NO_NETWORK) is None


def test_a_policy_reaches_the_worker_under_stable_keys():
    secret = Secret(value="value", placeholder="placeholder", hosts=["a.test"])
    fields = json.loads(json.dumps(dataclasses.asdict(NetworkPolicy(secrets=(secret,)))))
    assert " ".join(fields) == "mode allow host_ports private_ranges packages secrets authority ssh_agent mirrors"
    policy = NetworkPolicy.from_fields(fields)
    assert [each.value for each in policy.secrets_for("a.test", 443)] == ["value"]
    assert policy.secrets_for("a.test", 8443) == policy.secrets_for("b.test", 443) == []
