"""OAuth under a base path, behind a public URL and across restarts."""

import contextlib
import sqlite3
import time

import httpx2
import mcp
import pytest
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from ..support.beds import DEADLINE
from ..support.oauth import OAuthClient, end_grace, error_of, sdk_auth
from ..support.server import Server, ok, refused, text_of


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("prefixed"), env={"BASE_PATH": "/lab"}).start()
    yield server
    server.close()
    assert "Traceback" not in server.log, server.log


@contextlib.asynccontextmanager
async def connected(auth):
    async with httpx2.AsyncClient(auth=auth, timeout=DEADLINE, trust_env=False) as http:
        url = auth.server_url
        way = sse_client(url, auth=auth) if url.endswith("/sse") else streamable_http_client(url, http_client=http)
        async with mcp.Client(way, mode="legacy") as client:
            yield client


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("which", "path", "root_is_ours"),
    [
        ("server", "/mcp", True),
        ("server", "/sse", True),
        ("prefixed", "/v1/boxes/{box}/mcp", True),
        ("prefixed", "/mcp", False),
    ],
)
async def test_the_sdks_client_gets_one_box_and_keeps_its_session_over_refreshes(request, which, path, root_is_ours):
    server, shown = request.getfixturevalue(which), []
    box = server.create(name="named" if "{box}" in path else "picked")
    auth = sdk_auth(server, path.format(box=box.id), shown, root_is_ours=root_is_ours, approve=True, box=box.name)
    async with connected(auth) as client:
        first = await auth.get_access_token()
        for _ in range(2):
            await auth.refresh()
            end_grace(server)
        assert server.client(first).get("/v1/boxes").status_code == 401
        assert box.name in text_of(await client.call_tool("ExecCommand", {"command": "hostname"}))
    named = box.name if "{box}" in path else None
    assert shown == [{"client_name": "Chatty", "redirect_host": "chat.example", "box": named}]
    holder = server.client(await auth.get_access_token())
    refused(holder.get("/v1/boxes/default"), 403, "forbidden")
    assert await auth.delete_tokens()
    assert holder.get("/v1/boxes").status_code == 401


def test_discovery_gives_the_public_url_at_the_hosts_root_and_under_the_prefix(new_server):
    public = "https://box.example/lab"
    server = new_server(env={"DESKBOX_PUBLIC_URL": public}).start()
    with httpx2.Client(base_url=server.facts["local_url"].removesuffix("/lab"), trust_env=False) as http:
        for route in ("/mcp", "/sse", "/v1/boxes/any/mcp"):
            response, link = http.post(f"/lab{route}"), f"/.well-known/oauth-protected-resource{route}"
            assert (response.status_code, response.text) == (401, "missing bearer token\n")
            assert response.headers["www-authenticate"] == f'Bearer realm="deskbox", resource_metadata="{public}{link}"'
            for path in (f"/lab{link}", f"/.well-known/oauth-protected-resource/lab{route}"):
                found = ok(http.get(path))
                assert (found["resource"], found["authorization_servers"]) == (public + route, [public])
        for path in ("/.well-known/oauth-authorization-server/lab", "/lab/.well-known/openid-configuration"):
            found = ok(http.get(path))
            assert (found["issuer"], found["token_endpoint"]) == (public, f"{public}/oauth/token")
        refused(http.get("/.well-known/oauth-protected-resource/lab/v1/tokens"), 404, "not_found")


def test_a_grant_survives_a_restart_as_digests_and_runs_out_in_time(prefixed):
    server = prefixed
    chats = fresh, stale, abandoned = [
        OAuthClient(server, client_name=name) for name in ("fresh", "stale", "abandoned")
    ]
    used = fresh.grant()
    held = {fresh: ok(fresh.refresh(used)), stale: stale.grant(), abandoned: abandoned.grant()}
    server.stop()
    stored = b"".join(path.read_bytes() for path in server.home.glob("state.db*"))
    for chat in chats:
        secrets = [chat.identity["client_secret"], held[chat]["access_token"], *held[chat]["refresh_token"].split(".")]
        assert not any(secret.encode() in stored for secret in secrets)
    with contextlib.closing(sqlite3.connect(server.home / "state.db")) as database, database:  # time passes
        database.execute("UPDATE tokens SET secret_expires_at = secret_expires_at - 3600 WHERE name = 'stale'")
        database.execute("UPDATE tokens SET expires_at = expires_at - 90 * 86400 WHERE name = 'abandoned'")
        database.execute("UPDATE oauth_grants SET rotated_at = ? WHERE salt != ''", [time.time()])
    server.start()
    assert fresh.is_valid(held[fresh])
    assert not stale.is_valid(held[stale])
    assert stale.is_valid(ok(stale.refresh(held[stale])))
    assert abandoned.is_revoked(held[abandoned])
    assert ok(fresh.refresh(used))["refresh_token"] == held[fresh]["refresh_token"], "its answer may have been lost"
    end_grace(server)
    assert error_of(fresh.refresh(used)) == "invalid_grant"
    assert fresh.is_revoked(held[fresh])
