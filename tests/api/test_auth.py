"""Tokens, and what owners and agents are allowed to do."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support.beds import eventually
from ..support.server import ok, refused


def token_for(server, maker=None, **body):
    made = ok((maker or server.owner).post("/v1/tokens", json=body))
    return made["id"], server.client(made["token"])


def test_missing_and_wrong_tokens_get_butterboxs_distinct_errors(server):
    for token, words in ((None, "missing bearer token"), ("wrong", "invalid bearer token")):
        for method, path in (("POST", "/mcp"), ("POST", "/v1/docs"), ("GET", "/healthz/../v1/boxes")):
            response = server.client(token).request(method, path)
            assert (response.status_code, response.text.strip()) == (401, words), path
            assert response.headers["www-authenticate"].startswith("Bearer ")


def test_stored_tokens_are_private_and_extra_ones_are_not_stored(server):
    secret = ok(server.owner.post("/v1/tokens", json={}))["token"]
    assert {(server.home / name).stat().st_mode & 0o777 for name in ("owner.token", "agent.token")} == {0o600}
    assert server.home.stat().st_mode & 0o777 == 0o700
    assert not any(secret.encode() in path.read_bytes() for path in server.home.glob("state.db*"))


@pytest.mark.parametrize(
    "spec",
    [
        {"mounts": [{"source": "/etc", "read_only": True}]},
        {"runtime": "host"},
        {"allow": ["10.0.0.0/8"]},
        {"host_ports": [22]},
        {"limits": {"memory_mb": 1 << 29}},
        {"limits": {"memory_mb": 0}},
        {"limits": {"processes": 100_000}},
        {"limits": {"disk_mb": 0}},
    ],
)
def test_an_agent_cannot_loosen_a_box(server, spec):
    assert "Only the owner" in refused(server.agent.post("/v1/boxes", json=spec), 403, "forbidden")


def test_an_agent_can_tighten_a_box(server):
    made = ok(server.agent.post("/v1/boxes", json={"network": "none", "limits": {"processes": 50}}))
    assert (made["network"], made["limits"]["processes"], made["made_by"]) == ("none", 50, "agent")


def test_an_agent_cannot_manage_tokens_the_server_or_the_owners_deadlines(server):
    box = server.create(lifetime_seconds=600)
    for response in (
        server.agent.get("/v1/tokens"),
        server.agent.post("/v1/tokens", json={"role": "owner"}),
        server.agent.post("/v1/tokens", json={}),
        server.agent.delete("/v1/tokens/owner"),
        server.agent.post("/v1/server/shutdown"),
        server.agent.post(f"{box.path}/renew", json={"lifetime_seconds": 6000}),
    ):
        refused(response, 403, "forbidden")


def test_a_box_token_reaches_its_own_box_and_nothing_else(server, box):
    other = server.create()
    _, client = token_for(server, box=box.name)
    assert ok(client.post("/v1/shell/execute", json={"cmd": "hostname"}))["stdout"] == f"{box.name}\n"
    assert [info["id"] for info in ok(client.get("/v1/boxes"))["boxes"]] == [box.id]
    refused(client.post(f"{other.path}/shell/execute", json={"cmd": "true"}), 403, "forbidden")
    for response in (
        client.post("/v1/boxes"),
        client.delete(box.path),
        client.post("/v1/tokens", json={"box": box.id}),
    ):
        refused(response, 403, "forbidden")
    ok(box.request("DELETE"))
    assert client.get("/v1/boxes").status_code == 401


def test_revoking_a_token_ends_its_open_calls_and_the_tokens_it_made(server, box):
    token_id, client = token_for(server)
    _, offspring = token_for(server, client, box=box.id)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.post, f"{box.path}/shell/execute", json={"cmd": "sleep 600", "timeout": None})
        (process,) = eventually(box.processes)
        ok(server.owner.delete(f"/v1/tokens/{token_id}"))
        assert call.result().status_code == 401
    assert box.finish(process)["process"]["cancelled"]
    assert {client.get("/v1/boxes").status_code, offspring.get("/v1/boxes").status_code} == {401}


def test_a_box_token_cannot_delete_its_box_by_renewing_it(server):
    path = f"/v1/boxes/{ok(server.agent.post('/v1/boxes', json={'name': 'brief', 'lifetime_seconds': 600}))['id']}"
    confined = server.client(ok(server.agent.post("/v1/tokens", json={"box": "brief"}))["token"])
    assert "shorten" in refused(confined.post(f"{path}/renew", json={"lifetime_seconds": 0.01}), 403, "forbidden")
    ok(confined.post(f"{path}/renew", json={"lifetime_seconds": 900}))
