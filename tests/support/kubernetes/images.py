"""The node's images. Each recipe gives the layers and the options of `oci.archive`."""

import compileall
import hashlib
import importlib.metadata
import io
import os
import shutil
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from deskbox.runtimes import kit

from .. import oci, roots
from ..beds import need, need_programs
from ..builds import CHECKOUT
from ..engines import KIT_IMAGE
from .node import PAUSE_IMAGE

GATEWAY_IMAGE = "deskbox-gateway:test"

_SOURCE = CHECKOUT / "src/deskbox"
_PYTHON = f"python3.{sys.version_info.minor}"
_PACKAGES = f"usr/local/lib/{_PYTHON}/dist-packages"
# Half of the files, which a node would unpack for nothing.
_UNUSED = ("/usr/share/locale/", "/usr/share/doc/", "/usr/share/man/", "/perl/", "/libperl", "/gconv/")


def _python():
    def build(draft):
        with tarfile.open(roots.debian("python3")) as whole, tarfile.open(draft, "w") as slim:
            for entry in whole:
                if not any(part in entry.name for part in _UNUSED):
                    slim.addfile(entry, whole.extractfile(entry) if entry.isfile() else None)

    return roots.cached("debian-python3-slim", build)


def _layer(source, place):
    with io.BytesIO() as content:
        with tarfile.open(fileobj=content, mode="w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(source, place)
        return content.getvalue()


def _kit():
    with tempfile.TemporaryDirectory() as folder:
        kit.prebuild(Path(folder, "kit"))
        return [_layer(Path(folder, "kit"), "opt/deskbox-kit")], {"root": _python}


def _gateway():
    """The Dockerfile's gateway stage, but with the files that are installed here in place of a build."""
    need_programs("tini")
    with tarfile.open(_python()) as root:
        need(
            any(entry.name == f"./usr/bin/{_PYTHON}" for entry in root),
            "the tests to run on Debian's version of Python",
        )
    compileall.compile_dir(_SOURCE, quiet=1)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    entry_points = "".join(f"{name}={value}\n" for name, value in project["entry-points"]["deskbox.runtimes"].items())
    programs = oci.layer(
        ("usr/bin/tini", Path(shutil.which("tini")).read_bytes(), {"mode": 0o755}),
        ("usr/local/bin/deskbox", b'#!/bin/sh\nexec python3 -m deskbox "$@"\n', {"mode": 0o755}),
        (f"{_PACKAGES}/deskbox-0.dist-info/METADATA", b"Name: deskbox\nVersion: 0\n"),
        (f"{_PACKAGES}/deskbox-0.dist-info/entry_points.txt", f"[deskbox.runtimes]\n{entry_points}".encode()),
    )
    libraries = _libraries(project["dependencies"] + project["optional-dependencies"]["kubernetes"])
    layers, options = _kit()
    config = {"Entrypoint": ["tini", "-s", "--"], "Cmd": ["deskbox", "serve"], "Env": ["LANG=C.UTF-8"]}
    return [libraries.read_bytes(), *layers, _layer(_SOURCE, f"{_PACKAGES}/deskbox"), programs], options | config


def _libraries(requirements):
    """Selects only the libraries that `requirements` need, so one missing from pyproject.toml is missing here."""
    found, waiting = {}, [(Requirement(text), "") for text in requirements]
    while waiting:
        wanted, for_extra = waiting.pop()
        if wanted.marker and not wanted.marker.evaluate({"extra": for_extra}):
            continue
        library = importlib.metadata.distribution(wanted.name)
        for extra in ("", *wanted.extras):
            if (library.name, library.version, extra) not in found:
                found[library.name, library.version, extra] = library
                waiting += [(Requirement(text), extra) for text in library.requires or ()]

    def build(draft):
        files = {str(file): file.locate() for library in found.values() for file in library.files}
        with tarfile.open(draft, "w", format=tarfile.GNU_FORMAT) as archive:
            for name, path in sorted(files.items()):
                if not name.startswith("..") and os.path.exists(path):
                    archive.add(path, f"{_PACKAGES}/{name}")

    return roots.cached(f"libraries-{_digest((_PYTHON, sorted(found)))}", build)


def _digest(value):
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def content_version(name):
    """Returns a version of the image that changes whenever the code in it does."""
    if name == GATEWAY_IMAGE:
        return _digest([path.read_bytes() for path in (CHECKOUT / "pyproject.toml", *sorted(_SOURCE.rglob("*.py")))])
    return _digest(kit.sources()) if name == KIT_IMAGE else "fixed"


RECIPES = {
    PAUSE_IMAGE: lambda: ([], {"Entrypoint": ["/bin/sleep", "2147483647"]}),
    "busybox:test": lambda: ([], {}),
    "debian:test": lambda: ([], {"root": roots.debian}),
    KIT_IMAGE: _kit,
    GATEWAY_IMAGE: _gateway,
}
