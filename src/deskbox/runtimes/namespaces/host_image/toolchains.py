"""The toolchains on the user's PATH. Only their programs come along, never the folders that hold credentials."""

import dataclasses
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

# Where a toolchain's own folder can hold a registry's password, or a record of a URL with a token in it.
_LOGIN_FILES = (
    *("pip.conf", "*/pip.conf", "envs/*/pip.conf", "etc/npmrc", "node/*/etc/npmrc", "envs/*/etc/npmrc"),
    *(f"{env}{name}" for env in ("", "envs/*/") for name in (".condarc", "condarc", "condarc.d", ".mambarc")),
    *(f"{env}conda-meta/{name}" for env in ("", "envs/*/") for name in ("history", "state")),
    "pkgs",
)
_LOGIN_TOPS = {pattern.partition("/")[0] for pattern in _LOGIN_FILES}


@dataclasses.dataclass
class Toolchains:
    shared: list[Path] = dataclasses.field(default_factory=list)
    """Paths that are mounted read-only at the same place."""
    copied: list[Path] = dataclasses.field(default_factory=list)
    """Small files and folders that are copied, as the toolchain must be able to rewrite them."""
    env: dict[str, str] = dataclasses.field(default_factory=dict)
    in_home: dict[str, str] = dataclasses.field(default_factory=dict)
    """Environment variables that name a folder in the home of the box's user."""

    def share(self, *paths: Path) -> None:
        self.shared += [path for path in paths if path.exists() and path not in self.shared]

    def copy(self, *paths: Path) -> None:
        self.copied += [path for path in paths if os.path.lexists(path)]


def credential_files(folder: Path) -> list[str]:
    # Each start of a box runs this, and most patterns can be ruled out by their first name.
    tops = {top for top in _LOGIN_TOPS if top == "*" or os.path.lexists(f"{folder}/{top}")}
    found = (path for pattern in _LOGIN_FILES if pattern.partition("/")[0] in tops for path in folder.glob(pattern))
    return [str(path.relative_to(folder)) for path in found if path.resolve() == path]


def future_credential_files(folder: Path) -> list[str]:
    """Returns where a tool that is installed in the folder would save a login."""
    names = ("etc/npmrc", *(pattern for pattern in _LOGIN_FILES if "/" not in pattern))
    return [name for name in names if (folder / name).resolve() == folder / name]


def find(environ: Mapping[str, str], home: Path) -> Toolchains:
    search_path = environ.get("PATH", "")
    folders = [Path(entry) for entry in search_path.split(":") if os.path.isabs(entry)]
    found = Toolchains()

    def root_if_on_path(variable: str, default: str) -> Path | None:
        root = Path(environ.get(variable) or home / default)
        return root if any(folder.is_relative_to(root) for folder in folders) else None

    if pyenv := root_if_on_path("PYENV_ROOT", ".pyenv"):
        found.share(*(pyenv / name for name in ("versions", "bin", "libexec", "plugins", "pyenv.d")))
        found.copy(pyenv / "shims", pyenv / "version")
        found.env["PYENV_ROOT"] = str(pyenv)
    if nvm := root_if_on_path("NVM_DIR", ".nvm"):
        found.share(nvm / "versions")
    if cargo := root_if_on_path("CARGO_HOME", ".cargo"):
        rustup = Path(environ.get("RUSTUP_HOME") or home / ".rustup")
        found.share(cargo / "bin", rustup / "toolchains")
        found.copy(rustup / "settings.toml")
        found.env["RUSTUP_HOME"], found.in_home["CARGO_INSTALL_ROOT"] = str(rustup), ".local"
    _find_go(found, search_path, root_if_on_path("GOPATH", "go"))
    _find_uv(found, search_path, environ, home)
    for folder in folders:
        if (folder.parent / "conda-meta/history").is_file():
            found.share(folder.parent)
    return found


def _find_go(found: Toolchains, search_path: str, gopath: Path | None) -> None:
    if program := shutil.which("go", path=search_path):
        root = Path(program).resolve().parent.parent
        if (root / "src/runtime").is_dir():
            found.share(root)
            if Path(program).is_symlink():
                found.copy(Path(program))
        found.in_home["GOBIN"] = ".local/bin"
    if gopath:
        found.share(gopath / "bin")


def _find_uv(found: Toolchains, search_path: str, environ: Mapping[str, str], home: Path) -> None:
    for name in ("uv", "uvx"):
        program = shutil.which(name, path=search_path)
        if program and Path(program).resolve().name == name:
            found.share(Path(program))
    data = Path(environ.get("XDG_DATA_HOME") or home / ".local/share")
    pythons = Path(environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
    # One by one, so that uv in a box can install more beside them.
    for python in sorted(pythons.glob("[!.]*")):
        (found.copy if python.is_symlink() else found.share)(python)
        found.env["UV_PYTHON_INSTALL_DIR"] = str(pythons)
