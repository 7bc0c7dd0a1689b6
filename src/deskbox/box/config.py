"""Turning a box's record into its runtime configuration, with the server's settings as defaults."""

import dataclasses
import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
import pydantic

from ..base import validation
from ..base.errors import DeskboxError
from ..base.settings import OPTIONS, Settings, passed_env
from ..base.workspace import default_workspace, logical_path
from ..egress.policy import MODES, narrow_rule
from ..projects.git.values import require_branch_name
from ..runtimes import BoxConfig, Capabilities, Mount, NetworkPolicy, Volume
from ..runtimes.registry import runtime_class
from ..state.records import BoxRecord
from ..state.spec import ACCOUNTS_BOX, DEFAULT_BOX, BoxSpec, Limits, MountSpec
from ..state.template import Template
from .mounts import resolve_source

log = logging.getLogger("deskbox")


class Defaults:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._warned: set[str] = set()
        given = {name: getattr(settings, name) for name in Limits.model_fields}
        try:
            BoxSpec(allow=list(settings.allow), host_ports=list(settings.host_ports), limits=Limits(**given))
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            message = f"{OPTIONS[str(problem['loc'][0])].variable}: {validation.reason(problem['msg'])}"
            raise DeskboxError("invalid_settings", message) from None
        self._set_by_owner = {name: value for name, value in given.items() if value is not None}
        self._host_limits: dict[str, float] = {
            "memory_mb": psutil.virtual_memory().total >> 21,
            "processes": 4096,
            "disk_mb": max(64, shutil.disk_usage(settings.home).free >> 21),
        }
        self.passed_env = passed_env(settings) if settings.pass_env else {}
        self.root = default_workspace(settings)
        self._root_source: Path | None = None
        self._default_network: dict[str, Any] = {}
        self.default_granted_ports: list[int] = []

    def resolve_root(self, boxes: Sequence[BoxRecord], capabilities: Capabilities) -> None:
        """Resolves the default box's workspace. It runs only at start-up, because an agent can recreate that box."""
        for record in boxes:
            self.remember_default_network(record)
        if not (capabilities.shares_files or self.settings.root):
            self.root = None
        self._root_source = self.root and resolve_source(logical_path(self.root), boxes)
        if self.settings.review and self._root_source:
            self._check_review(self.default_box().mounts[0], self._root_source)

    def _check_review(self, mount: MountSpec, source: Path) -> None:
        if mount.read_only or not source.is_dir():
            raise DeskboxError("invalid_request", f"Cannot review {source}: that takes a folder, mounted writable.")
        if self.settings.home.is_relative_to(source):
            message = f"Cannot review {source}, which holds DESKBOX_HOME. Choose a folder below it, or move that."
            raise DeskboxError("invalid_request", message)

    def default_box(self) -> BoxSpec:
        fields = {"name": DEFAULT_BOX, "start_on_use": True, **self._default_network}
        fields["containers"] = self.settings.containers
        if self._root_source:
            mount = MountSpec(source=str(self._root_source), target=str(self.root), review=self.settings.review)
            fields |= {"mounts": [mount], "workspace": mount.target}
        return BoxSpec(**fields)

    def settings_for(self, template: Template) -> Settings:
        """Returns the settings as the template overrides them. The owner wrote it, so it also bounds an agent's box."""
        given = {name: getattr(template, name) for name in ("network", "allow", "host_ports")}
        changes = {name: value for name, value in given.items() if value is not None}
        return dataclasses.replace(self.settings, **changes) if changes else self.settings

    def default_limits(self, template: Template, runtime: str | None = None) -> dict[str, float]:
        defaults = {**self._host_limits, **_runtime_limits(runtime or self.settings.runtime)}
        return defaults | self._set_by_owner | {name: value for name, value in template.limits if value is not None}

    def with_checked_mounts(self, spec: BoxSpec, boxes: Sequence[BoxRecord]) -> BoxSpec:
        """Validates the mounts and resolves their symlinks once, because a box may later be able to redirect them."""
        mounts: dict[str, MountSpec] = {}
        for mount in spec.mounts:
            source, target = resolve_source(mount.source, boxes), mount.target or mount.source
            if not (source.is_dir() or source.is_file()):
                raise DeskboxError("invalid_request", f"Cannot mount {mount.source}: it is not a directory or file.")
            if source.is_relative_to(self.settings.home):
                raise DeskboxError("invalid_request", f"Cannot mount {source}: it is Deskbox's own state.")
            if target in mounts or any(volume.target == target for volume in spec.volumes):
                raise DeskboxError("invalid_request", f"Two mounts have the target {target}. Remove one.")
            if mount.detached and not mount.review:
                raise DeskboxError("invalid_request", f"Only a review mount can be detached. Set review on {target}.")
            if mount.branch is not None:
                require_branch_name(mount.branch)
                if not mount.detached:
                    raise DeskboxError(
                        "invalid_request", f"A branch needs a copy. Set review and detached on {target}."
                    )
            if mount.review:
                self._check_review(mount, source)
            if source.is_file() and not mount.read_only:
                message = (
                    f"Cannot mount the file {mount.source} writable: once an editor saved it, the box would write to a "
                    "deleted copy. Mount its folder, or make the mount read-only (:ro)."
                )
                raise DeskboxError("invalid_request", message)
            mounts[target] = mount.model_copy(update={"source": str(source), "target": target})
        if spec.workspace and not (spec.workspace in mounts and os.path.isdir(mounts[spec.workspace].source)):
            raise DeskboxError("invalid_request", "workspace must be the target of a mounted folder, or be left out.")
        return spec.model_copy(update={"mounts": list(mounts.values())})

    def config(self, record: BoxRecord, capabilities: Capabilities) -> BoxConfig:
        """Returns the box's configuration. Raises DeskboxError for anything requested that cannot be enforced."""
        runtime_class(record.runtime).check_options(runtime_options(record))
        config = self.config_with_limits(record)
        limits, mode = self._enforceable_limits(config, record.runtime, capabilities), config.network.mode
        lacks = {
            f"cannot enforce the network {mode!r}. Use another runtime": mode not in capabilities.networks,
            "cannot forward the ssh-agent. Use another": record.spec.ssh_agent and not capabilities.egress,
            "has no review mode. Use another": any(m.review for m in config.mounts) and not capabilities.review,
            "cannot run containers in a box. Use namespaces": record.containers and not capabilities.containers,
            "has no volumes. Use another": record.volumes and not capabilities.volumes,
            "has no other users. Use another": record.user and not capabilities.isolated,
        }
        if problem := next((problem for problem, applies in lacks.items() if applies), None):
            raise DeskboxError("unsupported", f"The {record.runtime} runtime {problem}.")
        return dataclasses.replace(config, limits=limits)

    def config_with_limits(self, record: BoxRecord) -> BoxConfig:
        """Returns the base configuration with the requested limits, unchecked, so that it gives the disk's size."""
        specified = (*record.spec.limits, *record.template.limits, *self._set_by_owner.items())
        limits, requested = self.effective_limits(record), frozenset(name for name, value in specified if value)
        return dataclasses.replace(self.base_config(record), limits=limits, requested_limits=requested)

    def base_config(self, record: BoxRecord) -> BoxConfig:
        """Returns enough configuration to find, measure or remove the box, whatever the host can still enforce."""
        spec = record.spec
        return BoxConfig(
            id=record.id,
            name=record.name,
            folder=self.settings.home / "boxes" / record.id,
            holds_accounts=record.name == ACCOUNTS_BOX,
            image=record.image_id,
            workspace=spec.workspace,
            user=record.user,
            mounts=tuple(map(runtime_mount, spec.mounts)),
            volumes=tuple(Volume(**volume.model_dump()) for volume in record.volumes),
            containers=record.containers,
            network=self.network(record),
            runtime_options=runtime_options(record),
        )

    def network(self, record: BoxRecord) -> NetworkPolicy:
        spec, settings = record.spec, self.settings_for(record.template)
        mode = spec.network or settings.network
        if self._is_capped(record):
            mode = min(mode, settings.network, key=MODES.index)
        if mode == "none":
            return NetworkPolicy("none")
        return NetworkPolicy(mode, self.rules(record, mode), self.host_ports(record), settings.private_ranges)

    def host_ports(self, record: BoxRecord) -> tuple[int, ...]:
        standard = self.settings_for(record.template).host_ports
        ports = standard if record.spec.host_ports is None else record.spec.host_ports
        if record.made_by != "owner" or record.name == DEFAULT_BOX:
            ports = [port for port in ports if port in standard or port in record.granted_ports]
        return tuple(dict.fromkeys(ports))

    def rules(self, record: BoxRecord, mode: str) -> tuple[str, ...]:
        settings, given = self.settings_for(record.template), record.spec.allow
        if given is None or not self._is_capped(record):
            return tuple(settings.allow if given is None else given)
        return tuple(filter(None, (narrow_rule(rule, mode, settings.network, settings.allow) for rule in given)))

    def network_settings(self, record: BoxRecord) -> str:
        settings = self.settings_for(record.template)
        return " ".join([settings.network, *sorted(settings.allow)])

    def remember_default_network(self, record: BoxRecord) -> None:
        """Remembers the default box's network policy, so that deleting and recreating the box does not reset it."""
        if record.name == DEFAULT_BOX:
            self._default_network = record.spec.model_dump(include={"network", "allow", "host_ports", "ssh_agent"})
            self.default_granted_ports = record.granted_ports

    def _is_capped(self, record: BoxRecord) -> bool:
        """Whether the server's current settings cap the box's network. They do unless the owner granted more."""
        if record.granted_under is None:
            return record.made_by != "owner" or record.name == DEFAULT_BOX
        return record.granted_under != self.network_settings(record)

    def effective_limits(self, record: BoxRecord) -> dict[str, float]:
        given = self.default_limits(record.template, record.runtime)
        specified = {name: value for name, value in record.spec.limits if value is not None}
        if record.made_by != "owner":
            specified = {name: min(value, given.get(name) or value) for name, value in specified.items()}
        return {name: value for name, value in (given | specified).items() if value}

    def _enforceable_limits(self, config: BoxConfig, runtime: str, capabilities: Capabilities) -> dict[str, float]:
        """Leaves out the default limits that cannot be enforced. Raises DeskboxError for a requested one."""
        wanted, reason = dict(config.limits), capabilities.missing_limits_reason
        if not (capabilities.shares_disk or "disk_mb" in config.requested_limits):
            wanted.pop("disk_mb", None)
        missing = wanted.keys() - capabilities.limits
        if refused := sorted(missing & config.requested_limits):
            raise DeskboxError("unsupported", f"Cannot enforce {' or '.join(refused)}, as {reason}")
        if missing and runtime not in self._warned:
            self._warned.add(runtime)
            log.warning("Boxes have no %s limit, as %s", " or ".join(sorted(missing)), reason)
        return {name: value for name, value in wanted.items() if name not in missing}


def runtime_mount(mount: MountSpec) -> Mount:
    return Mount(**mount.model_dump(exclude={"target"}), target=mount.target or mount.source)


def runtime_options(record: BoxRecord) -> dict[str, Any]:
    return record.template.runtime_options | record.spec.runtime_options


def _runtime_limits(runtime: str) -> Mapping[str, float]:
    try:
        return runtime_class(runtime).default_limits
    except DeskboxError:  # a box whose runtime has been uninstalled can still be listed
        return {}
