"""Clusters, accounts and settings with which boxes must not start, or start another way."""

import json
import subprocess
import sys

import pytest

from ..support.beds import eventually
from ..support.engines import KIT_IMAGE
from ..support.kubernetes import policies
from ..support.kubernetes.gateway import OPEN_NETWORK_SETTINGS, SETTINGS, live_objects, minimal_rbac_rules, pod_of
from ..support.processes import descendants_named
from ..support.server import DESKBOX, ok, refused

in_the_cluster = pytest.mark.xdist_group("kubernetes")


@in_the_cluster
def test_no_box_starts_unless_the_policy_is_seen_to_hold(cluster, namespace, new_server):
    cluster.load_images(KIT_IMAGE)
    unenforced = new_server(env=SETTINGS | namespace.env).start()
    with cluster.namespace(enforced=True) as enforced:
        unproven = new_server(env=SETTINGS | enforced.env | {"DESKBOX_KIT_IMAGE": "busybox:test"}).start()
        said = refused(unenforced.owner.post("/v1/boxes", json={"network": "none"}), 400, "unsupported")
        assert "DESKBOX_KUBE_ALLOW_OPEN_NETWORK=true" in said
        assert "does not enforce NetworkPolicy" in unenforced.log
        assert not namespace.api.list("persistentvolumeclaims")
        eventually(lambda: "No box can start. Cannot check" in unproven.log)
        assert "DESKBOX_KIT_IMAGE" in refused(unproven.owner.post("/v1/boxes", json={}), 503, "runtime_unavailable")
        unproven.stop()


@in_the_cluster
def test_pods_are_reached_straight_and_any_tcp_is_carried_when_redirected(cluster, namespace, new_server, tmp_path):
    cluster.load_images(KIT_IMAGE)
    cluster.api.patch(f"namespaces/{namespace.name}", metadata={"labels": {policies.ENFORCED: "enforced"}})
    user = {"token": namespace.account("inside", minimal_rbac_rules(without=("pods/portforward", "pods/exec")))}
    env = {"KUBECONFIG": str(namespace.write_kubeconfig(tmp_path / "config", user, "https://127.0.0.1:6443"))}
    env |= {"DESKBOX_KUBE_CONNECTION": "direct", "DESKBOX_KUBE_REDIRECT": "true"}
    with cluster.namespace() as elsewhere:
        elsewhere.start_pod("database", "while :; do echo hello | nc -lp 5432; done")
        server = new_server(env=OPEN_NETWORK_SETTINGS | env, prefix=cluster.nsenter_prefix).start()
        box, address = server.create(), elsewhere.ready_pod("database")["status"]["podIP"]
        assert box.output(f"nc {address} 5432; env | grep -i proxy; true") == ""
        ok(box.post("/network/allow", rule=f"{address}:5432"))
        assert box.output(f"sleep 1 | nc {address} 5432") == "hello"

    cluster.api.patch(
        f"namespaces/{namespace.name}", metadata={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    )
    assert "level `baseline`" in refused(server.owner.post("/v1/boxes", json={}), 503, "runtime_unavailable")
    server.stop()
    assert not live_objects(namespace, "pods")


@in_the_cluster
def test_doctor_names_the_missing_rights_and_a_cluster_that_is_not_there(namespace, tmp_path):
    def findings(kubeconfig):
        env = SETTINGS | {"DESKBOX_HOME": str(tmp_path / "home"), "KUBECONFIG": str(kubeconfig)}
        return subprocess.Popen([*DESKBOX, "doctor", "--json"], env=env, stdout=subprocess.PIPE)

    user = {"token": namespace.account("short", minimal_rbac_rules(without=("pods/portforward", "secrets")))}
    short, absent = findings(namespace.write_kubeconfig(tmp_path / "config", user)), findings(tmp_path / "none")
    found = {each["subject"]: each for each in json.loads(short.communicate()[0])["findings"]}
    assert (found["cluster"]["status"], short.returncode) == ("ok", 1)
    assert found["rights"]["detail"].endswith("cannot create secrets, get pods/portforward, create pods/portforward")
    assert b"There is no kubeconfig at" in absent.communicate()[0]


def test_another_runtime_refuses_runtime_options(server):
    options = {"runtime_options": {"runtime_class": "gvisor"}}
    assert "runtime_class" in refused(server.owner.post("/v1/boxes", json=options), 400, "unsupported")
    refused(server.owner.put("/v1/templates/sandboxed", json=options), 400, "unsupported")


@in_the_cluster
def test_no_second_pod_gets_a_claim_while_the_node_of_the_first_is_silent(cluster, namespace, new_server):
    impatient = "import deskbox.runtimes.kubernetes.guest_pod as p, deskbox.cli.main as m; p._END_TIMEOUT = 3; m.main()"
    cluster.load_images(KIT_IMAGE)
    server = new_server(env=OPEN_NETWORK_SETTINGS | namespace.env, program=[sys.executable, "-c", impatient]).start()
    box = server.create(volumes=[{"name": "shared", "target": "/shared"}])
    box.output("echo kept > note")
    pod = pod_of(namespace, box)
    (beside,) = pod["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert beside["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    (kubelet,) = descendants_named(cluster.pid, "kubelet")
    kubelet.suspend()
    try:
        ok(box.post("/stop"))
        assert f"--force {pod['metadata']['name']}" in refused(box.post("/start"), 503, "runtime_unavailable")
    finally:
        kubelet.resume()
    eventually(lambda: not namespace.api.get(f"pods/{pod['metadata']['name']}"))
    ok(box.post("/start"))
    assert box.output("cat note") == "kept"
