"""MCP across a restart, and with settings of its own."""

import pytest

from ..support.mcp_requests import ACCEPT, initialize, rpc_result
from ..support.server import ok, text_of

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("stateless", ["on", "OFF"])
def test_clients_get_going_again_after_a_restart(new_server, stateless):
    server = new_server(env={"MCP_STATELESS": stateless}).start()
    session = server.agent.post("/mcp", json=initialize(), headers=ACCEPT).headers.get("mcp-session-id", "none")
    server.default.upload("kept", b"fig")
    server.stop()
    server.start()
    headers = {**ACCEPT, "Mcp-Session-Id": session}
    read = {
        "jsonrpc": "2.0",
        "id": 2,
        "method": "tools/call",
        "params": {"name": "ReadFile", "arguments": {"path": "kept"}},
    }
    if stateless == "OFF":
        assert server.agent.post("/mcp", json=read, headers=headers).status_code == 404
        headers["Mcp-Session-Id"] = server.agent.post("/mcp", json=initialize(), headers=headers).headers[
            "mcp-session-id"
        ]
        server.agent.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    assert rpc_result(server.agent.post("/mcp", json=read, headers=headers))["content"][0]["text"] == "fig"


async def test_butterboxs_variables_are_honoured(new_server, tmp_path):
    (tmp_path / "real").mkdir()
    (root := tmp_path / "linked").symlink_to("real")
    env = {
        "MCP_HTTP_PATH": " /agent ",
        "MCP_AUTH_TOKEN": "secret",
        "SANDBOX_ROOT": str(root),
        "SANDBOX_SHELL": "/bin/sh",
    }
    server = new_server("--file-scope=box", env=env | {"MCP_JSON_RESPONSE": "Yes", "MCP_STATELESS": ""}).start()
    assert ok(server.client(None).get("/healthz")) == {"ok": True, "root": str(root), "path": "/agent"}
    assert server.agent.post("/agent", json=initialize(), headers=ACCEPT).headers["content-type"] == "application/json"
    async with server.mcp("handshake", "/agent", "secret") as client:
        result = await client.call_tool("ExecCommand", {"command": "echo $0 $PWD; touch made"})
        assert "root:" in text_of(await client.call_tool("ReadFile", {"path": "/etc/passwd"}))
    assert (result.structured_content["stdout"], (tmp_path / "real/made").exists()) == (f"/bin/sh {root}\n", True)
