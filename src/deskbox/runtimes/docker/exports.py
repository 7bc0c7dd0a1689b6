"""Preparing the export of a snapshot to be loaded into the engine."""

import json
import posixpath
import tarfile
from pathlib import Path
from typing import IO

from ...base.errors import DeskboxError
from ...images import archives
from ...images.config import ImageConfig
from ...transport import sanitize

_MAX_JSON_BYTES = 4 << 20
_MAX_LAYERS = 120


def rename(export: Path, uncompressed: Path, archive: Path, name: str) -> None:
    """Rewrites an export as a new image tagged only `name`, so that the user's original is never touched."""
    if (contents := archives.examine(export)).kind != "docker" or len(contents.names) != 1:
        raise DeskboxError("invalid_request", "That is not the export of a snapshot. Import it as an image.")
    archives.decompress(export, uncompressed)
    try:
        with tarfile.open(uncompressed, "r:") as tar:
            members = {posixpath.normpath(member.name): member for member in tar}

            def open_member(path: str) -> IO[bytes]:
                if file := tar.extractfile(members[posixpath.normpath(path)]):
                    return file
                raise ValueError(f"{path} is not a file")

            (manifest,) = json.loads(open_member("manifest.json").read(_MAX_JSON_BYTES))
            image = json.loads(open_member(manifest["Config"]).read(_MAX_JSON_BYTES))
            if archives.is_based_on_host_image(image):
                message = "That snapshot is of the image `host`, whose programs it lacks. Import it on namespaces."
                raise DeskboxError("unsupported", message)
            if not 0 < len(manifest["Layers"]) <= _MAX_LAYERS:
                raise ValueError(f"it must have 1 to {_MAX_LAYERS} layers")
            config = ImageConfig.parse(image.get("config")).as_oci() | {"Labels": {"deskbox.imported": name}}
            layers = [open_member(path) for path in manifest["Layers"]]
            diff_ids = image["rootfs"]["diff_ids"]
            archives.write_layers(archive, layers, diff_ids, config, image["architecture"], tags=[name], dated=True)
    except (*archives.READ_ERRORS, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DeskboxError(
            "invalid_request", f"The export is damaged ({sanitize(str(error))}). Make it again."
        ) from None
