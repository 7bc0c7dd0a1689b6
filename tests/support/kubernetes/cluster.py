"""The cluster as the tests see it: from outside, by its API server on loopback, with no route to its pods."""

import base64
import contextlib
import ctypes
import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import trustme

from deskbox.runtimes.namespaces.cgroups import can_delegate, delegating_command, own_cgroups

from .. import conda, oci, roots
from ..beds import DEADLINE, eventually, need, need_programs, need_root
from ..builds import CHECKOUT
from ..remote_engine import forwarding
from ..server import SYSTEM_PATH
from . import images, node, policies
from .api import Api

SHARED_CLUSTER_LINK = roots.CACHE / "cluster"

_VERSION = "1.34"
_PACKAGES = (
    *(f"kubernetes-{part}={_VERSION}" for part in ("server", "node", "client")),
    *("etcd", "cni-plugins", "kubernetes-helm"),
)


def installed():
    """The folder that holds Kubernetes and Helm."""
    return conda.environment(f"kubernetes-{_VERSION}", *_PACKAGES)


@contextlib.contextmanager
def shared_or_new_cluster():
    need_root()
    with contextlib.closing(Cluster(SHARED_CLUSTER_LINK.resolve())) if _has_shared_cluster() else started() as cluster:
        yield cluster


def _has_shared_cluster():
    """Whether a shared cluster is running. Its symlink and directory alone survive a reboot."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(SHARED_CLUSTER_LINK.resolve() / "containerd.sock"))
        return True
    return False


@contextlib.contextmanager
def started():
    need_root()
    need_programs("containerd", "ctr", "runc", "ip", "iptables", "curl", "mkfs.ext4")
    scope = [] if "memory" in own_cgroups() else delegating_command()
    need(not scope or can_delegate(), "cgroups v1, or a systemd that delegates a group")
    prefix = installed()
    # Not in /tmp, which is often memory, and short enough for a socket's address.
    folder = Path(tempfile.mkdtemp(prefix="cluster-", dir="/var/tmp"))
    # Go's collector then runs less often, which shortens the start.
    env = {"PATH": f"{prefix}/bin:{SYSTEM_PATH}", "GOGC": "400"}
    with _listener() as listener, (folder / "log").open("wb") as log:
        facts = {"url": f"https://127.0.0.1:{listener.getsockname()[1]}", "prefix": str(prefix)}
        _write_credentials(folder, facts)
        argv = [*scope, sys.executable, "-m", f"{__package__}.supervisor", folder, str(listener.fileno())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "pass_fds": [listener.fileno()]}
        # In a session of its own it outlives whatever ends the tests, and clears up after them.
        supervisor = subprocess.Popen(argv, cwd=CHECKOUT, env=env, start_new_session=True, **pipes)
    with supervisor:
        (folder / "pid").write_bytes(supervisor.stdout.readline())
        assert (folder / "pid").read_text(), (folder / "log").read_text()
        with contextlib.closing(Cluster(folder)) as cluster:
            cluster.wait_until_ready()
            yield cluster


def _listener():
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _write_credentials(folder, facts):
    authority, token = trustme.CA(), secrets.token_hex(16)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, certificate in {
        "server": authority.issue_cert("127.0.0.1", node.ADDRESS, node.API_SERVICE, "kubernetes.default.svc"),
        "admin": authority.issue_cert("admin.test", common_name="admin", organization_name="system:masters"),
    }.items():
        certificate.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        certificate.private_key_pem.write_to_path(folder / f"{name}.key")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "facts.json").write_text(json.dumps(facts | {"token": token}))
    for name, url in {"kubeconfig": facts["url"], "inner-kubeconfig": f"https://127.0.0.1:{node.API_PORT}"}.items():
        _write_kubeconfig(folder / name, url, folder / "ca.pem", {"token": token}, "default")


def _write_kubeconfig(path, url, authority, user, namespace):
    cluster = {"server": url, "certificate-authority-data": base64.b64encode(authority.read_bytes()).decode()}
    parts = {"cluster": cluster, "user": user, "context": {"cluster": "test", "user": "test", "namespace": namespace}}
    lists = {f"{kind}s": [{"name": "test", kind: part}] for kind, part in parts.items()}
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "test", **lists}))
    return path


class _Scope:
    """The administrator's tools, for the whole cluster or for one namespace."""

    def __init__(self, folder, kubeconfig, namespace=None):
        facts = json.loads((folder / "facts.json").read_text())
        self.folder, self.kubeconfig, self.url, self.token = folder, kubeconfig, facts["url"], facts["token"]
        self.programs = Path(facts["prefix"], "bin")
        self.api = Api(self.url, folder / "ca.pem", self.token, namespace)
        self.env = {"KUBECONFIG": str(kubeconfig)}

    def close(self):
        self.api.http.close()

    def run(self, program, *args, **options):
        """Runs kubectl or helm."""
        env = {"PATH": SYSTEM_PATH, "HOME": str(self.folder), **self.env}
        argv = [self.programs / program, *map(str, args)]
        return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=2 * DEADLINE, **options)

    def kubectl(self, *args, **options):
        """The output of a command that must succeed."""
        done = self.run("kubectl", *args, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()


class Cluster(_Scope):
    """A running cluster. `folder` has each daemon's log, ca.pem, and the administrator's admin.pem and admin.key."""

    def __init__(self, folder):
        super().__init__(folder, folder / "kubeconfig")
        self.pid = int((folder / "pid").read_text())
        self._network = f"/proc/{self.pid}/ns/net"

    @property
    def nsenter_prefix(self):
        """The command prefix that runs a program in the node's network namespace, which reaches the pods."""
        return ["nsenter", f"--net={self._network}"]

    def wait_until_ready(self):
        def once(condition):
            def holds():
                assert os.path.exists(self._network), (self.folder / "log").read_text()
                with contextlib.suppress(httpx2.TransportError):
                    return condition()

            eventually(holds)

        once((self.folder / "containerd.sock").exists)
        self.load_images(node.PAUSE_IMAGE, "busybox:test")
        once(lambda: is_ready(self.api.get(f"nodes/{node.NAME}")))
        once(lambda: self.api.get("namespaces/default/serviceaccounts/default"))

    @contextlib.contextmanager
    def namespace(self, *, enforced=False, labels=None):
        """Creates a namespace. NetworkPolicy has an effect in it only if it is `enforced`."""
        name = f"test-{secrets.token_hex(4)}"
        self.api.create("namespaces", name, labels)
        if enforced:
            self.enforce_policy(name)
        with contextlib.closing(Namespace(self, name)) as fresh:
            try:
                eventually(lambda: fresh.api.get("serviceaccounts/default"))
                yield fresh
            finally:
                self.api.delete(f"namespaces/{name}")
                fresh.api.delete("pods", gracePeriodSeconds=1)

    def enforce_policy(self, namespace):
        self.api.patch(f"namespaces/{namespace}", metadata={"labels": {policies.ENFORCED: "enforced"}})

    def load_images(self, *names):
        """Imports the test images that the node lacks. It starts with BusyBox."""
        for name in names:
            note = self.folder / f"{name}.stocked"
            with note.open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if note.read_text() != (
                    content_version := images.content_version(name)
                ):  # a kept cluster outlasts changes to the code
                    layers, options = images.RECIPES[name]()
                    self.add_image(name, *layers, **options)
                    note.write_text(content_version)

    def add_image(self, name, *layers, **options):
        """Imports an image made by `oci.archive`. The name has a tag, and no registry or path."""
        whole_name = f"docker.io/library/{name}"
        with tempfile.NamedTemporaryFile(dir=self.folder) as file:
            oci.archive(Path(file.name), *layers, name=whole_name, compress=None, **options)
            argv = ["ctr", "--address", self.folder / "containerd.sock", "-n", "k8s.io", "images", "import", file.name]
            done = subprocess.run(argv, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return name

    def registry(self, folder, password=None):
        """Runs a real registry on the node's loopback."""
        return oci.Registry(folder, password, self.nsenter_prefix)

    @contextlib.contextmanager
    def forward(self, host, port):
        """A port on this machine's loopback that leads to a pod or a Service. Leaving cuts its connections."""

        def enter(stack, listener):
            with open(self._network) as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return stack.enter_context(forwarding(listener, (host, port)))  # whose thread inherits the network

        with contextlib.ExitStack() as stack:
            with ThreadPoolExecutor(1) as thread:
                local_port = thread.submit(enter, stack, _listener()).result()
            yield local_port


class Namespace(_Scope):
    """A test's namespace. `kubeconfig` and `env` are the administrator's, with this as the default namespace."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        super().__init__(cluster.folder, self.write_kubeconfig(cluster.folder / f"{name}.kubeconfig"), name)

    def write_kubeconfig(self, path, user=None, url=None):
        user = user or {"token": self.cluster.token}
        return _write_kubeconfig(path, url or self.cluster.url, self.cluster.folder / "ca.pem", user, self.name)

    def account(self, name, rules):
        """The token of a new service account that may do only this, and only here."""
        group = "rbac.authorization.k8s.io"
        self.api.create("serviceaccounts", name)
        self.api.create("roles", name, rules=rules)
        role, subject = {"apiGroup": group, "kind": "Role", "name": name}, {"kind": "ServiceAccount", "name": name}
        self.api.create("rolebindings", name, roleRef=role, subjects=[subject | {"namespace": self.name}])
        return self.api.create(f"serviceaccounts/{name}/token", name, spec={})["status"]["token"]

    def start_pod(self, name, script="sleep 9999", labels=None, spec=None, **container):
        """Creates a pod, from BusyBox by default, without waiting for it."""
        container = {"name": "main", "image": "busybox:test", "command": ["/bin/sh", "-c", script]} | container
        quick = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False}
        return self.api.create("pods", name, labels, spec=quick | {"containers": [container]} | (spec or {}))

    def ready_pod(self, name):
        return eventually(lambda: is_ready(pod := self.api.get(f"pods/{name}")) and pod)


def is_ready(pod_or_node):
    conditions = pod_or_node["status"].get("conditions", []) if pod_or_node else []
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
