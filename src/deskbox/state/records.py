"""The stored records: of a box, of who controls its input, and of a snapshot."""

import dataclasses
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..base.workspace import REPLACED_LABEL
from .spec import PROJECT_BOX_LABEL, BoxSpec, Documented, Label, Text, VolumeSpec
from .template import Template

Person = Annotated[Text, Field(min_length=1, max_length=48)]
Message = Annotated[Text, Field(max_length=1000)]
Reason = Literal["asked", "automatic", "rollback", "discard", "fork", "imported"]
SnapshotName = Annotated[Label, Field(min_length=1, max_length=100)]

LEASE = "lease"
"""The `paused_by` of a running box that was paused or stopped because its lease had lapsed."""


class Handover(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    state: Literal["agent", "asked", "person"] = "agent"
    """Who has control. In `asked` the agent has it, and is waiting for a person."""
    message: str | None = None
    """The agent's request for help."""
    terminal: str | None = None
    """The terminal in which the agent wants that done."""
    person: str | None = None
    """Who has control, or who last gave it back."""
    note: str | None = None
    """The person's message when they gave control back."""
    note_is_unread: bool = False
    """Whether no agent has been given the note yet."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxRecord:
    """A box's row in the database. Whether the box is running is not stored: its runtime knows that."""

    id: str
    name: str
    runtime: str
    spec: BoxSpec
    image: str
    image_id: str | None = None
    """Fixed at the first start, because the box's files are a layer on this image even if its name moves."""
    template_name: str | None = None
    template: Template = dataclasses.field(default_factory=Template)
    """A copy of the template from when the box was created."""
    starts_with_server: bool = False
    """Whether the box has start commands and was not stopped on purpose."""
    made_by: str
    token_id: str | None = None
    """The token that created the box, and whose quota it counts against."""
    created_at: float
    expires_at: float | None = None
    suspended_at: float | None = None
    """When the box was suspended. While it is, `expires_at` is the end of its retention."""
    paused_by: str | None = None
    """The role of the principal that paused the box, or LEASE."""
    lapsed_at: float | None = None
    """When the box's lease ran out, unless it has been renewed since."""
    stop_reason: str | None = None
    handover: Handover = dataclasses.field(default_factory=Handover)
    granted_under: str | None = None
    """The server's network settings when the box's policy last changed. If they differ, they cap that policy."""
    granted_ports: list[int] = dataclasses.field(default_factory=list)
    """The host ports that the owner added to the box, which the server's settings do not cap."""
    is_spare: bool = False
    """Whether the box is waiting in the warm pool."""
    deleting: bool = False
    """Set before the files are removed, so that the next server finishes a deletion that a crash interrupted."""

    @property
    def user(self) -> str | None:
        return self.spec.user or self.template.user

    @property
    def project_id(self) -> str | None:
        """For a branch's box, the id of the project's box. An agent can give its own boxes any label."""
        return self.spec.labels.get(PROJECT_BOX_LABEL) if self.made_by == "owner" else None

    @property
    def is_replaced(self) -> bool:
        """Whether it is a project's earlier box, which is kept only so that the owner can copy files from it."""
        return self.made_by == "owner" and REPLACED_LABEL in self.spec.labels

    @property
    def containers(self) -> bool:
        return self.spec.containers or self.template.containers

    @property
    def snapshot(self) -> str | None:
        """The id of the snapshot that the box was created from, which may have been deleted."""
        return self.spec.snapshot or (None if self.spec.image else self.template.snapshot)

    @property
    def volumes(self) -> list[VolumeSpec]:
        """The box's volumes. Its own mounts and volumes override the template's at the same target."""
        taken = {given.target for given in self.spec.volumes} | {given.target for given in self.spec.mounts}
        return [*(volume for volume in self.template.volumes if volume.target not in taken), *self.spec.volumes]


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
    box_token_id: str | None = None
    """The token that created the box, which keeps its access to the snapshot after the box is deleted."""
    token_id: str | None = None
    """The token that took the snapshot."""
    folders: list[str] = []
    """The host's folders of which the snapshot holds a checkpoint."""

    @property
    def info(self) -> SnapshotInfo:
        return SnapshotInfo.model_validate(vars(self))

    @property
    def is_permanent(self) -> bool:
        return self.reason in ("asked", "imported")


def left_out_of(box: BoxRecord, covered: Collection[str]) -> list[str]:
    """`covered` has the sources of the writable mounts that have checkpoints."""
    mounts = (mount for mount in box.spec.mounts if not (mount.read_only or mount.review or mount.source in covered))
    return [
        "memory and running processes",
        *(f"the mounted folder {mount.target}" for mount in mounts),
        *(f"the volume {volume.name} at {volume.target}" for volume in box.volumes),
        *(["Docker's images, containers and volumes"] if box.containers else []),
    ]
