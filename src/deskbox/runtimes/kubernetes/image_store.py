"""The kubernetes runtime's image store. Nodes hold the images; this records each name's digest and configuration."""

import copy
import dataclasses
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...base.state_file import StateFile
from ...images.config import ImageConfig
from ...images.names import Name, is_id
from ...images.progress import Progress, Report
from ..box_config import BoxConfig
from ..interface import Image, Images
from . import manifests, status
from .isolation import Isolation
from .manifests import PodOptions
from .pods import Pods
from .state import FORMAT
from .watch import PodState

_FILE = "kubernetes-images.json"
_MAX_DESCRIPTION_BYTES = 1 << 20
_PULL_ONLY = "On kubernetes, nodes pull their images. Push it to a registry that they reach."
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}$")

_Folder = Annotated[str, pydantic.Field(pattern=r"^(/[^/\x00]*[^/.\x00][^/\x00]*)+$", max_length=4096)]


class _Description(pydantic.BaseModel):
    """What the pod that inspects an image prints."""

    config: dict[str, Any]
    folders: list[_Folder] = pydantic.Field(max_length=8)
    filled: list[_Folder] = pydantic.Field(max_length=8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """What is stored about one image. The field names are the keys in the file."""

    reference: str
    """The reference that pods use. It has the digest, unless the node's image came from no registry."""
    names: list[str]
    config: dict[str, Any]
    folders: list[str]
    filled: list[str]
    created_at: float


class ClusterImages(Images):
    pull_only = True

    def __init__(self, pods: Pods, isolation: Isolation, settings: Settings) -> None:
        self._pods, self._isolation, self._settings = pods, isolation, settings
        self._options: Mapping[str, Any] = {}
        self._file = StateFile(settings.home / _FILE, FORMAT)
        stored = self._file.read() or {"images": {}}
        self._records = {image_id: Record(**fields) for image_id, fields in stored["images"].items()}

    def with_options(self, runtime_options: Mapping[str, Any]) -> Self:
        view = copy.copy(self)
        view._options = runtime_options
        return view

    def record_of(self, box: BoxConfig) -> Record:
        if box.image not in self._records:
            raise DeskboxError("box_lost", f"{self._file.path} lacks the image of box {box.name!r}. Delete the box.")
        return self._records[box.image]

    async def find(self, name_or_id: str) -> Image | None:
        id_prefix = f"sha256:{name_or_id.removeprefix('sha256:')}" if is_id(name_or_id) else None
        images = await self.list()
        matches = [each for each in images if name_or_id in each.names or (id_prefix and each.id.startswith(id_prefix))]
        return matches[0] if len(matches) == 1 else None

    async def list(self) -> Sequence[Image]:
        return [self._image(image_id) for image_id in self._records]

    async def pull(self, name: str, report: Report, *, anonymous: bool) -> Image:
        """Has a node pull and inspect the image. For a new name the node's copy will do, as it may be preloaded."""
        pods, options = self._pods, PodOptions.from_settings(self._settings, self._options)
        report(Progress("waiting for a node to pull it"))
        await self._isolation.require(options)  # by LD_PRELOAD, an image can run code in the pod that describes it
        await self._isolation.apply_policy()
        reference, policy = name, "Always" if await self.find(name) else "IfNotPresent"
        if anonymous:
            async with pods.temporary("image", pods.manifests.anonymous_pull(name, options)) as pod:
                await pods.wait(pod, _is_pulled)
            reference = _pinned(name, pod)
        async with pods.temporary("image", pods.manifests.image_inspection(reference, policy, options)) as pod:
            await pods.wait(pod, lambda pod: status.state(pod, "terminated").get("exitCode") == 0)
            output = await pods.api.read("GET", f"pods/{pod.name}/log", limitBytes=str(_MAX_DESCRIPTION_BYTES))
        try:
            description = _Description.model_validate_json(output.strip().rpartition(b"\n")[2])
            image_id = _DIGEST.findall(status.container(pod).get("imageID", ""))[0]
        except (ValueError, IndexError):
            message = f"The node pulled {name}, but could not describe it. Try again."
            raise DeskboxError("pull_failed", message) from None
        record = self._records.get(image_id) or Record(
            reference=_pinned(name, pod),
            names=[],
            config=ImageConfig.parse(description.config).as_oci(),
            folders=[*manifests.outermost(description.folders)],
            filled=description.filled,
            created_at=time.time(),
        )
        records = self._without(name)
        others = records[image_id].names if image_id in records else []
        self._save(records | {image_id: dataclasses.replace(record, names=[*others, name])})
        return self._image(image_id)

    async def load(self, archive: Path, name: str | None, report: Report) -> Sequence[Image]:
        raise DeskboxError("unsupported", _PULL_ONLY)

    async def commit(self, box: BoxConfig, name: str) -> Image:
        raise DeskboxError("unsupported", _PULL_ONLY)

    async def untag(self, name: str) -> None:
        self._save(self._without(name))

    async def remove(self, image: Image) -> None:
        self._save({image_id: record for image_id, record in self._records.items() if image_id != image.id})

    def _image(self, image_id: str) -> Image:
        record = self._records[image_id]
        return Image(id=image_id, names=tuple(record.names), created_at=record.created_at)

    def _without(self, name: str) -> dict[str, Record]:
        return {
            image_id: dataclasses.replace(record, names=[other for other in record.names if other != name])
            for image_id, record in self._records.items()
        }

    def _save(self, records: dict[str, Record]) -> None:
        self._file.save({"images": {key: dataclasses.asdict(image) for key, image in records.items()}})
        self._records.clear()  # in place, as the views from `with_options` share it
        self._records.update(records)


def _is_pulled(pod: PodState) -> bool:
    cannot_start = status.state(pod, "waiting").get("reason") in status.NOT_STARTED
    return bool(status.container(pod).get("imageID")) or cannot_start


def _pinned(name: str, pod: PodState) -> str:
    pulled = str(status.container(pod).get("imageID", "")).rpartition("://")[2]
    return pulled if pulled.startswith(f"{Name.parse(name).repository}@") and _DIGEST.search(pulled) else name
