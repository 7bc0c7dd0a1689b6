"""Telling what kind of archive a file is, and reading compressed tar streams."""

import bz2
import dataclasses
import gzip
import hashlib
import io
import json
import lzma
import platform
import posixpath
import shutil
import sys
import tarfile
import zlib
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal, cast

from ..base.errors import DeskboxError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, gzip.BadGzipFile)

BASE_LABEL = "deskbox.base"
"""It is `host` on the export of a box that ran the machine's own programs, which are not in it."""

_LARGEST_LISTING = 4 << 20
_KINDS = "Give what `docker save` writes, an OCI archive, or a root file system as a tar archive."


@dataclasses.dataclass(frozen=True)
class Contents:
    kind: Literal["docker", "oci", "root"]
    names: list[list[str]]
    """Those of each image in it."""
    descriptors: list[Any] = dataclasses.field(default_factory=list)
    """An OCI archive's, one for each image."""


def open_tar(file: BinaryIO) -> tarfile.TarFile:
    """Its members must be read in order."""
    return tarfile.open(fileobj=_plain(file), mode="r:")


def decompress(archive: Path, target: Path) -> None:
    with archive.open("rb") as file:
        if (plain := _plain(file)) is file:
            target.symlink_to(archive)
        else:
            with target.open("wb") as copy:
                shutil.copyfileobj(plain, copy, 1 << 20)


def _plain(file: BinaryIO) -> BinaryIO:
    magic = file.read(6)
    file.seek(0)
    openers: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"\x28\xb5\x2f\xfd": zstd, b"\xfd7zXZ\0": lzma, b"BZh": bz2}
    return next((opener.open(file) for start, opener in openers.items() if magic.startswith(start)), file)


def examine(archive: Path) -> Contents:
    listings: dict[str, Any] = {}
    try:
        with archive.open("rb") as file, open_tar(file) as tar:
            is_empty = True
            for member in tar:
                is_empty, name = False, posixpath.normpath(member.name)
                if name in ("manifest.json", "index.json") and member.isreg() and member.size <= _LARGEST_LISTING:
                    listings[name] = cast(IO[bytes], tar.extractfile(member)).read()
                elif name in ("oci-layout", "bin", "usr"):
                    listings[name] = None
        if is_empty:
            raise tarfile.ReadError("it is empty")
        return _contents(listings)
    except (*DAMAGE, OSError, ValueError, LookupError, TypeError, AttributeError) as error:  # bz2's is an OSError
        raise DeskboxError("invalid_request", f"That is not a whole image archive ({error}). {_KINDS}") from None


def _contents(listings: dict[str, Any]) -> Contents:
    if listings.keys() & {"bin", "usr"}:
        return Contents("root", [[]])
    if "manifest.json" in listings:
        return Contents(
            "docker", [list(image.get("RepoTags") or ()) for image in json.loads(listings["manifest.json"])]
        )
    if "oci-layout" in listings:
        descriptors = json.loads(listings["index.json"])["manifests"]
        return Contents("oci", [_oci_names(each.get("annotations") or {}) for each in descriptors], descriptors)
    return Contents("root", [[]])


def _oci_names(annotations: dict[str, str]) -> list[str]:
    """Often the reference is a bare tag, which names nothing."""
    name = annotations.get("io.containerd.image.name") or annotations.get("org.opencontainers.image.ref.name", "")
    return [name] if ":" in name or "/" in name else []


def names_to_give(contents: Contents, name: str | None) -> list[list[str]]:
    if name and len(contents.names) != 1:
        raise DeskboxError("invalid_request", f"The archive holds {len(contents.names)} images. Leave out the name.")
    if not (name or (contents.names and all(contents.names))):
        raise DeskboxError("invalid_request", "The archive does not name its image. Give it a name, such as mine:1.")
    return [[name]] if name else contents.names


def lies_on_host_image(config: dict[str, Any]) -> bool:
    labels = inner.get("Labels") if isinstance(inner := config.get("config"), dict) else None
    return isinstance(labels, dict) and labels.get(BASE_LABEL) == "host"


def write_image(archive: Path, layer: Path, config: dict[str, Any]) -> None:
    """An image of one layer, as `docker save` writes it."""
    with layer.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    layers = {"type": "layers", "diff_ids": [f"sha256:{digest}"]}
    about = json.dumps({"architecture": architecture, "os": "linux", "config": config, "rootfs": layers}).encode()
    name = f"{hashlib.sha256(about).hexdigest()}.json"
    manifest = json.dumps([{"Config": name, "RepoTags": [], "Layers": [f"{digest}.tar"]}]).encode()
    with tarfile.open(archive, "w") as tar:
        for path, content in (("manifest.json", manifest), (name, about)):
            member = tarfile.TarInfo(path)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        tar.add(layer, f"{digest}.tar")
