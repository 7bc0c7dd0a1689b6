"""What the namespaces runtime needs of the machine, and how to get each thing."""

import os
import platform
import re
import shutil
import sys
from pathlib import Path

from .. import apparmor
from ..interface import Finding
from . import ids, seccomp

# Id-mapped mounts came in 5.12, and process limits for each user namespace in 5.14.
_MIN_KERNEL = (5, 14)
_REFUSED = re.compile(r"RTM_NEWADDR|[ug]id[ _]map|setgroups|namespace|Operation not permitted")
_NO_OVERLAY = "mounting overlay: Invalid argument"

_NAMESPACES_FIX = (
    "On Ubuntu, boxes need Deskbox's AppArmor profile: run `scripts/install-apparmor` in Deskbox's clone, as "
    "`make start` and `make install` do, and start the server again. Inside a container, set DESKBOX_RUNTIME=docker."
)
USERS_FIX = (
    f"Install uidmap (on Fedora, shadow-utils), and give your user {ids.COUNT} ids in /etc/subuid and /etc/subgid."
)
CGROUP_FIX = (
    "On cgroups v2, start the server with `systemd-run --user --scope -p Delegate=yes deskbox serve` "
    "(as root, without `--user`), or set Delegate=yes in its unit. On v1, run it as root."
)
_OLD_PYTHON = Finding(
    "Python", "failed", "this build lacks Linux calls that boxes need", "Install Deskbox with the system's Python."
)


def essentials() -> list[Finding]:
    """Checks the prerequisites without which the runtime does not open."""
    if sys.platform != "linux":
        return [Finding("system", "failed", "namespaces need Linux", "Set DESKBOX_RUNTIME=docker.")]
    return [_kernel(), _bubblewrap(), _seccomp() if _has_linux_calls() else _OLD_PYTHON, _user_namespaces()]


def others() -> list[Finding]:
    return [_skopeo()] if sys.platform == "linux" else []


def explain(failure: str) -> str:
    if _REFUSED.search(failure):
        return f"This machine refused the box its namespaces ({failure}). {_NAMESPACES_FIX}"
    if _NO_OVERLAY in failure:
        problem = f"The file system of DESKBOX_HOME cannot hold a box ({failure})."
        return f"{problem} Set DESKBOX_HOME to a folder on a local Linux file system, such as ext4, XFS or Btrfs."
    return f"The box could not be set up ({failure}). Run `deskbox doctor`."


def _install(debian: str, fedora: str) -> str:
    return f"Run `sudo apt-get install {debian}` (on Fedora, `sudo dnf install {fedora}`)."


def _kernel() -> Finding:
    release = platform.release()
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _MIN_KERNEL:
        return Finding("kernel", "failed", f"Linux {release} is too old", "Upgrade to Linux 5.14 or later.")
    return Finding("kernel", "ok", f"Linux {release}")


def _bubblewrap() -> Finding:
    if program := shutil.which("bwrap"):
        return Finding("bubblewrap", "ok", program)
    return Finding("bubblewrap", "failed", "bwrap is not on PATH", _install("bubblewrap", "bubblewrap"))


def _skopeo() -> Finding:
    if program := shutil.which("skopeo"):
        return Finding("images", "ok", program)
    return Finding("images", "warning", "skopeo is not on PATH, so none can be pulled", _install("skopeo", "skopeo"))


def _has_linux_calls() -> bool:
    """Some of conda's builds lack these, as they are made against an old C library."""
    return all(hasattr(os, name) for name in ("memfd_create", "pidfd_open", "copy_file_range"))


def _seccomp() -> Finding:
    try:
        seccomp.program(forbid_set_id=False)
    except (ImportError, OSError, RuntimeError) as error:
        return Finding("libseccomp", "failed", str(error), _install("libseccomp2", "libseccomp"))
    return Finding("libseccomp", "ok", "loaded")


def _user_namespaces() -> Finding:
    def setting(name: str) -> str:
        path = Path("/proc/sys", name.replace(".", "/"))
        return path.read_text().strip() if path.exists() else ""

    subject, ordinary = "user namespaces", os.geteuid() != 0
    if setting("user.max_user_namespaces") == "0":
        return Finding(subject, "failed", "turned off", "Run `sudo sysctl user.max_user_namespaces=15000`.")
    if ordinary and setting("kernel.unprivileged_userns_clone") == "0":
        return Finding(subject, "failed", "for root only", "Run `sudo sysctl kernel.unprivileged_userns_clone=1`.")
    profile = f", under the AppArmor profile {apparmor.PROFILE}" if apparmor.wrapper() else ""
    return Finding(subject, "ok", f"turned on{profile}")
