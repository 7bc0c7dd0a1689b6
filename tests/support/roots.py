"""Root file systems to make images of, as tar archives. No registry is needed for them."""

import fcntl
import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from .beds import need, need_programs, need_root

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "deskbox-tests")
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_SOURCES = (Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list"))
# As in Debian's slim images. dpkg keeps these options, so they also hold for what is installed in the image later.
_SLIM = (
    "force-unsafe-io",
    *(f"path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")),
    "path-include=/usr/share/man/man[1-9]",
)


def debian(*packages):
    """Builds the host's Debian release from the host's apt sources, with the host's CA certificates."""

    def build(draft):
        need_root()
        need_programs("mmdebstrap")
        sources = next((path for path in _SOURCES if path.exists()), None)
        need(sources, "Debian's apt sources")
        trust = [
            'mkdir -p "$1/usr/local/share/ca-certificates"',
            f"upload {_CERTIFICATES} /usr/local/share/ca-certificates/machine.crt",
            'chroot "$1" update-ca-certificates',
        ]
        argv = ["mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(('ca-certificates', *packages))}"]
        argv += [f"--dpkgopt={option}" for option in _SLIM]
        argv += ["--format=tar", *(f"--customize-hook={hook}" for hook in trust), "", draft, sources]
        done = subprocess.run(["unshare", "--mount", *argv], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr

    return cached("-".join(("slim-debian", *packages)), build)


def busybox():
    """Builds a root with only static BusyBox and its links: no Python, bash, libc or /etc."""

    def build(draft):
        need_programs("busybox")
        names = subprocess.run(["busybox", "--list"], capture_output=True, text=True, check=True).stdout.split()
        with tarfile.open(draft, "w") as archive:
            add(archive, "bin", kind=tarfile.DIRTYPE, mode=0o755)
            add(archive, "tmp", kind=tarfile.DIRTYPE, mode=0o1777)
            add(archive, "bin/busybox", Path(shutil.which("busybox")).read_bytes(), mode=0o755)
            for name in sorted(set(names) - {"busybox"}):
                add(archive, f"bin/{name}", kind=tarfile.SYMTYPE, linkname="busybox")

    return cached("busybox", build)


def add(archive, name, content=b"", *, kind=tarfile.REGTYPE, mode=0o644, **attributes):
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.size = kind, mode, len(content)
    for attribute, value in attributes.items():
        setattr(entry, attribute, value)
    archive.addfile(entry, io.BytesIO(content))


def cached(name, build):
    path = CACHE / f"{name}.tar"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                build(path.with_suffix(".draft"))
                path.with_suffix(".draft").rename(path)
    return path
