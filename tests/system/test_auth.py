"""Access on servers with settings of their own, and across restarts."""

import re
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import trustme

from ..support.beds import eventually
from ..support.server import ok, refused, text_of


@pytest.mark.anyio
async def test_an_agents_box_loses_what_the_owner_later_closes(new_server):
    server = new_server("--allow=10.1.2.3").start()
    ok(server.agent.post("/v1/boxes", json={"name": "early", "network": "public", "allow": ["10.1.2.3"]}))
    for flags, network in (([], "public"), (["--network=none"], "none")):
        server.stop()
        server.flags = flags
        early = ok(server.start().agent.get("/v1/boxes/early"))
        assert (early["network"], early["allow"]) == (network, [])
    async with server.mcp() as client:
        assert "Only the owner" in text_of(
            await client.call_tool("ManageBox", {"action": "create", "network": "public"})
        )


def test_tokens_and_revocations_outlive_a_restart(new_server):
    server = new_server().start()
    kept, old = ok(server.owner.post("/v1/tokens", json={}))["token"], server.agent_token
    assert server.cli("token", "revoke", "agent").returncode == 0
    server.stop()
    server.start()
    assert [server.client(token).get("/v1/boxes").status_code for token in (kept, old, server.agent_token)] == [
        200,
        401,
        200,
    ]


def test_only_known_names_and_origins_are_served(new_server):
    server = new_server(
        "--allowed-host=box.test", "--allowed-host=*.lab.test", "--allowed-origin=https://app.test"
    ).start()
    for host in ("box.test", "BOX.test:8443", "a.lab.test", "localhost:1", "[::1]:80"):
        ok(server.agent.get("/v1/boxes", headers={"Host": host}))
    for host in ("other.test", "box.test.other.test", "xlab.test", ""):
        assert "DESKBOX_ALLOWED_HOSTS" in refused(server.agent.get("/mcp", headers={"Host": host}), 403, "forbidden")
    ok(server.agent.get("/v1/boxes", headers={"Origin": server.url}))
    allowed = server.agent.get("/v1/boxes", headers={"Origin": "https://app.test"})
    assert allowed.headers["access-control-allow-origin"] == "https://app.test"
    for origin in ("https://other.test", "null", "http://127.0.0.1:1"):
        assert "DESKBOX_ALLOWED_ORIGINS" in refused(
            server.agent.get("/v1/boxes", headers={"Origin": origin}), 403, "forbidden"
        )


def test_with_no_auth_a_caller_is_an_agent_and_a_web_page_is_still_refused(new_server):
    anyone = new_server("--no-auth").start().client(None)
    assert ok(anyone.get("/v1/status"))["services"]["mcp"]
    refused(anyone.post("/v1/boxes", json={"runtime": "host"}), 403, "forbidden")
    refused(anyone.post("/v1/boxes", headers={"Origin": "https://other.test"}), 403, "forbidden")
    refused(anyone.get("/v1/boxes", headers={"Host": "other.test"}), 403, "forbidden")
    refused(anyone.get("/v1/boxes", headers={"Sec-Fetch-Site": "cross-site"}), 403, "forbidden")


@pytest.mark.anyio
async def test_everything_moves_under_a_base_path(new_server):
    server = new_server(env={"BASE_PATH": "lab/"}).start()
    assert server.url.endswith("/lab")
    for transport in ("handshake", "sse", "stdio"):
        async with server.mcp(transport) as client:
            assert not (await client.call_tool("ExecCommand", {"command": "true"})).is_error
    origin = server.url.removesuffix("/lab")
    assert "BASE_PATH" in refused(server.agent.get(f"{origin}/v1/boxes"), 404, "not_found")
    ok(server.client(None).get(f"{origin}/healthz"))
    page = server.client(None).get("/v1/docs").text
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(links) == 4
    for link in set(links) - {"data:,"}:
        assert server.client(None).get(origin + link).status_code == 200


def test_tls_is_served_from_certificate_files_that_boxes_cannot_read(new_server):
    server, authority = new_server("--tls-cert=cert.pem", "--tls-key=key.pem"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(server.workspace / "cert.pem")
    certificate.private_key_pem.write_to_path(server.workspace / "key.pem")
    authority.configure_trust(trust := ssl.create_default_context())
    assert server.start().url.startswith("https://")
    ok(httpx2.get(f"{server.url}/healthz", verify=trust, trust_env=False))
    assert server.cli("exec", "default", "cat key.pem; head -c 10 cert.pem").stdout == "-----BEGIN"


@pytest.mark.parametrize("standing", [False, True])
def test_no_token_made_during_a_revoke_survives_it(new_server, standing):
    server = new_server().start()
    maker = {"id": "agent", "token": server.agent_token} if standing else ok(server.owner.post("/v1/tokens", json={}))
    client, made = server.client(maker["token"]), []

    def make_until_refused():
        while (response := client.post("/v1/tokens", json={"box": "default"})).is_success:
            made.append(response.json()["token"])

    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(make_until_refused)
        eventually(lambda: len(made) > 30)
        ok(server.owner.delete(f"/v1/tokens/{maker['id']}"))
    for _ in ("now", "after a restart"):
        assert {token["id"] for token in ok(server.owner.get("/v1/tokens"))["tokens"]} == {"owner", "agent"}
        server.stop()
        server.start()


def test_only_the_owner_lifts_the_owners_pause(new_server):
    server = new_server("--keep-boxes").start()
    box = server.create()
    token = ok(server.agent.post("/v1/tokens", json={"box": box.id}))["token"]
    for action in ("pause", "resume", "pause"):
        ok(server.client(token).post(f"{box.path}/{action}"))
    ok(box.post("/pause"))
    server.stop()
    server.start()
    for client in (server.agent, server.client(token)):
        ok(client.post(f"{box.path}/pause"))
        for action in ("resume", "start", "stop"):
            assert "owner" in refused(client.post(f"{box.path}/{action}"), 403, "forbidden")
        refused(client.delete(box.path), 403, "forbidden")
        refused(client.post(f"{box.path}/renew", json={"lifetime_seconds": 0.01}), 403, "forbidden")
    assert box.state == "paused"
    ok(box.post("/resume"))
    ok(server.agent.post(f"{box.path}/stop"))
