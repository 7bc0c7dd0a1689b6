"""A snapshot as a file, in the form that `docker save` writes."""

import datetime
import hashlib
import io
import json
import posixpath
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from ...base.errors import DeskboxError
from ...images import archives
from ...transport import plain
from ..image_config import ImageConfig

_LARGEST_JSON = 4 << 20
_MOST_LAYERS = 120


def write(archive: Path, root: Path, config: Any, architecture: str) -> None:
    with root.open("rb") as layer:
        digest = f"sha256:{hashlib.file_digest(layer, 'sha256').hexdigest()}"
        _write(archive, _about(ImageConfig.parse(config).as_oci(), architecture, [digest]), [layer], [])


def rename(given: Path, plain_copy: Path, archive: Path, name: str) -> None:
    """Makes it an image that the engine cannot have yet, whose only tag is `name`: the user may have the same."""
    if (contents := archives.examine(given)).kind != "docker" or len(contents.names) != 1:
        raise DeskboxError("invalid_request", "That is not the export of a snapshot. Import it as an image.")
    archives.decompress(given, plain_copy)
    try:
        with tarfile.open(plain_copy, "r:") as tar:
            members = {posixpath.normpath(member.name): member for member in tar}

            def opened(path: str) -> IO[bytes]:
                if file := tar.extractfile(members[posixpath.normpath(path)]):
                    return file
                raise ValueError(f"{path} is not a file")

            (manifest,) = json.loads(opened("manifest.json").read(_LARGEST_JSON))
            about = json.loads(opened(manifest["Config"]).read(_LARGEST_JSON))
            if archives.lies_on_host_image(about):
                message = "That snapshot is of the image `host`, whose programs it lacks. Import it on namespaces."
                raise DeskboxError("unsupported", message)
            if not 0 < len(manifest["Layers"]) <= _MOST_LAYERS:
                raise ValueError(f"it must have 1 to {_MOST_LAYERS} layers")
            config = ImageConfig.parse(about.get("config")).as_oci() | {"Labels": {"deskbox.imported": name}}
            about = _about(config, about["architecture"], about["rootfs"]["diff_ids"])
            _write(archive, about, [opened(path) for path in manifest["Layers"]], [name])
    except (*archives.DAMAGE, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DeskboxError("invalid_request", f"The export is damaged ({plain(str(error))}). Make it again.") from None


def _about(config: dict[str, Any], architecture: str, digests: Sequence[str]) -> dict[str, Any]:
    now = datetime.datetime.now(datetime.UTC).isoformat()
    # Podman tells by the history which image lies on which.
    layers = {"rootfs": {"type": "layers", "diff_ids": digests}, "history": [{"created": now} for _ in digests]}
    return {"architecture": architecture, "os": "linux", "created": now, "config": config, **layers}


def _write(archive: Path, about: dict[str, Any], layers: Sequence[IO[bytes]], names: Sequence[str]) -> None:
    config = json.dumps(about).encode()
    files = {f"{number}.tar": layer for number, layer in enumerate(layers)}
    manifest = {"Config": f"{hashlib.sha256(config).hexdigest()}.json", "RepoTags": names, "Layers": list(files)}
    listings = {
        "manifest.json": io.BytesIO(json.dumps([manifest]).encode()),
        str(manifest["Config"]): io.BytesIO(config),
    }
    with tarfile.open(archive, "w") as tar:
        for path, content in (*listings.items(), *files.items()):
            member = tarfile.TarInfo(path)
            member.size = content.seek(0, io.SEEK_END)
            content.seek(0)
            tar.addfile(member, content)
