"""Putting the host image together from what this machine and its user have."""

import dataclasses
import os
from pathlib import Path
from typing import Any, Self

from ....base.settings import Settings
from ....egress.mirrors import Mirrors
from ....guest.shared.locations import PLAYWRIGHT_CHROMIUM
from ... import build_cache, host_packages
from ..ids import Ids
from . import preferences, skeleton, toolchains

_LAYOUT = 1
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_EXTRA_PROGRAMS = (Path("/opt/google/chrome"), Path(PLAYWRIGHT_CHROMIUM))
_ENV = {
    # All that C.UTF-8 changes is in this category. With LANG, each program would load eleven more for nothing.
    "LC_CTYPE": "C.UTF-8",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "NPM_CONFIG_PREFIX": "/usr/local",
}


@dataclasses.dataclass(frozen=True)
class HostImage:
    folder: Path
    env: dict[str, str]
    shared: list[Path]
    """The folders of programs outside /usr."""
    mirrors: Mirrors
    shared_packages: Path
    """The cache of the server's shared packages, which is empty until a box first runs code."""

    @classmethod
    def ensure(cls, images: Path, settings: Settings, ids: Ids) -> Self:
        tools, settings_files = toolchains.Toolchains(), preferences.Preferences()
        if settings.carry_over:
            tools, settings_files = toolchains.find(os.environ, Path.home()), preferences.find(os.environ, Path.home())
        # A folder that holds the user's home is no toolchain, whatever marks it has.
        candidates = [
            *(path for path in tools.shared if not Path.home().is_relative_to(path.resolve())),
            *settings.host_folders,
            *(path for path in _EXTRA_PROGRAMS if path.is_dir()),
        ]
        outside = [path for path in dict.fromkeys(candidates) if not _in_system(path)]
        shared = [path for path in outside if not any(other in path.parents for other in outside)]
        copied = [*skeleton.host_etc_files(), *(path for path in tools.copied if not _in_system(path))]
        local = skeleton.local_folders()
        stamps = [(str(path), path.lstat().st_ctime_ns) for path in (*copied, *sorted(skeleton.OWN_FILES.iterdir()))]
        folder = build_cache.ensure(
            images,
            (_LAYOUT, stamps, local, settings_files.files, ids.root),
            lambda staging: skeleton.build(staging, copied, local, settings_files.files, ids.root),
        )
        env = _ENV | tools.env | settings_files.env | {"PATH": _search_path([*shared, *tools.copied])}
        if ids.single_user:
            env["TAR_OPTIONS"] = "--no-same-owner"  # tar, as root, would try owners that do not exist
        return cls(folder, env, shared, settings_files.mirrors, host_packages.cache_folder(settings.home))

    def program_mounts(self, layer: Path, above: list[Path], topmost: list[str]) -> list[dict[str, Any]]:
        """Returns the steps that mount the host's programs in a box's root, with the layers `above` them."""
        system = [name for name in skeleton.SYSTEM_FOLDERS if os.path.isdir(name) and not os.path.islink(name)]
        hidden = {name: toolchains.credential_files(Path(name)) for name in ("/usr", "/usr/local")}
        steps = [read_only_bind(name, name, hide=hidden.get(name, [])) for name in system]
        steps.append(read_only_bind(self.shared_packages, host_packages.MOUNT_POINT, optional=True))
        lower = [*topmost, *(str(folder / "local") for folder in (*above, self.folder))]
        overlay = {"kind": "overlay", "target": "/usr/local", "lower": lower, "layer": str(layer / "local")}
        steps.append(overlay | {"over_host": True, "hide": hidden["/usr/local"]})
        for path in self.shared:
            source = path.resolve()
            hide = toolchains.credential_files(source)
            steps.append(read_only_bind(source, path, owned=True, optional=True, hide=hide))
        return steps


def read_only_bind(source: Path | str, target: Path | str, **options: object) -> dict[str, Any]:
    return {"kind": "bind", "source": str(source), "target": str(target), "read_only": True, **options}


def _in_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in skeleton.SYSTEM_FOLDERS)


def _search_path(present: list[Path]) -> str:
    """Returns a box's PATH: what it installs comes first, then the user's own entries that exist in the box."""

    def is_present(entry: Path) -> bool:
        return _in_system(entry) or any(entry.is_relative_to(path) or entry == path.parent for path in present)

    inherited = [entry for entry in os.environ.get("PATH", "").split(":") if entry and is_present(Path(entry))]
    own = (entry for entry in inherited if entry not in _SYSTEM_PATH)
    return ":".join(dict.fromkeys(["/root/.local/bin", *own, *_SYSTEM_PATH]))
