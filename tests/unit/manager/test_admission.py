import pytest

from deskbox.auth.principal import OWNER, Principal
from deskbox.base.errors import DeskboxError
from deskbox.base.settings import Settings
from deskbox.manager.admission import admit
from deskbox.state.spec import BoxSpec

AGENT = Principal("agent", "agent")
SETTINGS = Settings(
    runtime="namespaces", network="allowlist", allow=("*.example.com",), host_ports=(5432,), auto_snapshot_seconds=60
)
LIMITS = {"memory_mb": 1024}

OWNER_ONLY = [
    ({"mounts": [{"source": "/srv"}]}, "mount host"),
    ({"volumes": [{"name": "data", "target": "/data"}]}, "volume"),
    ({"name": "accounts"}, "'accounts'"),
    ({"auto_snapshot_seconds": 0}, "less often"),
    ({"auto_snapshot_seconds": 61}, "less often"),
    ({"runtime": "host"}, "pick a runtime"),
    ({"runtime_options": {"privileged": True}}, "runtime options"),
    ({"network": "public"}, "the network"),
    ({"allow": ["example.org"]}, "allow example.org"),
    ({"host_ports": [5432, 22]}, "host ports"),
    ({"limits": {"memory_mb": 1025}}, "memory_mb above 1024"),
    ({"limits": {"memory_mb": 0}}, "memory_mb above 1024"),
]


@pytest.mark.parametrize(("fields", "named"), [*OWNER_ONLY, ({"ssh_agent": True}, "ssh-agent")])
def test_an_agent_cannot_loosen_the_defaults(fields, named):
    with pytest.raises(DeskboxError, match=named) as raised:
        admit(AGENT, BoxSpec(**fields), SETTINGS, LIMITS)
    assert raised.value.code == "forbidden"


@pytest.mark.parametrize("fields", [fields for fields, _ in OWNER_ONLY])
def test_the_owners_spec_is_stored_as_given(fields):
    assert admit(OWNER, BoxSpec(**fields), SETTINGS, LIMITS) == BoxSpec(**fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"network": "none"},
        {"allow": ["api.example.com"]},
        {"host_ports": [5432]},
        {"auto_snapshot_seconds": 60},
        {"runtime": "namespaces"},
        {"limits": {"memory_mb": 1024, "cpus": 64}},
    ],
)
def test_an_agent_can_match_or_tighten_the_defaults(fields):
    assert admit(AGENT, BoxSpec(**fields), SETTINGS, LIMITS) == BoxSpec(**fields)


def test_an_agents_copy_of_a_default_is_not_stored_so_that_it_follows_the_settings():
    spec = admit(AGENT, BoxSpec(network="public", limits={"cpus": 0}), Settings(network="public"), LIMITS)
    assert (spec.network, spec.limits.cpus) == (None, None)


def test_an_agents_rules_on_a_public_server_reach_no_private_address():
    spec = BoxSpec(network="allowlist", allow=["example.org", "example.org"])
    assert admit(AGENT, spec, Settings(network="public"), LIMITS).allow == ["public:example.org"]


def test_the_ssh_agent_is_refused_when_the_server_has_none(monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with pytest.raises(DeskboxError, match="SSH_AUTH_SOCK"):
        admit(OWNER, BoxSpec(ssh_agent=True), SETTINGS, LIMITS)
