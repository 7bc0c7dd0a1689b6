"""Merging a change of a project's settings into a box's, which may have been changed by hand since the last."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from ...state.spec import BoxSpec, Limits, MountSpec
from .settings import ProjectSettings

_Item = TypeVar("_Item", bound=Hashable)

SPEC_KEYS = (
    *("runtime_options", "env", "network", "allow", "host_ports", "ssh_agent", "containers", "shared", "mounts"),
    *("volumes", "hide_paths", "share_paths", "limits", "idle_timeout_seconds", "auto_snapshot_seconds", "labels"),
)


def spec_fields(
    spec: BoxSpec,
    old: ProjectSettings,
    new: ProjectSettings,
    keys: Sequence[str],
    trusted_mounts: Sequence[MountSpec] = (),
) -> dict[str, Any]:
    """Returns the fields among `keys` that change in `spec` when the settings go from `old` to `new`."""
    fields = {}
    for key in keys:
        present, before, after = (getattr(each, key) for each in (spec, old, new))
        if before == after:
            continue
        if key == "mounts":
            after = _without_untrusted_returns(present, before, after, trusted_mounts)
        if isinstance(after, Limits):
            after = Limits(**_merged_dict(dict(present), dict(before), dict(after)))
        elif isinstance(after, dict):
            after = _merged_dict(present, before, after)
        elif isinstance(after, list) and present is not None:
            is_mounted = key in ("mounts", "volumes")
            after = merged_list(present, before or [], after, lambda item: item.target if is_mounted else item)  # noqa: B023
        elif key == "idle_timeout_seconds":
            after = after or None
        if after != present:
            fields[key] = after
    return fields


def _without_untrusted_returns(
    present: Sequence[MountSpec], old: Sequence[MountSpec], new: Sequence[MountSpec], trusted: Sequence[MountSpec]
) -> list[MountSpec]:
    """Takes back each untrusted change to a mount that was removed or replaced by hand, as it would bring that back."""
    mounted = {(os.path.realpath(mount.source), mount.target) for mount in present}
    gone = {mount.target: mount for mount in old if (os.path.realpath(mount.source), mount.target) not in mounted}
    return [mount if mount in trusted else gone.get(mount.target, mount) for mount in new]


def merged_list(
    present: Sequence[_Item],
    old: Sequence[_Item],
    new: Sequence[_Item],
    identity: Callable[[_Item], Hashable] = lambda item: item,
) -> list[_Item]:
    """Returns `new`, without what was removed by hand, and then what was added by hand."""
    has, unchanged = {identity(item): item for item in present}, set(old) & set(new)
    kept = [has.get(identity(item)) if item in unchanged else item for item in new]
    named = {identity(item) for item in (*old, *new)}
    return [item for item in kept if item is not None] + [item for item in present if identity(item) not in named]


def _merged_dict(present: Mapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in present.items() if key in new or key not in old}
    return kept | {key: value for key, value in new.items() if key not in old or old[key] != value}
