"""Bringing a box that has installed packages up to date with a machine whose own packages have changed since.

The machine's new files are in the box already, under the box's own. What is out of date is the box's copy of dpkg's
list, and of the dynamic loader's cache.
"""

import os
import subprocess

from ..shared.locations import DPKG, MACHINE_FIELD, MACHINE_STATUS
from . import status
from .status import Package

_CONFLICT_FILE = f"{DPKG}/machine-conflict"
_ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
_TIMEOUT = 20
_CONFLICT = (
    "The machine's packages have changed, and no longer fit those that were installed in this box, so some programs "
    "may not work. Run `sudo apt-get update && sudo apt-get --fix-broken install`. If apt itself fails, make a new box."
)


def catch_up(stamp: int) -> str:
    """Updates the box for the machine's state `stamp`. Returns a notice if the two sets of packages conflict."""
    if f"\n{MACHINE_FIELD}: {stamp}\n" not in status.read(f"{DPKG}/status"):
        open(_CONFLICT_FILE, "wb").close()  # first, so that the check is made even if this start is cut short
        with open(f"{DPKG}/status-new", "wb") as file:
            file.write(
                os.fsencode(
                    "".join(f"{text}\n\n" for text in merge(status.packages(), status.packages(MACHINE_STATUS)))
                )
            )
            os.fsync(file)
        os.replace(f"{DPKG}/status-new", f"{DPKG}/status")
    if os.path.exists(_CONFLICT_FILE):
        _succeeds("/sbin/ldconfig")
        if not _succeeds(
            "/usr/bin/apt-get", "check", "-o", "Dir::Cache::pkgcache=", "-o", "Dir::State::Lists=/.deskbox"
        ):
            return _CONFLICT
        os.unlink(_CONFLICT_FILE)
    return ""


def merge(box: list[Package], machine: list[Package]) -> list[str]:
    """Returns the new list's entries: the box's for what it installed or removed, and the machine's for the rest."""
    before = {(package.name, package.architecture): package for package in box}
    merged = {key: package.text for key, package in before.items() if not _is_untouched(package)}
    for package in machine:
        key = package.name, package.architecture
        if key in merged:
            continue
        if key in before:  # the box may have put it on hold
            merged[key] = package.text.replace(
                "\nStatus: install ", f"\nStatus: {before[key].fields['Status'].split()[0]} "
            )
        elif os.path.exists(package.info_file("list")):  # else the box has purged it
            merged[key] = package.text
    return [merged[key] for key in sorted(merged)]


def _is_untouched(package: Package) -> bool:
    return MACHINE_FIELD in package.fields and package.is_installed


def _succeeds(*argv: str) -> bool:
    try:
        return subprocess.run(argv, env=_ENV, capture_output=True, timeout=_TIMEOUT, check=False).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
