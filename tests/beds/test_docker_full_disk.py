"""Boxes on Docker while the disk of DESKBOX_HOME is full."""

import pytest

from ..support import runtimes
from ..support.beds import eventually
from ..support.server import Server, ok
from ..support.small_disk import SmallDisk, private_mounts

pytestmark = pytest.mark.xdist_group("docker")


def test_boxes_are_paused_and_the_owner_still_gets_in(request, tmp_path):
    env = runtimes.environment("docker", request)
    with private_mounts():
        disk = SmallDisk(tmp_path / "disk", 1000)
        server = Server(disk.path / "server", env=env)
        try:
            box = runtimes.load_images(server.start()).create()
            box.output("echo kept > file")
            snapshot = ok(box.post("/snapshots"))
            box.output("echo later > file")
            disk.fill()
            eventually(lambda: box.state == "paused")
            for route in ("/stop", "/start"):
                disk.fill()
                ok(box.post(route))
            assert box.download("file") == b"later\n"
            disk.fill()
            ok(box.post("/rollback", snapshot=snapshot["id"], keep=False))
            assert box.download("file") == b"kept\n"
            for route in (box.path, f"/v1/snapshots/{snapshot['id']}"):
                disk.fill()
                ok(server.owner.delete(route))
        finally:
            server.close()
