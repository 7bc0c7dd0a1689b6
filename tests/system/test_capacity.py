"""Quotas, and the queue for capacity."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from ..support.beds import eventually
from ..support.server import ok, refused

pytestmark = pytest.mark.xdist_group("room")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as threads:
        yield threads


def agent_with(server, **quota):
    made = ok(server.owner.post("/v1/tokens", json={"quota": quota}))
    return made["id"], server.client(made["token"])


def make(client, wait=0, **spec):
    return client.post("/v1/boxes", json=spec, params={"wait": wait})


def waiting(client):
    return ok(client.get("/v1/tokens/self/quota"))["waiting"]


def queued(pool, client, **spec):
    before, answer = waiting(client), pool.submit(make, client, 60, **spec)
    eventually(lambda: waiting(client) > before)
    return answer


def test_a_quota_counts_the_boxes_of_one_token_however_they_are_made(server):
    token_id, agent = agent_with(server, boxes=2)
    first = ok(make(agent))["id"]
    ok(agent.post(f"/v1/boxes/{first}/stop"))
    assert "2 boxes" in refused(agent.post(f"/v1/boxes/{first}/fork", json={"count": 2}), 429, "quota_exceeded")
    assert ok(agent.get("/v1/tokens/self/quota"))["used"]["boxes"] == 1
    ok(make(agent))
    assert "Delete some" in refused(make(agent), 429, "quota_exceeded")
    ok(make(server.agent))

    refused(agent.put(f"/v1/tokens/{token_id}/quota", json={"boxes": 9}), 403, "forbidden")
    refused(agent.get("/v1/tokens/agent/quota"), 403, "forbidden")
    refused(server.owner.put("/v1/tokens/owner/quota", json={"boxes": 1}), 400, "invalid_request")
    refused(server.owner.put("/v1/tokens/nobody/quota", json={}), 404, "not_found")
    refused(server.owner.post("/v1/tokens", json={"box": first, "quota": {"boxes": 1}}), 400, "invalid_request")
    assert server.cli("token", "quota", token_id, "--boxes", 3).stdout.splitlines()[1].split() == ["boxes", "2", "3"]
    ok(make(agent))


def test_a_quota_adds_up_limits(server, cgroups):
    token = server.cli("token", "create", "--memory-mb", 300, "--cpus", 0.3).stdout.strip()
    agent = server.client(token)
    assert "limits.cpus" in refused(make(agent, limits={"memory_mb": 100}), 429, "quota_exceeded")
    hopeless = make(agent, wait=3600, limits={"memory_mb": 400, "cpus": 0.1})
    assert "Ask for less" in refused(hopeless, 429, "quota_exceeded")
    for _ in range(3):
        ok(make(agent, limits={"memory_mb": 64, "cpus": 0.1}))
    assert "0.3 CPUs" in refused(make(agent, limits={"memory_mb": 64, "cpus": 0.1}), 429, "quota_exceeded")
    assert ok(agent.get("/v1/tokens/self/quota"))["used"] == {"boxes": 3, "memory_mb": 192, "cpus": 0.3}


def test_creates_wait_their_turn_and_one_that_leaves_takes_no_place(server, pool):
    token_id, agent = agent_with(server, boxes=1)
    ok(make(agent, name="first"))
    refused(make(agent, wait=0.01), 429, "quota_exceeded")
    address, token = urlsplit(server.url), agent.headers["authorization"]
    with socket.create_connection((address.hostname, address.port)) as leaver:
        leaver.sendall(f"POST /v1/boxes?wait=60 HTTP/1.1\r\nHost: localhost\r\nAuthorization: {token}\r\n\r\n".encode())
        eventually(lambda: waiting(agent) == 1)
    eventually(lambda: waiting(agent) == 0)

    twin, second, third = (queued(pool, agent, name=name) for name in ("taken", "second", "third"))
    ok(make(server.agent, wait=60, name="taken"))  # another token is not held up
    ok(agent.delete("/v1/boxes/first"))
    refused(twin.result(), 409, "already_exists")
    assert (ok(second.result())["name"], waiting(agent)) == ("second", 1)
    ok(server.owner.put(f"/v1/tokens/{token_id}/quota", json={"boxes": 2}))
    assert ok(third.result())["name"] == "third"


def test_the_queue_for_the_server_ends_with_it_and_quotas_outlast_it(new_server, pool):
    server = new_server("--max-boxes", "2", "--quota-boxes", "1").start()
    token_id, agent = agent_with(server, boxes=5)
    ok(make(server.agent, name="usual"))
    refused(make(server.agent), 429, "quota_exceeded")
    ok(make(agent, name="first"))
    second, third = queued(pool, agent), queued(pool, agent)
    ok(agent.delete("/v1/boxes/first"))
    refused(make(server.owner), 429, "too_many_boxes")
    ok(second.result())
    server.stop()
    refused(third.result(), 503, "server_unavailable")

    server.start()
    after = json.loads(server.cli("token", "quota", token_id, "--json").stdout)
    assert (after["quota"], after["used"]["boxes"]) == ({"boxes": 5}, 1)
    assert json.loads(server.cli("token", "quota", token_id, "--default", "--json").stdout)["quota"] == {"boxes": 1}


def test_a_lease_ends_a_box_unless_it_is_renewed_dropped_or_in_a_persons_hands(server):
    def leased(seconds, client=server.agent):
        return ok(make(client, lease_seconds=seconds, retention_seconds=1e-9, shared=client is server.owner))["id"]

    def renewed(client, *boxes):
        return ok(client.post("/v1/leases", json={"boxes": boxes}))["boxes"]

    def outlasts_another():
        short = leased(3.1)
        eventually(lambda: renewed(server.agent, alive) and server.agent.get(f"/v1/boxes/{short}").status_code == 404)

    owners = leased(600, server.owner)
    assert (renewed(server.agent, owners, "gone"), renewed(server.owner, owners)) == ([], [owners])
    refused(server.agent.delete(f"/v1/boxes/{owners}/lease"), 403, "forbidden")
    (fork,) = ok(server.owner.post(f"/v1/boxes/{owners}/fork"))["boxes"]
    assert fork["lease_seconds"] is None

    kept = leased(3)
    assert ok(server.agent.delete(f"/v1/boxes/{kept}/lease"))["lease_seconds"] is None
    taken = leased(3)
    ok(server.owner.post(f"/v1/boxes/{taken}/control/take", json={}))
    alive = leased(3)
    outlasts_another()
    assert {kept, taken, alive} <= {box["id"] for box in ok(server.agent.get("/v1/boxes"))["boxes"]}


def test_a_lease_that_is_shorter_than_a_deletion_runs_out_once(server):
    box = ok(make(server.agent, lease_seconds=1e-9, retention_seconds=1e-9))
    eventually(lambda: server.agent.get(f"/v1/boxes/{box['id']}").status_code == 404)
    assert server.log.count(f"{box['name']!r} is deleted") == 1
