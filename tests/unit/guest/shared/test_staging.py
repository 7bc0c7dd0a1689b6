"""Replacing files where the file system lacks O_TMPFILE, and at the moment that another program saves one."""

import errno
import os

import pytest

from deskbox.guest.shared.atomic_write import AtomicWrite
from deskbox.guest.shared.other_writers import ContendedError, replace_if


@pytest.mark.parametrize("links", [0, 1, 2])
def test_without_o_tmpfile_content_still_has_no_name_until_it_is_whole(tmp_path, monkeypatch, links):
    def open_as_on_nfs(path, flags, *args, real=os.open, **options):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "")
        return real(path, flags, *args, **options)

    monkeypatch.setattr(os, "open", open_as_on_nfs)
    file = tmp_path / "file"
    if links:
        file.write_text("the old content")
    if links > 1:
        os.link(file, tmp_path / "twin")
    before = set(os.listdir(tmp_path))
    with AtomicWrite(str(file)) as staged:
        os.write(staged.fd, b"new")
        assert set(os.listdir(tmp_path)) == before
        staged.commit(0o640)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys({"file", *before}, "new")
    assert file.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("saves", [1, 2])
def test_saves_that_land_during_an_exchange_are_put_back(tmp_path, saves):
    file, new, draft = (tmp_path / name for name in ("file", "new", "draft"))
    file.write_text("old")
    new.write_text("ours")
    old, pending = file.stat(), list(range(saves, 0, -1))

    def save_after_checking(info):
        if pending:
            draft.write_text(f"save {pending.pop()}")
            draft.rename(file)
        return os.path.samestat(info, old)

    with pytest.raises(ContendedError):
        replace_if(save_after_checking, str(new), str(file))
    assert file.read_text() == f"save {saves}"
