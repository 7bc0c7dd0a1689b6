"""Packages of other Debian releases, unpacked into the cache. Nothing is installed, and apt's state is private."""

import fcntl
import functools
import shutil
import subprocess

from .beds import need, need_programs
from .roots import CACHE

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpacked(name, packages, suites):
    """Returns a folder with the packages' files. `suites` maps each release of the host to the suite to take."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            _download(folder, packages, suites)
    return folder / "root"


def _download(folder, packages, suites):
    need_programs("apt-get", "dpkg-deb")
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "lists/partial").mkdir(parents=True)
    run = functools.partial(_run, folder)
    listing = run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    mirrors = dict(line.partition(" ")[::2] for line in listing.splitlines())
    own = next((name for name in suites if name in mirrors), None)
    need(own, f"the apt sources of Debian {' or '.join(suites)}, for {folder.name}")
    sources = (f"deb [signed-by={_KEYRING}] {mirrors[own]} {name} main\n" for name in {own, suites[own]})
    (folder / "sources.list").write_text("".join(sources))
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "."}
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={folder / place}" for name, place in places.items())]
    run(*apt, "update")
    run(*apt, "-t", suites[own], "download", *packages)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "-x", package, "root")
    shutil.rmtree(folder / "lists")
    for leftover in (*folder.glob("*.deb"), *folder.glob("*.bin")):
        leftover.unlink()
    (folder / "done").touch()


def _run(folder, *argv):
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    need(done.returncode == 0, f"Debian's {folder.name} ({done.stderr.strip()})")
    return done.stdout
