"""The settings of the kubernetes runtime."""

import dataclasses
import re
from pathlib import Path

from .values import ListOf, integer, local_path, number, one_of, plain_text, setting, switch

OBJECT_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
LABEL_VALUE = r"([A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)?"
LABEL_KEY = rf"({OBJECT_NAME}/)?[A-Za-z0-9]{LABEL_VALUE}"
RESOURCE_NAME = rf"{OBJECT_NAME}/[A-Za-z0-9]{LABEL_VALUE}"
TOLERATION = rf"{LABEL_KEY}(={LABEL_VALUE})?(:(NoSchedule|PreferNoSchedule|NoExecute))?"


def _matching(pattern: str, expected: str, value: object) -> str:
    if not re.fullmatch(pattern, plain_text(value)):
        raise ValueError(expected)
    return str(value)


def object_name(value: object) -> str:
    return _matching(OBJECT_NAME, "a Kubernetes name: small letters, digits, - and .", value)


def node_label(value: object) -> tuple[str, str]:
    key, _, wanted = _matching(f"{LABEL_KEY}={LABEL_VALUE}", "labels like pool=boxes", value).partition("=")
    return key, wanted


def toleration(value: object) -> str:
    return _matching(TOLERATION, "taints like dedicated=boxes:NoSchedule", value)


def resource(value: object) -> tuple[str, int]:
    name, _, count = _matching(rf"{RESOURCE_NAME}=[0-9]+", "resources like nvidia.com/gpu=1", value).partition("=")
    return name, int(count)


def warm_count(value: object) -> tuple[str | None, int]:
    text = _matching(r"([a-z0-9._-]+=)?[0-9]{1,4}", "COUNT or TEMPLATE=COUNT, such as python=3", value)
    template, _, count = text.rpartition("=")
    return template or None, int(count)


@dataclasses.dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)  # Settings has the methods
class KubernetesSettings:
    kube_config: Path | None = setting(
        None, local_path, "On kubernetes, the kubeconfig. Default: KUBECONFIG, the service account, ~/.kube/config."
    )
    kube_context: str | None = setting(None, plain_text, "The kubeconfig context. Default: the current one.")
    kube_namespace: str | None = setting(None, object_name, "The pods' namespace. Default: the context's.")
    kube_connection: str = setting(
        "auto", one_of("auto", "direct", "api"), "How pods are reached; auto is direct in the cluster, else api."
    )
    kube_runtime_class: str | None = setting(None, object_name, "The pods' runtimeClassName, such as gvisor.")
    kube_node_selector: tuple[tuple[str, str], ...] = setting(
        (), ListOf(node_label), "KEY=VALUE labels that a box's node must have."
    )
    kube_tolerations: tuple[str, ...] = setting(
        (), ListOf(toleration), "Taints that pods tolerate, as KEY[=VALUE][:EFFECT].", flag="--kube-toleration"
    )
    kube_pull_secrets: tuple[str, ...] = setting(
        (), ListOf(object_name), "The pods' imagePullSecrets.", flag="--kube-pull-secret"
    )
    kube_resources: tuple[tuple[str, int], ...] = setting(
        (), ListOf(resource), "Devices that each box gets, such as nvidia.com/gpu=1.", flag="--kube-resource"
    )
    kube_cpu_request: float = setting(0.05, number, "The CPU request of each box's pod.")
    kube_memory_request_mb: int = setting(128, integer(0), "The memory request of each box's pod.")
    kube_storage_class: str | None = setting(None, object_name, "The claims' storage class. Default: the cluster's.")
    kube_claim_mb: int = setting(10_240, integer(1), "The claim size of a volume, and of a box without disk_mb.")
    kube_warm_pool: tuple[tuple[str | None, int], ...] = setting(
        (), ListOf(warm_count), "Pods to keep ready: TEMPLATE=COUNT, or COUNT for boxes with no template or image."
    )
    kube_schedule_seconds: int = setting(5, integer(0), "How long a pod may be unschedulable. Raise it to autoscale.")
    kube_start_seconds: int = setting(600, integer(1), "How long a pod may take to start, including the image pull.")
    kube_redirect: bool = setting(
        False, switch, "Relay all TCP, not only what uses HTTP_PROXY. Needs an init container with NET_ADMIN."
    )
    kube_allow_open_network: bool = setting(
        False, switch, "Run boxes even if the cluster enforces no NetworkPolicy. They then reach what any pod can."
    )
