"""Fetches the dashboard's third-party code when Deskbox is built or installed. An sdist carries it, so needs no npm."""

import base64
import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

VENDOR = "src/deskbox/api/dashboard/assets/vendor"
_TIMEOUT = 120


class Package(NamedTuple):
    """An npm package, pinned by version and digest."""

    spec: str
    sha512: str
    prefixes: tuple[str, ...]
    """The prefixes of the paths to keep. Source maps are never kept."""


PACKAGES = {
    "xterm": Package(
        "@xterm/xterm@6.0.0",
        "TQwDdQGtwwDt+2cgKDLn0IRaSxYu1tSUjgKarSDkUM0ZNiSRXFpjxEsvc/Zgc5kq5omJ+V0a8/kIM2WD3sMOYg==",
        ("LICENSE", "css/xterm.css", "lib/xterm.mjs"),
    ),
    "xterm-fit": Package(
        "@xterm/addon-fit@0.11.0",
        "jYcgT6xtVYhnhgxh3QgYDnnNMYTcf8ElbxxFzX0IZo+vabQqSPAjC3c1wJrKB5E19VwQei89QCiZZP86DCPF7g==",
        ("LICENSE", "lib/addon-fit.mjs"),
    ),
    "novnc": Package(
        "@novnc/novnc@1.7.0",
        "ucEJOx4T2avIRCleodk7YobZj5O2Ga2AeLfQ69A/yjG9HHba2+PDgwSkN3FttrmG+70ZGx21sElNFouK13RzyA==",
        ("AUTHORS", "LICENSE", "docs/LICENSE", "core/", "vendor/"),
    ),
}


class WebAssets(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name, package in PACKAGES.items():
            try:
                fetch(package, Path(self.root, VENDOR, name))
            except (OSError, subprocess.SubprocessError) as error:
                self.app.display_warning(f"npm did not fetch {package.spec} ({error}). The dashboard will lack it.")
                break  # the others would wait as long, to fail as well
        build_data["artifacts"].append(f"/{VENDOR}")


def fetch(package: Package, folder: Path) -> None:
    """Downloads the package into `folder`, unless the folder's stamp shows that it is there already."""
    stamp, expected = folder / "SOURCE", f"{package.spec} sha512-{package.sha512} {' '.join(package.prefixes)}\n"
    if stamp.exists() and stamp.read_text() == expected:
        return
    with tempfile.TemporaryDirectory() as scratch:
        argv = ["npm", "pack", "--silent", "--ignore-scripts", "--fetch-retries=1", package.spec]
        subprocess.run(argv, cwd=scratch, stdout=subprocess.DEVNULL, check=True, timeout=_TIMEOUT)
        (archive,) = Path(scratch).glob("*.tgz")
        if base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode() != package.sha512:
            raise ValueError(f"What npm fetched as {package.spec} does not have the sha512 in hatch_build.py.")
        shutil.rmtree(folder, ignore_errors=True)
        _unpack(archive, package.prefixes, folder)
    stamp.write_text(expected)


def _unpack(archive: Path, prefixes: tuple[str, ...], folder: Path) -> None:
    with tarfile.open(archive) as members:
        for member in members:
            path = member.name.removeprefix("package/")
            if path.startswith(prefixes) and not path.endswith(".map") and (content := members.extractfile(member)):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content.read())
