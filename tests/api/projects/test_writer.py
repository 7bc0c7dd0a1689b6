"""Writing changes to a folder in which other programs work."""

import os
import stat

import pytest

from deskbox.projects.files import commit, writer
from deskbox.projects.files.folder import Folder, stamp_of
from deskbox.projects.files.writer import Content, Edit


@pytest.fixture
def top(tmp_path):
    (tmp_path / "top").mkdir()
    return tmp_path / "top"


def text(data, mode=0o644, **more):
    return Content(stat.S_IFREG | mode, lambda fd: os.write(fd, data.encode()), **more)


def write(top, changes, **expected):
    with Folder(top) as folder:
        edits = [Edit(path, expected.get(path, stamp_of(folder.stat(path))), new) for path, new in changes.items()]
        return writer.write(folder, edits, top.parent / "journal")


def test_each_kind_replaces_each_other_and_parents_are_created(top):
    (top / "folder/inner").mkdir(parents=True)
    for name in ("file", "gone", "folder/inner/x"):
        (top / name).write_text(name)
    changes = {"file": Content(stat.S_IFDIR | 0o750), "file/in": text("in", 0o6755), "a/b/c": text("c"), "gone": None}
    written = write(
        top, changes | {"folder": Content(stat.S_IFLNK, link="a"), "folder/inner": None, "folder/inner/x": None}
    )
    assert written.refused == {}
    assert sorted(os.listdir(top)) == ["a", "file", "folder"]
    assert [(top / name).stat().st_mode & 0o7777 for name in ("file", "file/in")] == [0o750, 0o755]
    assert (top / "folder/b/c").read_text() == "c"
    assert written.stamps["a/b/c"] == stamp_of((top / "a/b/c").stat())


def test_what_another_program_changed_or_holds_or_put_in_the_way_is_refused(top):
    for name in ("changed", "open"):
        (top / name).write_text("old")
    (top / "away").symlink_to(top.parent)
    before = stamp_of((top / "changed").stat())
    (top / "changed").write_text("the person's")
    with (top / "open").open("a"):
        changes = {name: text("new") for name in ("changed", "open", "away/x")}
        written = write(top, changes | {"pipe": Content(stat.S_IFIFO)}, changed=before)
    assert written.refused == {
        "changed": "changed_on_host",
        "open": "open_on_host",
        "away/x": "blocked",
        "pipe": "unsupported",
    }
    assert os.listdir(top.parent) == ["top"]


def test_attributes_and_hard_links_are_kept_and_made(top):
    for name in ("plain", "linked"):
        (top / name).write_text("the old content")
        for attribute in ("user.kept", "user.dropped"):
            os.setxattr(top / name, attribute, b"1")
    os.link(top / "linked", top.parent / "outside")
    attributes = {"user.dropped": None, "user.new": b"2"}
    changes = {name: text("one", attributes=attributes, hard_link_key=1) for name in ("plain", "twin")}
    changes |= {name: text("two", attributes=attributes, hard_link_key=2) for name in ("another", "linked")}
    assert write(top, changes).refused == {}
    for first, *others in (("plain", "twin"), ("linked", "another", "../outside")):
        assert sorted(os.listxattr(top / first)) == ["user.kept", "user.new"]
        assert all((top / first).samefile(top / other) for other in others)
    assert ((top / "twin").read_text(), (top.parent / "outside").read_text()) == ("one", "two")


@pytest.mark.parametrize(("left", "outcome"), [("ne", "new"), ("the person's", "the person's")])
def test_an_interrupted_write_in_place_is_finished_unless_the_person_wrote_since(top, monkeypatch, left, outcome):
    (top / "file").write_text("old")
    os.link(top / "file", top / "other")
    monkeypatch.setattr(commit, "copy_content", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write(top, {"file": text("new"), "second": text("second")})
    monkeypatch.undo()
    (top / "file").write_text(left)
    with Folder(top) as folder:
        writer.finish(folder, top.parent / "journal")
    assert {path.name: path.read_text() for path in top.iterdir()} == {
        "file": outcome,
        "other": outcome,
        "second": "second",
    }
