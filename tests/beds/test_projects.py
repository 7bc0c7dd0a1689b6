"""A project's box on each runtime that has images."""

import os

from ..support.cli import stdout_of
from ..support.server import Box, ok


def test_a_project_follows_its_image_as_an_ordinary_user_with_sudo(image_server, tmp_path):
    (folder := tmp_path / "app").mkdir()
    os.chown(folder, 1234, 1234)

    def open_with(**variables):
        opened = ok(image_server.owner.post("/v1/projects", json={"cwd": str(folder), "variables": variables}))
        return Box(image_server, opened["box"])

    first = open_with(DESKBOX_IMAGE="busybox:test")
    assert first.output("touch made ~/mine; [ $(id -u) != 0 ] && sudo id -u") == "0"
    (folder / "deskbox.toml").write_text('image = "debian:test"\nsetup = ["sudo touch /set-up"]')
    assert open_with().id == first.id
    stdout_of(image_server.cli("trust", cwd=folder))
    assert open_with().output("[ $(id -u) != 0 ] && touch made && ls /etc/debian_version /set-up").endswith("/set-up")
    assert (first.output("ls ~/mine").endswith("mine"), (folder / "made").stat().st_uid) == (True, 1234)
