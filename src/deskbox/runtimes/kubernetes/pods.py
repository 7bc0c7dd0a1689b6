"""Making a pod, waiting for it, and deleting it."""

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
from .watch import PodWatch, Sighting

# What keeps a pod from starting is often told first in events, which are read when it has been stuck for this long.
_STUCK_SECONDS = 2
_CLAIM_TIMEOUT = 60
_HOPELESS_AFTER = {"FailedCreatePodSandBox": 2, "ProvisioningFailed": 4}
_STILL_AT_WORK = ("code = DeadlineExceeded", "code = Aborted")
_FAILED_PULL = re.compile(r'Failed to pull image "(.+?)": (.*)')
_CLAIM_IS_DUE = ("unbound immediate PersistentVolumeClaims", "persistentvolumeclaim ")

_Result = TypeVar("_Result")


class Pods:
    def __init__(self, api: Api, installation: Installation, settings: Settings) -> None:
        self.api, self.installation, self._settings = api, installation, settings
        self.watch = PodWatch(api, installation.wider_selector)
        self._source = kit.for_pods()
        self.manifests = Manifests(
            kit_image=settings.kit_image or kit.DEFAULT_IMAGE,
            kit_source=f"deskbox-{installation.label}-kit-{hashlib.sha256(self._source).hexdigest()[:12]}",
            redirects=settings.kube_redirect,
        )

    @contextlib.asynccontextmanager
    async def made(
        self, metadata: Object, spec: Object, secret: dict[str, str] | None = None
    ) -> AsyncIterator[Sighting]:
        """The pod stays only if the block ends well."""
        seen = self.watch.expect(name := metadata["name"])
        try:
            if "initContainers" in spec:
                await self._provide_source()
            body = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            pod = await self.api.create("pods", body) or await self.api.call("GET", f"pods/{name}")
            if not seen.known_since:
                seen.update(pod)
            if secret:  # owned by the pod, so that we need no right to read or delete any secret
                owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
                owned = metadata | {"ownerReferences": [owner]}
                await self.api.create("secrets", {"metadata": owned, "immutable": True, "stringData": secret})
            yield seen
        except BaseException:
            with contextlib.suppress(DeskboxError):  # the next server sweeps it
                await self.delete(name)
            raise

    @contextlib.asynccontextmanager
    async def passing(self, role: str, spec: Object) -> AsyncIterator[Sighting]:
        async with self.made(self.installation.metadata(self.installation.new_name(), role), spec) as seen:
            yield seen
        with contextlib.suppress(DeskboxError):
            await self.delete(seen.name)

    async def delete(self, name: str, *, grace: int = 1) -> None:
        """With no grace it is forgotten at once, even if its node still runs it."""
        seen = self.watch.sightings.get(name)
        if not await self.api.delete(f"pods/{name}", gracePeriodSeconds=str(grace)) or not grace:
            self.watch.forget(name)
        if seen:
            seen.is_dismissed = True

    async def wait(self, seen: Sighting, outcome: Callable[[Sighting], _Result | None]) -> _Result:
        """Raises DeskboxError as soon as it is clear that the pod will not get there."""
        began, warning = time.monotonic(), ""
        placeless_since: float | None = None
        while True:
            if result := outcome(seen):
                return result
            if failure := status.failure(seen, self.manifests.kit_image):
                raise failure
            left = began + self._settings.kube_start_seconds - (now := time.monotonic())
            if no_place := status.unschedulable(seen):
                placeless_since = placeless_since or now
                is_for_a_claim = any(sign in no_place for sign in _CLAIM_IS_DUE)
                timeout = max(self._settings.kube_schedule_seconds, _CLAIM_TIMEOUT if is_for_a_claim else 0)
                if (left := min(left, placeless_since + timeout - now)) <= 0:
                    raise _no_place(f"{no_place}. {warning}".strip(". "))
            if left <= 0:
                message = f"The pod {seen.name} did not start in {self._settings.kube_start_seconds} s. {warning}"
                raise DeskboxError(
                    "timeout", f"{message.strip()} If its image is large, raise DESKBOX_KUBE_START_SECONDS."
                )
            if not await seen.changes_within(min(left, max(_STUCK_SECONDS, (now - began) / 2))):
                warning = await self._last_warning(seen) or warning

    async def _last_warning(self, seen: Sighting) -> str:
        claims = [each.get("persistentVolumeClaim") for each in seen.pod["spec"].get("volumes", ())]
        warning = ""
        for name in (seen.name, *(claim["claimName"] for claim in claims if claim)):
            try:
                # A claim's events outlast its troubles.
                claim = name != seen.name and await self.api.get(f"persistentvolumeclaims/{name}")
                if claim and claim["status"].get("phase") == "Bound":
                    continue
                events, _ = await self.api.list_all("events", fieldSelector=f"involvedObject.name={name}")
            except DeskboxError:
                break
            for event in events:
                reason, said = event.get("reason", ""), status.said(event)
                pull = _FAILED_PULL.match(said)  # which the pod's status shows only ten seconds later
                if pull and (failure := status.pull_failure(pull[1], pull[2], self.manifests.kit_image)):
                    raise failure
                is_classless = "no storage class is set" in said or ("storageclass" in said and "not found" in said)
                if is_classless:
                    step = "Give the cluster a default StorageClass, or set DESKBOX_KUBE_STORAGE_CLASS to one it has."
                    raise DeskboxError("unschedulable", f"The box's claim gets no volume: {said}. {step}")
                is_hopeless = (event.get("count") or 1) >= _HOPELESS_AFTER.get(reason, math.inf)
                if is_hopeless and not any(sign in said for sign in _STILL_AT_WORK):
                    raise DeskboxError("runtime_unavailable", f"The pod cannot start: {said}. Check the cluster.")
                if event.get("type") == "Warning" and reason != "FailedScheduling":
                    warning = f"{said}."
        return warning

    async def _provide_source(self) -> None:
        name = self.manifests.kit_source
        if not await self.api.get(f"configmaps/{name}", only_metadata=True):
            content = {"immutable": True, "binaryData": {KIT_FILE: base64.b64encode(self._source).decode()}}
            await self.api.create("configmaps", {"metadata": self.installation.metadata(name, "kit"), **content})


def _no_place(why: str) -> DeskboxError:
    step = "Ask for less, delete some boxes, or raise DESKBOX_KUBE_SCHEDULE_SECONDS to wait for a node."
    return DeskboxError("unschedulable", f"No node can take the pod: {why}. {step}")
