"""Behind a proxy: DESKBOX_PUBLIC_URL, DESKBOX_TRUSTED_PROXIES and BASE_PATH."""

import json
import socket
import subprocess

import httpx2
import pytest

from ..support.server import ok, refused
from ..support.traefik import NAME, Traefik, resolve_to_loopback

pytestmark = pytest.mark.anyio


@pytest.fixture
def traefik(tmp_path, monkeypatch):
    resolve_to_loopback(monkeypatch)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Traefik(tmp_path, listener)


def backend(server, **options):
    return {"servers": [{"url": server.facts["local_url"].removesuffix("/lab")}], **options}


@pytest.mark.parametrize("keeps_host", [True, False])
async def test_every_api_works_through_traefik_with_tls_and_a_prefix(new_server, traefik, keeps_host):
    env = {"DESKBOX_PUBLIC_URL": traefik.origin, "BASE_PATH": "/lab"}
    server = new_server("--trusted-proxy=127.0.0.1", env=env).start()
    assert server.url == f"{traefik.origin}/lab"
    with traefik.running(backend=backend(server, passHostHeader=keeps_host)):
        traefik.wait_for(server.url)
        await traefik.check_every_api(server.url, server.agent_token)
        with traefik.client(server.url, server.agent_token) as client:
            foreign = client.get("/v1/boxes", headers={"Origin": "https://other.test"})
        assert "DESKBOX_ALLOWED_ORIGINS" in refused(foreign, 403, "forbidden")


def test_no_auth_does_not_apply_through_an_untrusted_proxy(new_server, traefik):
    server = new_server("--no-auth").start()
    ok(server.client(None).get("/v1/boxes"))
    with traefik.running(backend=backend(server, passHostHeader=False)):
        traefik.wait_for(traefik.origin)
        with traefik.client(traefik.origin) as stranger, traefik.client(traefik.origin, server.agent_token) as agent:
            assert "through a proxy" in refused(stranger.get("/v1/boxes"), 403, "forbidden")
            ok(agent.get("/v1/boxes"))


def test_links_use_the_public_url_while_the_cli_stays_local(new_server):
    server = new_server(f"--public-url=https://{NAME}/lab/")
    argv = [*server.program, "serve", *server.flags]
    server.process = subprocess.Popen(argv, env=server.env, cwd=server.workspace, stdout=subprocess.PIPE, text=True)
    with server.process.stdout as banner:
        lines = [line.split() for line in iter(banner.readline, "  }\n") if line or pytest.fail("it ended")]
    assert ["MCP", f"https://{NAME}/lab/mcp"] in lines
    told = json.loads(server.cli("connect", "cursor", "--json").stdout)
    assert told["mcpServers"]["deskbox"]["url"] == f"https://{NAME}/lab/mcp"
    assert server.cli("exec", "default", "echo local").stdout == "local\n"
    local = next(line[1] for line in lines if line[:1] == ["Listening"])
    for headers, status in (({"Host": NAME}, 200), ({"Origin": f"https://{NAME}"}, 200), ({"Host": "other.test"}, 403)):
        assert httpx2.get(f"{local}/v1/docs", headers=headers, trust_env=False).status_code == status


@pytest.mark.parametrize(("trusted", "status"), [("127.0.0.0/8", 403), ("192.0.2.1", 200)])
def test_a_forwarded_host_is_checked_in_place_of_host_only_from_a_trusted_proxy(new_server, trusted, status):
    server = new_server(f"--trusted-proxy={trusted}").start()
    assert server.agent.get("/v1/boxes", headers={"X-Forwarded-Host": "other.test"}).status_code == status


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--public-url=https://box.test/lab", "--base-path=/other"], "Set only one"),
        (["--public-url=https://box.test/a%20b"], "a plain path"),
        (["--no-auth", "--public-url=https://box.test"], "unset DESKBOX_PUBLIC_URL"),
        (["--no-auth", "--trusted-proxy=127.0.0.1"], "unset DESKBOX_TRUSTED_PROXIES"),
    ],
)
def test_settings_that_cannot_work_together_stop_start_up(new_server, flags, advice):
    done = new_server().cli("serve", *flags)
    assert (done.returncode, advice in done.stderr) == (1, True), done.stderr


def test_a_quick_answer_through_a_proxy_is_not_a_stream(server):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    for more, kind in (({}, "text/event-stream"), ({"X-Forwarded-For": "203.0.113.9"}, "application/json")):
        headers = {"Accept": "application/json, text/event-stream", **more}
        assert server.agent.post("/mcp", json=body, headers=headers).headers["content-type"] == kind
