"""The specs of pods and claims, and the options that shape them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...base.settings.kubernetes import LABEL_KEY, LABEL_VALUE, OBJECT_NAME, RESOURCE_NAME, TOLERATION
from ...guest.shared import locations
from ...guest.shared.locations import KIT
from .. import kit
from ..box_config import Volume
from ..confinement import CAPABILITIES
from . import status
from .api import Object

KIT_FILE = "kit.zip"
GRACE_SECONDS = 10

_NOBODY = 65532
_CLAIMS = "/.deskbox-claims"
# What the kit takes of a pod's own disk, with a margin.
_KIT_MB = 128
# A quota can demand limits of every container, and a box's own may be too tight to make the kit in.
_HELPER_LIMITS = {"memory_mb": 256, "cpus": 1}
_KIT_MOUNT = {"name": "kit", "mountPath": KIT, "readOnly": True}
_CONFINED: Object = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_UNPRIVILEGED = _CONFINED | {"runAsUser": _NOBODY, "runAsGroup": _NOBODY, "runAsNonRoot": True}

_Name = Annotated[str, Field(pattern=f"^{OBJECT_NAME}$")]
_LabelKey = Annotated[str, Field(pattern=f"^{LABEL_KEY}$")]
_LabelValue = Annotated[str, Field(pattern=f"^{LABEL_VALUE}$")]
_Toleration = Annotated[str, Field(pattern=f"^{TOLERATION}$")]
_Device = Annotated[str, Field(pattern=f"^{RESOURCE_NAME}$")]

_EXAMPLES = {
    "runtime_class": '"gvisor"',
    "node_selector": '{"pool": "boxes"}',
    "tolerations": '["dedicated=boxes:NoSchedule"]',
    "pull_secrets": '["registry-login"]',
    "resources": '{"nvidia.com/gpu": 1}',
    "cpu_request": "0.5",
    "memory_request_mb": "512",
    "storage_class": '"fast"',
    "claim_mb": "20480",
}


class PodOptions(pydantic.BaseModel):
    """A box's `runtime_options`. Each replaces the server's setting of the same name after `kube_`."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    runtime_class: _Name | None = None
    node_selector: dict[_LabelKey, _LabelValue] = {}
    tolerations: list[_Toleration] = []
    pull_secrets: list[_Name] = []
    resources: dict[_Device, Annotated[int, Field(ge=0, le=1 << 20)]] = {}
    cpu_request: Annotated[float, Field(ge=0, le=4096)] = 0
    memory_request_mb: Annotated[int, Field(ge=0, le=1 << 30)] = 0
    storage_class: _Name | None = None
    claim_mb: Annotated[int, Field(ge=1, le=1 << 30)] = 1

    @classmethod
    def from_settings(cls, settings: Settings, options: Mapping[str, Any]) -> Self:
        defaults = {name: getattr(settings, f"kube_{name}") for name in cls.model_fields}
        defaults |= {name: dict(defaults[name]) for name in ("node_selector", "resources")}
        defaults |= {name: list(defaults[name]) for name in ("tolerations", "pull_secrets")}
        return cls.validated(defaults | dict(options))

    @classmethod
    def validated(cls, options: Mapping[str, Any]) -> Self:
        """Validates options. Raises `invalid_request` with an example of the expected value."""
        try:
            return cls.model_validate(dict(options))
        except pydantic.ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
        if name in _EXAMPLES:
            raise DeskboxError("invalid_request", f"The runtime option {name} must be like {_EXAMPLES[name]}.")
        message = f"There is no runtime option {name[:80]!r}. Choose from: {', '.join(cls.model_fields)}."
        raise DeskboxError("invalid_request", message)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The inputs of a box's pod. The user, environment and network come later, so one pod suits many boxes."""

    image: str
    preloads: bool
    """Whether the image sets LD_PRELOAD, which is meant for its own programs and not for the guest."""
    folders: tuple[str, ...]
    """The folders that are kept on the box's claim."""
    filled: tuple[str, ...]
    """Those of `folders` in which the image has files."""
    volumes: tuple[Volume, ...]
    limits: Mapping[str, float]
    options: PodOptions

    @property
    def claim_mb(self) -> int:
        return int(self.limits.get("disk_mb") or self.options.claim_mb)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifests:
    kit_image: str
    kit_source: str
    """The name of the ConfigMap that holds the kit's source."""
    redirects: bool

    def box(self, name: str, plan: Plan, claim: str | None, volume_claims: Sequence[str], *, is_new: bool) -> Object:
        """Returns the spec of a box's pod. Without a claim, its folders are the image's own."""
        placements = [(claim, f"files{folder}", folder, False) for folder in plan.folders] if claim else []
        placements += [
            (volume_claim, "files", volume.target, volume.read_only)
            for volume, volume_claim in zip(plan.volumes, volume_claims, strict=True)
        ]
        claim_names = dict.fromkeys(placement[0] for placement in placements)
        claims = {claim_name: f"claim-{number}" for number, claim_name in enumerate(claim_names)}
        # Of two mounts at one path, the later wins.
        mounts = {
            folder: {"name": claims[claim_name], "subPath": path, "mountPath": folder, "readOnly": read_only}
            for claim_name, path, folder, read_only in placements
        }
        resources, init_containers = _resources(plan.limits, plan.options), []
        common: Object = {"image": plan.image, "resources": resources, "workingDir": "/"}
        common["env"] = [{"name": "LD_PRELOAD", "value": ""}] if plan.preloads else []
        if needs_seeding := bool(plan.volumes or (claim and is_new and plan.filled)):
            pairs = []
            for claim_name, path, folder, _ in placements:
                pairs += [folder, f"{_CLAIMS}/{claims[claim_name]}/{path}"]
            claim_mounts = [{"name": volume, "mountPath": f"{_CLAIMS}/{volume}"} for volume in claims.values()]
            security = _as_root("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID")
            fields = {"name": status.SEED, "securityContext": security, **common}
            init_containers.append(_guest_container("pod_folders", pairs, claim_mounts, **fields))
        if self.redirects:
            options = {"image": self.kit_image, "resources": resources, "securityContext": _as_root("NET_ADMIN")}
            init_containers.append(_guest_container("pod_redirect", [], [], name=status.REDIRECT, **options))
        devices = {name: str(count) for name, count in plan.options.resources.items() if count}
        main = _guest_container(
            "pod",
            plan.folders if claim and is_new and not needs_seeding else (),
            [
                {"name": "keys", "mountPath": locations.TLS_DIR, "readOnly": True},
                {"name": "shm", "mountPath": "/dev/shm"},
                *(mounts[folder] for folder in sorted(mounts)),
            ],
            name=status.MAIN,
            securityContext=_as_root(*CAPABILITIES, "NET_BIND_SERVICE"),
            **common | {"resources": resources | {"limits": resources["limits"] | devices}},
        )
        volumes = [
            {"name": "keys", "secret": {"secretName": name, "defaultMode": 0o400}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
            *({"name": volume, "persistentVolumeClaim": {"claimName": each}} for each, volume in claims.items()),
        ]
        spec = self._with_kit(main, plan.options, init_containers, volumes)
        spec["securityContext"]["sysctls"] = [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]
        if volume_claims:  # only one node can have a claim, and the scheduler does not know that
            selectors = [{"labelSelector": {"matchLabels": {volume_label(each): "true"}}} for each in volume_claims]
            terms = [term | {"topologyKey": "kubernetes.io/hostname"} for term in selectors]
            spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        return spec

    def image_inspection(self, image: str, pull_policy: str, options: PodOptions) -> Object:
        """Returns the spec of a pod that inspects an image, with the image's own user, folder and environment."""
        resources = _resources(_HELPER_LIMITS, options)
        fields = {"image": image, "imagePullPolicy": pull_policy, "resources": resources, "securityContext": _CONFINED}
        return self._with_kit(_guest_container("pod_image", [], [], name=status.MAIN, **fields), options, [], [])

    def anonymous_pull(self, image: str, options: PodOptions) -> Object:
        """Returns the spec of a pod that pulls an image without credentials. Its container is not meant to start.

        The pull policy is `Always`, as otherwise the node's copy of a private image would do.
        """
        main = _container(status.MAIN, image, [f"{KIT}/nothing"], options) | {"imagePullPolicy": "Always"}
        # A pod that names no secret is given those of its service account.
        return _pod(main, options) | {"imagePullSecrets": [{"name": "deskbox-no-such-secret"}]}

    def python(self, source: str, arguments: Sequence[str], options: PodOptions) -> Object:
        """Returns the spec of a pod that runs a Python script in the kit's image."""
        argv = ["python3", "-I", "-c", source, *arguments]
        return _pod(_container(status.MAIN, self.kit_image, argv, options), options)

    def _with_kit(self, main: Object, options: PodOptions, init: list[Object], volumes: list[Object]) -> Object:
        kit_builder = _container(status.KIT, self.kit_image, ["python3", "-I", f"/source/{KIT_FILE}", KIT], options)
        kit_builder["volumeMounts"] = [{"name": "kit", "mountPath": KIT}, {"name": "source", "mountPath": "/source"}]
        kit_volumes = [{"name": "kit", "emptyDir": {}}, {"name": "source", "configMap": {"name": self.kit_source}}]
        return _pod(main, options) | {"initContainers": [kit_builder, *init], "volumes": [*kit_volumes, *volumes]}


def claim(size_mb: int, options: PodOptions) -> Object:
    spec: Object = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{size_mb}Mi"}}}
    return spec | ({"storageClassName": options.storage_class} if options.storage_class else {})


def volume_label(volume_claim: str) -> str:
    return f"volume.deskbox/{volume_claim}"


def outermost(folders: Iterable[str]) -> tuple[str, ...]:
    """Returns the folders that are not inside another of them, sorted."""
    paths = sorted(set(map(PurePosixPath, folders)))
    return tuple(str(path) for path in paths if not any(other in path.parents for other in paths))


def _pod(main: Object, options: PodOptions) -> Object:
    return {
        "containers": [main],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostname": "deskbox",
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["127.0.0.1"]},
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "runtimeClassName": options.runtime_class,
        "nodeSelector": {"kubernetes.io/os": "linux"} | options.node_selector,
        "tolerations": [_toleration(text) for text in options.tolerations],
        "imagePullSecrets": [{"name": name} for name in options.pull_secrets],
    }


def _container(name: str, image: str, argv: Sequence[str], options: PodOptions) -> Object:
    resources = _resources(_HELPER_LIMITS, options)
    return _command(argv) | {"name": name, "image": image, "resources": resources, "securityContext": _UNPRIVILEGED}


def _guest_container(module: str, arguments: Sequence[str], mounts: list[Object], **fields: object) -> Object:
    return _command([*kit.command(f"programs.{module}"), *arguments]) | {"volumeMounts": [_KIT_MOUNT, *mounts]} | fields


def _command(argv: Sequence[str]) -> Object:
    return {
        "command": [word.replace("$", "$$") for word in argv],  # or the kubelet would expand $(NAME)
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _as_root(*capabilities: str) -> Object:
    return _CONFINED | {"runAsUser": 0, "runAsGroup": 0, "capabilities": {"drop": ["ALL"], "add": capabilities}}


def _resources(limits: Mapping[str, float], options: PodOptions) -> Object:
    """Returns a container's requests and limits. Every request is given, as a missing one defaults to its limit."""
    cpus, memory, disk = (limits.get(name) for name in ("cpus", "memory_mb", "disk_mb"))
    requests = {
        "cpu": f"{round(1000 * min(options.cpu_request, cpus or options.cpu_request))}m",
        "memory": f"{int(min(options.memory_request_mb, memory or options.memory_request_mb))}Mi",
        **({"ephemeral-storage": "0"} if disk else {}),
    }
    maximums = {
        **({"cpu": f"{round(1000 * cpus)}m"} if cpus else {}),
        **({"memory": f"{int(memory)}Mi"} if memory else {}),
        **({"ephemeral-storage": f"{int(disk) + _KIT_MB}Mi"} if disk else {}),
    }
    return {"requests": requests, "limits": maximums}


def _toleration(text: str) -> Object:
    taint, _, effect = text.partition(":")
    key, has_value, value = taint.partition("=")
    return {"key": key, "operator": "Equal" if has_value else "Exists", "value": value, "effect": effect}
