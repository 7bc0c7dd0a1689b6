"""Versioned JSON files: what is stored, and how a missing, damaged or newer file is reported."""

import errno
import json
import stat

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.base.state_file import DamagedFileError, NewerFormatError, StateFile, disk_errors


@pytest.fixture
def file(tmp_path):
    return StateFile(tmp_path / "state.json", 2, advice="Delete it.")


def test_fields_are_stored_privately_beside_the_format(tmp_path):
    file = StateFile(tmp_path / "new/state.json", 2)
    file.save({"name": "é"})
    assert json.loads(file.path.read_text()) == {"format": 2, "name": "é"}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.path.parent, file.path)] == [0o700, 0o600]
    assert file.read() == {"name": "é"}


def test_a_missing_file_reads_as_none(file):
    assert file.read() is None
    file.path.touch()
    assert StateFile(file.path / "below.json", 1).read() is None


def test_an_older_format_is_read_and_a_newer_one_is_refused(file):
    file.path.write_text('{"a": 1, "format": 1}')
    assert file.read() == {"a": 1}
    file.path.write_text('{"a": 1, "format": 3}')
    with pytest.raises(NewerFormatError, match="newer Deskbox") as raised:
        file.read()
    assert raised.value.code == "invalid_settings"


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"7", b"{}", b'{"format": "1"}', b"\xff"])
def test_a_damaged_file_is_reported_with_the_next_step(file, content):
    file.path.write_bytes(content)
    with pytest.raises(DamagedFileError, match=r"state\.json is damaged\. Delete it\."):
        file.read()


def test_fields_that_the_parser_rejects_are_never_quoted(file):
    file.write({"port": "hunter2"})
    with pytest.raises(DamagedFileError) as raised:
        file.load(lambda fields: int(fields["port"]))
    assert "hunter2" not in str(raised.value)
    assert raised.value.__suppress_context__


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_has_its_own_error_code(number):
    with pytest.raises(DeskboxError) as raised, disk_errors():
        raise OSError(number, "full")
    assert raised.value.code == "disk_full"


def test_other_disk_errors_pass_through():
    with pytest.raises(PermissionError), disk_errors():
        raise OSError(errno.EACCES, "denied")
