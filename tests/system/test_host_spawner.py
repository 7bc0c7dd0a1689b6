"""A server whose `host` boxes are run by a spawner. tests/beds/test_dockerfile.py has them as different users."""

import os
import signal

import pytest

from ..support.beds import eventually
from ..support.server import is_running, ok, refused
from ..support.spawner import running_spawner


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "spawner").mkdir()
    return tmp_path / "spawner"


@pytest.fixture
def server(new_server, folder):
    return new_server("--runtime=host", env={"DESKBOX_HOST_SPAWNER": str(folder / "spawner.sock")})


def test_a_box_has_its_files_with_the_spawner_and_survives_its_restart(server, folder):
    with running_spawner(folder):
        box = server.start().create()
        assert box.output("echo fig > kept; pwd").startswith(f"{folder}/boxes/")
        assert "can read its tokens" not in server.log
        error = refused(server.owner.post("/v1/boxes", json={"name": "accounts"}), 400, "unsupported")
        assert "compose.yaml" in error
    with running_spawner(folder):
        assert box.output("cat kept") == "fig"
        box.post("/shell/execute", cmd="kill -KILL $PPID")
        eventually(lambda: box.state == "stopped")
        ok(box.request("DELETE"))
        assert not list(folder.glob("boxes/*/workspace/kept"))
        server.stop()


def test_a_box_that_ended_with_the_spawner_can_be_stopped(server, folder):
    with running_spawner(folder):
        box = server.start().create()
        guest = int(box.output("echo $PPID"))
    os.kill(guest, signal.SIGKILL)
    eventually(lambda: not is_running(guest))
    ok(box.post("/stop"))


def test_a_symlink_in_place_of_a_guests_socket_is_not_followed(server, folder):
    server.flags = (*server.flags, "--keep-boxes")
    with running_spawner(folder):
        boxes = server.start().create(name="first"), server.create(name="second")
        first, second = (folder / f"{box.id}.sock" for box in boxes)
        server.stop()
        first.unlink()
        first.symlink_to(second)
        server.flags = server.flags[:-1]
        assert server.start().owner.post("/v1/boxes/first/shell/execute", json={"cmd": "touch ran"}).is_error
        assert not list(folder.glob("boxes/*/workspace/ran"))
        server.stop()
