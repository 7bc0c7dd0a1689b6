"""The Helm chart on a real node: its gateway is a pod under the chart's own rights, reached through its ingress."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx2
import pytest
import yaml

import deskbox
from deskbox.base import settings
from deskbox.runtimes.kubernetes.rbac import NEEDED

from ..support.beds import DEADLINE, eventually
from ..support.kubernetes import chart
from ..support.server import SYSTEM_PATH, ok, refused
from ..support.traefik import NAME, resolve_to_loopback

pytestmark = pytest.mark.xdist_group("kubernetes")

EVERYTHING = {
    "image": {"repository": "registry.test/gateway", "digest": f"sha256:{'a' * 64}", "pullSecrets": ["ours"]},
    "tokens": {"existingSecret": "mine"},
    "boxes": {
        "namespace": "theirs",
        "podSecurity": "privileged",
        "quota": {"pods": 9},
        "max": 2_000_000,
        "warmPool": {"plain": 2, "python": 3},
        "image": "debian:12",
        "pullSecrets": ["a", "b"],
        "cpus": 0,
        "memoryMb": 512,
        "cpuRequest": 0.25,
        "memoryRequestMb": 64,
        "resources": {"nvidia.com/gpu": 1},
        "storageClass": "fast",
        "claimMb": 99,
        "runtimeClass": "gvisor",
        "nodeSelector": {"pool": "boxes"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}, {"key": "for", "value": "us", "effect": "NoSchedule"}],
        "scheduleSeconds": 300,
        "network": "allowlist",
        "allow": ["git.test", "10.1.0.0/16"],
        "redirect": True,
        "allowOpenNetwork": True,
    },
    "persistence": {"existingClaim": "kept"},
    "ingress": {"enabled": True, "host": NAME, "path": "/lab/", "previewDomain": f"p.{NAME}", "tlsSecret": "both"},
    "metrics": {"serviceMonitor": {"enabled": True}},
    "env": {"DESKBOX_QUOTA_BOXES": 7, "DESKBOX_LOG_LEVEL": "debug"},
    "tolerations": [{"operator": "Exists"}],
}


def test_the_chart_passes_lint_and_each_value_reaches_its_setting(cluster, tmp_path):
    linted = chart.helm(cluster, "lint", "--strict", values=EVERYTHING)
    assert linted.returncode == 0, linted.stdout
    assert yaml.safe_load((chart.CHART / "Chart.yaml").read_text())["appVersion"] == deskbox.__version__
    objects = chart.rendered(cluster, EVERYTHING)
    assert not {"Secret", "PersistentVolumeClaim"} & objects.keys()
    (gateway,) = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    env = {each["name"]: each["value"] for each in gateway["env"] if "value" in each}
    loaded = settings.load({}, env | {"DESKBOX_HOME": str(tmp_path)})
    expected = {
        "kube_namespace": "theirs",
        "max_boxes": 2_000_000,
        "kube_warm_pool": ((None, 2), ("python", 3)),
        "image": "debian:12",
        "kit_image": gateway["image"],
        "kube_pull_secrets": ("a", "b"),
        "cpus": 0,
        "memory_mb": 512,
        "kube_cpu_request": 0.25,
        "kube_memory_request_mb": 64,
        "kube_resources": (("nvidia.com/gpu", 1),),
        "kube_storage_class": "fast",
        "kube_claim_mb": 99,
        "kube_runtime_class": "gvisor",
        "kube_node_selector": (("pool", "boxes"),),
        "kube_tolerations": ("gpu", "for=us:NoSchedule"),
        "kube_schedule_seconds": 300,
        "network": "allowlist",
        "allow": ("git.test", "10.1.0.0/16"),
        "kube_redirect": True,
        "kube_allow_open_network": True,
        "public_url": f"https://{NAME}/lab",
        "preview_domain": f"p.{NAME}",
        "quota_boxes": 7,
        "log_level": "debug",
    }
    assert {name: getattr(loaded, name) for name in expected} == expected
    assert "lab-deskbox.default.svc" in loaded.allowed_hosts
    assert objects["Ingress"]["spec"]["tls"] == [{"hosts": [f"*.p.{NAME}", NAME], "secretName": "both"}]
    assert objects["ResourceQuota"]["spec"]["hard"] == {"pods": "9"}
    (scraped,) = objects["ServiceMonitor"]["spec"]["endpoints"]
    assert scraped["path"] == "/lab/metrics"
    assert scraped["authorization"]["credentials"] == {"name": "mine", "key": "metrics-token"}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicas": 2}, "replicas"),
        ({"boxes": {"memoryMB": 512}}, "memoryMB"),
        ({"boxes": {"memoryMb": "2Gi"}}, "/boxes/memoryMb"),
        ({"boxes": {"network": "open"}}, "/boxes/network"),
        ({"ingress": {"enabled": True}}, "/ingress/host"),
        ({"ingress": {"previewDomain": "*.p.test"}}, "/ingress/previewDomain"),
        ({"boxes": {"namespace": "default"}}, "boxes.createNamespace=false"),
        ({"boxes": {"redirect": True}}, "boxes.podSecurity=privileged"),
        ({"env": {"DESKBOX_OWNER_TOKEN": "fig"}}, "tokens.existingSecret"),
    ],
)
def test_a_bad_value_is_refused_by_name(cluster, values, named):
    done = chart.helm(cluster, "template", values=values)
    assert done.returncode
    assert named in done.stderr


@pytest.fixture(scope="module")
def release(cluster, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        resolve_to_loopback(patch)
        with chart.installed(cluster, tmp_path_factory.mktemp("release")) as installed:
            yield installed


def test_every_api_a_terminal_and_a_preview_work_through_the_ingress(release):
    anyio.run(release.traefik.check_every_api, release.url, release.token("agent"))
    ok(release.owner.post("/v1/shell/execute", json={"cmd": "echo fig > fruit; httpd -p 127.0.0.1:3000"}))
    preview = ok(release.owner.post("/v1/ports", json={"port": 3000}))["url"]
    assert httpx2.URL(preview).host.endswith(f".p.{NAME}")
    with release.traefik.client(preview) as visitor:
        assert visitor.get("fruit").text == "fig\n"


def test_the_gateway_has_rights_only_among_its_boxes_and_no_more_than_the_runtime_needs(release):
    def rights(account, namespace):
        asked = release.cluster.api.http.post(
            "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
            json={"spec": {"namespace": namespace}},
            headers={"Impersonate-User": f"system:serviceaccount:{release.namespace.name}:{account}"},
        )
        rules = ok(asked)["status"]["resourceRules"]
        return {(resource, verb) for rule in rules for resource in rule["resources"] for verb in rule["verbs"]}

    anyones = rights("default", release.namespace.name)
    assert rights(release.NAME, release.namespace.name) == anyones
    needed = {(resource, verb) for resource, verbs in NEEDED.items() for verb in verbs}
    assert rights(release.NAME, release.boxes_namespace) - anyones == needed
    labels = release.cluster.api.get(f"namespaces/{release.boxes_namespace}")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "baseline"


def test_the_notes_find_the_token_and_a_scraper_finds_the_metrics_and_the_log_holds_no_token(release):
    (finding,) = (line for line in release.notes.splitlines() if "DESKBOX_TOKEN=" in line)
    env = {"PATH": f"{release.cluster.programs}:{SYSTEM_PATH}", "HOME": str(release.cluster.folder)}
    script = f"{finding}; echo $DESKBOX_TOKEN"
    found = subprocess.check_output(["sh", "-c", script], env=env | release.cluster.env, text=True)
    assert found.strip() == release.token("owner")

    service = release.namespace.api.get(f"services/{release.NAME}")["spec"]["clusterIP"]
    with (
        release.cluster.forward(service, 8080) as port,
        release.traefik.client(f"http://127.0.0.1:{port}/lab", release.token("metrics")) as scraper,
    ):
        assert 'runtime="kubernetes"' in scraper.get("/metrics", headers={"Host": f"{service}:8080"}).text
        assert scraper.get("/v1/boxes").status_code == 401
    assert {json.loads(line)["level"] for line in release.log.splitlines()} == {"info"}
    assert "dbx_" not in release.log


def test_a_pod_deleted_mid_command_is_reported_and_the_box_starts_again_with_its_files(release):
    box = release.create()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(box.post, "/shell/execute", cmd="echo fig > begun; sleep 999", timeout=DEADLINE)
        eventually(lambda: box.succeeds("test -s begun"))
        release.cluster.api.delete(
            f"namespaces/{release.boxes_namespace}/pods/{release.pod_of(box)['metadata']['name']}"
        )
        assert "its pod was deleted" in refused(running.result(), 409, "box_stopped")
    ok(box.post("/start"))
    assert box.output("cat begun") == "fig"


def test_a_boxs_processes_and_the_tokens_outlast_a_killed_gateway_and_an_upgrade(release):
    box = release.create()
    process = box.start("echo begun; until test -e go; do sleep 0.1; done; echo ended; exit 7")

    before = release.container_id
    release.namespace.kubectl("exec", release.POD, "--", "sh", "-c", "kill -9 $(cat /proc/1/task/1/children)")
    release.wait(other_than=before)
    assert release.pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"] == 137
    assert box.output("echo back") == "back"

    before = release.container_id
    release.upgrade("--set=boxes.max=77")
    release.wait(other_than=before)
    assert "deskbox_max_boxes 77" in release.owner.get("/metrics").text
    box.output("touch go")
    result = box.finish(process)
    assert (result["stdout"]["data"], result["process"]["exit_code"]) == ("begun\nended\n", 7)


def test_uninstalling_keeps_the_state_the_tokens_and_the_boxes(release):
    done = release.namespace.run("helm", "uninstall", release.NAME)
    assert done.returncode == 0, done.stderr
    ours = f"namespaces/{release.namespace.name}"
    for path in (
        f"{ours}/secrets/deskbox",
        f"{ours}/persistentvolumeclaims/deskbox",
        f"namespaces/{release.boxes_namespace}",
    ):
        assert "deletionTimestamp" not in release.cluster.api.get(path)["metadata"]
