"""Fills a pod's kit. It runs in the kit's image, as `__main__` of an archive that has the guest's source too."""

import importlib
import shutil
import sys
import zipfile
from pathlib import Path

PREBUILT_KIT = Path("/opt/deskbox-kit")
STAMP = "stamp"


def main() -> None:
    kit, builder = Path(sys.argv[1]), importlib.import_module("build")
    with zipfile.ZipFile(sys.argv[0]) as source:
        if (PREBUILT_KIT / STAMP).exists() and (PREBUILT_KIT / STAMP).read_bytes() == source.read(STAMP):
            for entry in PREBUILT_KIT.iterdir():  # the kit's own folder is not ours to change
                (shutil.copytree if entry.is_dir() else shutil.copy)(entry, kit / entry.name)
            return
        builder.require_suitable_interpreter()
        source.extractall(kit / "source")
    try:
        builder.build(kit, kit / "source", builder.POD_MODULES)
    except builder.BuildError as error:
        sys.exit(str(error))
    shutil.rmtree(kit / "source")


if __name__ == "__main__":
    main()
