"""Maintains constraints.txt. `write` pins the installed versions, and `check` looks for the pins' wheels."""

import os
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
CONSTRAINTS = ROOT / "constraints.txt"
UNPINNED = ("deskbox", "pip", "setuptools")
# uv's names, with the oldest glibc and macOS that the manual promises.
PLATFORMS = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "x86_64-apple-darwin", "aarch64-apple-darwin")
OLDEST_MACOS = "12.0"


def repin(lines: Iterable[str], installed: Mapping[str, str]) -> list[str]:
    """Returns pins for `installed`. A pin keeps its marker, and one that is for other machines keeps its version."""
    versions = {canonicalize_name(name): f"{name}=={version}" for name, version in installed.items()}
    marked = [(pin, canonicalize_name(pin.name), pin.marker) for pin in map(Requirement, lines) if pin.marker]
    pins = [
        (name, f"{versions[name]}; {marker}" if marker.evaluate() and name in versions else str(pin))
        for pin, name, marker in marked
    ]
    left_out = {*UNPINNED, *(name for name, _ in pins)}
    return [pin for _, pin in sorted(pins + [entry for entry in versions.items() if entry[0] not in left_out])]


def missing_wheels() -> Iterator[str]:
    """Resolves every extra for each platform and Python. pip could not, as it applies this machine's markers."""
    supported = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    argv = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--only-binary=:all:", "--all-extras"]
    argv += [f"--constraints={CONSTRAINTS}", str(ROOT / "pyproject.toml")]
    env = os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
    for platform in PLATFORMS:
        for python in supported.filter(f"3.{minor}" for minor in range(30)):
            target = (f"--python-platform={platform}", f"--python-version={python}")
            done = subprocess.run([*argv, *target], env=env, capture_output=True, text=True, check=False)
            if done.returncode:
                yield f"Python {python} on {platform}: {done.stderr}"


if __name__ == "__main__":
    if sys.argv[1:] == ["write"]:
        installed = {each.name: each.version for each in distributions()}
        CONSTRAINTS.write_text("".join(f"{pin}\n" for pin in repin(CONSTRAINTS.read_text().splitlines(), installed)))
    elif sys.argv[1:] == ["check"]:
        sys.exit("\n".join(missing_wheels()) or 0)
    else:
        sys.exit("usage: constraints.py write|check")
