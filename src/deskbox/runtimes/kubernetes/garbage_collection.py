"""Removing this installation's objects that nothing needs. Another's, and a newer release's, are never touched."""

import logging
from collections.abc import Collection
from pathlib import Path

from ...base.home import Home
from ..labels import BOX_LABEL, HOME_LABEL
from .api import Object
from .launcher import CLAIMS
from .pods import Pods
from .state import ROLE_LABEL, Page, is_known_format

log = logging.getLogger("deskbox")


async def sweep(pods: Pods, home: Path, box_ids: Collection[str]) -> None:
    installation, api = pods.installation, pods.api
    claims, _ = await api.list_all(
        CLAIMS, only_metadata=True, labelSelector=f"{installation.selector},{ROLE_LABEL}=box"
    )
    pages = [Page.read(Home(home).boxes / box_id) for box_id in box_ids]

    def orphans(objects: list[Object], needed: set[str | None]) -> list[str]:
        return [
            name
            for metadata in (each["metadata"] for each in objects)
            if (name := metadata.get("name")) and name not in needed and "deletionTimestamp" not in metadata
            if installation.is_from_an_earlier_server(name) and is_known_format(metadata)
            if metadata["labels"].get(HOME_LABEL) == installation.label
        ]

    for name in orphans([seen.pod for seen in pods.watch.sightings.values()], {page.pod for page in pages}):
        log.info("Removing the pod %s, which belongs to no box.", name)
        await pods.delete(name)
    owners = {claim["metadata"]["name"]: claim["metadata"]["labels"].get(BOX_LABEL) for claim in claims}
    for name in orphans(claims, {page.claim for page in pages}):
        if not owners[name]:
            log.info("Removing the claim %s, which no box has had.", name)
            await api.delete(f"{CLAIMS}/{name}")
        elif owners[name] not in box_ids:  # as when this home is from a backup that is older than the box
            log.warning(
                "The claim %s has the files of a box that is unknown here. Delete it if you can spare them.", name
            )
    await prune_kits(pods, but=pods.manifests.kit_source)


async def prune_kits(pods: Pods, but: str | None = None) -> None:
    staying = [seen.pod for seen in pods.watch.sightings.values() if not seen.is_dismissed]
    mounted = {volume.get("configMap", {}).get("name") for pod in staying for volume in pod["spec"].get("volumes", ())}
    selector = f"{pods.installation.selector},{ROLE_LABEL}=kit"
    for kit in (await pods.api.list_all("configmaps", only_metadata=True, labelSelector=selector))[0]:
        if kit["metadata"]["name"] not in {but, *mounted} and is_known_format(kit["metadata"]):
            await pods.api.delete(f"configmaps/{kit['metadata']['name']}")
