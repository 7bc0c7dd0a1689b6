"""Makes a kit from the interpreter that runs this file. It imports nothing of ours, as it also runs in an image.

As a script it takes the kit's folder, which several may share, and finds the guest's source beside itself.
"""

from __future__ import annotations

import fcntl
import json
import marshal
import os
import platform
import py_compile
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

IS_GLIBC = platform.libc_ver()[0] == "glibc"

POD_MODULES = ("ssl",)
"""Modules that only a guest listening on a network needs. Their libraries would double the size of other kits."""

_KIT = "/.deskbox"
_PYC_HEADER_BYTES = 16
# What the standard library imports only when it is first needed.
_LATE_IMPORTS = (
    *("shutil", "signal", "gzip", "bz2", "lzma", "pwd", "grp", "warnings", "traceback", "termios", "fcntl", "ctypes"),
)
_STARTUP_MODULES = ("deskbox.guest.core.proc_files", "deskbox.guest.programs.main")
_LIST_MODULES = """
import codecs, sys
sys.path.append(sys.argv[1])
for name in sys.argv[2:]:
    try:
        __import__(name)
    except ImportError:
        if name.startswith("deskbox"):
            raise
for name in sys.modules["deskbox.guest.shared.text"].ENCODINGS:
    codecs.lookup(name)
found = {name: module.__file__ for name, module in sys.modules.items() if getattr(module, "__file__", None)}
import json
print(json.dumps(found))
"""
_LINKED = re.compile(r"^\s*(?:(?P<name>\S+) => )?(?P<path>/.*) \(0x", re.MULTILINE)


class BuildError(Exception):
    """The kit cannot be built from this interpreter."""


def command(module: str, is_glibc: bool = True) -> list[str]:
    """Returns the command that runs a guest module in a box, with the kit's loader as the image may have none."""
    return [
        *(f"{_KIT}/deskbox-guest", *(["--inhibit-rpath", ""] if is_glibc else []), "--library-path", f"{_KIT}/lib"),
        *(f"{_KIT}/interpreter", "-I", "-S", "-B", "-X", "utf8"),
        *("-c", f"from deskbox.guest.{module} import main; main()"),
    ]


def build(kit: Path, packages: Path, extra_modules: tuple[str, ...] = ()) -> None:
    for name in ("lib", "modules/deskbox", "pins"):
        (kit / name).mkdir(parents=True, exist_ok=True)
    (kit / "empty").touch()
    # With this file the interpreter needs no environment variable, and ignores the image's.
    (kit / "interpreter._pth").write_text("modules\n")
    _write_script(kit / "sudo", command("programs.sudo", IS_GLIBC))
    for name in ("systemctl", "service", "journalctl"):
        _write_script(kit / name, [*command("programs.systemctl.main", IS_GLIBC), name])
    _write_script(kit / "drop-setid", command("programs.drop_setid", IS_GLIBC), '"${0##*/}" "$@"')
    _write_script(kit / "git-in-place", command("programs.git_in_place", IS_GLIBC))
    _write_script(kit / "deskbox-mcp", command("programs.mcp", IS_GLIBC))
    (kit / "engine").mkdir(exist_ok=True)
    _write_script(kit / "engine/runc", command("programs.runc", IS_GLIBC))
    binaries = [os.path.realpath(sys.executable)]
    shutil.copy(binaries[0], kit / "interpreter")
    modules = _modules(packages, extra_modules)
    for name, source in modules.items():
        if source.endswith(".so"):
            shutil.copy(source, kit / "modules")
            binaries.append(source)
        elif name == "deskbox":  # the real one imports more than the guest
            _compile(str(kit / "empty"), kit, "deskbox/__init__")
        else:
            _compile(source, kit, name.replace(".", "/") + ("/__init__" if source.endswith("__init__.py") else ""))
    _bundle_startup_modules(kit, list(modules))
    for match in _LINKED.finditer(_output_of(["ldd", *binaries])):
        name = os.path.basename(match["name"] or match["path"])
        if name.startswith(("ld-", "ld64")):
            _copy_loader(match["path"], kit / "deskbox-guest")
        else:
            shutil.copy(match["path"], kit / "lib" / name)


def _write_script(path: Path, argv: list[str], arguments: str = '"$@"') -> None:
    path.write_text(f"#!/bin/sh\nexec {shlex.join(argv)} {arguments}\n")
    path.chmod(0o755)


def _bundle_startup_modules(kit: Path, names: list[str]) -> None:
    """Writes the file that the guest's `programs.startup` reads. `names` are in the order that their imports ended."""
    bundle = {}
    for name in names[: names.index(_STARTUP_MODULES[-1]) + 1]:
        if name.startswith("deskbox.guest."):
            stem = kit / "modules" / name.replace(".", "/")
            compiled = stem / "__init__.pyc" if stem.is_dir() else stem.with_suffix(".pyc")
            bundle[name] = stem.is_dir(), compiled.read_bytes()[_PYC_HEADER_BYTES:]
    (kit / "modules/startup.marshal").write_bytes(marshal.dumps(bundle))


def _copy_loader(source: str, target: Path) -> None:
    """Copies the dynamic loader, patched to ignore the image's /etc/ld.so.preload, which no option turns off."""
    preload_file = b"/etc/ld.so.preload\0"
    no_file = f"{_KIT}/none".encode().ljust(len(preload_file), b"\0")
    target.write_bytes(Path(source).read_bytes().replace(preload_file, no_file))
    target.chmod(0o755)


def _modules(packages: Path, extra: tuple[str, ...]) -> dict[str, str]:
    sources = (packages / "deskbox/guest").rglob("[a-z]*.py")
    guest_modules = [*_STARTUP_MODULES]
    guest_modules += [".".join(path.relative_to(packages).with_suffix("").parts) for path in sources]
    probe = [sys.executable, "-I", "-S", "-B", "-c", _LIST_MODULES, str(packages)]
    found: dict[str, str] = json.loads(_output_of([*probe, *guest_modules, *_LATE_IMPORTS, *extra]))
    return {name: source for name, source in found.items() if name != "os.path"}


def _compile(source: str, kit: Path, stem: str) -> None:
    py_compile.compile(source, str(kit / "modules" / f"{stem}.pyc"), f"{stem}.py", doraise=True, optimize=2)


def _output_of(argv: list[str]) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        detail = getattr(error, "stderr", None) or error
        advice = "Use a dynamically linked CPython and ldd."
        raise BuildError(f"Cannot make the guest kit from {sys.executable}: {detail}. {advice}") from error


def require_suitable_interpreter() -> None:
    if sys.version_info[:2] < (3, 11) or not IS_GLIBC:
        sys.exit("it needs Python 3.11 or later, on glibc")


def main() -> None:
    kit = Path(sys.argv[1])
    require_suitable_interpreter()
    fcntl.flock(os.open(kit, os.O_RDONLY), fcntl.LOCK_EX)
    if not (kit / "whole").exists():
        build(kit, Path(__file__).parent)
        os.sync()
        (kit / "whole").touch()


if __name__ == "__main__":
    main()
