"""A box as callers see it."""

import contextlib

from pydantic import BaseModel

from ..base.errors import DeskboxError
from ..runtimes import Enforcement
from ..state.spec import DEFAULT_BOX, Documented, MountSpec, OnExpiry, VolumeSpec
from .box import Box, State


class UsageInfo(BaseModel):
    memory_bytes: int = 0
    cpu_seconds: float = 0
    processes: int = 0
    disk_bytes: int


class BoxInfo(Documented):
    id: str
    name: str
    state: State
    stop_reason: str | None
    """Why the box stopped, if nobody asked it to."""
    runtime: str
    image: str
    image_id: str | None
    template: str | None
    snapshot: str | None
    """The snapshot that the box was created from."""
    user: str | None
    """The user that the spec or the template names, if any."""
    workspace: str
    network: str
    allow: list[str]
    host_ports: list[int]
    ssh_agent: bool
    containers: bool
    secrets: list[str]
    """The names of the secrets that are bound to the box."""
    mounts: list[MountSpec]
    volumes: list[VolumeSpec]
    env_names: list[str]
    """The names of the environment variables. Their values may be secrets, so they are not shown."""
    labels: dict[str, str]
    limits: dict[str, int | float]
    enforced: dict[str, Enforcement]
    """How each limit is enforced while the box runs."""
    made_by: str
    """`owner` or `agent`."""
    shared: bool
    """Whether every agent token can use the box."""
    created_at: float
    expires_at: float | None
    on_expiry: OnExpiry
    suspended_at: float | None
    """When the box was suspended. While it is, `expires_at` is the end of its retention."""
    retention_seconds: float | None
    resume_on_use: bool
    lease_seconds: float | None
    idle_timeout_seconds: float | None
    start_on_use: bool
    usage: UsageInfo | None = None
    """Present only when a single box is inspected."""


def describe(box: Box) -> BoxInfo:
    record, instance = box.record, box.instance
    network, limits = box.defaults.network(record), box.defaults.effective_limits(record)
    derived = {
        "state": box.state,
        "template": record.template_name,
        "snapshot": record.snapshot,
        "user": record.user,
        "containers": record.containers,
        "workspace": box.workspace,
        "network": network.mode,
        "allow": network.allow,
        "host_ports": network.host_ports,
        "shared": record.spec.shared or record.name == DEFAULT_BOX,
        "secrets": sorted(box.vault.bound_to(record)),
        "volumes": record.volumes,
        "env_names": list(record.template.env | record.spec.env),
        "limits": {name: value for name, value in limits.items() if not instance or name in instance.enforced},
        "enforced": instance.enforced if instance else {},
    }
    # The other fields are the record's or the spec's of the same name. BoxInfo ignores those that it does not declare.
    return BoxInfo.model_validate(vars(record.spec) | vars(record) | derived)


async def inspect(box: Box) -> BoxInfo:
    info = describe(box)
    with contextlib.suppress(DeskboxError):  # a box can be inspected even if its runtime is failing
        live = vars(await box.instance.usage()) if box.instance else {}
        info.usage = UsageInfo(**live, disk_bytes=await box.disk_usage())
    return info
