"""The description of a box that a runtime is given."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..egress.policy import NetworkPolicy


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mount:
    source: str
    """A path on the machine, with its links resolved."""
    target: str
    read_only: bool = False
    review: bool = False
    """What the box writes is kept with its own files. Only a runtime that has `reviews` is given this."""

    @property
    def writes_through(self) -> bool:
        return not (self.read_only or self.review)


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
    image: str | None = None
    """The id that the runtime's `images` gave. None where it has none, or the box has never started."""
    workspace: str | None = None
    """The target of one of the mounts, or None for a private workspace."""
    mounts: tuple[Mount, ...] = ()
    volumes: tuple[Volume, ...] = ()
    network: NetworkPolicy = dataclasses.field(default_factory=NetworkPolicy)
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """Of `memory_mb`, `cpus`, `processes` and `disk_mb`, those that apply and that the runtime says it enforces."""
    requested_limits: frozenset[str] = frozenset()
    """Those that somebody asked for, as opposed to defaults."""
    runtime_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The owner's: the box's over its template's. They have passed `Runtime.check_options` if the box is to start."""
