"""Runs the cluster's daemons inside its namespaces. They all exit when this program's stdin is closed."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2

from ..remote_engine import forwarding
from . import policies, volumes
from .api import Api

NAME, ADDRESS, API_PORT = "node", "10.99.0.1", 6443
PODS, SERVICES, API_SERVICE = "10.98.0.0/22", "10.96.0.0/24", "10.96.0.1"
PAUSE_IMAGE = "pause:test"

# The kubelet would set these for the whole machine, unless it reads these values.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "job", "endpointslice", "namespace", "garbagecollector"),
    *("serviceaccount", "root-ca-cert-publisher", "resourcequota", "clusterrole-aggregation"),
    *("persistentvolume-binder", "pvc-protection", "pv-protection", "ephemeral-volume"),
)


def main(folder, listener):
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
    os.chdir(folder)
    facts = json.loads(Path("facts.json").read_text())
    _make_private_mounts(folder)
    _make_network()
    _start_containerd(folder, Path(facts["prefix"]))
    _start_api_server()
    api = Api(f"https://127.0.0.1:{API_PORT}", "ca.pem", facts["token"])
    while not _is_ready(api):
        time.sleep(0.1)
    volumes.provide(api, folder / "volumes")
    policies.Enforcer(api).start()
    _start_kubelet(folder)
    _start_controllers()
    with forwarding(listener, ("127.0.0.1", API_PORT)):
        threading.Event().wait()


def _run(*argv):
    subprocess.run(argv, stdout=sys.stderr, check=True)


def _start(program, **flags):
    argv = [program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
    with open(f"{program}.log", "wb") as log:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def end_with_it():
        process.wait()
        print(f"{program} ended:\n{Path(log.name).read_text()[-3000:]}", file=sys.stderr, flush=True)
        os._exit(1)

    threading.Thread(target=end_with_it, daemon=True).start()


def _write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def _make_private_mounts(folder):
    # Mounted again, each tree of cgroups has the node's own group as its root, so that pods stay below that.
    for _, place, kind, options, *_ in map(str.split, Path("/proc/mounts").read_text().splitlines()):
        if kind in ("cgroup", "cgroup2"):
            _run("umount", place)
            _run("mount", "-t", kind, "-o", options, kind, place)
    for place in ("/run", "/var/log"):
        _run("mount", "-t", "tmpfs", "tmpfs", place)
    # Some folders in it cannot be configured.
    for name in ("lib", "work"):
        os.mkdir(f"/run/{name}")
    _run("mount", "-t", "overlay", "-o", "lowerdir=/var/lib,upperdir=/run/lib,workdir=/run/work", "lib", "/var/lib")
    for name, value in _SYSCTLS.items():
        _run("mount", "--bind", _write_file(f"/run/sysctls/{name}", f"{value}\n"), f"/proc/sys/{name}")
    # Images are many small files, slow to flush and to delete. On a tmpfs, what a pod writes would count as its memory.
    (folder / "containerd").mkdir()
    _run("mkfs.ext4", "-q", "-O", "^has_journal,sparse_super2", "-E", "num_backup_sb=0", _write_file("disk", ""), "32G")
    _run("mount", "-o", "loop,nobarrier,noinit_itable", "disk", folder / "containerd")
    os.unlink("disk")
    # Nothing answers there, so a pull from a real registry fails at once.
    resolver = _write_file(folder / "resolv.conf", f"nameserver {ADDRESS}\n")
    if Path("/etc/resolv.conf").exists():
        _run("mount", "--bind", resolver, "/etc/resolv.conf")
    _run("mount", "--make-rshared", "/")  # unshare has cut them off from the machine's


def _make_network():
    socket.sethostname(NAME)
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "link", "add", "eth0", "up", "type", "bridge")
    _run("ip", "address", "add", f"{ADDRESS}/32", "dev", "eth0")
    _run("ip", "route", "add", SERVICES, "dev", "eth0", "src", ADDRESS)


def _start_containerd(folder, prefix):
    plugins = Path("/run/cni/plugins")
    Path(_write_file(plugins / "policies", policies.PLUGIN)).chmod(0o755)
    for name in ("loopback", "ptp", "host-local"):
        (plugins / name).symlink_to(prefix / "lib/cni" / name)
    # Routed, not bridged, so that all traffic between pods passes the node's firewall.
    addresses = {"type": "host-local", "ranges": [[{"subnet": PODS}]], "routes": [{"dst": "0.0.0.0/0"}]}
    chain = [{"type": "ptp", "ipam": addresses}, {"type": "policies"}]
    _write_file("/run/cni/networks/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": chain})
    config = f"""
        version = 2
        root = "{folder}/containerd"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        grpc.address = "{folder}/containerd.sock"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{plugins}", conf_dir = "/run/cni/networks" }}
    """
    _start("containerd", config=_write_file("containerd.toml", config))


def _start_api_server():
    _start("etcd", data_dir="/run/etcd")
    _start(
        "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        advertise_address=ADDRESS,
        secure_port=API_PORT,
        tls_cert_file="server.pem",
        tls_private_key_file="server.key",
        client_ca_file="ca.pem",
        token_auth_file="tokens.csv",
        anonymous_auth="false",
        authorization_mode="RBAC",
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file="server.key",
        service_account_signing_key_file="server.key",
        service_cluster_ip_range=SERVICES,
        kubelet_preferred_address_types="InternalIP",
        kubelet_client_certificate="admin.pem",
        kubelet_client_key="admin.key",
        allow_privileged="true",
        # No controller watches over the node, so none would take its first taint away.
        disable_admission_plugins="TaintNodesByCondition",
        enable_priority_and_fairness="false",
    )


def _is_ready(api):
    with contextlib.suppress(httpx2.TransportError):
        return api.http.get("/readyz").is_success
    return False


def _start_kubelet(folder):
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "authentication": {"x509": {"clientCAFile": f"{folder}/ca.pem"}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [ADDRESS],
        "resolvConf": f"{folder}/resolv.conf",
        "volumePluginDir": "/run/volume-plugins",
        "maxPods": 500,
        "serializeImagePulls": False,
        "makeIPTablesUtilChains": False,
        # Without QoS groups, a pod that is deleted by force can make that feature crash the kubelet.
        "featureGates": {"InPlacePodVerticalScaling": False},
        # The machine's swap, disk and memory are not the node's to manage.
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    }
    _start(
        "kubelet",
        config=_write_file("kubelet.json", config),
        kubeconfig="inner-kubeconfig",
        root_dir=folder / "kubelet",
        node_ip=ADDRESS,
    )


def _start_controllers():
    alone = {"kubeconfig": "inner-kubeconfig", "leader_elect": "false", "secure_port": 0}
    _start("kube-scheduler", **alone)
    _start(
        "kube-controller-manager",
        **alone,
        controllers=",".join(_CONTROLLERS),
        root_ca_file="ca.pem",
        flex_volume_plugin_dir="/run/volume-plugins",
        kube_api_qps=200,
        kube_api_burst=400,
    )
    _start(
        "kube-proxy",
        kubeconfig="inner-kubeconfig",
        cluster_cidr=PODS,
        iptables_min_sync_period="0s",
        iptables_sync_period="1h",
        # Each of these zeros leaves a setting of the machine as it is.
        oom_score_adj=0,
        conntrack_max_per_core=0,
        conntrack_tcp_timeout_established=0,
        conntrack_tcp_timeout_close_wait=0,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
