"""What applies without trust."""

from pathlib import PurePosixPath

import pytest

from deskbox.base.settings import Settings
from deskbox.box.config import Defaults
from deskbox.manager.projects import merge, trust
from deskbox.manager.projects.settings import ProjectSettings
from deskbox.state.template import Template

DATA = {"source": "/data", "target": "/data"}
COVER = {"source": "/p/prod", "target": "/p/prod", "read_only": True}
LOOSE = {
    "image": "a",
    "template": "a",
    "runtime": "host",
    "runtime_options": {"a": 1},
    "user": "root",
    "env": {"A": "1"},
    "setup": ["a"],
    "setup_timeout_seconds": 9999,
    "services": ["a"],
    "allow": ["10.0.0.1"],
    "host_ports": [22],
    "secrets": ["github"],
    "ssh_agent": True,
    "containers": True,
    "shared": True,
    "mounts": [DATA],
    "volumes": [{"name": "a", "target": "/a"}],
    "share_paths": [".env"],
    "idle_timeout_seconds": 0,
    "labels": {"a": "b"},
}
TIGHT = {
    "network": "none",
    "review": True,
    "hide_paths": ["prod/"],
    "limits": {"memory_mb": 64},
    "auto_snapshot_seconds": 60,
}


@pytest.fixture
def policy(tmp_path):
    def make(**server):
        return trust.Policy(Defaults(Settings(home=tmp_path, root=tmp_path.parent / "w", **server)), Template(), "/p")

    return make


def outcome(policy, current, wanted):
    wanted = ProjectSettings(**wanted)
    result = policy.tightened(ProjectSettings(**current), wanted)
    return result.model_dump(exclude_defaults=True), policy.awaiting(result, wanted)


def test_every_key_is_covered():
    assert LOOSE.keys() | TIGHT.keys() == ProjectSettings.model_fields.keys()


def test_nothing_that_loosens_applies(policy):
    assert outcome(policy(), {}, LOOSE) == ({}, [key for key in ProjectSettings.model_fields if key in LOOSE])


def test_what_tightens_applies_and_cannot_be_dropped(policy):
    assert outcome(policy(), {}, TIGHT | {"host_ports": [22]}) == (TIGHT, ["host_ports"])
    assert outcome(policy(), TIGHT, {}) == (TIGHT, list(TIGHT))


@pytest.mark.parametrize("key", ["allow", "host_ports", "secrets", "ssh_agent", "containers", "mounts", "share_paths"])
def test_taking_a_grant_away_needs_no_trust(policy, key):
    assert outcome(policy(), {key: LOOSE[key]}, {}) in (({}, []), ({key: []}, []))


@pytest.mark.parametrize(
    ("current", "wanted"),
    [
        ({"hide_paths": ["*.key"]}, {"hide_paths": ["*.key", "!a.key"]}),
        ({"hide_paths": ["!a.key", "*.key"]}, {"hide_paths": ["*.key", "!a.key"]}),
        ({"share_paths": [".env*", "!.env.prod"]}, {"share_paths": [".env*"]}),
        ({"mounts": [COVER]}, {}),
        ({"mounts": [DATA | {"read_only": True}]}, {"mounts": [DATA]}),
        ({"limits": {"cpus": 1}}, {"limits": {"cpus": 0}}),
        ({"network": "allowlist", "allow": ["a.com"]}, {"network": "allowlist", "allow": ["a.com", "b.com"]}),
        ({"setup": ["a", "b"]}, {"setup": ["b", "a"]}),
    ],
)
def test_a_change_that_only_looks_harmless_waits(policy, current, wanted):
    in_force, awaiting = outcome(policy(), current, wanted)
    assert (in_force, len(awaiting)) == (current, 1)


def test_an_allowlist_applies_for_public_addresses(policy):
    wanted = {"network": "allowlist", "allow": ["pypi.org"]}
    assert outcome(policy(), {}, wanted) == (wanted | {"allow": ["public:pypi.org"]}, [])
    assert outcome(policy(), {}, wanted | {"allow": ["10.0.0.1"]})[1] == ["allow"]
    assert outcome(policy(network="none"), {}, wanted) == ({}, ["network", "allow"])


def test_repeating_the_servers_setting_does_not_pin_it(policy):
    assert outcome(policy(host_ports=(22,)), {}, {"network": "public", "host_ports": [22]}) == ({}, [])


def test_a_change_is_shown_whole_on_one_line(policy):
    command = "echo ok\n\x1b[2K" + "x" * 5000
    (change,) = policy().changes(ProjectSettings(setup=["old"]), ProjectSettings(setup=[command]))
    assert (change.removed, change.added) == (['"old"'], ['"echo ok\\n\\u001b[2K' + "x" * 5000 + '"'])


def test_hidden_paths_are_rewritten_for_a_subfolder():
    settings = ProjectSettings(hide_paths=["*.key", "/app/prod/", "*/db/dump", "**/a/b", "other/x", "/app"])
    rewritten = trust.for_subfolder(settings, PurePosixPath("app")).hide_paths
    assert rewritten == ["*.key", "/prod", "/db/dump", "/**/a/b", "/*"]


def test_a_merge_keeps_what_was_added_and_removed_by_hand():
    assert merge.merged_list(present=[1, 3, 9], old=[1, 2, 3], new=[1, 2, 4]) == [1, 4, 9]
