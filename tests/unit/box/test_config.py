"""What a box may ask of a runtime."""

import types

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.base.settings import Settings
from deskbox.box.config import Defaults

from ..records import box_record

VOLUME = {"volumes": [{"name": "data", "target": "/data"}]}


def config(tmp_path, spec, **lacking):
    features = dict.fromkeys(("egress", "review", "volumes", "isolated", "shares_disk"), True)
    features |= {"networks": {"public", "none"}, "limits": {"memory_mb"}, "missing_limits_reason": "it has no cgroup."}
    defaults = Defaults(Settings(home=tmp_path, root=tmp_path.parent / "work", runtime="host"))
    return defaults.config(box_record(spec=spec, made_by="owner"), types.SimpleNamespace(**features | lacking))


@pytest.mark.parametrize(
    ("spec", "lacking", "message"),
    [
        ({"network": "allowlist"}, {}, "The host runtime cannot enforce the network 'allowlist'. Use another runtime."),
        ({"ssh_agent": True}, {"egress": False}, "The host runtime cannot forward the ssh-agent. Use another."),
        ({"mounts": [{"source": "/a", "review": True}]}, {"review": False}, "has no review mode. Use another."),
        (VOLUME, {"volumes": False}, "The host runtime has no volumes. Use another."),
        (VOLUME | {"user": "bob"}, {"isolated": False}, "The host runtime has no other users. Use another."),
        ({"limits": {"cpus": 1}}, {}, "Cannot enforce cpus, as it has no cgroup."),
    ],
)
def test_what_the_runtime_lacks_is_refused_by_name(tmp_path, spec, lacking, message):
    with pytest.raises(DeskboxError, match=message) as raised:
        config(tmp_path, spec, **lacking)
    assert raised.value.code == "unsupported"


def test_a_default_limit_that_cannot_be_enforced_is_left_out(tmp_path):
    found = config(tmp_path, {"limits": {"memory_mb": 64}})
    assert (found.limits, found.requested_limits) == ({"memory_mb": 64}, {"memory_mb"})
