"""Addresses that the network policy keeps closed."""

import ipaddress

import pytest

from deskbox.egress.policy import NetworkPolicy


# These addresses are only ever given to the policy function. Nothing connects to them.
@pytest.mark.parametrize(
    ("address", "allow", "is_open"),
    [
        ("169.254.169.254", (), False),
        ("169.254.169.254", ("0.0.0.0/0", "named.test"), False),
        ("169.254.7.7", ("169.254.7.7",), True),
        ("100.100.100.200", ("100.64.0.0/10",), False),
        ("fd00:ec2::254", ("fc00::/7",), False),
        ("64:ff9b::a9fe:a9fe", (), False),
        ("2002:0a01:0203::", (), False),
        ("0.0.0.0", ("0.0.0.0/0",), False),
        ("::1", ("::/0",), False),
        ("172.31.0.1", ("*.test",), True),
        ("172.31.0.1", ("*.named.test",), False),
        ("172.32.0.1", (), True),
        ("34.118.224.1", (), False),
    ],
)
def test_the_policy_keeps_link_local_and_disguised_addresses_closed(address, allow, is_open):
    objection = NetworkPolicy("public", allow).denial_reason(ipaddress.ip_address(address), 80, ["named.test"])
    assert (objection is None) == is_open
