"""Programs from conda-forge, installed once for each machine."""

import fcntl
import shutil
import subprocess

from .beds import need, need_programs
from .roots import CACHE


def program(name):
    """The path of the program in the package of the same name."""
    return environment(name, name) / "bin" / name


def environment(name, *packages):
    """Returns the directory of a conda environment that has these packages."""
    prefix = CACHE / "conda" / name
    done = prefix / "installed"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            need_programs("micromamba")
            shutil.rmtree(prefix, ignore_errors=True)
            argv = ["micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages]
            made = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            need(made.returncode == 0, f"conda-forge's {name} ({made.stderr.strip()})")
            done.touch()
    return prefix
