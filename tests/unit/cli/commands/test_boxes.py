import pytest

from deskbox.base.errors import DeskboxError
from deskbox.cli.commands.boxes import parse_mount, parse_volume


def test_a_mount_is_absolute_and_its_target_defaults_to_its_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = str(tmp_path.resolve() / "a")
    assert parse_mount("a:ro") == {"source": source, "target": source, "read_only": True, "review": False}
    assert parse_mount("a:/b:review") == {"source": source, "target": "/b", "read_only": False, "review": True}


@pytest.mark.parametrize("text", ["cache", "cache:ro", ":/a", "a:/b:/c"])
def test_a_volume_needs_exactly_a_name_and_a_target(text):
    with pytest.raises(DeskboxError, match="NAME:TARGET"):
        parse_volume(text)
