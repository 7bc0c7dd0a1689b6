"""A snapshot as a file, in the form that `docker save` writes."""

import json
import posixpath
import tarfile
from pathlib import Path
from typing import IO

from ...base.errors import DeskboxError
from ...images import archives
from ...images.config import ImageConfig
from ...transport import plain

_LARGEST_JSON = 4 << 20
_MOST_LAYERS = 120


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
            layers = [opened(path) for path in manifest["Layers"]]
            diff_ids = about["rootfs"]["diff_ids"]
            archives.write_layers(archive, layers, diff_ids, config, about["architecture"], tags=[name], dated=True)
    except (*archives.DAMAGE, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DeskboxError("invalid_request", f"The export is damaged ({plain(str(error))}). Make it again.") from None
