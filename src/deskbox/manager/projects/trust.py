"""Which part of a change to a project's settings only tightens them, and so applies without the owner's trust."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from ...box.config import Defaults
from ...egress.policy import MODES, Rule, narrow_rule
from ...state.spec import MAX_PATH_PATTERNS, Documented, Limits, MountSpec
from ...state.template import Template
from .settings import ProjectSettings

# The order of their items makes a difference.
_ORDERED = ("setup", "hide_paths", "share_paths")


class SettingChange(Documented):
    key: str
    meaning: str
    removed: list[str]
    added: list[str]


@dataclasses.dataclass(frozen=True)
class Policy:
    """Compares a project's settings, in which a key that is left out has the value of the template or the server."""

    defaults: Defaults
    template: Template
    folder: str

    def resolved(self, settings: ProjectSettings) -> ProjectSettings:
        """Returns the settings with those values filled in."""
        server = self.defaults.settings_for(self.template)
        standard: dict[str, Any] = {"network": server.network, "auto_snapshot_seconds": server.auto_snapshot_seconds}
        standard |= {"allow": list(server.allow), "host_ports": list(server.host_ports)}
        fields = {key: value for key, value in standard.items() if getattr(settings, key) is None}
        limits = self.defaults.default_limits(self.template) | settings.limits.model_dump(exclude_none=True)
        fields["limits"] = Limits.model_construct(None, **dict.fromkeys(Limits.model_fields, 0) | limits)
        return settings.model_copy(update=fields)

    def tightened(self, current: ProjectSettings, wanted: ProjectSettings) -> ProjectSettings:
        """Returns `current` with whatever `wanted` makes tighter. A key that is not named here never changes."""
        if current == wanted:
            return current
        old, new = self.resolved(current), self.resolved(wanted)
        mode = min(str(old.network), str(new.network), key=MODES.index)
        rules = (narrow_rule(rule, mode, str(old.network), old.allow or ()) for rule in new.allow or ())
        fields: dict[str, Any] = {
            "network": mode,
            "allow": list(dict.fromkeys(filter(None, rules))),
            "host_ports": [port for port in old.host_ports or () if port in (new.host_ports or ())],
            "secrets": [name for name in old.secrets if name in new.secrets],
            "review": old.review or new.review,
            "mounts": self._tighter_mounts(old.mounts, new.mounts),
            "hide_paths": _hiding_more(old.hide_paths, new.hide_paths),
            "share_paths": [each for each in old.share_paths if each in new.share_paths or _is_exception(each)],
        }
        for key in ("ssh_agent", "containers", "shared"):
            fields[key] = getattr(old, key) and getattr(new, key)
        for key in ("idle_timeout_seconds", "auto_snapshot_seconds"):
            fields[key] = min(getattr(old, key), getattr(new, key), key=_as_limit)
        # A value that only repeats a default is not kept, so that it follows the server's when that is tightened.
        fields = {key: value for key, value in fields.items() if not _is_same(key, value, getattr(old, key))}
        lower = {name: value for name, value in new.limits if _as_limit(value) < _as_limit(getattr(old.limits, name))}
        return current.model_copy(update=fields | {"limits": current.limits.model_copy(update=lower)})

    def _tighter_mounts(self, old: Sequence[MountSpec], new: Sequence[MountSpec]) -> list[MountSpec]:
        wanted, kept = {(mount.source, mount.target): mount for mount in new}, []
        places = {self.folder, *(str(mount.target) for mount in old)}
        for mount in old:
            if same := wanted.get((mount.source, mount.target)):
                kept.append(same if same.read_only and not (mount.review or same.review) else mount)
            elif places.intersection(map(str, PurePosixPath(str(mount.target)).parents)):
                kept.append(mount)  # it covers a part of another folder, which its removal would expose
        return kept

    def changes(self, current: ProjectSettings, wanted: ProjectSettings) -> list[SettingChange]:
        """Returns every difference, in full."""
        if current == wanted:
            return []
        old, new, found = self.resolved(current), self.resolved(wanted), []
        for key, field in ProjectSettings.model_fields.items():
            if not _is_same(key, getattr(old, key), getattr(new, key)):
                before, after = _items(getattr(old, key)), _items(getattr(new, key))
                removed, added = _without(before, after), _without(after, before)
                if not (removed or added):
                    removed, added = before, after
                found.append(SettingChange(key=key, meaning=field.description or "", removed=removed, added=added))
        return found

    def awaiting(self, current: ProjectSettings, wanted: ProjectSettings) -> list[str]:
        """Returns the keys that differ. A name that may not have a private address yet is allowed all the same."""
        if current.allow:
            public = public_only_names(current, wanted)
            rules = [public.get(rule, rule) for rule in current.allow]
            current = current.model_copy(update={"allow": rules})
        return [change.key for change in self.changes(current, wanted)]


def public_only_names(current: ProjectSettings, wanted: ProjectSettings) -> dict[str, str]:
    """Returns the wanted names that are in force for public addresses only, each by the rule that stands for it."""
    rules = ((text, Rule.parse(text)) for text in wanted.allow or ())
    names = {text: rule for text, rule in rules if isinstance(rule.target, str) and not rule.public_only}
    narrowed = {str(dataclasses.replace(rule, public_only=True)): text for text, rule in names.items()}
    in_force = set(current.allow or ())
    return {rule: text for rule, text in narrowed.items() if rule in in_force}


def digest_of(settings: ProjectSettings) -> str:
    return hashlib.sha256(settings.model_dump_json().encode()).hexdigest()


def for_subfolder(settings: ProjectSettings, subfolder: PurePosixPath) -> ProjectSettings:
    """Returns the settings with the patterns of hidden paths as a project in `subfolder` would write them."""

    def rebased(pattern: str) -> str | None:
        if "/" not in pattern.rstrip("/"):
            return pattern
        steps = pattern.removeprefix("./").strip("/").split("/")
        for name in subfolder.parts:
            if not steps or steps[0] == "**":
                break
            if not fnmatchcase(name, steps.pop(0)):
                return None
        return "/" + "/".join(steps or ["*"])

    return settings.model_copy(update={"hide_paths": list(filter(None, map(rebased, settings.hide_paths)))})


def _hiding_more(old: Sequence[str], new: Sequence[str]) -> list[str]:
    added = [pattern for pattern in dict.fromkeys(new) if pattern not in old and not _is_exception(pattern)]
    return [*old, *added][:MAX_PATH_PATTERNS]


def _is_exception(pattern: str) -> bool:
    return pattern.lstrip().startswith("!")


def _as_limit(value: float | None) -> float:
    return value or math.inf


def _is_same(key: str, one: Any, other: Any) -> bool:
    if not isinstance(one, list) or key == "setup" or (key in _ORDERED and any(map(_is_exception, [*one, *other]))):
        return bool(one == other)
    return set(one) == set(other)


def _without(items: Sequence[str], unwanted: Sequence[str]) -> list[str]:
    others = set(unwanted)
    return [item for item in items if item not in others]


def _items(value: Any) -> list[str]:
    if isinstance(value, dict | Limits):
        return [f"{name} = {_text(each)}" for name, each in dict(value).items()]
    return [_text(each) for each in (value if isinstance(value, list) else [value]) if each is not None]


def _text(value: Any) -> str:
    if isinstance(value, MountSpec):
        access = "read-only" if value.read_only else "under review" if value.review else "writable"
        real = os.path.realpath(value.source)
        source = _text(value.source) + ("" if real == value.source else f" (a symlink leads to {_text(real)})")
        return f"{source} at {_text(value.target)}, {access}"
    return json.dumps(value, ensure_ascii=False, default=dict)
