"""The settings that a guest receives in the handshake."""

from typing import cast

from ..guest.shared import protocol
from ..guest.shared.requests import Account, Credentials, Hello
from ..runtimes import Instance
from ..state.records import BoxRecord
from ..state.vault import Vault
from .config import Defaults

# Command output is spooled on the box's own disk, and must leave most of it for the box's files.
_SPOOL_SHARE = 0.25


def hello(record: BoxRecord, instance: Instance, defaults: Defaults, vault: Vault | None) -> Hello:
    settings = defaults.settings
    shell = settings.shell if "/" in settings.shell else f"/bin/{settings.shell}"
    disk_mb = defaults.effective_limits(record).get("disk_mb", 0)
    return {
        "protocol": protocol.VERSION,
        "shell": settings.shell,
        "env": {"SHELL": shell, **instance.env, **defaults.passed_env, **record.template.env, **record.spec.env},
        "lent": _credentials(record, instance, vault) if vault else {},
        "scratch": instance.scratch,
        "account": None if instance.user is None else _account(record, instance, instance.user),
        "max_commands": settings.max_commands,
        "spool_bytes": int(disk_mb * _SPOOL_SHARE * (1 << 20)),
    }


def _credentials(record: BoxRecord, instance: Instance, vault: Vault) -> Credentials:
    """Returns the credential settings. They are empty for most boxes, whose guests then skip loading that code."""
    fields: Credentials = {"ssh_agent": record.spec.ssh_agent, "defaults": dict(instance.late_env)}
    return cast(Credentials, {name: value for name, value in (vault.for_guest(record) | fields).items() if value})


def _account(record: BoxRecord, instance: Instance, user: str) -> Account:
    is_mounted = record.spec.workspace is not None
    return {
        "user": record.user or user,
        "add_user": record.spec.add_user,
        "user_was_asked_for": bool(record.user),
        "workspace": instance.workspace,
        "workspace_is_mounted": is_mounted,
        "folders": [*([] if is_mounted else [instance.workspace]), *(volume.target for volume in record.volumes)],
        "carried_roles": instance.relayed_roles,
    }
