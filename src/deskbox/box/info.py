"""A box as callers see it."""

import contextlib

from pydantic import BaseModel, ConfigDict

from ..base.errors import DeskboxError
from ..runtimes import Enforcement
from ..state.spec import MountSpec, OnExpiry, VolumeSpec
from .box import Box, State


class UsageInfo(BaseModel):
    memory_bytes: int = 0
    cpu_seconds: float = 0
    processes: int = 0
    disk_bytes: int


class BoxInfo(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    name: str
    state: State
    stop_reason: str | None
    """Why it stopped, if nobody asked it to."""
    runtime: str
    image: str
    image_id: str | None
    template: str | None
    snapshot: str | None
    """The one that it was made from."""
    user: str | None
    """If one was asked for."""
    workspace: str
    network: str
    allow: list[str]
    host_ports: list[int]
    ssh_agent: bool
    secrets: list[str]
    """Their names."""
    mounts: list[MountSpec]
    volumes: list[VolumeSpec]
    env_names: list[str]
    """The values may be secrets, so they are not shown."""
    labels: dict[str, str]
    limits: dict[str, int | float]
    enforced: dict[str, Enforcement]
    """How each limit is held while the box runs."""
    made_by: str
    """`owner` or `agent`."""
    created_at: float
    expires_at: float | None
    on_expiry: OnExpiry
    suspended_at: float | None
    """If set, its lifetime is set aside, and `expires_at` is the end of its retention."""
    retention_seconds: float | None
    resume_on_use: bool
    lease_seconds: float | None
    idle_timeout_seconds: float | None
    start_on_use: bool
    usage: UsageInfo | None = None
    """Only when one box is inspected."""


def describe(box: Box) -> BoxInfo:
    record, spec, instance = box.record, box.record.spec, box.instance
    network = box.defaults.network(record)
    limits = box.defaults.wanted_limits(record)
    return BoxInfo(
        id=record.id,
        name=record.name,
        state=box.state,
        stop_reason=record.stop_reason,
        runtime=record.runtime,
        image=record.image,
        image_id=record.image_id,
        template=record.template_name,
        snapshot=record.snapshot,
        user=record.user,
        workspace=box.workspace,
        network=network.mode,
        allow=list(network.allow),
        host_ports=list(network.host_ports),
        ssh_agent=spec.ssh_agent,
        secrets=sorted(box.vault.bound_to(record)),
        mounts=spec.mounts,
        volumes=record.volumes,
        env_names=list(record.template.env | spec.env),
        labels=spec.labels,
        limits={name: value for name, value in limits.items() if not instance or name in instance.enforced},
        enforced=dict(instance.enforced) if instance else {},
        made_by=record.made_by,
        created_at=record.created_at,
        expires_at=record.expires_at,
        on_expiry=spec.on_expiry,
        suspended_at=record.suspended_at,
        retention_seconds=spec.retention_seconds,
        resume_on_use=spec.resume_on_use,
        lease_seconds=spec.lease_seconds,
        idle_timeout_seconds=spec.idle_timeout_seconds,
        start_on_use=spec.start_on_use,
    )


async def inspect(box: Box) -> BoxInfo:
    info = describe(box)
    with contextlib.suppress(DeskboxError):  # a box whose runtime is out of order can still be looked at
        live = vars(await box.instance.usage()) if box.instance else {}
        info.usage = UsageInfo(**live, disk_bytes=await box.disk_usage())
    return info
