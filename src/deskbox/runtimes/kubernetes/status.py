"""A pod's status, in words. A box can write some of it, so all of it is made plain."""

import re

from ...base.errors import DeskboxError
from ...transport import plain
from .api import Object
from .watch import Sighting

MAIN, KIT, SEED, REDIRECT = "box", "kit", "seed", "redirect"
"""The names of containers."""

_NOT_PULLED = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_NO_SUCH_IMAGE = ("not found", "notfound", "manifest unknown", "does not exist")
NOT_STARTED = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError")
_KILLED = 137
_KIT_ADVICE = "Set DESKBOX_KIT_IMAGE to an image that the nodes can pull, with python3 and ldd."


def container(seen: Sighting, name: str = MAIN) -> Object:
    return next((each for each in _containers(seen) if each["name"] == name), {})


def state(seen: Sighting, which: str, name: str = MAIN) -> Object:
    """`which` is waiting, running or terminated. It is empty unless the container is so."""
    found: Object = container(seen, name).get("state", {}).get(which) or {}
    return found


def address(seen: Sighting) -> str | None:
    """Once its main container runs."""
    return seen.pod["status"].get("podIP") if "running" in container(seen).get("state", {}) else None


def is_over(seen: Sighting) -> bool:
    """Nothing runs in it any more."""
    return seen.is_gone or seen.pod["status"].get("phase") in ("Succeeded", "Failed") or bool(state(seen, "terminated"))


def is_being_deleted(seen: Sighting) -> bool:
    return seen.is_gone or "deletionTimestamp" in seen.pod["metadata"]


def why_it_ends(seen: Sighting) -> str | None:
    """To follow "The box stopped, as". None while it goes on."""
    if not (is_over(seen) or is_being_deleted(seen)):
        return None
    status, ended = seen.pod["status"], state(seen, "terminated")
    disruption = _condition(seen, "DisruptionTarget")
    if status.get("reason") == "Evicted" or disruption.get("status") == "True":
        return f"its pod was evicted ({said(status) or said(disruption)})"
    if status.get("reason"):
        return f"its node gave up its pod ({said(status) or plain(status['reason'])})"
    if is_being_deleted(seen):
        return "its pod was deleted"
    # The reason is also given to one that outlived a command that was killed.
    if ended.get("reason") == "OOMKilled" and ended.get("exitCode") == _KILLED:
        return "it ran out of memory (give it more with limits.memory_mb)"
    return "its guest ended" + (f" ({said(ended) or ended['exitCode']})" if ended.get("exitCode") else "")


def unschedulable(seen: Sighting) -> str | None:
    scheduled = _condition(seen, "PodScheduled")
    why = re.split(r" (?:preemption: |no new claims to deallocate)", said(scheduled))[0].rstrip(".,")
    return why if scheduled.get("status") == "False" else None


def failure(seen: Sighting, kit_image: str) -> DeskboxError | None:
    """Why it will never start, once that is clear."""
    images = {each["name"]: each["image"] for each in _specified(seen)}
    for each in _containers(seen):
        name, image = each["name"], images.get(each["name"])
        waiting, ended = state(seen, "waiting", name), state(seen, "terminated", name)
        if waiting.get("reason") in _NOT_PULLED and (not_pulled := pull_failure(str(image), said(waiting), kit_image)):
            return not_pulled
        if is_being_deleted(seen) or seen.pod["status"].get("reason"):
            continue
        if ended.get("reason") == "OOMKilled":
            return DeskboxError("box_exhausted", "The pod ran out of memory as it started. Raise limits.memory_mb.")
        if waiting.get("reason") in NOT_STARTED or ended.get("exitCode"):
            why = said(waiting) or said(ended) or f"status {ended.get('exitCode')}"
            is_the_kits = image == kit_image and (name == KIT or "initContainers" not in seen.pod["spec"])
            step = _KIT_ADVICE if is_the_kits else "Run `deskbox doctor`."
            return DeskboxError("runtime_unavailable", f"The pod's container {name!r} failed: {why}. {step}")
    if reason := why_it_ends(seen):
        # A node that turns a pod away says OutOfcpu, OutOfmemory and so on.
        code = "unschedulable" if seen.pod["status"].get("reason", "").startswith("OutOf") else "runtime_unavailable"
        return DeskboxError(code, f"The box did not start, as {reason}. Try again.")
    return None


def pull_failure(image: str, why: str, kit_image: str) -> DeskboxError | None:
    if "QPS exceeded" in why:  # the kubelet holds back pulls in a burst, and tries them again
        return None
    code = "image_not_found" if any(sign in why.lower() for sign in _NO_SUCH_IMAGE) else "pull_failed"
    step = _KIT_ADVICE if image == kit_image else "Check its name, and DESKBOX_KUBE_PULL_SECRETS."
    return DeskboxError(code, f"The node cannot pull {image}: {why}. {step}")


def said(part: Object) -> str:
    lines = str(part.get("message") or "").strip().splitlines()
    return plain(lines[-1]).rstrip(".") if lines else ""


def _containers(seen: Sighting) -> list[Object]:
    status = seen.pod["status"]
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _specified(seen: Sighting) -> list[Object]:
    return [*seen.pod["spec"].get("initContainers", ()), *seen.pod["spec"].get("containers", ())]


def _condition(seen: Sighting, kind: str) -> Object:
    return next((each for each in seen.pod["status"].get("conditions", ()) if each["type"] == kind), {})
