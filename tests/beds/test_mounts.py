"""Changing the mounts of a box that exists, on each runtime that can."""

import pytest

from ..support.mounts import change, mount, targets
from ..support.server import ok, refused
from ..support.snapshots import roll_back, take


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/theirs").write_text("the machine's")
    return tmp_path / "folder"


def test_a_mount_covers_the_boxs_files_until_it_is_removed(image_server, folder):
    box = image_server.create()
    box.output("mkdir /data; echo mine > /data/mine; echo kept > /kept")
    snapshot = take(box)
    box.start("trap 'echo saved > /saved; exit' TERM; echo up; sleep 600 & wait")
    added = ok(mount(box, folder, "/data"))
    assert (added["restarted"], added["box"]["state"]) == (True, "running")
    assert "What the box had at /data is hidden" in added["notes"][0]
    assert box.output("ls /data; cat /kept /saved; touch /data/new").split() == ["theirs", "kept", "saved"]
    roll_back(box, snapshot)
    assert box.output("ls /data").split() == ["new", "theirs"]
    ok(change(box, remove=["/data"], add=[{"source": str(folder), "target": "/data", "read_only": True}]))
    assert not box.succeeds("touch /data/other")
    ok(change(box, remove=["/data"]))
    assert (box.output("cat /data/* /kept"), targets(box)) == ("mine\nkept", [])
    assert sorted(path.name for path in folder.iterdir()) == ["new", "theirs"]


def test_a_stopped_box_stays_stopped_and_the_workspace_follows_its_mount(image_server, folder):
    box = image_server.create()
    box.output("echo mine > note; echo > /file")
    ok(box.post("/stop"))
    assert "/file is a file" in refused(mount(box, folder, "/file/below"), 400, "invalid_request")
    added = ok(change(box, add=[{"source": str(folder), "target": "/project"}], workspace="/project"))
    assert (added["restarted"], box.state) == (False, "stopped")
    ok(box.post("/start"))
    assert box.output("pwd; ls") == "/project\ntheirs"
    assert ok(change(box, remove=["/project"]))["notes"] == ["Commands now start in /workspace."]
    assert (box.output("cat note"), (folder / "theirs").exists()) == ("mine", True)


def test_a_box_that_cannot_start_with_the_change_is_as_it_was(image_server, folder):
    box = image_server.create(mounts=[{"source": str(folder), "target": "/ro", "read_only": True}])
    box.output("echo kept > /kept")
    for state in ("running", "stopped"):
        assert not mount(box, folder, "/ro/no-such-folder").is_success
        assert (box.state, targets(box)) == (state, ["/ro"])
        ok(box.post("/start"))
        assert box.output("cat /kept; ls /ro") == "kept\ntheirs"
        ok(box.post("/stop"))
