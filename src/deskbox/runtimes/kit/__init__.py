"""The guest kit: the guest with its own interpreter, loader and libraries, so that it runs in any image."""

import hashlib
import io
import os
import sys
import zipfile
from pathlib import Path

from ... import guest
from ...base.errors import DeskboxError
from .. import build_cache
from . import build, fill
from .build import IS_GLIBC as IS_GLIBC
from .build import command as command

DEFAULT_IMAGE = "python:3.12-slim"
"""The image that a kit is built from, where the server's own interpreter will not do."""

_GUEST = Path(guest.__file__).parent


def sources() -> dict[str, bytes]:
    """Returns all the files that another interpreter needs to build a kit, which it does by running build.py."""
    return _guest_sources() | {"build.py": Path(build.__file__).read_bytes()}


def source_copy(cache: Path) -> Path:
    """Returns a folder for `sys.path` with a copy of the guest's source, which no upgrade of Deskbox changes."""
    files = _guest_sources()

    def copy(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    return build_cache.ensure(cache, files, copy)


def _guest_sources() -> dict[str, bytes]:
    files = {f"deskbox/guest/{path.relative_to(_GUEST)}": path.read_bytes() for path in sorted(_GUEST.rglob("*.py"))}
    return files | {"deskbox/__init__.py": b""}


def pod_installer() -> bytes:
    """Returns a reproducible zip that Python can run, which builds a kit in the folder that it is given."""
    files = sources() | {"__main__.py": Path(fill.__file__).read_bytes(), fill.STAMP: _stamp()}
    with io.BytesIO() as content:
        with zipfile.ZipFile(content, "w") as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return content.getvalue()


def prebuild(folder: Path) -> None:
    """Builds a pod's kit into an image, stamped so that only a server with the same guest source uses it."""
    build.require_suitable_interpreter()
    build.build(folder, _GUEST.parents[1], build.POD_MODULES)
    (folder / fill.STAMP).write_bytes(_stamp())


def _stamp() -> bytes:
    return hashlib.sha256(ascii(sources()).encode()).hexdigest().encode()


def from_own_interpreter(kits: Path) -> Path:
    """Returns a kit made from the server's interpreter, building it in the cache `kits` if necessary."""
    interpreter = os.stat(sys.executable)
    inputs = sys.version, interpreter.st_size, interpreter.st_mtime_ns, sources()
    try:
        return build_cache.ensure(kits, inputs, lambda staging: build.build(staging, _GUEST.parents[1]))
    except build.BuildError as error:
        raise DeskboxError("runtime_unavailable", str(error)) from error
