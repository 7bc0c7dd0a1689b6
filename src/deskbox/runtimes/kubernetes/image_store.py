"""Images are the nodes'. What is kept here is what each name stood for, and what that image asks for."""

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
from ..images import Image, Images
from . import manifests, status
from .isolation import Isolation
from .options import PodOptions
from .pods import Pods
from .state import FORMAT
from .watch import Sighting

_FILE = "kubernetes-images.json"
_LARGEST_DESCRIPTION = 1 << 20
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}$")

_Folder = Annotated[str, pydantic.Field(pattern=r"^(/[^/\x00]*[^/.\x00][^/\x00]*)+$", max_length=4096)]


class _Description(pydantic.BaseModel):
    config: dict[str, Any]
    folders: list[_Folder] = pydantic.Field(max_length=8)
    filled: list[_Folder] = pydantic.Field(max_length=8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    reference: str
    """What pods name. It has the digest, unless the node had the image from no registry."""
    names: list[str]
    config: dict[str, Any]
    folders: list[str]
    filled: list[str]
    created_at: float


class ClusterImages(Images):
    only_pulls = True

    def __init__(self, pods: Pods, isolation: Isolation, settings: Settings) -> None:
        self._pods, self._isolation, self._settings = pods, isolation, settings
        self._options: Mapping[str, Any] = {}
        self._file = StateFile(settings.home / _FILE, FORMAT)
        stored = self._file.read() or {"images": {}}
        self._records = {image_id: Record(**fields) for image_id, fields in stored["images"].items()}

    def under(self, runtime_options: Mapping[str, Any]) -> Self:
        twin = copy.copy(self)
        twin._options = runtime_options
        return twin

    def record_of(self, box: BoxConfig) -> Record:
        if box.image not in self._records:
            raise DeskboxError("box_lost", f"{self._file.path} lacks the image of box {box.name!r}. Delete the box.")
        return self._records[box.image]

    async def find(self, name_or_id: str) -> Image | None:
        start = f"sha256:{name_or_id.removeprefix('sha256:')}" if is_id(name_or_id) else None
        fitting = [
            each for each in await self.list() if name_or_id in each.names or (start and each.id.startswith(start))
        ]
        return fitting[0] if len(fitting) == 1 else None

    async def list(self) -> Sequence[Image]:
        return [self._image(image_id) for image_id in self._records]

    async def pull(self, name: str, report: Report, *, anonymous: bool) -> Image:
        """A name that is new to us may be of an image that was put on the nodes by hand, so their copy will do."""
        pods, options = self._pods, PodOptions.under(self._settings, self._options)
        report(Progress("waiting for a node to pull it"))
        await self._isolation.require(options)  # by LD_PRELOAD, an image can run code in the pod that describes it
        await self._isolation.provide_policy()
        reference, policy = name, "Always" if await self.find(name) else "IfNotPresent"
        if anonymous:
            async with pods.passing("image", pods.manifests.pulling_anonymously(name, options)) as seen:
                await pods.wait(seen, _is_pulled)
            reference = _pinned(name, seen)
        async with pods.passing("image", pods.manifests.describing(reference, policy, options)) as seen:
            await pods.wait(seen, lambda seen: status.state(seen, "terminated").get("exitCode") == 0)
            logged = await pods.api.read("GET", f"pods/{seen.name}/log", limitBytes=str(_LARGEST_DESCRIPTION))
        try:
            told = _Description.model_validate_json(logged.strip().rpartition(b"\n")[2])
            image_id = _DIGEST.findall(status.container(seen).get("imageID", ""))[0]
        except (ValueError, IndexError):
            raise DeskboxError(
                "pull_failed", f"The node pulled {name}, but could not describe it. Try again."
            ) from None
        record = self._records.get(image_id) or Record(
            reference=_pinned(name, seen),
            names=[],
            config=ImageConfig.parse(told.config).as_oci(),
            folders=[*manifests.outermost(told.folders)],
            filled=told.filled,
            created_at=time.time(),
        )
        records = self._without(name)
        others = records[image_id].names if image_id in records else []
        self._store(records | {image_id: dataclasses.replace(record, names=[*others, name])})
        return self._image(image_id)

    async def load(self, archive: Path, name: str | None, report: Report) -> Sequence[Image]:
        raise _no_files()

    async def commit(self, box: BoxConfig, name: str) -> Image:
        raise _no_files()

    async def untag(self, name: str) -> None:
        self._store(self._without(name))

    async def remove(self, image: Image) -> None:
        self._store({image_id: record for image_id, record in self._records.items() if image_id != image.id})

    def _image(self, image_id: str) -> Image:
        record = self._records[image_id]
        return Image(id=image_id, names=tuple(record.names), created_at=record.created_at)

    def _without(self, name: str) -> dict[str, Record]:
        return {
            image_id: dataclasses.replace(record, names=[other for other in record.names if other != name])
            for image_id, record in self._records.items()
        }

    def _store(self, records: dict[str, Record]) -> None:
        self._file.save({"images": {key: dataclasses.asdict(each) for key, each in records.items()}})
        self._records.clear()  # which those made by `under` share
        self._records.update(records)


def _is_pulled(seen: Sighting) -> bool:
    return (
        bool(status.container(seen).get("imageID")) or status.state(seen, "waiting").get("reason") in status.NOT_STARTED
    )


def _pinned(name: str, seen: Sighting) -> str:
    pulled = str(status.container(seen).get("imageID", "")).rpartition("://")[2]
    return pulled if pulled.startswith(f"{Name.parse(name).repository}@") and _DIGEST.search(pulled) else name


def _no_files() -> DeskboxError:
    return DeskboxError("unsupported", "On kubernetes, nodes pull their images. Push it to a registry that they reach.")
