"""The files of the host image: its folders, its /etc, and the layers that lie over the machine's own folders."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ....guest.shared.locations import DPKG, PROGRAM_LINKS
from ... import kit
from . import apt, dpkg

OWN_FILES = Path(__file__).with_name("files")
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
TREES = {"usr": "/usr", "local": "/usr/local", "dpkg": DPKG}
"""The machine's folders on which a box has a layer of its own, by the names of those layers."""

# What the host's programs need from its /etc, even if it was edited. The rest identifies its users, or holds secrets.
_FROM_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*", "terminfo", "inputrc", "locale.alias"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "ca-certificates.conf", "crypto-policies"),
    *("pki/ca-trust", "pki/java", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("localtime", "timezone", "os-release", "lsb-release", "debian_version", "services", "protocols", "shells"),
    *("mime.types", "magic", "fonts", "vim", "nanorc", "manpath.config", "groff", "ImageMagick-*", "R", "locale.gen"),
    *("python3*", "perl", "java*", "maven/m2.conf", "maven/logging", "login.defs", "default/useradd", "adduser.conf"),
    *("chromium", "chromium.d", "xdg/xfce4", "xdg/menus", "xdg/Thunar", "X11/app-defaults", "X11/rgb.txt", "gtk-3.0"),
    *("apt/keyrings", "apt/trusted.gpg", "apt/trusted.gpg.d", "apt/preferences", "apt/preferences.d", "dpkg/origins"),
)
_FOLDERS = (
    *("dev", "proc", "sys", "run", "home", "mnt", "opt", "srv", "workspace", ".deskbox", "etc/profile.d", "usr"),
    *("root/.local/bin", "var/cache", "var/lib", "var/log", "var/mail", "var/opt", "var/spool", "media"),
)
_APT_FOLDERS = ("var/lib/dpkg", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "var/backups")
_LOCAL_FOLDERS = ("bin", "sbin", "etc", "include", "lib", "share", "src")
# A compiler passes through these thousands of times a file. Under root, the kernel checks a folder of the machine's
# through two overlays, and a copy of it through one.
_BUSIEST_IN_USR = (
    *("*", "lib/*-linux-*", "lib*/gcc/*/*", "lib/gcc/*/*/include"),
    *("include/*-linux-*/**", "include/linux", "include/asm-generic", "include/c++/*/bits"),
)
_OTHER_PACKAGE_MANAGERS = ("dnf", "yum", "zypper", "pacman")
_NSSWITCH = "".join(f"{name}: files\n" for name in ("passwd", "group", "shadow", "gshadow", "services", "protocols"))


def host_etc_files() -> list[Path]:
    return [entry for pattern in _FROM_ETC for top in sorted(Path("/etc").glob(pattern)) for entry in _public(top)]


def build(image: Path, copied: list[Path], files: Mapping[str, str], homes: Sequence[str], stamp: str) -> None:
    """Builds the image. The files in `files` under /root go into each of `homes`."""
    root, has_dpkg = image / "root", dpkg.is_present()
    folders = [*_FOLDERS, *(f"{home[1:]}/.local/bin" for home in homes)]
    if has_dpkg:
        folders += [*dpkg.package_folders(), *_APT_FOLDERS]
        copied, files = [*dpkg.unedited_conffiles(), *copied], {**apt.settings(), **files}
        dpkg.build_database(image / "dpkg", stamp)
    for folder in (*(root / name for name in folders), *(image / "local" / name for name in _LOCAL_FOLDERS)):
        folder.mkdir(parents=True, exist_ok=True)
    for name in ("local", *_busiest_folders()):
        (image / "usr" / name).mkdir(parents=True, exist_ok=True)
    for symlink, target in (("var/run", "../run"), ("var/lock", "tmp"), ("etc/mtab", "../proc/self/mounts")):
        (root / symlink).symlink_to(target)
    for source in dict.fromkeys([*(Path(name) for name in SYSTEM_FOLDERS if os.path.islink(name)), *copied]):
        _copy(source, root / source.relative_to("/"))
    generated = {
        "/etc/nsswitch.conf": f"{_NSSWITCH}hosts: files dns\n",
        "/etc/profile": (OWN_FILES / "profile").read_text(),
        "/etc/bash.bashrc": (OWN_FILES / "bashrc").read_text(),
        "/root/.profile": (OWN_FILES / "user-profile").read_text(),
        "/root/.bashrc": "",
        **files,
    }
    for name, text in generated.items():
        in_homes = [home + name.removeprefix("/root") for home in homes] if name.startswith("/root/") else []
        for path in (name, *in_homes):
            _write(root / path[1:], text)
    _add_programs(image / "local", has_dpkg)


def cover(image: Path, paths: Sequence[str]) -> None:
    """Hides files of the machine. Unlike a mount, this covers a file that comes later, or whose folder is moved."""
    for path in map(image.joinpath, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        # The machine may lack npmrc's folder, and a whiteout shows in the listing of a folder that only one layer has.
        os.mknod(path, stat.S_IFREG | 0o644 if path.name == "npmrc" else stat.S_IFCHR)


def set_special_modes(image: Path) -> None:
    for name in ("tmp", "var/tmp"):
        (image / "root" / name).mkdir(exist_ok=True)
        (image / "root" / name).chmod(0o1777)
    for name in ("shadow", "gshadow"):
        (image / "root/etc" / name).chmod(0o640)


def _busiest_folders() -> list[str]:
    def is_plain(path: Path) -> bool:
        return path.lstat().st_mode == stat.S_IFDIR | 0o755

    found = (path.relative_to("/usr") for pattern in _BUSIEST_IN_USR for path in Path("/usr").glob(pattern))
    return [str(path) for path in found if all(is_plain("/usr" / each) for each in (path, *path.parents))]


def _add_programs(local: Path, has_dpkg: bool) -> None:
    for link, program in PROGRAM_LINKS.items():
        (local / link.removeprefix("/usr/local/")).symlink_to(program)
    for name in _OTHER_PACKAGE_MANAGERS:
        if not has_dpkg and os.path.exists(f"/usr/bin/{name}"):
            _write(local / "bin" / name, (OWN_FILES / "no-packages").read_text(), 0o755)
    if has_dpkg:
        _write(local / "bin/apt-get", (OWN_FILES / "apt-get").read_text(), 0o755)
        (local / "bin/apt").symlink_to("apt-get")
        _write(local / "sbin/deskbox-set-up", f"#!/bin/sh\n{_guest_program('set_up')}\n", 0o755)
        # The test tells whether the machine's files count as root's here, in which case dpkg can replace them.
        script = f'[ ! -O /usr/bin/dpkg ] && [ -O {DPKG} ] && {_guest_program("dpkg")}\nexec /usr/bin/dpkg "$@"'
        _write(local / "bin/dpkg", f"#!/bin/sh\n{script}\n", 0o755)


def _guest_program(name: str) -> str:
    return f'exec {shlex.join(kit.command(f"packages.{name}", kit.IS_GLIBC))} "$@"'


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # a copied symlink would lead out of the image
    path.write_text(text, "utf-8", "surrogateescape")
    path.chmod(mode)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    elif source.is_symlink() or not _has_private_key(source):
        shutil.copy2(source, target, follow_symlinks=False)


def _has_private_key(path: Path) -> bool:
    return b"PRIVATE KEY-----" in path.read_bytes()


def _public(path: Path) -> Iterator[Path]:
    """Yields the symlinks at or below `path`, and the files there that every user may read."""
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode) and mode & 0o005 == 0o005:
        for entry in sorted(path.iterdir()):
            yield from _public(entry)
    elif stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and mode & stat.S_IROTH):
        yield path
