"""Starting new packages' services, which their scripts leave to systemd. The host image's `apt-get` calls these."""

from __future__ import annotations

import os
import sys

from ...shared.locations import SOCKETS
from . import jobs, units
from .units import ServiceError

_BEFORE = f"{SOCKETS}/services-before-install"
# A box starts its container engine in another way, and the others manage hardware.
_NEVER_STARTED = ("docker", "containerd", "apparmor", "udev", "kmod", "procps", "networking", "ModemManager")


def before_install() -> None:
    os.makedirs(SOCKETS, 0o755, exist_ok=True)
    with open(_BEFORE, "w") as file:
        file.write("\n".join(units.wanted_by_packages()))


def after_install() -> None:
    """Starts and enables the services that are new. One that fails to start does not fail the installation."""
    if not os.path.exists(_BEFORE):
        return
    new = units.wanted_by_packages().difference(units.read_text(_BEFORE).splitlines(), _NEVER_STARTED)
    os.unlink(_BEFORE)
    for unit in filter(None, map(units.find, sorted(new.intersection(units.names())))):
        if unit.kind != "oneshot" and not units.is_masked(unit.name):  # a oneshot prepares a machine's disks
            try:
                jobs.set_up(unit.name)
                jobs.start(unit)
                jobs.enable(unit.name)
                print(f"Started and enabled {unit}.", flush=True)
            except ServiceError as error:
                print(error, file=sys.stderr)
