"""What a guest is told when its box starts."""

from ..runtimes import Instance
from ..state.records import BoxRecord
from ..state.vault import Vault
from ..transport import Fields
from .config import Defaults

# Logs of output lie on the box's own disk, and must leave most of it to its files.
_SPOOL_SHARE = 0.25


def hello(record: BoxRecord, instance: Instance, defaults: Defaults, vault: Vault | None) -> Fields:
    settings = defaults.settings
    shell = settings.shell if "/" in settings.shell else f"/bin/{settings.shell}"
    disk_mb = defaults.wanted_limits(record).get("disk_mb", 0)
    return {
        "shell": settings.shell,
        "env": {"SHELL": shell, **instance.env, **defaults.passed_env, **record.template.env, **record.spec.env},
        "lent": _lent(record, instance, vault) if vault else {},
        "scratch": instance.scratch,
        "account": None if instance.user is None else _account(record, instance),
        "max_commands": settings.max_commands,
        "spool_bytes": int(disk_mb * _SPOOL_SHARE * (1 << 20)),
    }


def start_commands(record: BoxRecord, instance: Instance) -> list[Fields]:
    """Their ids are fixed, so asking twice starts none twice."""
    common: Fields = {"cwd": instance.workspace, "env": {}, "stdin": "none", "timeout": None, "service": True}
    return [
        {"id": f"start-{number}", "command": command, **common}
        for number, command in enumerate(record.template.start, 1)
    ]


def _lent(record: BoxRecord, instance: Instance, vault: Vault) -> Fields:
    """Empty for most boxes, whose guests then load nothing for it."""
    lent = vault.for_guest(record) | {"ssh_agent": record.spec.ssh_agent, "defaults": dict(instance.late_env)}
    return {name: value for name, value in lent.items() if value}


def _account(record: BoxRecord, instance: Instance) -> Fields:
    is_mounted = record.spec.workspace is not None
    return {
        "user": record.user or instance.user,
        "add_user": record.spec.add_user,
        "user_was_asked_for": bool(record.user),
        "workspace": instance.workspace,
        "workspace_is_mounted": is_mounted,
        "folders": [*([] if is_mounted else [instance.workspace]), *(volume.target for volume in record.volumes)],
        "carried_roles": instance.carried_roles,
    }
