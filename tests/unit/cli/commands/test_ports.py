import pytest

from deskbox.base.errors import DeskboxError
from deskbox.cli.commands.ports import parse_mapping


def test_the_local_port_defaults_to_the_boxs():
    assert list(map(parse_mapping, ["80", "0:80", "vnc", "1:vnc"])) == [(80, 80), (0, 80), (5900, "vnc"), (1, "vnc")]


@pytest.mark.parametrize("text", ["0", "65536", "65536:80", ":80", "1:2:3", "http"])
def test_other_mappings_are_rejected(text):
    with pytest.raises(DeskboxError, match="is not"):
        parse_mapping(text)
