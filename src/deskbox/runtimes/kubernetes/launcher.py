"""Turning a box into a plan, and a plan into claims and a pod with a responding guest."""

import asyncio
import contextlib
import hashlib

from ...base.errors import DeskboxError
from ...base.home import Home
from ...base.settings import Settings
from ...images.config import ImageConfig
from ..box_config import BoxConfig
from ..labels import BOX_LABEL
from . import manifests, status
from .api import Object
from .guest_pod import GuestPod, Keys, generate_keys
from .image_store import ClusterImages
from .isolation import Isolation
from .manifests import Plan, PodOptions
from .pods import Pods
from .state import VOLUME_LABEL
from .streams import Dialer
from .watch import PodState

CLAIMS = "persistentvolumeclaims"

# Without these, an autoscaler would evict boxes to pack them more tightly.
_DO_NOT_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


class Launcher:
    def __init__(self, pods: Pods, images: ClusterImages, isolation: Isolation, settings: Settings) -> None:
        self._pods, self._images, self._isolation, self._settings = pods, images, isolation, settings
        self._api, self._installation = pods.api, pods.installation
        self._dialer = Dialer(pods.api, settings)
        self._volume_lock = asyncio.Lock()

    def options(self, box: BoxConfig) -> PodOptions:
        return PodOptions.from_settings(self._settings, box.runtime_options)

    def plan(self, box: BoxConfig) -> Plan:
        image = self._images.record_of(box)
        return Plan(
            image=image.reference,
            preloads="LD_PRELOAD" in ImageConfig.parse(image.config).env,
            folders=tuple(image.folders),
            filled=tuple(image.filled),
            volumes=box.volumes,
            limits=box.limits,
            options=self.options(box),
        )

    def guest_for(self, pod: PodState, keys: Keys) -> GuestPod:
        return GuestPod(self._pods, self._dialer, pod, keys, Home(self._settings.home).run)

    async def launch(
        self, name: str, plan: Plan, claim: str | None, *, is_new: bool, role: str = "box", box_id: str | None = None
    ) -> GuestPod:
        """Creates a pod, and returns it once its guest responds."""
        await self._isolation.require(plan.options)
        await self._isolation.apply_policy()
        volume_claims = [await self._volume_claim(volume.name, plan.options) for volume in plan.volumes]
        spec = self._pods.manifests.box(name, plan, claim, volume_claims, is_new=is_new)
        metadata = self._installation.metadata(name, role, {BOX_LABEL: box_id} if box_id else {})
        metadata["labels"] |= {manifests.volume_label(volume_claim): "true" for volume_claim in volume_claims}
        metadata["annotations"] = _DO_NOT_EVICT
        keys, guest_files = generate_keys()
        async with self._pods.create(metadata, spec, guest_files) as pod:
            await self._pods.wait(pod, status.address)
            guest = self.guest_for(pod, keys)
            try:
                await guest.wait_until_ready()
            except BaseException:
                await guest.release()
                raise
            return guest

    async def create_claim(self, name: str, plan: Plan, box_id: str | None = None) -> None:
        metadata = self._installation.metadata(name, "box", {BOX_LABEL: box_id} if box_id else {})
        await self._api.create(CLAIMS, {"metadata": metadata, "spec": manifests.claim(plan.claim_mb, plan.options)})

    async def has_claim(self, name: str) -> bool:
        found = await self._api.get(f"{CLAIMS}/{name}", only_metadata=True)
        return bool(found and _is_live(found))

    async def delete_claim(self, name: str) -> None:
        await self._api.delete(f"{CLAIMS}/{name}")

    async def assign_claim(self, box_id: str, name: str) -> None:
        """Labels a claim as the box's, after which no sweep deletes it."""
        await self._api.label(f"{CLAIMS}/{name}", {BOX_LABEL: box_id})

    async def assign_pod(self, box_id: str, name: str) -> None:
        """Labels a pod as the box's. Only people with kubectl need that."""
        with contextlib.suppress(DeskboxError):
            await self._api.label(f"pods/{name}", {BOX_LABEL: box_id})

    async def remove_volume(self, name: str) -> None:
        for claim in await self._claims_of_volume(name):
            await self.delete_claim(claim)

    async def _volume_claim(self, volume: str, options: PodOptions) -> str:
        """Finds or creates a volume's claim. It is found by label, as a deleted claim keeps its name for a while."""
        async with self._volume_lock:
            if found := await self._claims_of_volume(volume):
                return found[0]
            name = self._installation.new_name()
            metadata = self._installation.metadata(name, "volume", {VOLUME_LABEL: _digest(volume)})
            metadata["annotations"] = {VOLUME_LABEL: volume}
            await self._api.create(CLAIMS, {"metadata": metadata, "spec": manifests.claim(options.claim_mb, options)})
            return name

    async def _claims_of_volume(self, volume: str) -> list[str]:
        selector = f"{self._installation.installation_selector},{VOLUME_LABEL}={_digest(volume)}"
        found, _ = await self._api.list_all(CLAIMS, only_metadata=True, labelSelector=selector)
        return [claim["metadata"]["name"] for claim in found if _is_live(claim)]


def _digest(volume: str) -> str:
    """Returns a label value for a volume, whose name may end in a character that a label cannot."""
    return hashlib.sha256(volume.encode()).hexdigest()[:16]


def _is_live(claim: Object) -> bool:
    return "deletionTimestamp" not in claim["metadata"]
