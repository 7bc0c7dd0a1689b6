"""The kubernetes runtime on a real node, from outside, with a kubeconfig and no more rights than it asks for."""

import base64
import json
import secrets
import signal
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from deskbox.guest.shared import locations, protocol
from deskbox.runtimes.kubernetes.guest_pod import Keys

from ..support import oci
from ..support.beds import DEADLINE, eventually
from ..support.engines import KIT_IMAGE
from ..support.kubernetes.api_proxy import ApiProxy
from ..support.kubernetes.gateway import SETTINGS, live_objects, minimal_rbac_rules, pod_of
from ..support.server import Box, Server, ok, refused

pytestmark = pytest.mark.xdist_group("kubernetes")

CLAIMS = "persistentvolumeclaims"
EVICTION = {"apiVersion": "policy/v1", "kind": "Eviction"}
PLUG_IN = """
import json, pathlib, sys
status = {"token": pathlib.Path(sys.argv[1]).read_text()}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    folder, baseline = tmp_path_factory.mktemp("kubernetes"), {"pod-security.kubernetes.io/enforce": "baseline"}
    cluster.load_images(KIT_IMAGE)
    with cluster.namespace(enforced=True, labels=baseline) as namespace, ApiProxy(cluster) as api_proxy:
        (token := folder / "token").write_text(namespace.account("first", minimal_rbac_rules()))
        plug_in = {"command": sys.executable, "args": ["-Sc", PLUG_IN, str(token)]}
        user = {"exec": plug_in | {"apiVersion": "client.authentication.k8s.io/v1"}}
        env = {"KUBECONFIG": str(namespace.write_kubeconfig(folder / "kubeconfig", user, api_proxy.url))}
        env |= {"DESKBOX_KUBE_WARM_POOL": "ready=1", "DESKBOX_AGENT_IMAGES": "127.0.0.1:*/shared/*"}
        server = Server(folder, env=SETTINGS | env).start()
        yield SimpleNamespace(server=server, namespace=namespace, api=namespace.api, api_proxy=api_proxy, token=token)
        server.stop()
        assert "Traceback" not in server.log, server.log
        left = [live_objects(namespace, kind, "deskbox.home") for kind in ("pods", "networkpolicies", "configmaps")]
        assert not [name for found in left for name in found if name.startswith("deskbox-")]
        server.close()


def concurrently(*jobs):
    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(lambda job: job(), jobs))


def create_all(server, *specs):
    return concurrently(*(lambda spec=spec: server.create(**spec) for spec in specs))


def refusal(client, status, code, **spec):
    return refused(client.post("/v1/boxes", json=spec), status, code)


@pytest.fixture
def website():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\noutside")

    with HTTPServer(("127.0.0.1", 0), Page) as http:
        threading.Thread(target=http.serve_forever, args=(0.02,)).start()
        yield http.server_port
        http.shutdown()


def test_a_box_is_as_its_image_and_options_say_and_keeps_its_workspace_and_home(site, cluster):
    unique, theirs = secrets.token_hex(4), {"uid": 7001, "gid": 7001}
    files = oci.layer(
        ("etc/passwd", b"root:x:0:0::/root:/bin/sh\nana:x:7001:7001::/home/ana:/bin/sh\n"),
        *(("app/", b"", theirs), ("app/given", b"code", theirs | {"mode": 0o640}), oci.link("app/short", "given")),
        *("home/", ("home/ana/", b"", theirs), ("home/ana/.settings", b"hers", theirs)),
    )
    image = cluster.add_image(f"app:{unique}", files, User="ana", WorkingDir="/app", Env=["PRICE=$(HOME)", "PATH=/bin"])
    device = f"example.com/gpu-{unique}"
    cluster.api.create("runtimeclasses", f"class-{unique}", handler="runc")
    cluster.api.patch("nodes/node/status", status={"capacity": {device: "2"}})
    eventually(lambda: device in cluster.api.get("nodes/node")["status"]["allocatable"])
    template = {"image": image, "runtime_options": {"resources": {device: 1}, "cpu_request": 0.5}}
    ok(site.server.owner.put("/v1/templates/trainer", json=template))
    options = {"runtime_class": f"class-{unique}", "tolerations": ["gpu=yes:NoSchedule"], "cpu_request": 0.01}
    box = site.server.create(template="trainer", runtime_options=options, limits={"cpus": 1, "memory_mb": 200})

    assert (
        box.output('echo $(id -un) $PWD $HOME "$PRICE" $(cat short ~/.settings)')
        == "ana /app /home/ana $(HOME) codehers"
    )
    assert box.output("stat -c '%u %a' . given /root") == "7001 755\n7001 640\n0 755"
    assert "KUBERNETES" not in box.output("env")
    assert box.output("grep -h CapBnd /proc/1/status /proc/self/status | sort -u") == "CapBnd:\t00000000000405fb"
    assert not box.succeeds("test -e /var/run/secrets -o -e /run/secrets")
    assert not box.succeeds(f"cat {locations.TLS_DIR}/{locations.GUEST_KEY_FILE}")
    assert box.output("/.deskbox/sudo id -u; grep -E 'NoNewPrivs|Seccomp:' /proc/1/status | cut -f2") == "0\n1\n2"
    assert ok(box.get("/ports"))["ports"] == []
    spec = pod_of(site.namespace, box)["spec"]
    assert (spec["runtimeClassName"], spec["enableServiceLinks"]) == (f"class-{unique}", False)
    assert {"key": "gpu", "operator": "Equal", "value": "yes", "effect": "NoSchedule"} in spec["tolerations"]
    assert spec["containers"][0]["resources"] == {
        "limits": {"cpu": "1", "memory": "200Mi", device: "1"},
        "requests": {"cpu": "10m", "memory": "16Mi", device: "1"},
    }
    assert any("/exec?" in line for line in site.api_proxy.requests), "a port cannot be forwarded into gVisor"

    box.output("rm given short; echo work > made; echo home > ~/made; touch /tmp/made")
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("cat * ~/made; ls /tmp/made 2>/dev/null; true") == "work\nhome"
    ok(box.request("DELETE"))
    assert not live_objects(site.namespace, CLAIMS, f"deskbox.box={box.id}")
    cluster.api.patch("nodes/node/status", status={"capacity": {device: None}, "allocatable": {device: None}})
    cluster.api.delete(f"runtimeclasses/class-{unique}")


def test_a_guest_answers_to_its_own_key_alone_and_a_box_gets_out_only_by_our_egress(site, cluster, website, tmp_path):
    site.namespace.start_pod("neighbour", "while :; do echo hello | nc -lp 80; done")
    closed, open_ = create_all(site.server, {"network": "none"}, {"host_ports": [website]})
    neighbour = site.namespace.ready_pod("neighbour")["status"]["podIP"]

    def keys_of(box):
        return Keys(**json.loads((site.server.home / "boxes" / box.id / "kubernetes.json").read_text())["run"]["keys"])

    def answers(port, context):
        raw = socket.create_connection(("127.0.0.1", port), DEADLINE)
        with raw, context.wrap_socket(raw, server_hostname=locations.POD_SERVER_NAME) as stream:
            stream.sendall(protocol.frame(protocol.REQUEST, 1, protocol.pack_message({"op": "usage"})))
            return b"processes" in stream.recv(4096)

    own, other = keys_of(closed), keys_of(open_)
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    with cluster.forward(pod_of(site.namespace, closed)["status"]["podIP"], locations.TLS_PORT) as port:
        idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(80)]
        for context in (keyless, Keys(other.own, own.guests_certificate).context(tmp_path)):
            try:
                assert not answers(port, context)
            except (ssl.SSLError, ConnectionError):
                continue
        with pytest.raises(ssl.SSLCertVerificationError):
            answers(port, Keys(own.own, other.guests_certificate).context(tmp_path))
        assert answers(port, own.context(tmp_path))
        for connection in idle:
            connection.close()

    with cluster.forward(neighbour, 80) as port, socket.create_connection(("127.0.0.1", port), DEADLINE) as control:
        assert control.recv(10) == b"hello\n"
    straight = f"nc -w 1 {neighbour} 80 < /dev/null; true"
    assert concurrently(lambda: closed.output(straight), lambda: open_.output(straight)) == ["", ""]
    assert open_.output(f"wget -Y off -qO- http://127.0.0.1:{website}") == "outside"
    assert "403" in open_.run(f"wget -qO- http://{neighbour}")["stderr"]
    assert not closed.succeeds("env | grep -i proxy")
    ok(closed.request("PUT", "/network", json={"mode": "allowlist"}))
    eventually(lambda: "403" in closed.run("wget -qO- http://nowhere.test")["stderr"])
    concurrently(*(lambda box=box: ok(box.request("DELETE")) for box in (closed, open_)))
    site.api.delete("pods/neighbour")


def test_a_box_that_cannot_start_says_why_and_leaves_nothing(site, tmp_path):
    owner, before = site.server.owner, [live_objects(site.namespace, kind) for kind in ("pods", CLAIMS)]
    ok(owner.put("/v1/templates/installs", json={"setup": ["true"]}))
    said = concurrently(
        lambda: refusal(owner, 503, "unschedulable", runtime_options={"node_selector": {"pool": "none"}}),
        lambda: refusal(owner, 503, "unschedulable", runtime_options={"resources": {"example.com/none": 1}}),
        lambda: refusal(owner, 502, "pull_failed", image="127.0.0.1:1/absent:1"),
        lambda: refusal(owner, 400, "unsupported", mounts=[{"source": str(tmp_path)}]),
        lambda: refusal(owner, 400, "unsupported", template="installs"),
        lambda: refusal(owner, 400, "unsupported", limits={"processes": 50}),
        lambda: refusal(owner, 400, "invalid_request", runtime_options={"privileged": True}),
        lambda: refusal(owner, 400, "invalid_request", runtime_options={"resources": {"cpu": 9}}),
        lambda: refusal(site.server.agent, 403, "forbidden", runtime_options={"pull_secrets": ["other"]}),
        lambda: refused(
            owner.put("/v1/templates/t", json={"runtime_options": {"claim_mb": "9"}}), 400, "invalid_request"
        ),
    )
    words = ["affinity/selector", "Insufficient example.com/none", "connection refused", "deskbox cp", "Build an image"]
    words += ["podPidsLimit", "Choose from: runtime_class", "nvidia.com/gpu", "runtime options", "claim_mb must be"]
    assert [text for text, expected in zip(said, words, strict=True) if expected not in text] == []

    site.api.create("resourcequotas", "small", spec={"hard": {"limits.memory": "1Gi"}})
    eventually(lambda: site.api.get("resourcequotas/small")["status"].get("used"))
    answer = owner.post("/v1/boxes", json={})
    site.api.delete("resourcequotas/small")
    assert "limits.memory=2Gi" in refused(answer, 429, "quota_exceeded")
    assert [live_objects(site.namespace, kind).keys() for kind in ("pods", CLAIMS)] == [each.keys() for each in before]


def test_a_command_reports_that_its_pod_was_deleted_evicted_or_out_of_memory(site):
    deleted, evicted, starved = create_all(site.server, {}, {}, {"limits": {"memory_mb": 64}})

    def interrupted(box, interrupt):
        def once_it_runs():
            eventually(lambda: box.succeeds("test -e began"))
            interrupt(pod_of(site.namespace, box)["metadata"]["name"])

        script = "trap 'touch saved; exit' TERM; touch began; sleep 600 & wait"
        return concurrently(lambda: refused(box.post("/shell/execute", cmd=script), 409, "box_stopped"), once_it_runs)[
            0
        ]

    # The kernel takes the largest process, as it would take all of them under cgroups v2.
    hunger = "echo 1000 > /proc/1/oom_score_adj; head -c 200000000 /dev/zero > /dev/shm/large; sleep 600"
    said = concurrently(
        lambda: interrupted(deleted, lambda name: site.api.delete(f"pods/{name}")),
        lambda: interrupted(evicted, lambda name: site.api.create(f"pods/{name}/eviction", name, **EVICTION)),
        lambda: starved.post("/shell/execute", cmd=hunger),
    )
    assert "as its pod was deleted." in said[0]
    assert "as its pod was evicted (Eviction API" in said[1]
    assert said[2].status_code in (409, 502)
    assert "ran out of memory" in eventually(lambda: ok(starved.get())["stop_reason"])

    site.api.delete(f"{CLAIMS}/{next(iter(live_objects(site.namespace, CLAIMS, f'deskbox.box={deleted.id}')))}")
    assert "held the files" in refused(deleted.post("/start"), 410, "box_lost")
    ok(evicted.post("/start"))
    assert evicted.succeeds("test -e began")
    concurrently(*(lambda box=box: ok(box.request("DELETE")) for box in (deleted, evicted, starved)))


def test_boxes_outlive_the_api_server_the_watch_the_token_and_the_gateway_and_orphans_do_not(site):
    server, api, api_proxy = site.server, site.api, site.api_proxy
    kept, lost = create_all(server, {}, {})
    process = kept.start("echo one; until test -e go; do sleep 0.1; done; echo two")
    gone = pod_of(site.namespace, lost)["metadata"]
    first_token = site.token.read_text()
    site.token.write_text(site.namespace.account("second", minimal_rbac_rules()))
    with api_proxy.outage(first_token):
        api.delete(f"pods/{gone['name']}", gracePeriodSeconds=1)
        assert "Cannot reach Kubernetes" in refused(kept.post("/stop"), 503, "runtime_unavailable")
        eventually(lambda: not api.get(f"pods/{gone['name']}"))
        assert (kept.state, lost.state) == ("running", "running")
    assert eventually(lambda: ok(lost.get())["stop_reason"]) == "its pod was deleted"
    assert api_proxy.refusals > 0
    assert kept.output("echo still") == "still"

    server.stop(signal.SIGKILL)
    ours = {name: value for name, value in gone["labels"].items() if name != "deskbox.box"}
    labels = {"orphan": ours, "foreign": ours | {"deskbox.home": "other"}, "newer": ours | {"deskbox.format": "99"}}
    labels["unknown"] = ours | {"deskbox.box": "0123456789ab"}
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}, "storageClassName": ""}
    for name in labels:
        site.namespace.start_pod(name, labels=labels[name], spec={"nodeSelector": {"pool": "none"}})
        api.create(CLAIMS, name, labels[name], spec=size)
    server.start()
    assert labels.keys() & live_objects(site.namespace, "pods") == {"foreign", "newer"}
    assert labels.keys() & live_objects(site.namespace, CLAIMS) == {"foreign", "newer", "unknown"}
    assert "The claim unknown has the files" in server.log
    assert live_objects(site.namespace, CLAIMS, f"deskbox.box={lost.id}")
    kept.output("touch go")
    assert kept.finish(process)["stdout"]["data"] == "one\ntwo\n"
    for name in labels:
        api.delete(f"pods/{name}")
        api.delete(f"{CLAIMS}/{name}")
    concurrently(*(lambda box=box: ok(box.request("DELETE")) for box in (kept, lost)))


def test_a_warm_pod_is_used_once_replaced_and_dropped_when_its_template_changes(site):
    owner = site.server.owner

    def warm(but=()):
        found = live_objects(site.namespace, "pods", "deskbox.role=box,!deskbox.box")
        return next((name for name in found if name not in but), None)

    ok(owner.put("/v1/templates/ready", json={"limits": {"memory_mb": 100}}))
    first = eventually(warm)
    site.namespace.ready_pod(first)
    site.api.delete("networkpolicies")
    box = site.server.create(template="ready", env={"COLOUR": "teal"})
    assert box.output("echo $COLOUR") == "teal"
    assert live_objects(site.namespace, "networkpolicies", "deskbox.role=policy")
    assert eventually(lambda: list(live_objects(site.namespace, CLAIMS, f"deskbox.box={box.id}"))) == [first]

    second = eventually(lambda: warm(but=[first]))
    ok(owner.put("/v1/templates/ready", json={"limits": {"memory_mb": 120}}))
    third = eventually(lambda: warm(but=[first, second]))
    assert site.api.get(f"pods/{third}")["spec"]["containers"][0]["resources"]["limits"]["memory"] == "120Mi"
    ok(owner.delete("/v1/templates/ready"))
    ok(box.request("DELETE"))
    eventually(
        lambda: not any({first, second, third} & live_objects(site.namespace, kind).keys() for kind in ("pods", CLAIMS))
    )


def test_pull_secrets_give_an_agent_only_the_images_that_it_is_allowed(site, cluster, tmp_path):
    server = site.server
    with cluster.registry(tmp_path / "registry", "sesame") as registry:
        image = registry.push("shared/tool:1", oci.layer(("made-for", secrets.token_hex().encode())))
        registry.log_in(tmp_path)
        login = {".dockerconfigjson": base64.b64encode((tmp_path / "config.json").read_bytes()).decode()}
        site.api.create("secrets", "login", type="kubernetes.io/dockerconfigjson", data=login)
        ok(server.owner.put("/v1/templates/inside", json={"runtime_options": {"pull_secrets": ["login"]}}))
        on_the_node = cluster.add_image(f"private:{secrets.token_hex(4)}")
        said = concurrently(
            lambda: refusal(server.agent, 403, "forbidden", template="inside", image=image.replace("shared", "own")),
            # The node cannot reach Docker Hub, so it would run this only from its own copy.
            lambda: refusal(server.agent, 502, "pull_failed", template="inside", image=on_the_node),
            lambda: Box(server, ok(server.agent.post("/v1/boxes", json={"template": "inside", "image": image}))),
        )
    assert "DESKBOX_AGENT_IMAGES" in said[0]
    assert said[2].succeeds("test -e /made-for")
    assert pod_of(site.namespace, said[2])["spec"]["containers"][0]["image"].endswith(
        f"tool@{said[2].info['image_id']}"
    )
    ok(said[2].request("DELETE"))
