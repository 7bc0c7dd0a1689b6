"""From a box to a plan, and from a plan to claims and a pod whose guest answers."""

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
from .guest_pod import GuestPod
from .image_store import ClusterImages
from .isolation import Isolation
from .keys import Keys, new_keys
from .manifests import Plan
from .options import PodOptions
from .pods import Pods
from .state import VOLUME_LABEL
from .streams import Dialler
from .watch import Sighting

CLAIMS = "persistentvolumeclaims"

# Or an autoscaler would end boxes to pack them more tightly.
_NOT_TO_BE_MOVED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


class Launcher:
    def __init__(self, pods: Pods, images: ClusterImages, isolation: Isolation, settings: Settings) -> None:
        self._pods, self._images, self._isolation, self._settings = pods, images, isolation, settings
        self._api, self._installation = pods.api, pods.installation
        self._dialler = Dialler(pods.api, settings)
        self._making_volumes = asyncio.Lock()

    def options(self, box: BoxConfig) -> PodOptions:
        return PodOptions.under(self._settings, box.runtime_options)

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

    def guest_in(self, seen: Sighting, keys: Keys) -> GuestPod:
        return GuestPod(self._pods, self._dialler, seen, keys, Home(self._settings.home).run)

    async def launch(
        self, name: str, plan: Plan, claim: str | None, *, is_new: bool, role: str = "box", box_id: str | None = None
    ) -> GuestPod:
        await self._isolation.require(plan.options)
        await self._isolation.provide_policy()
        volume_claims = [await self._volume_claim(volume.name, plan.options) for volume in plan.volumes]
        spec = self._pods.manifests.box(name, plan, claim, volume_claims, is_new=is_new)
        metadata = self._installation.metadata(name, role, {BOX_LABEL: box_id} if box_id else {})
        metadata["labels"] |= {manifests.user_label(each): "true" for each in volume_claims}
        metadata["annotations"] = _NOT_TO_BE_MOVED
        keys, its_files = new_keys()
        async with self._pods.made(metadata, spec, its_files) as seen:
            await self._pods.wait(seen, status.address)
            guest = self.guest_in(seen, keys)
            try:
                await guest.first_answer()
            except BaseException:
                await guest.release()
                raise
            return guest

    async def make_claim(self, name: str, plan: Plan, box_id: str | None = None) -> None:
        metadata = self._installation.metadata(name, "box", {BOX_LABEL: box_id} if box_id else {})
        await self._api.create(CLAIMS, {"metadata": metadata, "spec": manifests.claim(plan.claim_mb, plan.options)})

    async def has_claim(self, name: str) -> bool:
        found = await self._api.get(f"{CLAIMS}/{name}", only_metadata=True)
        return bool(found and _stays(found))

    async def delete_claim(self, name: str) -> None:
        await self._api.delete(f"{CLAIMS}/{name}")

    async def give_claim(self, box_id: str, name: str) -> None:
        """From then on no sweep takes it."""
        await self._api.label(f"{CLAIMS}/{name}", {BOX_LABEL: box_id})

    async def give_pod(self, box_id: str, name: str) -> None:
        """For people with kubectl."""
        with contextlib.suppress(DeskboxError):
            await self._api.label(f"pods/{name}", {BOX_LABEL: box_id})

    async def remove_volume(self, name: str) -> None:
        for claim in await self._claims_of_volume(name):
            await self.delete_claim(claim)

    async def _volume_claim(self, volume: str, options: PodOptions) -> str:
        """It is found by a label, as a deleted claim keeps its name for a while."""
        async with self._making_volumes:
            if found := await self._claims_of_volume(volume):
                return found[0]
            name = self._installation.new_name()
            metadata = self._installation.metadata(name, "volume", {VOLUME_LABEL: _digest(volume)})
            metadata["annotations"] = {VOLUME_LABEL: volume}
            await self._api.create(CLAIMS, {"metadata": metadata, "spec": manifests.claim(options.claim_mb, options)})
            return name

    async def _claims_of_volume(self, volume: str) -> list[str]:
        selector = f"{self._installation.wider_selector},{VOLUME_LABEL}={_digest(volume)}"
        found, _ = await self._api.list_all(CLAIMS, only_metadata=True, labelSelector=selector)
        return [claim["metadata"]["name"] for claim in found if _stays(claim)]


def _digest(volume: str) -> str:
    """A label cannot end as a volume's name can."""
    return hashlib.sha256(volume.encode()).hexdigest()[:16]


def _stays(claim: Object) -> bool:
    return "deletionTimestamp" not in claim["metadata"]
