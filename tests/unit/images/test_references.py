"""Parsing image references and image configurations."""

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.images.config import ImageConfig
from deskbox.images.names import HUB, Name

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("python", (HUB, "library/python", "latest", None)),
        ("team/tool:1.2", (HUB, "team/tool", "1.2", None)),
        ("Example.COM:5000/a/b:v1", ("example.com:5000", "a/b", "v1", None)),
        (f"localhost/tool:1@{DIGEST}", ("localhost", "tool", None, DIGEST)),
    ],
)
def test_a_reference_is_split_into_its_parts(text, parts):
    assert Name.parse(text) == Name(*parts)


@pytest.mark.parametrize("text", ["", "host", "Python", "a:", "a//b", "a@sha256:12", "0123456789ab", "x" * 401])
def test_a_malformed_reference_is_refused(text):
    with pytest.raises(DeskboxError, match="not an image's name"):
        Name.parse(text)


@pytest.mark.parametrize(
    ("registry", "expected"),
    [("localhost:5000", True), ("127.0.0.2", True), ("[::1]:5000", True), ("localhost.example.com", False)],
)
def test_a_registry_on_loopback_is_recognised(registry, expected):
    assert Name.parse(f"{registry}/tool").is_on_loopback is expected


def test_malformed_values_of_a_configuration_are_left_out():
    config = ImageConfig.parse({"Env": ["A=1=2", "B", "=3", 4, "C=\0"], "User": 5, "WorkingDir": "a/../../b/"})
    assert config == ImageConfig(env={"A": "1=2"}, workdir="/b")
    assert ImageConfig.parse(config.as_oci()) == config


def test_the_default_locale_yields_to_the_images_own():
    assert set(ImageConfig().variables) == {"PATH", "LC_CTYPE"}
    assert ImageConfig(env={"LANG": "C", "PATH": "/bin"}).variables == {"LANG": "C", "PATH": "/bin"}
