"""The description of a box that a runtime is given."""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..egress.policy import NetworkPolicy

PROJECTS_FOLDER = "projects"
"""What the server keeps in a box's folder for its mounts. It does not count as the box's own files."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cover:
    """A file or folder of the server's that a box sees in place of a path in a mounted folder."""

    path: str
    """Relative to the mounted folder. It exists there, and is a folder if and only if `source` is one."""
    source: str
    """It has the same owner as the mounted folder."""
    read_only: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mount:
    source: str
    """A path on the host, with its symlinks resolved."""
    target: str
    read_only: bool = False
    review: bool = False
    """Whether the box's writes wait for review. A start is given a private copy as a plain mount instead."""
    detached: bool = False
    """With `review`: whether the host's later changes stay out of the box's copy."""
    branch: str | None = None
    """With `detached`: the git branch as which the box's work reaches the host, in place of review."""
    is_auxiliary: bool = False
    """Whether the server added it for the sake of another mount. Then `Instance.replaced_folder` ignores it."""
    covers: tuple[Cover, ...] = ()
    """Outer ones first. One that lies in another is mounted on what that one shows."""
    pinned: tuple[str, ...] = ()
    """Folders in the mount that the box must not be able to rename or delete."""

    @property
    def writes_through(self) -> bool:
        """Whether the box's writes reach the host at once."""
        return not (self.read_only or self.review)

    @property
    def awaits_apply(self) -> bool:
        return self.review and not self.branch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Volume:
    """Files that outlive every box. A new one starts as a copy of what the image has at its target."""

    name: str
    target: str
    read_only: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxConfig:
    id: str
    name: str
    folder: Path
    """The box's own folder in DESKBOX_HOME. It exists, and is the runtime's to fill."""
    holds_accounts: bool = False
    """Whether it has the owner's sign-ins, which no other box may reach."""
    image: str | None = None
    """The image's id in the runtime's `images`. None if the runtime has no images, or the box has never started."""
    workspace: str | None = None
    """The target of one of the mounts, or None for a private workspace."""
    user: str | None = None
    """The user that the box was asked to run as, written as in a Dockerfile."""
    mounts: tuple[Mount, ...] = ()
    volumes: tuple[Volume, ...] = ()
    containers: bool = False
    """Whether it may make namespaces and run a container engine. Only a runtime that declares that is given this."""
    network: NetworkPolicy = dataclasses.field(default_factory=NetworkPolicy)
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The limits that apply and that the runtime declares, out of `memory_mb`, `cpus`, `processes` and `disk_mb`."""
    requested_limits: frozenset[str] = frozenset()
    """The names of the limits that were asked for, as opposed to defaults."""
    runtime_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The template's options, overridden by the box's. Before a start they pass `Runtime.check_options`."""

    @property
    def machine_id(self) -> str:
        return hashlib.sha256(f"machine-id {self.id}".encode()).hexdigest()[:32]
