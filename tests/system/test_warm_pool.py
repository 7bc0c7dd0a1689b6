"""The warm pool of boxes that are started in advance."""

import re
import signal

import psutil
import pytest

from ..support import oci, runtimes
from ..support.beds import eventually
from ..support.server import Server, is_running, ok

pytestmark = pytest.mark.xdist_group("spares")


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("spares"), "--spare-boxes=2", "--keep-boxes").start()
    yield server
    server.close()
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def server(own_server):
    yield own_server
    runtimes.delete_boxes(own_server)


def warm_boxes(server):
    """Returns the directories of the warm boxes."""
    listed = {box["id"] for box in ok(server.owner.get("/v1/boxes"))["boxes"]}
    return {path.name for path in (server.home / "boxes").iterdir()} - listed


def wait_for_pool(server, **spec):
    before = warm_boxes(server)
    for _ in range(2):
        ok(server.create(**spec).request("DELETE"))

    def are_ready():
        found = warm_boxes(server)
        is_full = re.search(r"^deskbox_spare_boxes 2", server.owner.get("/metrics").text, re.MULTILINE)
        return found if is_full and len(found) == 2 and not found & before and found == warm_boxes(server) else None

    return eventually(are_ready)


def test_a_warm_box_is_used_once_and_matches_the_request(server):
    ok(server.owner.put("/v1/templates/web", json={"start": ["echo $KIND >> /tmp/started"]}))
    kind = {"template": "web", "env": {"KIND": "fig"}}
    ready = wait_for_pool(server, **kind)
    box = server.create(**kind, labels={"run": "7"}, lifetime_seconds=9000)
    assert box.id in ready
    assert (box.info["labels"], round(box.info["expires_at"] - box.info["created_at"])) == ({"run": "7"}, 9000)
    assert box.output("until test -s /tmp/started; do :; done; cat /tmp/started; hostname") == f"fig\n{box.id}"
    events = [each for each in ok(box.get("/timeline"))["events"] if each["kind"] == "box"]
    assert sorted(each["facts"]["action"] for each in events) == ["create", "start"]
    ok(box.request("DELETE"))
    following = server.create(**kind)
    assert (following.id in ready - {box.id}, following.info["expires_at"]) == (True, None)


def test_time_in_the_warm_pool_does_not_count_as_idle(server):
    ready, clock = wait_for_pool(server), server.create(name="clock", idle_timeout_seconds=3)
    eventually(lambda: clock.state == "stopped")
    box = server.create(idle_timeout_seconds=3)
    assert (box.id in ready, box.output("echo awake"), box.state) == (True, "awake", "running")


def test_a_different_spec_or_creator_gets_no_warm_box(server):
    ready = wait_for_pool(server)
    others = ({"network": "none"}, {"env": {"A": "b"}}, {"name": "named"}, {"limits": {"processes": 99}})
    made = [server.create(**spec).id for spec in others] + [ok(server.agent.post("/v1/boxes", json={}))["id"]]
    assert ready.isdisjoint(made)
    assert server.create().id in ready


def test_a_dead_or_stale_warm_box_is_not_handed_out_as_it_is(server, tmp_path):
    def load(edition):
        archive = oci.archive(tmp_path / edition, oci.layer(("edition", edition.encode())), name="app:1")
        ok(server.owner.post("/v1/images/import", params={"name": "app:1"}, content=archive.read_bytes()))

    load("first")
    ready = wait_for_pool(server, image="app:1")
    load("second")
    box = server.create(image="app:1")
    assert (box.id in ready, box.output("cat /edition")) == (True, "second")

    secret = {"value": "ripe-plum", "hosts": ["git.test"], "env": ["KEY"], "boxes": ["*"]}
    ready = wait_for_pool(server, env={"FOR": "a secret"})
    ok(server.owner.put("/v1/secrets/key", json=secret))
    assert server.create(env={"FOR": "a secret"}).output("echo $KEY") not in ("", "ripe-plum")
    ok(server.owner.delete("/v1/secrets/key"))

    for box_id in wait_for_pool(server, env={"FOR": "killing"}):
        (guest,) = psutil.Process(server.outer_pid(box_id)).children()
        guest.kill()
    eventually(lambda: "deskbox_spare_boxes 0" in server.owner.get("/metrics").text)
    assert server.create(env={"FOR": "killing"}).output("echo alive") == "alive"


def test_warm_boxes_do_not_pin_an_image_or_outlive_their_server(server):
    wait_for_pool(runtimes.load_images(server), image="busybox:test")
    ok(server.owner.delete("/v1/images", params={"name": "busybox:test"}))
    assert warm_boxes(server) == set()

    for ending in (signal.SIGKILL, signal.SIGTERM):
        pids = [server.outer_pid(box_id) for box_id in wait_for_pool(server)]
        server.stop(ending)
        assert all(map(is_running, pids)) == (ending == signal.SIGKILL)
        server.start()
        assert (warm_boxes(server), any(map(is_running, pids))) == (set(), False)
        assert [box["name"] for box in ok(server.owner.get("/v1/boxes"))["boxes"]] == ["default"]
