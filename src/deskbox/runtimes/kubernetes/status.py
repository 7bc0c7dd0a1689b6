"""Reading a pod's status, and explaining it. A box can write some of it, so all of its text is sanitised."""

import re

from ...base.errors import DeskboxError
from ...transport import sanitize
from .api import Object
from .watch import PodState

MAIN, KIT, SEED, REDIRECT = "box", "kit", "seed", "redirect"
"""The names of containers."""

_NOT_PULLED = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_NO_SUCH_IMAGE = ("not found", "notfound", "manifest unknown", "does not exist")
NOT_STARTED = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError")
_SIGKILL_EXIT_CODE = 137
_KIT_ADVICE = "Set DESKBOX_KIT_IMAGE to an image that the nodes can pull, with python3 and ldd."


def container(pod: PodState, name: str = MAIN) -> Object:
    return next((item for item in _container_statuses(pod) if item["name"] == name), {})


def state(pod: PodState, which: str, name: str = MAIN) -> Object:
    """Returns the details of a container's state (waiting, running or terminated), or nothing if it is in another."""
    found: Object = container(pod, name).get("state", {}).get(which) or {}
    return found


def address(pod: PodState) -> str | None:
    """Returns the pod's IP address, once its main container runs."""
    return pod.body["status"].get("podIP") if "running" in container(pod).get("state", {}) else None


def has_terminated(pod: PodState) -> bool:
    return pod.is_gone or pod.body["status"].get("phase") in ("Succeeded", "Failed") or bool(state(pod, "terminated"))


def is_being_deleted(pod: PodState) -> bool:
    return pod.is_gone or "deletionTimestamp" in pod.body["metadata"]


def why_it_ends(pod: PodState) -> str | None:
    """Returns why the pod is ending, as words to follow "The box stopped, as". None while it goes on."""
    if not (has_terminated(pod) or is_being_deleted(pod)):
        return None
    status, ended = pod.body["status"], state(pod, "terminated")
    disruption = _condition(pod, "DisruptionTarget")
    if status.get("reason") == "Evicted" or disruption.get("status") == "True":
        return f"its pod was evicted ({message_of(status) or message_of(disruption)})"
    if status.get("reason"):
        return f"its node gave up its pod ({message_of(status) or sanitize(status['reason'])})"
    if is_being_deleted(pod):
        return "its pod was deleted"
    # OOMKilled is also the reason of a container that outlived one of its killed commands.
    if ended.get("reason") == "OOMKilled" and ended.get("exitCode") == _SIGKILL_EXIT_CODE:
        return "it ran out of memory (give it more with limits.memory_mb)"
    return "its guest ended" + (f" ({message_of(ended) or ended['exitCode']})" if ended.get("exitCode") else "")


def unschedulable(pod: PodState) -> str | None:
    """Returns why no node can take the pod, if the scheduler has said so."""
    scheduled = _condition(pod, "PodScheduled")
    detail = re.split(r" (?:preemption: |no new claims to deallocate)", message_of(scheduled))[0].rstrip(".,")
    return detail if scheduled.get("status") == "False" else None


def failure(pod: PodState, kit_image: str) -> DeskboxError | None:
    """Returns why the pod will never start, once that is clear."""
    specs = [*pod.body["spec"].get("initContainers", ()), *pod.body["spec"].get("containers", ())]
    images = {item["name"]: item["image"] for item in specs}
    for item in _container_statuses(pod):
        name, image = item["name"], images.get(item["name"])
        waiting, ended = state(pod, "waiting", name), state(pod, "terminated", name)
        is_not_pulled = waiting.get("reason") in _NOT_PULLED
        if is_not_pulled and (not_pulled := pull_failure(str(image), message_of(waiting), kit_image)):
            return not_pulled
        if is_being_deleted(pod) or pod.body["status"].get("reason"):
            continue
        if ended.get("reason") == "OOMKilled":
            return DeskboxError("box_exhausted", "The pod ran out of memory as it started. Raise limits.memory_mb.")
        if waiting.get("reason") in NOT_STARTED or ended.get("exitCode"):
            detail = message_of(waiting) or message_of(ended) or f"status {ended.get('exitCode')}"
            is_kit_image = image == kit_image and (name == KIT or "initContainers" not in pod.body["spec"])
            advice = _KIT_ADVICE if is_kit_image else "Run `deskbox doctor`."
            return DeskboxError("runtime_unavailable", f"The pod's container {name!r} failed: {detail}. {advice}")
    if reason := why_it_ends(pod):
        # A node that turns a pod away says OutOfcpu, OutOfmemory and so on.
        code = "unschedulable" if pod.body["status"].get("reason", "").startswith("OutOf") else "runtime_unavailable"
        return DeskboxError(code, f"The box did not start, as {reason}. Try again.")
    return None


def pull_failure(image: str, detail: str, kit_image: str) -> DeskboxError | None:
    """Returns the error for a failed pull, or None if the kubelet is only throttling it."""
    if "QPS exceeded" in detail:  # the kubelet holds back pulls in a burst, and tries them again
        return None
    code = "image_not_found" if any(marker in detail.lower() for marker in _NO_SUCH_IMAGE) else "pull_failed"
    advice = _KIT_ADVICE if image == kit_image else "Check its name, and DESKBOX_KUBE_PULL_SECRETS."
    return DeskboxError(code, f"The node cannot pull {image}: {detail}. {advice}")


def message_of(part: Object) -> str:
    """Returns the last line of the `message` of a status, condition or event."""
    lines = str(part.get("message") or "").strip().splitlines()
    return sanitize(lines[-1]).rstrip(".") if lines else ""


def _container_statuses(pod: PodState) -> list[Object]:
    status = pod.body["status"]
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _condition(pod: PodState, kind: str) -> Object:
    return next((item for item in pod.body["status"].get("conditions", ()) if item["type"] == kind), {})
