"""The writable skeleton of the host image: its folders, its /etc, and a shadow of /usr/local."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from ....guest.shared.locations import SUDO

OWN_FILES = Path(__file__).with_name("files")
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")

# What the host's programs need from its /etc. The rest identifies its users, or holds secrets.
_FROM_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*", "terminfo", "inputrc", "locale.alias"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/java", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("localtime", "timezone", "os-release", "lsb-release", "debian_version", "services", "protocols", "shells"),
    *("mime.types", "magic", "fonts", "vim", "nanorc", "manpath.config", "groff", "ImageMagick-*", "R"),
    *("python3*", "perl", "java*", "maven/m2.conf", "maven/logging", "login.defs", "default/useradd"),
    *("chromium", "chromium.d", "xdg/xfce4", "xdg/menus", "xdg/Thunar", "X11/app-defaults", "X11/rgb.txt", "gtk-3.0"),
)
_FOLDERS = (
    *("dev", "proc", "sys", "run", "home", "mnt", "opt", "srv", "workspace", ".deskbox", "etc/profile.d"),
    *("root/.local/bin", "var/cache", "var/lib", "var/log", "var/mail", "var/opt"),
)
_LOCAL_FOLDERS = ("bin", "sbin", "etc", "include", "lib", "share", "src")
_LOCAL_DEPTH = 4
_OWN_FILE_TARGETS = {
    "profile": "root/etc/profile",
    "bashrc": "root/etc/bash.bashrc",
    "user-profile": "root/root/.profile",
    "no-packages": "local/sbin/apt-get",
}
_GENERATED_FILES = {
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
    "/etc/group": "root:x:0:\ntty:x:5:\nmail:x:8:\nusers:x:100:\nnogroup:x:65534:\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n",
    "/root/.bashrc": "",
}


def host_etc_files() -> list[Path]:
    return [entry for pattern in _FROM_ETC for top in sorted(Path("/etc").glob(pattern)) for entry in _public(top)]


def local_folders() -> list[str]:
    """Returns the folders in the host's /usr/local. Boxes get their own copies, as they could not write in root's."""
    found, level = [], [Path("/usr/local")]
    for _ in range(_LOCAL_DEPTH):
        level = [entry for folder in level for entry in sorted(folder.iterdir()) if _is_public_folder(entry)]
        found += [str(folder.relative_to("/usr/local")) for folder in level]
    return found


def build(image: Path, copied: list[Path], local: list[str], files: Mapping[str, str], owner: tuple[int, int]) -> None:
    root = image / "root"
    local_paths = (image / "local" / name for name in (*_LOCAL_FOLDERS, *local))
    for folder in (*(root / name for name in _FOLDERS), *local_paths):
        folder.mkdir(parents=True, exist_ok=True)
    for name in ("tmp", "var/tmp"):
        (root / name).mkdir()
        (root / name).chmod(0o1777)
    for symlink, target in (("var/run", "../run"), ("var/lock", "tmp"), ("etc/mtab", "../proc/self/mounts")):
        (root / symlink).symlink_to(target)
    for source in (*(Path(name) for name in SYSTEM_FOLDERS if os.path.islink(name)), *copied):
        _copy(source, root / source.relative_to("/"))
    for name, text in (_GENERATED_FILES | dict(files)).items():
        (root / name[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / name[1:]).write_text(text, encoding="utf-8")
    for name, destination in _OWN_FILE_TARGETS.items():
        shutil.copyfile(OWN_FILES / name, image / destination)
        (image / destination).chmod(0o755 if "sbin" in destination else 0o644)
    (image / "local/sbin/apt").symlink_to("apt-get")
    (image / "local/bin/sudo").symlink_to(SUDO)
    for path in image.rglob("*"):
        os.lchown(path, *owner)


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
    if _is_public_folder(path):
        for entry in sorted(path.iterdir()):
            yield from _public(entry)
    elif stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and mode & stat.S_IROTH):
        yield path


def _is_public_folder(path: Path) -> bool:
    mode = path.lstat().st_mode
    return stat.S_ISDIR(mode) and mode & 0o005 == 0o005
