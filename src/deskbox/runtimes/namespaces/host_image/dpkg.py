"""What a box needs of the machine's dpkg database, so that it can install packages beside the machine's."""

import contextlib
import hashlib
import os
import re
import shutil
from pathlib import Path

from ....guest.shared import locations

DATABASE = Path(locations.DPKG)

_OTHER_DATABASES = ("/usr/lib/sysimage/rpm/rpmdb.sqlite", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/pacman/local")
_CONFFILE = re.compile(rb"^ (/etc/.+) ([0-9a-f]{32})$", re.MULTILINE)
# These would slow or change every login, desktop session or run of apt.
_UNWANTED = re.compile(
    r"/etc/(profile\.d/|xdg/autostart/|apt/apt\.conf\.d/(?!01autoremove|70debconf)|skel/|dpkg/dpkg\.cfg\.d)"
)
_LISTED_PATH = re.compile(rb"\n/((?:etc|var|opt|srv)/[^\n]+)")
_COPIED = ("arch", "diversions", "triggers/*", "alternatives/*")
_EMPTIED = ("lock", "lock-frontend", "triggers/Lock", "triggers/Unincorp", "available", "statoverride")


def is_present() -> bool:
    return (DATABASE / "status").is_file()


def machine_stamp() -> str:
    """Returns a string that changes whenever the machine installs, upgrades or removes a package."""
    for path in (DATABASE / "status", *_OTHER_DATABASES):
        with contextlib.suppress(OSError):
            return str(os.stat(path).st_mtime_ns)
    return ""


def unedited_conffiles() -> list[Path]:
    """Returns the packages' files in /etc that are still as they were shipped, and so hold nothing private."""
    found = []
    for name, digest in _CONFFILE.findall((DATABASE / "status").read_bytes()):
        path = Path(os.fsdecode(name))
        with contextlib.suppress(OSError):
            is_wanted = not (_UNWANTED.match(str(path)) or path.is_symlink()) and path.stat().st_mode & 0o004
            if is_wanted and hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() == digest.decode():
                found.append(path)
    return found


def package_folders() -> list[str]:
    """Returns the packages' folders outside /usr, which other packages' scripts expect to find."""
    listed: set[str] = set()
    for entry in os.scandir(DATABASE / "info"):
        if entry.name.endswith(".list"):
            with contextlib.suppress(OSError), open(entry, "rb") as file:
                listed.update(map(os.fsdecode, _LISTED_PATH.findall(file.read())))
    return sorted(path for path in listed if os.path.isdir(f"/{path}") and os.path.realpath(f"/{path}") == f"/{path}")


def build_database(folder: Path, stamp: str) -> None:
    """Writes the layer that lies over the machine's database. Each package is marked as the machine's."""
    (folder / "info").mkdir(parents=True)
    # Folders would merge with the machine's, whose files come and go while it installs something. A symlink hides them.
    for name in ("updates", "triggers", "alternatives", "parts"):
        (folder / f"{name}.box").mkdir()
        (folder / name).symlink_to(f"{name}.box")
    for path in (path for pattern in _COPIED for path in DATABASE.glob(pattern)):
        with contextlib.suppress(PermissionError):
            shutil.copyfile(path, folder / path.relative_to(DATABASE))
    for name in _EMPTIED:
        (folder / name).write_bytes(b"")
    mark = f"{locations.MACHINE_FIELD}: {stamp}\n".encode()
    status = re.sub(rb"(?m)^Package: .*\n", lambda line: line[0] + mark, (DATABASE / "status").read_bytes())
    for name in ("status", locations.MACHINE_STATUS):
        (folder / name).write_bytes(status)
        os.utime(folder / name, ns=(int(stamp),) * 2)
