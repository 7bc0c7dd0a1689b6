"""The guest's entry point in an engine's container. Its arguments are the box's machine id, CPUs and memory in MiB."""

import os
import sys

from ..core.paths import read_small
from ..shared import memory_advice
from ..shared.locations import DROP_SETID, KIT, SET_ID_WRAPPERS
from . import main as guest

_MACHINE_ID = "/etc/machine-id"
_UNPACKERS = ("apt", "apt-get", "dpkg", "apk", "dnf", "microdnf", "yum", "rpm", "zypper", "pacman", "tar")


def main() -> None:
    machine_id, cpus, memory_mb = sys.argv[1:]
    del sys.argv[1:]
    _write_machine_id(f"{machine_id}\n".encode())
    _keep_to_cpus(int(cpus))
    memory_advice.advise(int(memory_mb))
    if _is_set_id_denied():
        _wrap_unpackers()
    guest.main()


def _write_machine_id(content: bytes) -> None:
    """Replaces the image's id, or in a fork its parent's."""
    try:
        if read_small(_MACHINE_ID) != content and os.stat("/etc").st_dev == os.stat("/").st_dev:  # and not a mount's
            if os.path.lexists(_MACHINE_ID):
                os.unlink(_MACHINE_ID)
            with open(_MACHINE_ID, "xb") as file:
                os.fchmod(file.fileno(), 0o444)
                file.write(content)
    except OSError:  # a full disk must not keep the box from starting
        pass


def _keep_to_cpus(count: int) -> None:
    """Programs count the CPUs that they may use. The first is random, since only the engine knows of other boxes."""
    available = sorted(os.sched_getaffinity(0))
    if 0 < count < len(available):
        start = int.from_bytes(os.urandom(4), "big") % len(available)
        os.sched_setaffinity(0, (available * 2)[start : start + count])


def _is_set_id_denied() -> bool:
    try:
        os.chmod("", 0o4000)
    except OSError as error:  # seccomp answers before the kernel looks at the path
        return isinstance(error, PermissionError)
    return False


def _wrap_unpackers() -> None:
    """Wraps only those that the box has, as scripts look for each to tell which distribution this is."""
    folders = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
    present = (name for name in _UNPACKERS if any(os.path.exists(f"{folder}/{name}") for folder in folders))
    os.mkdir(SET_ID_WRAPPERS, 0o755)
    for name in (DROP_SETID, *present):
        os.symlink(f"{KIT}/{DROP_SETID}", f"{SET_ID_WRAPPERS}/{name}")
