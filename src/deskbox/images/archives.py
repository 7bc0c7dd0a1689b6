"""Image archives: detecting their kind, reading compressed tar streams, and writing the format of `docker save`."""

import bz2
import dataclasses
import datetime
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
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal, cast

from ..base.errors import DeskboxError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
"""The host's processor, as image configurations name it."""
READ_ERRORS = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, gzip.BadGzipFile)
"""What reading a damaged or truncated archive can raise."""

BASE_LABEL = "deskbox.base"
"""An image label, which is `host` on the export of a box that ran the host's own programs. They are not in it."""

_MAX_MANIFEST_BYTES = 4 << 20
_SUPPORTED_KINDS = "Give what `docker save` writes, an OCI archive, or a root file system as a tar archive."


@dataclasses.dataclass(frozen=True)
class ArchiveContents:
    kind: Literal["docker", "oci", "root"]
    names: list[list[str]]
    """The names of each image in the archive."""
    descriptors: list[Any] = dataclasses.field(default_factory=list)
    """For an OCI archive, the index's descriptor of each image."""


def open_tar(file: BinaryIO) -> tarfile.TarFile:
    """Opens a tar archive that may be compressed. Its members must be read in order."""
    return tarfile.open(fileobj=_decompressed(file), mode="r:")


def decompress(archive: Path, target: Path) -> None:
    """Creates `target` as an uncompressed copy of the archive, or as a symlink if it is not compressed."""
    with archive.open("rb") as file:
        if (stream := _decompressed(file)) is file:
            target.symlink_to(archive)
        else:
            with target.open("wb") as copy:
                shutil.copyfileobj(stream, copy, 1 << 20)


def _decompressed(file: BinaryIO) -> BinaryIO:
    magic = file.read(6)
    file.seek(0)
    openers: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"\x28\xb5\x2f\xfd": zstd, b"\xfd7zXZ\0": lzma, b"BZh": bz2}
    return next((opener.open(file) for signature, opener in openers.items() if magic.startswith(signature)), file)


def examine(archive: Path) -> ArchiveContents:
    """Reads an archive to find its kind and its images. Raises `invalid_request` if it is damaged."""
    top_files: dict[str, Any] = {}
    try:
        with archive.open("rb") as file, open_tar(file) as tar:
            is_empty = True
            for member in tar:
                is_empty, name = False, posixpath.normpath(member.name)
                if name in ("manifest.json", "index.json") and member.isreg() and member.size <= _MAX_MANIFEST_BYTES:
                    top_files[name] = cast(IO[bytes], tar.extractfile(member)).read()
                elif name in ("oci-layout", "bin", "usr"):
                    top_files[name] = None
        if is_empty:
            raise tarfile.ReadError("it is empty")
        return _contents(top_files)
    except (*READ_ERRORS, OSError, ValueError, LookupError, TypeError, AttributeError) as error:  # bz2's is an OSError
        message = f"That is not a complete image archive ({error}). {_SUPPORTED_KINDS}"
        raise DeskboxError("invalid_request", message) from None


def _contents(top_files: dict[str, Any]) -> ArchiveContents:
    if top_files.keys() & {"bin", "usr"}:
        return ArchiveContents("root", [[]])
    if "manifest.json" in top_files:
        images = json.loads(top_files["manifest.json"])
        return ArchiveContents("docker", [list(image.get("RepoTags") or ()) for image in images])
    if "oci-layout" in top_files:
        descriptors = json.loads(top_files["index.json"])["manifests"]
        return ArchiveContents("oci", [_oci_names(each.get("annotations") or {}) for each in descriptors], descriptors)
    return ArchiveContents("root", [[]])


def _oci_names(annotations: dict[str, str]) -> list[str]:
    """Returns the name in an OCI descriptor's annotations. Often they hold only a bare tag, which is no name."""
    name = annotations.get("io.containerd.image.name") or annotations.get("org.opencontainers.image.ref.name", "")
    return [name] if ":" in name or "/" in name else []


def import_names(contents: ArchiveContents, name: str | None) -> list[list[str]]:
    """Returns the names that each image gets on import: `name` if it is given, or else the archive's own."""
    if name and len(contents.names) != 1:
        raise DeskboxError("invalid_request", f"The archive holds {len(contents.names)} images. Leave out the name.")
    if not (name or (contents.names and all(contents.names))):
        raise DeskboxError("invalid_request", "The archive does not name its image. Give it a name, such as mine:1.")
    return [[name]] if name else contents.names


def is_based_on_host_image(config: dict[str, Any]) -> bool:
    labels = inner.get("Labels") if isinstance(inner := config.get("config"), dict) else None
    return isinstance(labels, dict) and labels.get(BASE_LABEL) == "host"


def write_image(
    archive: Path, layer: Path, config: dict[str, Any], architecture: str = ARCHITECTURE, **options: Any
) -> None:
    """Writes an image of one layer in the format of `docker save`. Options are as for `write_layers`."""
    with layer.open("rb") as file:
        diff_id = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        write_layers(archive, [file], [diff_id], config, architecture, **options)


def write_layers(
    archive: Path,
    layers: Sequence[IO[bytes]],
    diff_ids: Sequence[str],
    config: dict[str, Any],
    architecture: str,
    *,
    tags: Sequence[str] = (),
    dated: bool = False,
) -> None:
    """Writes an image in the format of `docker save`.

    A `dated` image has a creation time and a history, by which Podman tells which image is built on which. Any other
    gets the same id each time it is written.
    """
    rootfs = {"type": "layers", "diff_ids": diff_ids}
    image: dict[str, Any] = {"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs}
    if dated:
        now = datetime.datetime.now(datetime.UTC).isoformat()
        image |= {"created": now, "history": [{"created": now} for _ in diff_ids]}
    image_json = json.dumps(image).encode()
    image_file = f"{hashlib.sha256(image_json).hexdigest()}.json"
    layer_files = {f"{number}.tar": layer for number, layer in enumerate(layers)}
    manifest = json.dumps([{"Config": image_file, "RepoTags": tags, "Layers": list(layer_files)}]).encode()
    files = {"manifest.json": io.BytesIO(manifest), image_file: io.BytesIO(image_json), **layer_files}
    with tarfile.open(archive, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = content.seek(0, io.SEEK_END)
            content.seek(0)
            tar.addfile(member, content)
