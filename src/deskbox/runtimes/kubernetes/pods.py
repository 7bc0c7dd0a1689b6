"""Creating a pod, waiting for it, and deleting it."""

import base64
import contextlib
import hashlib
import math
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from ...base.errors import DeskboxError
from ...base.settings import Settings
from .. import kit
from . import status
from .api import Api, Object
from .manifests import KIT_FILE, Manifests
from .state import Installation
from .watch import PodState, PodWatch

# Why a pod does not start often shows first in events, which are read once it is stuck this long.
_STUCK_SECONDS = 2
_CLAIM_TIMEOUT = 60
_FATAL_EVENT_COUNTS = {"FailedCreatePodSandBox": 2, "ProvisioningFailed": 4}
_TRANSIENT_ERRORS = ("code = DeadlineExceeded", "code = Aborted")
_FAILED_PULL = re.compile(r'Failed to pull image "(.+?)": (.*)')
_WAITING_FOR_CLAIM = ("unbound immediate PersistentVolumeClaims", "persistentvolumeclaim ")
_WOKEN_LABEL = "deskbox.scheduler-woken-at"
_SCHEDULING_ADVICE = "Ask for less, delete some boxes, or raise DESKBOX_KUBE_SCHEDULE_SECONDS to wait for a node."

_Result = TypeVar("_Result")


class Pods:
    def __init__(self, api: Api, installation: Installation, settings: Settings) -> None:
        self.api, self.installation, self._settings = api, installation, settings
        self.watch = PodWatch(api, installation.installation_selector)
        self._source = kit.pod_installer()
        self.manifests = Manifests(
            kit_image=settings.kit_image or kit.DEFAULT_IMAGE,
            kit_source=f"deskbox-{installation.label}-kit-{hashlib.sha256(self._source).hexdigest()[:12]}",
            redirects=settings.kube_redirect,
        )

    @contextlib.asynccontextmanager
    async def create(
        self, metadata: Object, spec: Object, secret: dict[str, str] | None = None
    ) -> AsyncIterator[PodState]:
        """Creates a pod and its secret. The pod is deleted if the block raises."""
        pod = self.watch.expect(name := metadata["name"])
        try:
            if "initContainers" in spec:
                await self._ensure_kit_source()
            body = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            created = await self.api.create("pods", body) or await self.api.call("GET", f"pods/{name}")
            if not pod.first_seen_at:
                pod.update(created)
            if secret:  # owned by the pod, so that we need no right to read or delete any secret
                owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": created["metadata"]["uid"]}
                owned = metadata | {"ownerReferences": [owner]}
                await self.api.create("secrets", {"metadata": owned, "immutable": True, "stringData": secret})
            yield pod
        except BaseException:
            with contextlib.suppress(DeskboxError):  # the next server sweeps it
                await self.delete(name)
            raise

    @contextlib.asynccontextmanager
    async def temporary(self, role: str, spec: Object) -> AsyncIterator[PodState]:
        async with self.create(self.installation.metadata(self.installation.new_name(), role), spec) as pod:
            yield pod
        with contextlib.suppress(DeskboxError):
            await self.delete(pod.name)

    async def delete(self, name: str, *, grace: int = 1) -> None:
        """Deletes a pod. With no grace period it is forgotten at once, even if its node still runs it."""
        pod = self.watch.states.get(name)
        if not await self.api.delete(f"pods/{name}", gracePeriodSeconds=str(grace)) or not grace:
            self.watch.forget(name)
        if pod:
            pod.is_deleted_by_us = True

    async def wait(self, pod: PodState, outcome: Callable[[PodState], _Result | None]) -> _Result:
        """Waits until `outcome` is truthy and returns it. Raises as soon as it is clear that it never will be."""
        started_at, warning = time.monotonic(), ""
        unschedulable_since: float | None = None
        while True:
            if result := outcome(pod):
                return result
            if failure := status.failure(pod, self.manifests.kit_image):
                raise failure
            remaining = started_at + self._settings.kube_start_seconds - (now := time.monotonic())
            if scheduler_message := status.unschedulable(pod):
                unschedulable_since = unschedulable_since or now
                timeout = max(self._settings.kube_schedule_seconds, _CLAIM_TIMEOUT if _waits_for_claim(pod) else 0)
                if (remaining := min(remaining, unschedulable_since + timeout - now)) <= 0:
                    reason = f"{scheduler_message}. {warning}".strip(". ")
                    raise DeskboxError("unschedulable", f"No node can take the pod: {reason}. {_SCHEDULING_ADVICE}")
            if remaining <= 0:
                message = f"The pod {pod.name} did not start in {self._settings.kube_start_seconds} s. {warning}"
                advice = "If its image is large, raise DESKBOX_KUBE_START_SECONDS."
                raise DeskboxError("timeout", f"{message.strip()} {advice}")
            if not await pod.wait_for_change(min(remaining, max(_STUCK_SECONDS, (now - started_at) / 2))):
                warning = await self._last_warning(pod) or warning

    async def _last_warning(self, pod: PodState) -> str:
        """Returns the latest warning event of the pod or its claims. Raises DeskboxError for one that is fatal."""
        claims = [volume.get("persistentVolumeClaim") for volume in pod.body["spec"].get("volumes", ())]
        warning = ""
        for name in (pod.name, *(claim["claimName"] for claim in claims if claim)):
            try:
                # A claim's events outlast its troubles.
                claim = name != pod.name and await self.api.get(f"persistentvolumeclaims/{name}")
                if claim and claim["status"].get("phase") == "Bound":
                    await self._wake_scheduler(pod, name)
                    continue
                events, _ = await self.api.list_all("events", fieldSelector=f"involvedObject.name={name}")
            except DeskboxError:
                break
            for event in events:
                reason, detail = event.get("reason", ""), status.message_of(event)
                pull = _FAILED_PULL.match(detail)  # which the pod's status shows only ten seconds later
                if pull and (failure := status.pull_failure(pull[1], pull[2], self.manifests.kit_image)):
                    raise failure
                if "no storage class is set" in detail or ("storageclass" in detail and "not found" in detail):
                    advice = "Give the cluster a default StorageClass, or set DESKBOX_KUBE_STORAGE_CLASS to one it has."
                    raise DeskboxError("unschedulable", f"The box's claim gets no volume: {detail}. {advice}")
                is_fatal = (event.get("count") or 1) >= _FATAL_EVENT_COUNTS.get(reason, math.inf)
                if is_fatal and not any(marker in detail for marker in _TRANSIENT_ERRORS):
                    raise DeskboxError("runtime_unavailable", f"The pod cannot start: {detail}. Check the cluster.")
                if event.get("type") == "Warning" and reason != "FailedScheduling":
                    warning = f"{detail}."
        return warning

    async def _wake_scheduler(self, pod: PodState, bound_claim: str) -> None:
        """Changes a claim whose binding the scheduler has missed, which would otherwise retry only minutes later."""
        if _waits_for_claim(pod):
            await self.api.label(f"persistentvolumeclaims/{bound_claim}", {_WOKEN_LABEL: str(int(time.time()))})

    async def _ensure_kit_source(self) -> None:
        name = self.manifests.kit_source
        if not await self.api.get(f"configmaps/{name}", only_metadata=True):
            content = {"immutable": True, "binaryData": {KIT_FILE: base64.b64encode(self._source).decode()}}
            await self.api.create("configmaps", {"metadata": self.installation.metadata(name, "kit"), **content})


def _waits_for_claim(pod: PodState) -> bool:
    return any(marker in (status.unschedulable(pod) or "") for marker in _WAITING_FOR_CLAIM)
