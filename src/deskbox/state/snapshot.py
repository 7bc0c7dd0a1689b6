"""A snapshot as callers see it, and as it is stored."""

from typing import Annotated, Literal

from pydantic import Field

from .records import BoxRecord
from .spec import Documented, Label
from .template import Template

Reason = Literal["asked", "automatic", "rollback", "discard", "fork", "imported"]
SnapshotName = Annotated[Label, Field(min_length=1, max_length=100)]


class SnapshotInfo(Documented):
    id: str
    name: str | None
    reason: Reason
    """Why it was taken. Snapshots other than `asked` and `imported` ones are deleted automatically."""
    box_id: str | None
    box: str | None
    runtime: str
    image: str
    made_by: str
    """`owner`, `agent`, `box`, or `server`."""
    created_at: float
    size_bytes: int
    """The disk space that the snapshot added."""
    left_out: list[str]


class Snapshot(SnapshotInfo):
    image_id: str
    template: Template
    """The user, environment variables and start commands that the files rely on. It grants no access."""
    box_labels: dict[str, str] = {}

    @property
    def info(self) -> SnapshotInfo:
        return SnapshotInfo.model_validate(vars(self))

    @property
    def is_permanent(self) -> bool:
        return self.reason in ("asked", "imported")


def left_out_of(box: BoxRecord) -> list[str]:
    """Lists what a snapshot of this box does not contain."""
    mounts = (mount for mount in box.spec.mounts if not (mount.read_only or mount.review))
    return [
        "memory and running processes",
        *(f"the mounted folder {mount.target}" for mount in mounts),
        *(f"the volume {volume.name} at {volume.target}" for volume in box.volumes),
    ]
