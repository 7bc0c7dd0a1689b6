"""The Helm chart, installed on the node behind a real ingress controller."""

import base64
import contextlib
import json
import socket

import yaml

from ..beds import eventually
from ..builds import CHECKOUT
from ..server import Box, ok
from ..traefik import NAME, Traefik
from . import node
from .cluster import is_ready
from .images import GATEWAY_IMAGE

CHART = CHECKOUT / "deploy/helm/deskbox"


def helm(scope, *args, values=None):
    return scope.run("helm", *args, CHART, "--values=-", input=json.dumps(values or {}))


def rendered(scope, values):
    """Renders the chart and returns its objects by kind."""
    done = helm(scope, "template", "lab", values=values)
    assert done.returncode == 0, done.stderr
    return {item["kind"]: item for item in yaml.safe_load_all(done.stdout) if item}


class Release:
    """A Helm release, with `Server`'s `url`, `owner` and `create`. The caller resolves its host names to loopback."""

    NAME, POD = "deskbox", "deskbox-0"

    def __init__(self, namespace, traefik):
        self.namespace, self.cluster, self.traefik = namespace, namespace.cluster, traefik
        self.url, self.boxes_namespace = f"{traefik.origin}/lab", f"{namespace.name}-deskbox-boxes"
        repository, tag = GATEWAY_IMAGE.split(":")
        self._values = {
            "image": {"repository": repository, "tag": tag},
            "boxes": {"image": "busybox:test", "cpuRequest": 0.001},
            "ingress": {"enabled": True, "host": NAME, "path": "/lab", "previewDomain": f"p.{NAME}"},
            "publicUrl": self.url,  # for its port
            "trustedProxies": [node.ADDRESS, node.PODS],
        }

    def upgrade(self, *flags):
        """Installs or upgrades the release, and returns Helm's output."""
        done = helm(self.namespace, "upgrade", "--install", *flags, self.NAME, values=self._values)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @property
    def pod(self):
        return self.namespace.api.get(f"pods/{self.POD}")

    @property
    def log(self):
        return self.namespace.api.http.get(f"/api/v1/namespaces/{self.namespace.name}/pods/{self.POD}/log").text

    @property
    def container_id(self):
        """The gateway's container id, while it is ready."""
        return pod["status"]["containerStatuses"][0]["containerID"] if is_ready(pod := self.pod) else None

    def wait(self, other_than=None):
        try:
            eventually(lambda: self.container_id not in (None, other_than))
            eventually(self._is_responding)
        except AssertionError:
            raise AssertionError(self.namespace.kubectl("describe", "pods") + self.log) from None

    def _is_responding(self):
        with self.traefik.client(self.url) as client:
            return client.get("/v1/boxes").status_code == 401

    def token(self, role):
        return base64.b64decode(self.namespace.api.get(f"secrets/{self.NAME}")["data"][f"{role}-token"]).decode()

    def create(self, **spec):
        return Box(self, ok(self.owner.post("/v1/boxes", json={"shared": True, **spec})))

    def pod_of(self, box):
        (pod,) = self.cluster.api.list(f"namespaces/{self.boxes_namespace}/pods", labelSelector=f"deskbox.box={box.id}")
        return pod


@contextlib.contextmanager
def installed(cluster, folder):
    cluster.load_images(GATEWAY_IMAGE)
    with contextlib.ExitStack() as stack:
        namespace = stack.enter_context(cluster.namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"}))
        release = Release(namespace, Traefik(folder, stack.enter_context(socket.create_server(("127.0.0.1", 0)))))
        stack.callback(cluster.api.delete, f"namespaces/{release.boxes_namespace}")
        stack.callback(namespace.api.delete, f"statefulsets/{release.NAME}")
        # The label must be there before the gateway's check, so the release begins with a pod that no node takes.
        release.notes = release.upgrade("--set=nodeSelector.held=back")
        cluster.enforce_policy(release.boxes_namespace)
        release.upgrade()
        inner = namespace.write_kubeconfig(folder / "kubeconfig", url=f"https://127.0.0.1:{node.API_PORT}")
        flags = (f"--providers.kubernetesIngress.namespaces={namespace.name}", "--entrypoints.websecure.http.tls=true")
        prefix = (*cluster.nsenter_prefix, "env", f"KUBECONFIG={inner}")
        stack.enter_context(release.traefik.running(*flags, prefix=prefix))
        release.wait()
        release.owner = stack.enter_context(release.traefik.client(release.url, release.token("owner")))
        yield release
