"""Our SDK and E2B's, with pods for boxes."""

import contextlib

import e2b
import pytest

import deskbox

from ..support.e2b import point_at
from ..support.engines import KIT_IMAGE
from ..support.kubernetes.gateway import OPEN_NETWORK_SETTINGS
from ..support.server import Server

pytestmark = pytest.mark.xdist_group("kubernetes")


@pytest.fixture(scope="module")
def server(cluster, tmp_path_factory):
    cluster.load_images(KIT_IMAGE, "debian:test")
    with cluster.namespace() as namespace:
        env = OPEN_NETWORK_SETTINGS | namespace.env | {"DESKBOX_IMAGE": "debian:test"}
        with contextlib.closing(Server(tmp_path_factory.mktemp("sdks"), env=env).start()) as server:
            yield server


def test_our_sdk_runs_commands_and_keeps_files_across_a_stop(server):
    with contextlib.closing(deskbox.Client(server.url, server.agent_token)) as client, client.boxes.create() as box:
        assert box.inspect().runtime == "kubernetes"
        box.files.write("note", "fig")
        box.stop()
        box.start()
        result = box.run("cat note; exit 3")
        assert (result.stdout, result.exit_code) == ("fig", 3)


def test_e2bs_sdk_runs_commands_and_keeps_files_across_a_pause(server, monkeypatch):
    point_at(monkeypatch, server)
    sandbox = e2b.Sandbox.create()
    sandbox.files.write("note", "fig")
    assert sandbox.commands.run("whoami; pwd; cat note").stdout == "user\n/home/user\nfig"
    sandbox.pause()
    assert e2b.Sandbox.connect(sandbox.sandbox_id).files.read("note") == "fig"
    assert sandbox.kill()
