"""E2B's allow and deny lists as a network mode and rules."""

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.compat.e2b.sandboxes.egress import policy
from deskbox.compat.e2b.sandboxes.models import Egress

ALL = "0.0.0.0/0"


@pytest.mark.parametrize(
    ("request_body", "default_mode", "expected"),
    [
        ({}, "public", (None, None)),
        ({"denyOut": [ALL]}, "public", ("none", [])),
        ({"allow_internet_access": False}, "public", ("none", [])),
        ({"denyOut": [ALL], "allowOut": ["a.example"]}, "public", ("allowlist", ["a.example"])),
        ({"denyOut": [ALL], "allowOut": [ALL]}, "public", (None, None)),
        ({"allowOut": ["10.0.0.0/8"]}, "public", (None, None)),
        ({"allowOut": ["a.example"]}, "allowlist", (None, ["a.example"])),
    ],
)
def test_the_lists_become_a_mode_and_rules(request_body, default_mode, expected):
    assert policy(Egress.model_validate(request_body), default_mode) == expected


@pytest.mark.parametrize("request_body", [{"denyOut": ["192.0.2.1"]}, {"dnsServers": ["192.0.2.1"]}])
def test_a_restriction_that_cannot_be_enforced_is_refused(request_body):
    with pytest.raises(DeskboxError, match="does not support"):
        policy(Egress.model_validate(request_body), "public")
