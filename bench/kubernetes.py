"""The kubernetes runtime on a one-node cluster. The server reaches pods directly, as it does from a pod of its own."""

import contextlib
import secrets
from urllib.parse import urlsplit

from tests.support.beds import eventually
from tests.support.engines import KIT_IMAGE
from tests.support.kubernetes import node
from tests.support.kubernetes.cluster import is_ready, shared_or_new_cluster
from tests.support.server import Server

from .measuring import Http, faster, medians

IMAGE = "debian:test"


def kubernetes(server):
    with shared_or_new_cluster() as cluster, cluster.namespace(enforced=True) as namespace:
        cluster.load_images(IMAGE, KIT_IMAGE)
        with _gateway(namespace, server.folder / "kubernetes") as connect:
            yield _first_command(namespace, connect)
            yield _command(namespace, connect())


@contextlib.contextmanager
def _gateway(namespace, folder):
    """Starts a server in the cluster's network. Its clients reach it through one relay, as kubectl does."""
    folder.mkdir()
    inner = namespace.write_kubeconfig(folder / "kubeconfig", url=f"https://127.0.0.1:{node.API_PORT}")
    flags = ("--runtime=kubernetes", f"--image={IMAGE}", f"--kit-image={KIT_IMAGE}", f"--kube-config={inner}")
    flags += ("--kube-connection=direct", "--kube-warm-pool=1")
    server = Server(folder, *flags, prefix=namespace.cluster.nsenter_prefix).start()
    with contextlib.closing(server), namespace.cluster.forward("127.0.0.1", urlsplit(server.url).port) as port:
        yield lambda: Http(f"http://127.0.0.1:{port}", server.agent_token)


def _wait_until_quiet(namespace):
    """Waits until the pool is full and no other pod is left, so that no side is timed during the other's work."""

    def is_quiet():
        pods = namespace.api.list("pods")
        return len(pods) == 1 and is_ready(pods[0]) and "deskbox.box" not in pods[0]["metadata"].get("labels", {})

    eventually(is_quiet)


def _first_command(namespace, connect):
    def from_the_pool():
        rest = connect()
        path = f"/v1/boxes/{rest.call('POST', '/v1/boxes', {})['id']}"
        assert rest.call("POST", f"{path}/shell/execute", {"cmd": "echo hi"})["stdout"] == "hi\n"
        return lambda: (rest.call("DELETE", path), _wait_until_quiet(namespace))

    def new_pod():
        """The quickest kind: its image is on the node, and it has no claim, init container or probe."""
        name = f"plain-{secrets.token_hex(4)}"
        with contextlib.closing(namespace.api.watch("pods", namespace.start_pod(name, image=IMAGE))) as changes:
            next(pod for _, pod in changes if pod["metadata"]["name"] == name and is_ready(pod))
        return lambda: (namespace.api.delete(f"pods/{name}", gracePeriodSeconds=1), _wait_until_quiet(namespace))

    _wait_until_quiet(namespace)
    measure = "create to first result from the warm pool, against a new pod becoming Ready"
    return faster(measure, *medians(10, from_the_pool, new_pod), 10)


def _command(namespace, rest):
    box = rest.call("POST", "/v1/boxes", {})["id"]
    eventually(lambda: sum(map(is_ready, namespace.api.list("pods"))) == 2)
    (pod,) = eventually(lambda: namespace.api.list("pods", labelSelector=f"deskbox.box={box}"))

    def over_rest():
        assert rest.call("POST", f"/v1/boxes/{box}/shell/execute", {"cmd": "echo hi"})["stdout"] == "hi\n"

    def kubectl_exec():
        assert namespace.kubectl("exec", pod["metadata"]["name"], "-c", "box", "--", "bash", "-c", "echo hi") == "hi"

    measure = "`echo hi` on the kubernetes runtime, against `kubectl exec`"
    return faster(measure, *medians(100, over_rest, kubectl_exec), 10)
