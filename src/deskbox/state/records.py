"""The stored record of a box."""

import dataclasses

from .handover import Handover
from .spec import BoxSpec, VolumeSpec
from .template import Template


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxRecord:
    """Whether a box runs is not stored: its runtime is asked."""

    id: str
    name: str
    runtime: str
    spec: BoxSpec
    image: str
    image_id: str | None = None
    """Set at its first start, and for life: its files are changes to this image, whatever the name means later."""
    template_name: str | None = None
    template: Template = dataclasses.field(default_factory=Template)
    """As it was when the box was made."""
    starts_with_server: bool = False
    """It has start commands, and was not stopped on purpose."""
    made_by: str
    token_id: str | None = None
    """The token that made it, and whose quota it counts against."""
    created_at: float
    expires_at: float | None = None
    suspended_at: float | None = None
    """When it was paused or stopped with its lifetime set aside. `expires_at` is then the end of its retention."""
    paused_by: str | None = None
    """The role of whoever paused it."""
    stop_reason: str | None = None
    handover: Handover = dataclasses.field(default_factory=Handover)
    granted_under: str | None = None
    """The server's network settings when its own were last changed. Other settings bound it again."""
    is_spare: bool = False
    """It was started ahead, and nobody has it yet."""
    deleting: bool = False
    """Set before the files go, so that a crash leaves work to finish and never half a box."""

    @property
    def user(self) -> str | None:
        return self.spec.user or self.template.user

    @property
    def snapshot(self) -> str | None:
        """The id of the one that it was made from, which may be gone."""
        return self.spec.snapshot or (None if self.spec.image else self.template.snapshot)

    @property
    def volumes(self) -> list[VolumeSpec]:
        """The box's own mounts and volumes take the place of its template's."""
        taken = {given.target for given in self.spec.volumes} | {given.target for given in self.spec.mounts}
        return [*(volume for volume in self.template.volumes if volume.target not in taken), *self.spec.volumes]
