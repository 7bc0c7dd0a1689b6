"""Removing this installation's unused objects. Those of another installation or a newer release are never touched."""

import logging
from collections.abc import Collection
from pathlib import Path

from ...base.home import Home
from ..labels import BOX_LABEL, HOME_LABEL
from .api import Object
from .launcher import CLAIMS
from .pods import Pods
from .state import ROLE_LABEL, BoxState, is_known_format

log = logging.getLogger("deskbox")


async def sweep(pods: Pods, home: Path, box_ids: Collection[str]) -> None:
    installation, api = pods.installation, pods.api
    selector = f"{installation.selector},{ROLE_LABEL}=box"
    claims, _ = await api.list_all(CLAIMS, only_metadata=True, labelSelector=selector)
    states = [BoxState.read(Home(home).boxes / box_id) for box_id in box_ids]

    def orphans(objects: list[Object], needed: set[str | None]) -> list[str]:
        return [
            name
            for metadata in (item["metadata"] for item in objects)
            if (name := metadata.get("name")) and name not in needed and "deletionTimestamp" not in metadata
            if installation.is_from_earlier_server(name) and is_known_format(metadata)
            if metadata["labels"].get(HOME_LABEL) == installation.label
        ]

    for name in orphans([tracked.body for tracked in pods.watch.states.values()], {state.pod for state in states}):
        log.info("Removing the pod %s, which belongs to no box.", name)
        await pods.delete(name)
    owners = {claim["metadata"]["name"]: claim["metadata"]["labels"].get(BOX_LABEL) for claim in claims}
    for name in orphans(claims, {state.claim for state in states}):
        if not owners[name]:
            log.info("Removing the claim %s, which no box has had.", name)
            await api.delete(f"{CLAIMS}/{name}")
        elif owners[name] not in box_ids:  # as when this home is from a backup that is older than the box
            log.warning("The claim %s has the files of a box that is unknown here. Delete it if unneeded.", name)
    await prune_kits(pods, keep=pods.manifests.kit_source)


async def prune_kits(pods: Pods, keep: str | None = None) -> None:
    """Deletes the ConfigMaps with kit sources that no pod mounts, except `keep`."""
    remaining = [tracked.body for tracked in pods.watch.states.values() if not tracked.is_deleted_by_us]
    volumes = (volume for body in remaining for volume in body["spec"].get("volumes", ()))
    mounted = {volume.get("configMap", {}).get("name") for volume in volumes}
    selector = f"{pods.installation.selector},{ROLE_LABEL}=kit"
    for kit in (await pods.api.list_all("configmaps", only_metadata=True, labelSelector=selector))[0]:
        if kit["metadata"]["name"] not in {keep, *mounted} and is_known_format(kit["metadata"]):
            await pods.api.delete(f"configmaps/{kit['metadata']['name']}")
