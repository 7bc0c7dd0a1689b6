"""A server outside the cluster that runs its boxes in it."""

from deskbox.runtimes.kubernetes import rbac
from deskbox.runtimes.kubernetes.api import GROUPS

from ..engines import KIT_IMAGE

SETTINGS = {
    "DESKBOX_RUNTIME": "kubernetes",
    "DESKBOX_IMAGE": "busybox:test",
    "DESKBOX_KIT_IMAGE": KIT_IMAGE,
    "DESKBOX_KUBE_CPU_REQUEST": "0",
    "DESKBOX_KUBE_MEMORY_REQUEST_MB": "16",
    "DESKBOX_KUBE_SCHEDULE_SECONDS": "0",
    "SANDBOX_SHELL": "sh",
}
OPEN_NETWORK_SETTINGS = SETTINGS | {"DESKBOX_KUBE_ALLOW_OPEN_NETWORK": "true"}


def minimal_rbac_rules(without=()):
    """Returns the RBAC rules that the runtime declares that it needs from outside the cluster."""
    needed = rbac.NEEDED | rbac.THROUGH_THE_API | rbac.WITH_A_RUNTIME_CLASS
    return [
        {"apiGroups": [GROUPS.get(resource, "")], "resources": [resource], "verbs": verbs}
        for resource, verbs in needed.items()
        if resource not in without
    ]


def live_objects(namespace, resource, selector="deskbox.role=box"):
    """Returns the objects that are not being deleted, by name."""
    found = namespace.api.list(resource, labelSelector=selector)
    return {each["metadata"]["name"]: each for each in found if "deletionTimestamp" not in each["metadata"]}


def pod_of(namespace, box):
    (pod,) = live_objects(namespace, "pods", f"deskbox.box={box.id}").values()
    return pod
