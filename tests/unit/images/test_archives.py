"""Writing the format of `docker save`, and recognising it."""

import hashlib
import json
import tarfile

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.images import archives


@pytest.fixture
def write(tmp_path):
    def write(**options):
        (tmp_path / "layer").write_bytes(b"files")
        archives.write_image(tmp_path / "image.tar", tmp_path / "layer", {"User": "me"}, **options)
        return tmp_path / "image.tar"

    return write


def config_and_layers(archive):
    with tarfile.open(archive) as tar:
        (manifest,) = json.load(tar.extractfile("manifest.json"))
        config = json.load(tar.extractfile(manifest["Config"]))
        return config, [tar.extractfile(name).read() for name in manifest["Layers"]]


def test_an_image_names_its_layer_by_digest(write):
    config, layers = config_and_layers(write())
    assert layers == [b"files"]
    assert config["rootfs"]["diff_ids"] == [f"sha256:{hashlib.sha256(b'files').hexdigest()}"]
    assert config["config"] == {"User": "me"}


def test_only_a_dated_image_has_a_history(write):
    assert write().read_bytes() == write().read_bytes()
    assert len(config_and_layers(write(dated=True))[0]["history"]) == 1


def test_an_untagged_image_needs_a_name_to_be_imported(write):
    contents = archives.examine(write())
    assert contents.kind == "docker"
    assert archives.import_names(contents, "mine:1") == [["mine:1"]]
    with pytest.raises(DeskboxError, match="does not name its image"):
        archives.import_names(contents, None)
