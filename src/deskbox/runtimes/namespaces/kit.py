"""The guest kit: the guest with its own interpreter, loader and libraries, so that it runs in any image."""

import json
import os
import platform
import py_compile
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ... import guest
from ...errors import DeskboxError
from . import shelf

MOUNT_POINT = "/.deskbox"
ENV = {"PYTHONHOME": MOUNT_POINT, "PYTHONPATH": f"{MOUNT_POINT}/modules"}

_LAYOUT = 1
_GUEST = Path(guest.__file__).parent
# What the standard library imports only when it is first needed.
_LATE_IMPORTS = (
    *("shutil", "signal", "gzip", "bz2", "lzma", "pwd", "grp", "warnings", "traceback", "termios", "fcntl"),
    *(
        f"encodings.{name}"
        for name in ("ascii", "latin_1", "cp1252", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be")
    ),
)
_LIST_MODULES = """
import sys
sys.path.append(sys.argv[1])
for name in sys.argv[2:]:
    try:
        __import__(name)
    except ImportError:
        if name.startswith("deskbox"):
            raise
found = {name: module.__file__ for name, module in sys.modules.items() if getattr(module, "__file__", None)}
import json
print(json.dumps(found))
"""
_LINKED = re.compile(r"^\s*(?:(?P<name>\S+) => )?(?P<path>/.*) \(0x", re.MULTILINE)


def ensure(kits: Path) -> Path:
    interpreter = os.stat(sys.executable)
    sources = [(path.name, path.read_bytes()) for path in sorted(_GUEST.glob("*.py"))]
    return shelf.ensure(kits, (_LAYOUT, sys.version, interpreter.st_size, interpreter.st_mtime_ns, sources), _build)


def command() -> list[str]:
    """What starts the guest in a box. It goes through the loader, as the image may have none or another."""
    own_libraries_only = ["--inhibit-rpath", ""] if platform.libc_ver()[0] == "glibc" else []
    return [
        *(f"{MOUNT_POINT}/deskbox-guest", *own_libraries_only, "--library-path", f"{MOUNT_POINT}/lib"),
        *(f"{MOUNT_POINT}/interpreter", "-S", "-s", "-B", "-P", "-X", "utf8"),
        *("-c", "from deskbox.guest.main import main; main()"),
    ]


def _build(kit: Path) -> None:
    for name in ("lib", "modules/deskbox"):
        (kit / name).mkdir(parents=True)
    (kit / "empty").touch()
    binaries = [os.path.realpath(sys.executable)]
    shutil.copy(binaries[0], kit / "interpreter")
    for name, source in _modules().items():
        if source.endswith(".so"):
            shutil.copy(source, kit / "modules")
            binaries.append(source)
        elif name == "deskbox":  # the real one imports more than the guest
            _compile(str(kit / "empty"), kit, "deskbox/__init__")
        else:
            _compile(source, kit, name.replace(".", "/") + ("/__init__" if source.endswith("__init__.py") else ""))
    for match in _LINKED.finditer(_output_of(["ldd", *binaries])):
        name = os.path.basename(match["name"] or match["path"])
        shutil.copy(match["path"], kit / "deskbox-guest" if name.startswith(("ld-", "ld64")) else kit / "lib" / name)


def _modules() -> dict[str, str]:
    ours = [f"deskbox.guest.{path.stem}" for path in _GUEST.glob("[a-z]*.py")]
    probe = [sys.executable, "-I", "-S", "-B", "-c", _LIST_MODULES, str(_GUEST.parents[1]), *ours, *_LATE_IMPORTS]
    found: dict[str, str] = json.loads(_output_of(probe))
    return {name: source for name, source in found.items() if name != "os.path"}


def _compile(source: str, kit: Path, stem: str) -> None:
    py_compile.compile(source, str(kit / "modules" / f"{stem}.pyc"), f"{stem}.py", doraise=True, optimize=2)


def _output_of(argv: list[str]) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", None) or error
        message = f"Cannot make the guest kit from {sys.executable}: {said}. Use a dynamically linked CPython and ldd."
        raise DeskboxError("runtime_unavailable", message) from error
