"""What Kubernetes is told about pods and claims."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from ...guest.core import tls_server
from ...guest.shared.locations import KIT
from .. import kit
from ..box_config import Volume
from ..confinement import CAPABILITIES
from . import status
from .api import Object
from .options import PodOptions

KIT_FILE = "kit.zip"
GRACE_SECONDS = 10

_NOBODY = 65532
_CLAIMS = "/.deskbox-claims"
# What the kit takes of a pod's own disk, with room to spare.
_KIT_MB = 128
# A quota can demand limits of every container, and a box's own may be too tight to make the kit in.
_HELPERS_LIMITS = {"memory_mb": 256, "cpus": 1}
_KIT_MOUNT = {"name": "kit", "mountPath": KIT, "readOnly": True}
_CONFINED: Object = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_UNPRIVILEGED = _CONFINED | {"runAsUser": _NOBODY, "runAsGroup": _NOBODY, "runAsNonRoot": True}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """All that a box's pod is made from. Its user, variables and network come later, so one pod suits many boxes."""

    image: str
    preloads: bool
    """The image sets LD_PRELOAD, which is for its own programs."""
    folders: tuple[str, ...]
    """Those on the box's claim."""
    filled: tuple[str, ...]
    """Those of them in which the image has something."""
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
    """The name of the ConfigMap."""
    redirects: bool

    def box(self, name: str, plan: Plan, claim: str | None, volume_claims: Sequence[str], *, is_new: bool) -> Object:
        """Without a claim, its folders are the image's own."""
        places = [(claim, f"files{folder}", folder, False) for folder in plan.folders] if claim else []
        places += [
            (its_claim, "files", volume.target, volume.read_only)
            for volume, its_claim in zip(plan.volumes, volume_claims, strict=True)
        ]
        claims = {each: f"claim-{number}" for number, each in enumerate(dict.fromkeys(place[0] for place in places))}
        # Of two at one path, the later is mounted.
        mounts = {
            folder: {"name": claims[each], "subPath": path, "mountPath": folder, "readOnly": read_only}
            for each, path, folder, read_only in places
        }
        resources, preparing = _resources(plan.limits, plan.options), []
        in_the_image: Object = {"image": plan.image, "resources": resources, "workingDir": "/"}
        in_the_image["env"] = [{"name": "LD_PRELOAD", "value": ""}] if plan.preloads else []
        if needs_seeding := bool(plan.volumes or (claim and is_new and plan.filled)):
            pairs = [word for each, path, folder, _ in places for word in (folder, f"{_CLAIMS}/{claims[each]}/{path}")]
            whole = [{"name": volume, "mountPath": f"{_CLAIMS}/{volume}"} for volume in claims.values()]
            rights = _as_root("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID")
            preparing.append(
                _running("pod_folders", pairs, whole, name=status.SEED, securityContext=rights, **in_the_image)
            )
        if self.redirects:
            options = {"image": self.kit_image, "resources": resources, "securityContext": _as_root("NET_ADMIN")}
            preparing.append(_running("pod_redirect", [], [], name=status.REDIRECT, **options))
        devices = {name: str(count) for name, count in plan.options.resources.items() if count}
        main = _running(
            "pod",
            plan.folders if claim and is_new and not needs_seeding else (),
            [
                {"name": "keys", "mountPath": tls_server.KEYS, "readOnly": True},
                {"name": "shm", "mountPath": "/dev/shm"},
                *(mounts[folder] for folder in sorted(mounts)),
            ],
            name=status.MAIN,
            securityContext=_as_root(*CAPABILITIES, "NET_BIND_SERVICE"),
            **in_the_image | {"resources": resources | {"limits": resources["limits"] | devices}},
        )
        volumes = [
            {"name": "keys", "secret": {"secretName": name, "defaultMode": 0o400}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
            *({"name": volume, "persistentVolumeClaim": {"claimName": each}} for each, volume in claims.items()),
        ]
        spec = self._with_kit(main, plan.options, preparing, volumes)
        spec["securityContext"]["sysctls"] = [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]
        if volume_claims:  # only one node can have a claim, and the scheduler does not know that
            beside = [{"labelSelector": {"matchLabels": {user_label(each): "true"}}} for each in volume_claims]
            terms = [term | {"topologyKey": "kubernetes.io/hostname"} for term in beside]
            spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        return spec

    def describing(self, image: str, pull_policy: str, options: PodOptions) -> Object:
        """It sets no user, folder or variable, so it gets the image's."""
        resources = _resources(_HELPERS_LIMITS, options)
        given = {"image": image, "imagePullPolicy": pull_policy, "resources": resources, "securityContext": _CONFINED}
        return self._with_kit(_running("pod_image", [], [], name=status.MAIN, **given), options, [], [])

    def pulling_anonymously(self, image: str, options: PodOptions) -> Object:
        """`Always`, or the node's copy of a private image would do. Its container is not meant to start."""
        main = _container(status.MAIN, image, [f"{KIT}/nothing"], options) | {"imagePullPolicy": "Always"}
        # A pod that names no secret is given those of its service account.
        return _pod(main, options) | {"imagePullSecrets": [{"name": "deskbox-no-such-secret"}]}

    def python(self, source: str, arguments: Sequence[str], options: PodOptions) -> Object:
        argv = ["python3", "-I", "-c", source, *arguments]
        return _pod(_container(status.MAIN, self.kit_image, argv, options), options)

    def _with_kit(self, main: Object, options: PodOptions, preparing: list[Object], volumes: list[Object]) -> Object:
        filling = _container(status.KIT, self.kit_image, ["python3", "-I", f"/source/{KIT_FILE}", KIT], options)
        filling["volumeMounts"] = [{"name": "kit", "mountPath": KIT}, {"name": "source", "mountPath": "/source"}]
        ours = [{"name": "kit", "emptyDir": {}}, {"name": "source", "configMap": {"name": self.kit_source}}]
        return _pod(main, options) | {"initContainers": [filling, *preparing], "volumes": [*ours, *volumes]}


def claim(size_mb: int, options: PodOptions) -> Object:
    spec: Object = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{size_mb}Mi"}}}
    return spec | ({"storageClassName": options.storage_class} if options.storage_class else {})


def user_label(volume_claim: str) -> str:
    return f"volume.deskbox/{volume_claim}"


def outermost(folders: Iterable[str]) -> tuple[str, ...]:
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
    resources = _resources(_HELPERS_LIMITS, options)
    return _command(argv) | {"name": name, "image": image, "resources": resources, "securityContext": _UNPRIVILEGED}


def _running(module: str, arguments: Sequence[str], mounts: list[Object], **more: object) -> Object:
    return _command([*kit.command(f"programs.{module}"), *arguments]) | {"volumeMounts": [_KIT_MOUNT, *mounts]} | more


def _command(argv: Sequence[str]) -> Object:
    return {
        "command": [word.replace("$", "$$") for word in argv],  # or the kubelet would expand $(NAME)
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _as_root(*capabilities: str) -> Object:
    return _CONFINED | {"runAsUser": 0, "runAsGroup": 0, "capabilities": {"drop": ["ALL"], "add": capabilities}}


def _resources(limits: Mapping[str, float], options: PodOptions) -> Object:
    """Every request is given, as one that is left out becomes as large as its limit."""
    cpus, memory, disk = (limits.get(name) for name in ("cpus", "memory_mb", "disk_mb"))
    requests = {
        "cpu": f"{round(1000 * min(options.cpu_request, cpus or options.cpu_request))}m",
        "memory": f"{int(min(options.memory_request_mb, memory or options.memory_request_mb))}Mi",
        **({"ephemeral-storage": "0"} if disk else {}),
    }
    most = {
        **({"cpu": f"{round(1000 * cpus)}m"} if cpus else {}),
        **({"memory": f"{int(memory)}Mi"} if memory else {}),
        **({"ephemeral-storage": f"{int(disk) + _KIT_MB}Mi"} if disk else {}),
    }
    return {"requests": requests, "limits": most}


def _toleration(text: str) -> Object:
    taint, _, effect = text.partition(":")
    key, has_value, value = taint.partition("=")
    return {"key": key, "operator": "Equal" if has_value else "Exists", "value": value, "effect": effect}
