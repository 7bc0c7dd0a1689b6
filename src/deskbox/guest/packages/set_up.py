"""`deskbox-set-up`: doing for a package of the machine's what its installation would have done in the box.

A box has the programs of such a package, but none of the machine's data, such as a database's cluster or a key. The
arguments are `--service NAME`, or `--after-apt` and those of an apt command that has succeeded.
"""

import fcntl
import os
import re
import subprocess
import sys

from ..shared.locations import DPKG, MACHINE_FIELD, MACHINE_STATUS
from . import status
from .status import Package

_DONE = f"{DPKG}/set-up"
_DRY_RUN = re.compile(r"-[a-z]*[sd][a-z]*|--(simulate|dry-run|just-print|no-act|recon|download-only|print-uris)")
# These keep nothing outside /usr that the host image lacks.
_STATELESS = re.compile(r"(.*/)?(libs|oldlibs|libdevel|devel|python|perl|java|javascript|interpreters|fonts|doc|x11)")
_SERVICE_FILES = ("/etc/init.d/{}", "/lib/systemd/system/{}.service", "/usr/lib/systemd/system/{}.service")


def main() -> None:
    # A package's own script may be what is starting the service.
    if os.geteuid() or "DPKG_MAINTSCRIPT_PACKAGE" in os.environ:
        return
    mode, *words = sys.argv[1:] or [""]
    installed = {package.name: package for package in status.packages() if package.is_installed}
    if mode == "--service" and len(words) == 1:
        names = _packages_of_service(words[0].removesuffix(".service").partition("@")[0], installed)
    elif mode == "--after-apt":
        names = [] if any(map(_DRY_RUN.fullmatch, words)) else [re.split("[=:/]", word)[0] for word in words]
    else:
        sys.exit("usage: deskbox-set-up --service NAME")
    machine = {package.name for package in status.packages(MACHINE_STATUS)}
    os.makedirs(_DONE, exist_ok=True)
    fcntl.flock(os.open(_DONE, os.O_RDONLY), fcntl.LOCK_EX)
    for package in _with_dependencies(names, installed):
        if package.name in machine and _keeps_state(package) and not os.path.exists(f"{_DONE}/{package.name}"):
            _set_up(package)
            open(f"{_DONE}/{package.name}", "wb").close()


def _packages_of_service(name: str, installed: dict[str, Package]) -> list[str]:
    files = {pattern.format(name) for pattern in _SERVICE_FILES}
    if name in installed and os.path.exists(f"{_DONE}/{name}"):
        return [name]
    return [*(each.name for each in installed.values() if _keeps_state(each) and files & set(each.paths())), name]


def _with_dependencies(names: list[str], installed: dict[str, Package]) -> list[Package]:
    """Returns the installed packages among `names` and what they depend on, each after its dependencies."""
    seen, ordered = set(), []

    def visit(name: str) -> None:
        if name in installed and name not in seen:
            seen.add(name)
            for dependency in installed[name].related("Pre-Depends", "Depends"):
                visit(dependency)
            ordered.append(installed[name])

    for name in names:
        visit(name)
    return ordered


def _keeps_state(package: Package) -> bool:
    is_part_of_base = package.fields.get("Priority") in ("required", "important", "standard")
    is_stateless = is_part_of_base or _STATELESS.fullmatch(package.fields.get("Section", ""))
    return not is_stateless and os.path.exists(package.info_file("postinst"))


def _set_up(package: Package) -> None:
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    print(f"Setting up {package.name} for this box ...", flush=True)
    conffiles = re.findall(r"^ (/etc/(?!profile\.d|apt/|skel|xdg/autostart)\S+) \w{32}$", package.text, re.MULTILINE)
    script = {"PACKAGE": package.name, "ARCH": package.architecture, "NAME": "postinst"}
    # The image leaves out the files that the machine has edited, and only the package's archive has the originals.
    if MACHINE_FIELD in package.fields and not all(map(os.path.lexists, conffiles)):
        subprocess.run(["/usr/bin/apt-get", "update", "-qq"], env=env, stdin=subprocess.DEVNULL, check=False)
        _run(package, ["/usr/bin/apt-get", "install", "--reinstall", "-y", "-qq", package.name], env)
    env |= {f"DPKG_MAINTSCRIPT_{key}": value for key, value in script.items()} | {"DPKG_ADMINDIR": DPKG}
    _run(package, [package.info_file("postinst"), "configure", ""], env)


def _run(package: Package, argv: list[str], env: dict[str, str]) -> None:
    if subprocess.run(argv, env=env, cwd="/", stdin=subprocess.DEVNULL, check=False).returncode:
        sys.exit(f"{package.name} could not be set up. Try `sudo apt-get purge {package.name}`, and install it again.")
