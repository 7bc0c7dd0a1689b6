"""Sharing the packages of the `code` extra with boxes, so that the code interpreter needs no download.

A box sees those packages' own files, read-only, and nothing else of the server's environment.
"""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
import shutil
import stat
import sys
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from . import build_cache

if TYPE_CHECKING:
    from importlib.metadata import Distribution

MOUNT_POINT = "/run/deskbox-packages"

_SHARED_PACKAGES = ("ipykernel", "matplotlib", "pandas")
_NO_EXTRAS = {"extra": ""}
_cache_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class SharedPackages:
    folders: tuple[str, ...] = ()
    """The folders for `sys.path`, as the box sees them."""
    abi: str = sysconfig.get_config_var("SOABI") or ""
    """The ABI that a Python must have to load the packages."""
    python: str = os.path.realpath(sys.executable)
    """A Python with that ABI, which the box may or may not see."""


def cache_folder(home: Path) -> Path:
    folder = home / "packages"
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    return folder


def in_place() -> SharedPackages:
    """Returns the packages where they are installed, for a box that sees the host's files anyway."""
    return SharedPackages(tuple(dict.fromkeys(str(package.locate_file("")) for package in _packages())))


def from_cache(home: Path) -> SharedPackages:
    """Returns the packages as a box sees them in the mounted cache, filling that after a boot or an upgrade."""
    import psutil

    with _cache_lock:
        if not (packages := _packages()):
            return SharedPackages()
        cache = cache_folder(home)
        folder = build_cache.ensure(cache, _cache_key(), lambda staging: _fill(staging, packages))
        # A kernel that an earlier server started may be using any that was made since the boot.
        recent = (other for other in cache.iterdir() if other.stat().st_mtime > psutil.boot_time())
        build_cache.prune(cache, {str(folder), *map(str, recent)})
    return SharedPackages((f"{MOUNT_POINT}/{folder.name}",))


@functools.cache
def _cache_key() -> object:
    return SharedPackages().abi, [(package.name, package.version) for package in _packages()]


@functools.cache
def _packages() -> list["Distribution"]:
    """Returns the packages to share and their dependencies, except editable installs, which are private projects."""
    from importlib import metadata

    if not all(map(importlib.util.find_spec, ("ipykernel", "packaging"))):
        return []
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    found: dict[str, Distribution] = {}
    pending = list(_SHARED_PACKAGES)
    for name in map(canonicalize_name, pending):
        with contextlib.suppress(metadata.PackageNotFoundError):
            if name not in found and not _is_editable(package := metadata.distribution(name)):
                found[name] = package
                requirements = map(Requirement, package.requires or ())
                pending += [each.name for each in requirements if not each.marker or each.marker.evaluate(_NO_EXTRAS)]
    return list(found.values()) if "ipykernel" in found else []


def _is_editable(package: "Distribution") -> bool:
    return bool(json.loads(package.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"))


def _files(package: "Distribution") -> Iterator[str]:
    for file in package.files or ():
        # The address that a package came from can hold a password.
        if not (file.is_absolute() or ".." in file.parts or file.name == "direct_url.json"):
            yield str(file)


def _fill(folder: Path, packages: list["Distribution"]) -> None:
    for package in packages:
        origin = package.locate_file("")
        for name in _files(package):
            source, target = os.path.realpath(f"{origin}/{name}"), f"{folder}/{name}"
            if os.path.isfile(source) and not os.path.exists(target):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                _link_or_copy(source, target)


def _link_or_copy(source: str, target: str) -> None:
    """Hard-links a world-readable file. Any other is copied, as the cache's chmod must not change the original."""
    info = os.stat(source)
    required_mode = 0o555 if info.st_mode & stat.S_IXUSR else 0o444
    if info.st_mode & required_mode == required_mode and os.geteuid() in (0, info.st_uid):
        with contextlib.suppress(OSError):
            return os.link(source, target)
    shutil.copy2(source, target)
    return None
