"""The mounts that the owner adds to the default box, whose spec otherwise follows the server's settings."""

from ..support.mounts import mount, targets
from ..support.server import ok


def test_the_default_box_keeps_an_added_mount_until_it_is_deleted(new_server, tmp_path):
    for name in ("extra", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).touch()
    server = new_server().start()
    assert "Every agent token" in ok(mount(server.default, tmp_path / "extra", "/extra"))["notes"][0]
    server.stop()
    server.flags = ["--root", str(tmp_path / "other")]
    assert server.start().default.output("ls; ls /extra") == "other\nextra"
    assert targets(server.default) == [str(tmp_path / "other"), "/extra"]
    ok(server.agent.delete("/v1/boxes/default"))
    assert targets(server.default) == [str(tmp_path / "other")]
