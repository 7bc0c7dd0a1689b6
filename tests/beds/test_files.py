"""Files that a box shares with the machine, on each runtime that has images."""

import os

from ..support.server import ok, refused


def test_a_single_file_is_mounted_only_read_only_and_is_never_read_stale(image_server, tmp_path):
    (file := tmp_path / "settings").write_text("old")
    mount = {"source": str(file), "target": "/settings"}
    response = image_server.owner.post("/v1/boxes", json={"mounts": [mount]})
    assert "Mount its folder" in refused(response, 400, "invalid_request")
    mounts = [mount | {"read_only": True}]
    plain, restarting = (image_server.create(mounts=mounts, start_on_use=choice) for choice in (False, True))
    assert restarting.output("cat /settings") == "old"
    (tmp_path / "draft").write_text("new")
    (tmp_path / "draft").rename(file)
    assert restarting.output("cat /settings") == "new"
    assert "start it again" in refused(plain.get("/files/read", path="/settings"), 409, "mount_replaced")


def test_an_edit_sees_the_machines_writers_whoever_owns_the_file(image_server, tmp_path):
    (file := tmp_path / "log").write_bytes("表 old\n".encode("shift_jis"))
    if os.geteuid() == 0:
        for path in (tmp_path, file):
            os.chown(path, 1000, 1000)
    box = image_server.create(mounts=[{"source": str(tmp_path), "target": "/w"}])
    edit = {"path": "/w/log", "old_text": "old", "new_text": "新", "encoding": "shift_jis"}
    with file.open("a"):
        assert "open for writing" in refused(box.post("/files/edit", **edit), 409, "file_changed")
    ok(box.post("/files/edit", **edit))
    assert (file.read_text("shift_jis"), file.stat().st_uid) == ("表 新\n", tmp_path.stat().st_uid)
    assert os.listdir(tmp_path) == ["log"]
