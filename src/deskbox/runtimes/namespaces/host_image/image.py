"""Putting the host image together from what this machine and its user have."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import psutil

from ....base.settings import Settings
from ....egress.mirrors import Mirrors
from ....guest.shared.accounts import Rows, User
from ....guest.shared.locations import PLAYWRIGHT_CHROMIUM
from ... import build_cache, host_packages
from .. import system_accounts
from ..ids import Ids
from ..owners import Owner
from . import apt, contents, dpkg, preferences, toolchains

_LAYOUT = 3
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_EXTRA_PROGRAMS = (Path("/opt/google/chrome"), Path(PLAYWRIGHT_CHROMIUM))
_ENV = {
    # All that C.UTF-8 changes is in this category. With LANG, each program would load eleven more for nothing.
    "LC_CTYPE": "C.UTF-8",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    # A mounted project is another file system than the home, which has uv's cache, so uv would warn at each install.
    "UV_LINK_MODE": "copy",
}


@dataclasses.dataclass(frozen=True)
class Carried:
    """What boxes get from the user who runs the server, as it was when the server started."""

    tools: toolchains.Toolchains
    preferences: preferences.Preferences
    shared: list[Path]
    """The folders of programs outside /usr."""

    @classmethod
    def find(cls, settings: Settings) -> Self:
        tools, chosen = toolchains.Toolchains(), preferences.Preferences()
        if settings.carry_over:
            tools, chosen = toolchains.find(os.environ, Path.home()), preferences.find(os.environ, Path.home())
        chosen.files |= apt.sources(chosen.mirrors if settings.carry_over else Mirrors())
        # A folder that holds the user's home is no toolchain, whatever marks it has.
        candidates = [
            *(path for path in tools.shared if not Path.home().is_relative_to(path.resolve())),
            *settings.host_folders,
            *(path for path in _EXTRA_PROGRAMS if path.is_dir()),
        ]
        outside = [path for path in dict.fromkeys(candidates) if not _in_system(path)]
        return cls(tools, chosen, [path for path in outside if not any(other in path.parents for other in outside)])


@dataclasses.dataclass(frozen=True)
class HostImage:
    """One build of the image."""

    folder: Path
    stamp: str
    """The state of the machine's packages."""
    owner: Owner
    env: dict[str, str]
    files: dict[str, str]
    copied: list[Path]
    covered: list[str]
    """The paths in the image that hide the machine's credential files."""
    shared: list[Path]
    mounted_in_usr: list[str]
    shared_packages: Path
    """The cache of the server's shared packages, which is empty until a box first runs code."""

    @classmethod
    def plan(cls, cache: Path, settings: Settings, carried: Carried, ids: Ids, owner: Owner) -> Self:
        stamp, tools = dpkg.machine_stamp(), carried.tools
        copied = [*contents.host_etc_files(), *(p for p in tools.copied if os.path.lexists(p) and not _in_system(p))]
        files = carried.preferences.files | system_accounts.files(*_accounts_with(owner))
        # pnpm would put its store on the project's file system, and so in it.
        # Since version 11, it reads the second file.
        files["/root/.config/pnpm/rc"] = "store-dir=${HOME}/.local/share/pnpm/store\n"
        files["/root/.config/pnpm/config.yaml"] = "storeDir: ${HOME}/.local/share/pnpm/store\n"
        env = _ENV | tools.env | carried.preferences.env
        env |= {name: f"{owner.home}/{path}" for name, path in tools.in_home.items()}
        env["PATH"] = _search_path(owner.home, [*carried.shared, *tools.copied])
        if owner.uid:  # in a file, so that `sudo npm` does not install in the user's home
            files["/root/.npmrc"] = files.get("/root/.npmrc", "") + "prefix=~/.local\n"
        else:
            env["NPM_CONFIG_PREFIX"] = "/usr/local"
        if ids.single_user:
            env["TAR_OPTIONS"] = "--no-same-owner"  # tar, as root, would try owners that do not exist
            files["/etc/apt/apt.conf.d/90deskbox-one-user"] = 'APT::Sandbox::User "root";\n'
        stamps = [(str(path), path.lstat().st_ctime_ns) for path in (*copied, *sorted(contents.OWN_FILES.iterdir()))]
        covered = sorted(_in_trees(toolchains.credential_files) | _in_trees(toolchains.future_credential_files))
        folder = build_cache.location(cache, (_LAYOUT, stamp, stamps, files, covered, ids.root, owner))
        mounted = (Path(each.mountpoint) for each in psutil.disk_partitions(all=True))
        inner = sorted({str(path) for path in mounted if Path("/usr") in path.parents} - {"/usr/local"})
        packages = host_packages.cache_folder(settings.home)
        return cls(folder, stamp, owner, env, files, copied, covered, carried.shared, inner, packages)

    def is_current(self) -> bool:
        return self.stamp == dpkg.machine_stamp() and _in_trees(toolchains.credential_files) <= set(self.covered)

    @property
    def trees(self) -> dict[str, str]:
        """The machine's folders that a box can write on, by the names of their layers."""
        return {name: path for name, path in contents.TREES.items() if name != "dpkg" or dpkg.is_present()}

    def build(self, folder: Path) -> None:
        contents.build(folder, self.copied, self.files, ["/etc/skel", *self._new_home], self.stamp)
        if self.owner.uid:
            npmrc = folder / "root/root/.npmrc"
            npmrc.write_text(npmrc.read_text().replace("prefix=~/.local", "prefix=/usr/local"))
            # Otherwise `sudo pip install` with a read-only Python succeeds, in a home that the user cannot read.
            (folder / "root/root/.pip").mkdir()
            (folder / "root/root/.pip/pip.conf").write_text("[install]\nuser = false\n")
        contents.cover(folder, self.covered)
        build_cache.make_readable(folder)
        contents.set_special_modes(folder)

    def folders_of_user(self, folder: Path) -> list[Path]:
        """Returns the folders of a build that are the user's: their home, and what their toolchains rewrite."""
        home, paths = Path.home(), [Path(path) for path in self._new_home]
        for path in (path for path in self.copied if not path.is_relative_to("/etc")):
            is_in_home = home in path.parents
            paths.append(home / path.relative_to(home).parts[0] if is_in_home else path)
            paths += [home] if is_in_home and len(home.parts) > 2 else []
        return [folder / "root" / path.relative_to("/") for path in dict.fromkeys(paths)]

    @property
    def _new_home(self) -> list[str]:
        return [self.owner.home] if self.owner.home == f"/home/{self.owner.name}" else []

    def program_mounts(self, layer: Path, above: list[Path], base: Mapping[str, list[str]]) -> list[dict[str, Any]]:
        """Returns the steps that mount the host's programs in a box, under the image's layers and the snapshot's."""
        system = [name for name in contents.SYSTEM_FOLDERS[1:] if os.path.isdir(name) and not os.path.islink(name)]
        steps = [read_only_bind(name, name) for name in system]
        for name, target in self.trees.items():
            lower = [str(folder / name) for folder in (*above, self.folder) if (folder / name).exists()]
            step: dict[str, Any] = {"kind": "host_overlay", "target": target, "lower": [*base.get(name, []), *lower]}
            covered = [path.removeprefix(f"{name}/") for path in self.covered if path.startswith(f"{name}/")]
            steps.append(step | {"layer": str(layer / name), "covered": covered})
        steps += (read_only_bind(path, path, optional=True) for path in self.mounted_in_usr)
        steps.append(read_only_bind(self.shared_packages, host_packages.MOUNT_POINT, optional=True))
        for path in self.shared:
            source = path.resolve()
            hide = toolchains.credential_files(source)
            steps.append(read_only_bind(source, path, owned=True, optional=True, hide=hide))
        return steps


def read_only_bind(source: Path | str, target: Path | str, **options: object) -> dict[str, Any]:
    return {"kind": "bind", "source": str(source), "target": str(target), "read_only": True, **options}


def _in_trees(find: Callable[[Path], list[str]]) -> set[str]:
    """Returns what `find` finds in the machine's folders of programs, as paths in the image."""
    return {f"{name}/{path}" for name in ("usr", "local") for path in find(Path(contents.TREES[name]))}


def _accounts_with(owner: Owner) -> tuple[Rows, Rows]:
    passwd, groups = system_accounts.tables()
    if not any(row[0] == owner.name or int(row[2]) == owner.uid for row in passwd):
        passwd.append(User(owner.name, owner.uid, owner.gid, owner.home, "/bin/bash").passwd_line.split(":"))
        if not any(row[0] == owner.name or int(row[2]) == owner.gid for row in groups):
            groups.append([owner.name, "x", str(owner.gid), ""])
    return passwd, groups


def _in_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in contents.SYSTEM_FOLDERS)


def _search_path(home: str, present: list[Path]) -> str:
    """Returns a box's PATH: what it installs comes first, then the user's own entries that exist in the box."""

    def is_present(entry: Path) -> bool:
        return _in_system(entry) or any(entry.is_relative_to(path) or entry == path.parent for path in present)

    inherited = [entry for entry in os.environ.get("PATH", "").split(":") if entry and is_present(Path(entry))]
    own = (entry for entry in inherited if entry not in _SYSTEM_PATH)
    return ":".join(dict.fromkeys([f"{home}/.local/bin", *own, *_SYSTEM_PATH]))
