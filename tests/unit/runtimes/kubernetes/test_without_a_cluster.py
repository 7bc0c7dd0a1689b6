"""The Kubernetes runtime's settings, probe and status messages."""

import socket

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.base.settings import load
from deskbox.runtimes.kubernetes import netpol_probe, status
from deskbox.runtimes.kubernetes.manifests import PodOptions
from deskbox.runtimes.kubernetes.watch import PodState


def test_a_probe_that_reaches_nothing_proves_nothing(monkeypatch):
    with socket.socket() as first, socket.socket() as second:
        for name, port in {"OPEN_PORT": first, "CLOSED_PORT": second}.items():
            port.bind(("127.0.0.1", 0))
            monkeypatch.setattr(netpol_probe, name, port.getsockname()[1])
        monkeypatch.setattr(netpol_probe, "_TIMEOUT", 0.3)
        assert netpol_probe.verdict("127.0.0.1") == netpol_probe.NO_CONTROL
        first.listen()
        assert netpol_probe.verdict("127.0.0.1") == netpol_probe.ENFORCED
        second.listen()
        assert netpol_probe.verdict("127.0.0.1") == netpol_probe.NOT_ENFORCED


def test_a_services_variables_are_no_misspelt_settings(tmp_path):
    home = {"DESKBOX_HOME": str(tmp_path)}
    ends = ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT", "PORT_80_TCP", "PORT_80_TCP_ADDR")
    injected = {f"{service}_{end}": "1" for service in ("DESKBOX", "DESKBOX_PREVIEW") for end in ends}
    assert load(environ=home | injected).addr is None
    for slip in ({"DESKBOX_PORT": "1"}, injected | {"DESKBOX_HOST_PORT": "1"}):
        with pytest.raises(DeskboxError, match="is not a setting"):
            load(environ=home | slip)


def test_settings_are_the_options_that_a_box_leaves_out(tmp_path):
    given = {"NODE_SELECTOR": "a/b=c,d=", "TOLERATIONS": "t:NoExecute", "RESOURCES": "x.io/gpu=2", "CLAIM_MB": "5"}
    env = {"DESKBOX_HOME": str(tmp_path)} | {f"DESKBOX_KUBE_{name}": value for name, value in given.items()}
    options = PodOptions.from_settings(load(environ=env), {"tolerations": []})
    assert (options.node_selector, options.resources) == ({"a/b": "c", "d": ""}, {"x.io/gpu": 2})
    assert (options.tolerations, options.claim_mb) == ([], 5)
    for name, value in {"NODE_SELECTOR": "pool", "RESOURCES": "cpu=2", "WARM_POOL": "python"}.items():
        with pytest.raises(DeskboxError, match=f"DESKBOX_KUBE_{name} must be"):
            load(environ=env | {f"DESKBOX_KUBE_{name}": value})


def test_what_only_a_node_in_trouble_says_is_put_in_words():
    """The statuses are made up, as the one node is shared and must stay well."""

    def seen(ended=None, **fields):
        pod_state = PodState("pod")
        state = {"terminated": ended} if ended else {"running": {}}
        pod = {"metadata": {}, "spec": {}, "status": {"containerStatuses": [{"name": "box", "state": state}], **fields}}
        pod_state.update(pod)
        return pod_state

    assert status.why_it_ends(seen()) is None
    pressed = seen({"exitCode": 137}, phase="Failed", reason="Evicted", message="The node was low on memory.")
    assert status.why_it_ends(pressed) == "its pod was evicted (The node was low on memory)"
    assert status.why_it_ends(seen({"exitCode": 0, "reason": "OOMKilled"})) == "its guest ended"
    assert status.why_it_ends(seen({"exitCode": 1, "message": "a\n\x1b[2Jb"})) == "its guest ended (?[2Jb)"
    assert status.failure(seen(phase="Failed", reason="OutOfcpu"), "kit").code == "unschedulable"
